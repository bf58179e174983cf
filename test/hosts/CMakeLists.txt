# Networks, containers and limits, staged for real in namespaces that each test makes.

add_compile_options(-O1) # quicker to build

file(GLOB harness CONFIGURE_DEPENDS ../api/harness/*.c)
add_library(host_tests_base OBJECT ${harness} ledger.c site.c)
target_link_libraries(host_tests_base PUBLIC PkgConfig::Criterion Threads::Threads
                                               ${CMAKE_DL_LIBS})

add_executable(weft_host_tests cables.c commit.c containers.c fallback.c greetings.c healing.c
               impostors.c limits.c links.c middleboxes.c networks.c outages.c parting.c pods.c
               redialling.c secrets.c slowness.c strangers.c ${PROJECT_SOURCE_DIR}/src/ucs/siphash.c
               ${PROJECT_SOURCE_DIR}/src/uct/wireup/proof.c)
target_include_directories(weft_host_tests PRIVATE ${PROJECT_SOURCE_DIR}/src)
target_link_libraries(weft_host_tests PRIVATE host_tests_base ucp ucs)

# The service thread, the progress thread and the stripes' threads all meet here.
if(WEFT_SANITIZE MATCHES thread)
    add_test(NAME hosts.threads COMMAND ${PROJECT_SOURCE_DIR}/test/api/run.sh ${PROJECT_BINARY_DIR}
                                        defaults --direct healing/cables_ redialling/)
    set_tests_properties(hosts.threads PROPERTIES LABELS "hosts;threads" SKIP_RETURN_CODE 77
                         TIMEOUT 600 ENVIRONMENT TEST_SUITE=weft_host_tests)
    return()
endif()

# add_host_test(SUITE PROGRAM JOBS [LABEL...])
function(add_host_test suite program jobs)
    add_test(NAME hosts.${suite} COMMAND ${PROJECT_SOURCE_DIR}/test/api/run.sh ${PROJECT_BINARY_DIR}
                                         defaults --filter ${suite}/* --jobs ${jobs})
    set_tests_properties(hosts.${suite} PROPERTIES LABELS "hosts;${ARGN}" SKIP_RETURN_CODE 77
                         TIMEOUT 600 ENVIRONMENT
                         "TEST_SUITE=${program};TEST_UCX_PREFIX=${WEFT_UCX_PREFIX}")
endfunction()

add_host_test(links weft_host_tests 9) # these mostly sleep
add_host_test(healing weft_host_tests 2 sanitize)
add_host_test(redialling weft_host_tests 2 sanitize)
add_host_test(slowness weft_host_tests 2)
add_host_test(outages weft_host_tests 8 sanitize) # these mostly sleep
add_host_test(parting weft_host_tests 4 sanitize)
add_host_test(networks weft_host_tests 2 sanitize)
add_host_test(strangers weft_host_tests 2 sanitize)
add_host_test(impostors weft_host_tests 2 sanitize)
add_host_test(containers weft_host_tests 2)
add_host_test(pods weft_host_tests 2)
add_host_test(limits weft_host_tests 1 sanitize)
add_host_test(commit weft_host_tests 2 sanitize)
add_host_test(fallback weft_host_tests 2 sanitize)
add_host_test(secrets weft_host_tests 2 sanitize)

if(TARGET cuda_stand_in)
    add_test(NAME hosts.gpu COMMAND ${PROJECT_SOURCE_DIR}/test/api/run.sh ${PROJECT_BINARY_DIR}
                                    sm-cuda_to_cuda --jobs 1)
    set_tests_properties(hosts.gpu PROPERTIES LABELS hosts SKIP_RETURN_CODE 77 ENVIRONMENT
        "TEST_SUITE=weft_host_tests;LD_LIBRARY_PATH=${PROJECT_BINARY_DIR}/lib/stand-in")
endif()

if(WEFT_SANITIZE)
    return()
endif()

# Its own copy of wire-up, which counts its steps, takes the place of the archives'.
file(GLOB wireup CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/src/uct/wireup/*.c)
add_library(counted_wireup OBJECT ${wireup} ${PROJECT_SOURCE_DIR}/src/ucs/sys/service.c
                                  ${PROJECT_SOURCE_DIR}/src/ucs/containers/timers.c)
target_include_directories(counted_wireup PRIVATE ${PROJECT_SOURCE_DIR}/src)
target_compile_options(counted_wireup PRIVATE -fsanitize-coverage=trace-pc)
add_executable(weft_burst_tests burst.c)
target_link_libraries(weft_burst_tests PRIVATE host_tests_base counted_wireup weft_core)
set_target_properties(weft_burst_tests PROPERTIES ENABLE_EXPORTS ON)
add_host_test(burst weft_burst_tests 1)

# The kernel counts descriptors in flight for a whole user.
set_tests_properties(hosts.burst hosts.limits PROPERTIES RESOURCE_LOCK descriptors_in_flight)
