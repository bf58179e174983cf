# The CUDA module against the transport contract. ctest runs it on the stand-in driver; run
# bin/weft_cuda_tests by hand to use a real one.

if(NOT TARGET weft_cuda)
    return()
endif()

add_executable(weft_cuda_tests cache.c capture.c closing.c direct.c exposure.c guest.c keys.c
                               lists.c peer.c rig.c spy.c staging.c stand_in.c topology.c)
target_include_directories(weft_cuda_tests PRIVATE ${PROJECT_SOURCE_DIR}/src)
target_link_libraries(weft_cuda_tests PRIVATE ucp CUDA::cuda_driver PkgConfig::Criterion
                                              Threads::Threads ${CMAKE_DL_LIBS})
# The module must bind to the rig's worker and to the spy's driver calls.
set_target_properties(weft_cuda_tests PROPERTIES ENABLE_EXPORTS ON)
add_dependencies(weft_cuda_tests weft_cuda cuda_stand_in)

add_test(NAME cuda COMMAND weft_cuda_tests --jobs 1)
set_tests_properties(cuda PROPERTIES TIMEOUT 300
                     ENVIRONMENT LD_LIBRARY_PATH=${PROJECT_BINARY_DIR}/lib/stand-in)
