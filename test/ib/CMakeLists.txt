# The verbs transport, on stand-in NICs and on soft-RoCE in an emulated guest. See suite.sh.

if(NOT TARGET weft_ib)
    return()
endif()
pkg_check_modules(Verbs QUIET IMPORTED_TARGET libibverbs librdmacm)
pkg_check_modules(Hwloc QUIET IMPORTED_TARGET hwloc)

add_executable(weft_gid_tests gid_choice.c ${PROJECT_SOURCE_DIR}/src/uct/ib/gid.c)
target_include_directories(weft_gid_tests PRIVATE ${PROJECT_SOURCE_DIR}/src)
target_link_libraries(weft_gid_tests PRIVATE PkgConfig::Criterion)
add_test(NAME ib.gid COMMAND weft_gid_tests)

add_executable(weft_ib_overhead overhead.c)
target_include_directories(weft_ib_overhead PRIVATE ${PROJECT_SOURCE_DIR}/src)
target_link_libraries(weft_ib_overhead PRIVATE ucp ucs)

if(NOT TARGET weft_rdmacm)
    message(STATUS "Left out: the tests of verbs, which need librdmacm")
    return()
endif()

# These are preloaded into shells too, so they have no sanitizer.
foreach(shim card saboteur)
    add_library(weft_test_${shim} SHARED ${shim}.c)
    target_compile_options(weft_test_${shim} PRIVATE -fno-sanitize=all)
    target_link_options(weft_test_${shim} PRIVATE -fno-sanitize=all LINKER:--no-as-needed)
    target_link_libraries(weft_test_${shim} PRIVATE PkgConfig::Verbs ${CMAKE_DL_LIBS})
endforeach()

file(GLOB harness CONFIGURE_DEPENDS ../api/harness/*.c)
add_executable(weft_ib_tests counts.c faults.c gpus.c host.c layouts.c lifelines.c nics.c paths.c
                             ports.c rdmacm.c sabotage.c scale.c workers.c ../ib_units/host.c
                             ${harness})
target_include_directories(weft_ib_tests PRIVATE ${PROJECT_SOURCE_DIR}/src)
target_link_libraries(weft_ib_tests PRIVATE weft_test_saboteur weft_test_card ucp ucs
                                            PkgConfig::Criterion PkgConfig::Hwloc Threads::Threads
                                            ${CMAKE_DL_LIBS})

foreach(part nics scale seeds)
    add_test(NAME ib.${part} COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/suite.sh ${PROJECT_BINARY_DIR}
                                     ${part})
    set_tests_properties(ib.${part} PROPERTIES LABELS ib PROCESSORS 2 SKIP_RETURN_CODE 77
                                               TIMEOUT 1800)
endforeach()

if(WEFT_SANITIZE)
    message(STATUS "Left out: the tests in the soft-RoCE guest, where sanitizers are too slow")
    return()
endif()

foreach(part api verbs)
    add_test(NAME ib.${part} COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/suite.sh ${PROJECT_BINARY_DIR}
                                     ${part})
    set_tests_properties(ib.${part} PROPERTIES LABELS ib PROCESSORS 2 SKIP_RETURN_CODE 77
                                               TIMEOUT 3700)
endforeach()
