# Stand-in RDMA NICs, for testing the verbs transport without one. See README.md.

if(NOT TARGET weft_ib)
    return()
endif()

# It is preloaded into shells and launchers too, so it has no sanitizer.
file(GLOB sources CONFIGURE_DEPENDS library/*.c)
add_library(ib_stand_in SHARED ${sources})
target_include_directories(ib_stand_in PRIVATE ${PROJECT_SOURCE_DIR}/src)
target_compile_options(ib_stand_in PRIVATE -fno-sanitize=all)
target_link_options(ib_stand_in PRIVATE -fno-sanitize=all)
target_link_libraries(ib_stand_in PRIVATE Threads::Threads ${CMAKE_DL_LIBS})

file(GLOB sources CONFIGURE_DEPENDS fabric/*.c)
add_executable(weft_fabric ${sources})
target_compile_definitions(weft_fabric PRIVATE LIBRARY="$<TARGET_FILE:ib_stand_in>")
target_link_libraries(weft_fabric PRIVATE weft_ucs)
add_dependencies(weft_fabric ib_stand_in)
