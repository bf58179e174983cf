# Fails each call that the library makes, in turn. main.c describes a run.

add_executable(weft_inject calls.c imports.c main.c rank.c scenarios.c shim.c)
target_link_libraries(weft_inject PRIVATE chaos_support Threads::Threads)
