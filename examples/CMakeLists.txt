# A project of its own, which uses an installed Weft as yours would. See README.md.
cmake_minimum_required(VERSION 3.20)
project(WeftExamples C)

find_package(weft 0.1 REQUIRED)
link_libraries(weft::weft)

add_library(pair STATIC pair.c)
foreach(example tagged put_get)
    add_executable(${example} ${example}.c)
    target_link_libraries(${example} PRIVATE pair)
endforeach()
add_executable(client_server client_server.c)

find_package(CUDAToolkit QUIET)
if(NOT CUDAToolkit_FOUND)
    message(STATUS "Left out: gpu and stream_order, as no CUDA toolkit was found")
    return()
endif()

add_executable(gpu gpu.c)
target_link_libraries(gpu PRIVATE pair CUDA::cuda_driver)

include(CheckLanguage)
check_language(CUDA)
if(CMAKE_CUDA_COMPILER)
    enable_language(CUDA)
    add_executable(stream_order stream_order.cu)
else()
    message(STATUS "Left out: stream_order, as no nvcc that works was found")
endif()
