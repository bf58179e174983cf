find_package(Python3 3.10 REQUIRED COMPONENTS Interpreter)

add_executable(weft_info_test_job job.c)
target_link_libraries(weft_info_test_job PRIVATE ucp ucs)
add_library(weft_info_test_faults MODULE faults.c)

function(add_weft_info_test name script)
    add_test(NAME weft_info.${name}
             COMMAND Python3::Interpreter -B ${CMAKE_CURRENT_SOURCE_DIR}/${script}
                     ${PROJECT_BINARY_DIR} ${ARGN})
    set_tests_properties(weft_info.${name} PROPERTIES SKIP_RETURN_CODE 77 TIMEOUT 600
                         ENVIRONMENT "TEST_UCX_PREFIX=${WEFT_UCX_PREFIX}")
endfunction()

foreach(suite Reports Explain AgainstUcx)
    add_weft_info_test(${suite} test_weft_info.py ${suite})
endforeach()
add_weft_info_test(Doctor test_doctor.py)

add_executable(weft_info_test_watched watched.c)
target_link_libraries(weft_info_test_watched PRIVATE ucp ucs)
foreach(suite Top Requests Readers Strangers)
    add_weft_info_test(${suite} test_live.py ${suite})
endforeach()
