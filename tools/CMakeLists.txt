# For a shared Jansson outside the system's folders, such as conda-forge's.
set(CMAKE_INSTALL_RPATH_USE_LINK_PATH ON)

add_subdirectory(benchmark)
add_subdirectory(common)
add_subdirectory(weft_info)
add_subdirectory(weft_perf)
add_subdirectory(weft_run)
