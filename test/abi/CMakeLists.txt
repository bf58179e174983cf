# Weft must look like UCX 1.22 to a compiler and to the dynamic loader.

set(WEFT_UCX_PREFIX "" CACHE PATH "Where a UCX 1.22 is installed, for the tests that compare with it")
find_package(Python3 3.10 REQUIRED COMPONENTS Interpreter)
find_path(CRITERION_INCLUDE_DIR criterion/criterion.h REQUIRED)
find_library(CRITERION_LIBRARY criterion REQUIRED)

# The archive is for capture.c. All that is tested comes from the shared libraries.
add_executable(weft_compat_tests test_compat.c ../unit/capture.c)
target_include_directories(weft_compat_tests PRIVATE ${PROJECT_SOURCE_DIR}/src)
target_include_directories(weft_compat_tests SYSTEM PRIVATE ${CRITERION_INCLUDE_DIR})
target_link_libraries(weft_compat_tests PRIVATE ucp uct ucm ucs weft_ucs ${CRITERION_LIBRARY})
add_test(NAME abi.compat COMMAND weft_compat_tests)

add_test(NAME abi.headers
         COMMAND Python3::Interpreter -B ${CMAKE_CURRENT_SOURCE_DIR}/check_headers.py
                 --cc=${CMAKE_C_COMPILER} --ucx-prefix=${WEFT_UCX_PREFIX})
add_test(NAME abi.exports
         COMMAND Python3::Interpreter -B ${CMAKE_CURRENT_SOURCE_DIR}/check_exports.py
                 --cc=${CMAKE_C_COMPILER} $<TARGET_FILE_DIR:ucp>)
add_test(NAME abi.helpers
         COMMAND Python3::Interpreter -B ${CMAKE_CURRENT_SOURCE_DIR}/check_helpers.py
                 --cc=${CMAKE_C_COMPILER} --ucx-prefix=${WEFT_UCX_PREFIX} $<TARGET_FILE_DIR:ucp>)
add_test(NAME abi.examples
         COMMAND Python3::Interpreter -B ${CMAKE_CURRENT_SOURCE_DIR}/check_examples.py
                 --cc=${CMAKE_C_COMPILER} --ucx-prefix=${WEFT_UCX_PREFIX} $<TARGET_FILE_DIR:ucp>)
add_test(NAME abi.settings
         COMMAND Python3::Interpreter -B ${CMAKE_CURRENT_SOURCE_DIR}/check_settings.py
                 --ucx-prefix=${WEFT_UCX_PREFIX} $<TARGET_FILE_DIR:ucp>)
set_tests_properties(abi.compat abi.headers abi.exports abi.helpers abi.examples abi.settings
                     PROPERTIES SKIP_RETURN_CODE 77 TIMEOUT 300)
