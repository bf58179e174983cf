add_subdirectory(benchmark)
add_subdirectory(weft_info)
add_subdirectory(weft_perf)
add_subdirectory(weft_run)
