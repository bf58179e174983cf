configure_file(weft_run ${CMAKE_RUNTIME_OUTPUT_DIRECTORY}/weft_run COPYONLY)
install(PROGRAMS weft_run DESTINATION bin)
