# Weft as its users get it. check.sh and python.sh describe each way.

if(WEFT_SANITIZE)
    return()
endif()

foreach(way tarball deb git)
    add_test(NAME install.${way}
             COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/check.sh ${PROJECT_BINARY_DIR} ${way})
    set_tests_properties(install.${way} PROPERTIES LABELS install PROCESSORS 2 SKIP_RETURN_CODE 77
                                                   TIMEOUT 900)
endforeach()

foreach(way tree wheel pip_git conda)
    add_test(NAME install.python.${way}
             COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/python.sh ${PROJECT_BINARY_DIR} ${way})
    set_tests_properties(install.python.${way} PROPERTIES LABELS install PROCESSORS 2
                                                          SKIP_RETURN_CODE 77 TIMEOUT 1500)
endforeach()

# The examples are compiled here too, to hold them to our warnings and show them to clang-tidy.
file(GLOB examples CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/examples/*.c)
if(NOT CUDAToolkit_FOUND)
    list(FILTER examples EXCLUDE REGEX "/gpu\\.c$")
endif()
add_library(example_objects OBJECT ${examples})
target_include_directories(example_objects SYSTEM PRIVATE ${CUDAToolkit_INCLUDE_DIRS})
