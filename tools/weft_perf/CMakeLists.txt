# The programs of tools/benchmark use some of these too.
add_library(weft_perf_parts STATIC
    bench.c buffers.c channel.c compare.c contest.c cores.c crew.c crowd.c display.c fail.c fresh.c
    gpu.c job.c library.c net.c network.c one_sided.c options.c pair.c runner.c scoreboard.c
    standing.c targets.c util.c waits.c watchdog.c workloads.c)
target_include_directories(weft_perf_parts INTERFACE .)
target_link_libraries(weft_perf_parts PUBLIC ucp ucs weft_tools_common Threads::Threads ${CMAKE_DL_LIBS})
# Calls into the library skip the PLT's extra jump, which would count towards every figure.
target_compile_options(weft_perf_parts PRIVATE -fno-plt)

add_executable(weft_perf main.c)
target_link_libraries(weft_perf PRIVATE weft_perf_parts)
install(TARGETS weft_perf RUNTIME DESTINATION bin)
