# The verbs transport, on soft-RoCE in an emulated guest. suite.sh lists what runs there.

if(NOT TARGET weft_ib)
    return()
endif()
pkg_check_modules(Verbs QUIET IMPORTED_TARGET libibverbs)

add_executable(weft_gid_tests gid_choice.c ${PROJECT_SOURCE_DIR}/src/uct/ib/gid.c)
target_include_directories(weft_gid_tests PRIVATE ${PROJECT_SOURCE_DIR}/src)
target_link_libraries(weft_gid_tests PRIVATE PkgConfig::Criterion)
add_test(NAME ib.gid COMMAND weft_gid_tests)

if(WEFT_SANITIZE)
    message(STATUS "Left out: the tests in the soft-RoCE guest, where sanitizers are too slow")
    return()
endif()

add_library(weft_test_card SHARED card.c)
target_link_options(weft_test_card PRIVATE LINKER:--no-as-needed)
target_link_libraries(weft_test_card PRIVATE PkgConfig::Verbs ${CMAKE_DL_LIBS})
set_target_properties(weft_test_card PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib)

file(GLOB harness CONFIGURE_DEPENDS ../api/harness/*.c)
add_executable(weft_ib_tests faults.c gpus.c host.c paths.c ${harness})
target_link_libraries(weft_ib_tests PRIVATE weft_test_card ucp ucs PkgConfig::Criterion
                                            Threads::Threads ${CMAKE_DL_LIBS})

foreach(part api verbs)
    add_test(NAME ib.${part} COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/suite.sh ${PROJECT_BINARY_DIR}
                                     ${part})
    set_tests_properties(ib.${part} PROPERTIES LABELS ib PROCESSORS 2 SKIP_RETURN_CODE 77
                                               TIMEOUT 3700)
endforeach()
