# Tests of the library's inner parts, in one program. Criterion runs each in a process of its own.

find_path(CRITERION_INCLUDE_DIR criterion/criterion.h REQUIRED)
find_library(CRITERION_LIBRARY criterion REQUIRED)

file(GLOB sources CONFIGURE_DEPENDS *.c)
add_executable(weft_unit_tests ${sources})
target_include_directories(weft_unit_tests SYSTEM PRIVATE ${CRITERION_INCLUDE_DIR})
target_link_libraries(weft_unit_tests PRIVATE weft_core ${CRITERION_LIBRARY})
foreach(function accept4 dlopen epoll_ctl getauxval poll send sendmsg) # see stand_ins.h
    target_link_options(weft_unit_tests PRIVATE LINKER:--wrap=${function})
endforeach()

add_test(NAME unit COMMAND weft_unit_tests)
set_tests_properties(unit PROPERTIES TIMEOUT 300 LABELS sanitize)
