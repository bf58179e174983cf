# One suite of the public API, registered once for each set-up. run.sh describes the set-ups.

file(GLOB sources CONFIGURE_DEPENDS *.c harness/*.c)
add_executable(weft_api_tests ${sources})
target_link_libraries(weft_api_tests PRIVATE ucp ucs PkgConfig::Criterion Threads::Threads
                                             ${CMAKE_DL_LIBS})

# add_api_test(NAME SETUP LABELS [OPTION...])
function(add_api_test name setup labels)
    add_test(NAME api.${name} COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/run.sh ${PROJECT_BINARY_DIR}
                                      ${setup} ${ARGN})
    set_tests_properties(api.${name} PROPERTIES LABELS "api;${labels}" PROCESSORS 2
                                                SKIP_RETURN_CODE 77 TIMEOUT 600)
endfunction()

# One test at a time: its ranks poll, and want a core each.
foreach(setup defaults self sm sm-no_cma tcp nic tcp-ipv6 tcp-veth
              sm-get_zcopy sm-put_zcopy sm-am tcp-get_zcopy tcp-put_zcopy tcp-am sm-huge tcp-huge
              sm-passive tcp-passive)
    add_api_test(${setup} ${setup} sanitize --jobs 1)
endforeach()

add_api_test(nic-passive nic-passive "" --jobs 1)
add_api_test(sm-no_membarrier sm-no_membarrier "" --direct absent/ deferred/)

# For a build with ThreadSanitizer: the tests about threads, and all that the progress thread serves.
foreach(setup defaults self sm tcp)
    add_api_test(${setup}.threads ${setup} threads --direct threads/ absent/ deferred/ progress_thread/)
endforeach()
if(WEFT_SANITIZE MATCHES thread)
    foreach(setup sm-passive tcp-passive)
        add_api_test(${setup}.threads ${setup} threads --direct)
    endforeach()
endif()

file(STRINGS gpu_setups.txt gpu_setups)
foreach(setup ${gpu_setups})
    add_api_test(${setup} ${setup} "gpu;sanitize" --jobs 1)
    if(TARGET cuda_stand_in)
        set_tests_properties(api.${setup} PROPERTIES
                             ENVIRONMENT LD_LIBRARY_PATH=${PROJECT_BINARY_DIR}/lib/stand-in)
    endif()
endforeach()

foreach(setup tcp-ipv6 tcp-veth tcp-get_zcopy tcp-put_zcopy sm-huge tcp-huge sm-cuda_to_host
              tcp-host_to_cuda tcp-cuda_to_host sm-cuda_to_cuda-get_zcopy sm-cuda_to_cuda-put_zcopy
              sm-passive tcp-passive sm-cuda_to_cuda-passive tcp-cuda_to_cuda-passive)
    set_property(TEST api.${setup} APPEND PROPERTY LABELS variation)
endforeach()
