# Promela models of the handshakes, checked with spin.

foreach(model close ring sticky_lock takeover)
    add_test(NAME model.${model}
             COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/check.sh ${CMAKE_CURRENT_SOURCE_DIR}/${model}.pml
                     ${CMAKE_CURRENT_BINARY_DIR}/${model})
    set_tests_properties(model.${model} PROPERTIES LABELS models SKIP_RETURN_CODE 77 TIMEOUT 600)
endforeach()
