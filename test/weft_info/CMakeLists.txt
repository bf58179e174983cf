find_package(Python3 3.10 REQUIRED COMPONENTS Interpreter)

foreach(suite Reports AgainstUcx)
    add_test(NAME weft_info.${suite}
             COMMAND Python3::Interpreter ${CMAKE_CURRENT_SOURCE_DIR}/test_weft_info.py
                     $<TARGET_FILE:weft_info> "${WEFT_UCX_PREFIX}" ${suite})
    set_tests_properties(weft_info.${suite} PROPERTIES SKIP_RETURN_CODE 77 TIMEOUT 300)
endforeach()
