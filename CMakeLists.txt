cmake_minimum_required(VERSION 3.20)
project(Weft VERSION 0.1.0 LANGUAGES C DESCRIPTION "Host and GPU communication behind the UCP API")

option(WEFT_CUDA "Build the CUDA module if the toolkit's headers are found" ON)
option(WEFT_VERBS "Build the verbs module if libibverbs, hwloc and libnuma are found" ON)
option(WEFT_TESTS "Build the tests if Criterion is found" ON)
option(WEFT_WERROR "Treat compiler warnings as errors" OFF)
set(WEFT_SANITIZE "" CACHE STRING "Sanitizers to build with, as for -fsanitize=")

include(cmake/Defaults.cmake)

add_subdirectory(src)
add_subdirectory(tools)
add_subdirectory(man)
if(WEFT_TESTS)
    enable_testing()
    add_subdirectory(test)
endif()

include(cmake/Install.cmake)
include(cmake/Package.cmake)
