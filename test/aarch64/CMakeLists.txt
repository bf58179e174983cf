# The core suite for aarch64, under qemu-user. suite.sh lists what runs there.

foreach(part unit self sm tcp defaults sm-put_zcopy sm-am tcp-get_zcopy tcp-put_zcopy)
    add_test(NAME aarch64.${part}
             COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/emulate.sh ${CMAKE_SYSROOT}
                     ${CMAKE_CURRENT_SOURCE_DIR}/suite.sh ${PROJECT_BINARY_DIR} ${part})
    set_tests_properties(aarch64.${part} PROPERTIES LABELS aarch64 PROCESSORS 2 SKIP_RETURN_CODE 77
                                                    TIMEOUT 3600)
endforeach()

add_custom_target(aarch64_suite ALL)
add_dependencies(aarch64_suite weft_unit_tests weft_api_tests)
