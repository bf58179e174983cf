# A stand-in for NVIDIA's libcuda.so.1, for testing without a GPU. See README.md.

if(NOT CUDAToolkit_FOUND)
    return()
endif()

add_library(cuda_stand_in SHARED allocate.c backing.c capture.c context.c copy.c device.c ipc.c
                                 kernel.c queue.c rdma.c region.c stream.c virtual.c)
target_include_directories(cuda_stand_in PRIVATE ${PROJECT_SOURCE_DIR}/src)
target_include_directories(cuda_stand_in SYSTEM PRIVATE ${CUDAToolkit_INCLUDE_DIRS})
target_link_libraries(cuda_stand_in PRIVATE Threads::Threads)
target_link_options(cuda_stand_in PRIVATE LINKER:-Bsymbolic LINKER:-z,nodelete)
set_target_properties(cuda_stand_in PROPERTIES
    OUTPUT_NAME cuda
    SOVERSION 1
    LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib/stand-in)
