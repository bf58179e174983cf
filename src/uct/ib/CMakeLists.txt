# The verbs transport, as a module that is loaded on hosts that have an RDMA device.

set(exports ${CMAKE_CURRENT_SOURCE_DIR}/module.map)
file(GLOB sources CONFIGURE_DEPENDS *.c)

add_library(weft_ib MODULE ${sources})
target_include_directories(weft_ib PRIVATE ${PROJECT_SOURCE_DIR}/src)
target_compile_options(weft_ib PRIVATE -fno-semantic-interposition -fno-plt)
target_link_libraries(weft_ib PRIVATE ucp PkgConfig::Rdma Threads::Threads)
target_link_options(weft_ib PRIVATE LINKER:--version-script=${exports})
if(NOT WEFT_SANITIZE)
    target_link_options(weft_ib PRIVATE LINKER:--no-undefined)
endif()
if(lto AND CMAKE_C_COMPILER_ID STREQUAL "GNU")
    set_target_properties(weft_ib PROPERTIES INTERPROCEDURAL_OPTIMIZATION ON)
endif()
set_target_properties(weft_ib PROPERTIES
    LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib/weft
    INSTALL_RPATH "$ORIGIN/.."
    LINK_DEPENDS ${exports})

install(TARGETS weft_ib LIBRARY DESTINATION lib/weft)
