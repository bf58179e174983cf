configure_file(weft_run ${CMAKE_RUNTIME_OUTPUT_DIRECTORY}/weft_run COPYONLY)
install(PROGRAMS weft_run DESTINATION bin)

configure_file(dask/weft.yaml ${PROJECT_BINARY_DIR}/share/weft/dask/weft.yaml COPYONLY)
install(DIRECTORY dask DESTINATION share/weft)
