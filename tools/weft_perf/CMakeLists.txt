add_executable(weft_perf
    bench.c buffers.c channel.c compare.c cores.c display.c fail.c gpu.c job.c library.c main.c
    net.c options.c pair.c runner.c size.c targets.c util.c watchdog.c workloads.c)
target_link_libraries(weft_perf PRIVATE ucp ucs Threads::Threads ${CMAKE_DL_LIBS})
# Calls into the library skip the PLT's extra jump, which would count towards every figure.
target_compile_options(weft_perf PRIVATE -fno-plt)
install(TARGETS weft_perf RUNTIME DESTINATION bin)
