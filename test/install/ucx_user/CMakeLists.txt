# A project that knows only of UCX, and asks for it as UCXX does.
cmake_minimum_required(VERSION 3.20)
project(UcxUser C)

find_package(ucx 1.15 REQUIRED)
if(NOT EXISTS ${UCX_INCLUDE_DIRS}/weft/weft.h OR NOT EXISTS ${UCX_LIBRARIES}/libucp.so)
    message(FATAL_ERROR "${UCX_INCLUDE_DIRS} and ${UCX_LIBRARIES} are not Weft's")
endif()

add_executable(tagged ${EXAMPLES}/tagged.c ${EXAMPLES}/pair.c)
target_link_libraries(tagged PRIVATE ucx::ucp ucx::uct ucx::ucs)
