# What weft_perf and the benchmark do, not how fast. Each class in their scripts is one test here.

find_package(Python3 3.10 REQUIRED COMPONENTS Interpreter)
set(WEFT_UCX_LIB_DIR "" CACHE PATH "The lib folder of a UCX to test weft_perf --compare against")

add_library(weft_perf_faults MODULE faults.c)
target_link_libraries(weft_perf_faults PRIVATE ${CMAKE_DL_LIBS})
set_target_properties(weft_perf_faults PROPERTIES
                      LIBRARY_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})

set(environment WEFT_PERF=$<TARGET_FILE:weft_perf> FAULTS=$<TARGET_FILE:weft_perf_faults>)
if(WEFT_UCX_LIB_DIR)
    list(APPEND environment UCX_LIB_DIR=${WEFT_UCX_LIB_DIR})
endif()
if(TARGET cuda_stand_in)
    list(APPEND environment DRIVER_DIR=$<TARGET_FILE_DIR:cuda_stand_in>)
endif()

foreach(class Workloads CommandLine Faults Links TwoHosts Comparison BesideUcx Gpu)
    add_test(NAME perf.${class}
             COMMAND ${PROJECT_SOURCE_DIR}/test/support/in_netns.sh env ${environment}
                     ${Python3_EXECUTABLE} ${CMAKE_CURRENT_SOURCE_DIR}/test_weft_perf.py ${class})
    set_tests_properties(perf.${class} PROPERTIES LABELS perf PROCESSORS 2 SKIP_RETURN_CODE 77
                                                  TIMEOUT 600)
endforeach()

foreach(class Footprint Benchmark)
    add_test(NAME perf.${class}
             COMMAND ${PROJECT_SOURCE_DIR}/test/support/in_netns.sh env ${environment}
                     BUILD=${PROJECT_BINARY_DIR}
                     ${Python3_EXECUTABLE} ${CMAKE_CURRENT_SOURCE_DIR}/test_benchmark.py ${class})
    set_tests_properties(perf.${class} PROPERTIES LABELS perf PROCESSORS 2 TIMEOUT 600)
endforeach()
