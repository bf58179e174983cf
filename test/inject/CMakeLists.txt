# Fails each call that the library makes, in turn. main.c describes a run.

add_executable(weft_inject calls.c imports.c main.c rank.c scenarios.c shim.c)
target_link_libraries(weft_inject PRIVATE chaos_support Threads::Threads)

add_supervised_test(inject.imports weft_inject)
add_supervised_test(inject.host weft_inject sm tcp sm-no_cma)
if(TARGET cuda_stand_in AND NOT WEFT_SANITIZE)
    add_supervised_test(inject.gpu weft_inject --call cu --scenario mixed sm-gpu)
endif()
