# Workers in one thread, over a simulated network and on a simulated clock. main.c describes a run.

file(GLOB sources CONFIGURE_DEPENDS *.c)
add_executable(weft_simulation ${sources})
target_link_libraries(weft_simulation PRIVATE weft_core)
# What outside.c takes over.
foreach(symbol ucs_process_id ucs_random uct_connect ucs_service_schedule ucs_service_cancel)
    target_link_options(weft_simulation PRIVATE LINKER:--wrap=${symbol})
endforeach()

if(WEFT_SANITIZE)
    set(seeds 200)
else()
    set(seeds 3000)
endif()
add_test(NAME simulation COMMAND weft_simulation 1 ${seeds})
set_tests_properties(simulation PROPERTIES TIMEOUT 600 LABELS sanitize)
