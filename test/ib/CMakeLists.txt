# The verbs transport, on soft-RoCE in an emulated guest. suite.sh lists what runs there.

if(NOT TARGET weft_ib)
    return()
endif()
pkg_check_modules(Verbs QUIET IMPORTED_TARGET libibverbs librdmacm)

add_executable(weft_gid_tests gid_choice.c ${PROJECT_SOURCE_DIR}/src/uct/ib/gid.c)
target_include_directories(weft_gid_tests PRIVATE ${PROJECT_SOURCE_DIR}/src)
target_link_libraries(weft_gid_tests PRIVATE PkgConfig::Criterion)
add_test(NAME ib.gid COMMAND weft_gid_tests)

add_executable(weft_ib_list_tests lists.c ${PROJECT_SOURCE_DIR}/src/uct/ib/copy.c)
target_include_directories(weft_ib_list_tests PRIVATE ${PROJECT_SOURCE_DIR}/src)
target_link_libraries(weft_ib_list_tests PRIVATE PkgConfig::Criterion)
add_test(NAME ib.lists COMMAND weft_ib_list_tests)

if(NOT TARGET weft_rdmacm)
    message(STATUS "Left out: the tests in the soft-RoCE guest, which need librdmacm")
    return()
endif()

foreach(shim card saboteur strict)
    add_library(weft_test_${shim} SHARED ${shim}.c)
    target_link_options(weft_test_${shim} PRIVATE LINKER:--no-as-needed)
    target_link_libraries(weft_test_${shim} PRIVATE PkgConfig::Verbs ${CMAKE_DL_LIBS})
    set_target_properties(weft_test_${shim} PROPERTIES
                          LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib)
endforeach()

file(GLOB harness CONFIGURE_DEPENDS ../api/harness/*.c)
add_executable(weft_ib_tests cards.c faults.c gpus.c host.c paths.c rdmacm.c sabotage.c ${harness})
target_link_libraries(weft_ib_tests PRIVATE weft_test_saboteur weft_test_card weft_test_strict
                                            ucp ucs PkgConfig::Criterion Threads::Threads
                                            ${CMAKE_DL_LIBS})

if(WEFT_SANITIZE)
    message(STATUS "Left out: the tests in the soft-RoCE guest, where sanitizers are too slow")
    set_target_properties(weft_ib_tests weft_test_card weft_test_saboteur weft_test_strict
                          PROPERTIES EXCLUDE_FROM_ALL ON)
    return()
endif()

foreach(part api verbs)
    add_test(NAME ib.${part} COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/suite.sh ${PROJECT_BINARY_DIR}
                                     ${part})
    set_tests_properties(ib.${part} PROPERTIES LABELS ib PROCESSORS 2 SKIP_RETURN_CODE 77
                                               TIMEOUT 3700)
endforeach()
