# One suite of the public API, registered once for each set-up. run.sh describes the set-ups.

file(GLOB sources CONFIGURE_DEPENDS *.c harness/*.c)
add_executable(weft_api_tests ${sources})
target_link_libraries(weft_api_tests PRIVATE ucp ucs PkgConfig::Criterion Threads::Threads
                                             ${CMAKE_DL_LIBS})

function(add_api_test setup)
    # One story at a time: its ranks poll, and want a core each.
    add_test(NAME api.${setup}
             COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/run.sh ${PROJECT_BINARY_DIR} ${setup} --jobs 1)
    set_tests_properties(api.${setup} PROPERTIES LABELS api PROCESSORS 2 SKIP_RETURN_CODE 77
                                                 TIMEOUT 600 ${ARGN})
endfunction()

foreach(setup defaults self sm sm-no_cma tcp tcp-ipv6 tcp-veth
              sm-get_zcopy sm-put_zcopy sm-am tcp-get_zcopy tcp-put_zcopy tcp-am sm-huge tcp-huge)
    add_api_test(${setup})
endforeach()

if(TARGET cuda_stand_in)
    add_dependencies(weft_api_tests cuda_stand_in)
    set(driver ENVIRONMENT LD_LIBRARY_PATH=${PROJECT_BINARY_DIR}/lib/stand-in)
endif()
file(STRINGS gpu_setups.txt gpu_setups)
foreach(setup ${gpu_setups})
    add_api_test(${setup} ${driver})
endforeach()
