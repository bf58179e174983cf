add_executable(weft_footprint
    footprint/burst.c footprint/main.c footprint/memory.c footprint/sharing.c footprint/team.c)
target_link_libraries(weft_footprint PRIVATE weft_perf_parts)

add_executable(weft_judge judge.c)
target_link_libraries(weft_judge PRIVATE weft_perf_parts)
