# Random operations, closes and kills, checked against a model. main.c describes a round.

# What the fault injection test uses too.
add_library(chaos_support STATIC check.c payload.c process.c ../api/harness/gpu.c)
target_link_libraries(chaos_support PUBLIC ucp ucs ${CMAKE_DL_LIBS})
# The parts of gpu.c that need the rest of the harness are left out.
target_compile_options(chaos_support PRIVATE -ffunction-sections)
target_link_options(chaos_support INTERFACE LINKER:--gc-sections)

add_executable(weft_chaos access.c connection.c ledger.c life.c main.c messages.c operation.c
                          stream.c)
target_link_libraries(weft_chaos PRIVATE chaos_support)

# add_supervised_test(NAME PROGRAM ARGUMENT...) runs it in a network namespace, on the stand-in GPU.
function(add_supervised_test name program)
    add_test(NAME ${name} COMMAND ${PROJECT_SOURCE_DIR}/test/chaos/run.sh ${PROJECT_BINARY_DIR}
                                  ${program} ${ARGN})
    set_tests_properties(${name} PROPERTIES LABELS sanitize PROCESSORS 2 SKIP_RETURN_CODE 77
                                            TIMEOUT 3600)
endfunction()

if(WEFT_SANITIZE)
    set(rounds 15)
else()
    set(rounds 45)
endif()
add_supervised_test(chaos.host weft_chaos --seed 1 --rounds ${rounds} sm tcp sm-no_cma)
if(TARGET cuda_stand_in AND NOT WEFT_SANITIZE)
    add_supervised_test(chaos.gpu weft_chaos --seed 1 --rounds 2 sm-gpu tcp-gpu)
endif()
