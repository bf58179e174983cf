# Each page is a template, filled from its tool's --help or from the settings table.

if(WEFT_SANITIZE OR CMAKE_CROSSCOMPILING)
    message(STATUS "Left out: the manual, which needs to run the tools on this host")
    return()
endif()

# weft_add_page(PAGE TOOL OPTION [DEPENDENCY...])
function(weft_add_page page tool option)
    string(REGEX MATCH "[0-9]$" section ${page})
    set(folder share/man/man${section})
    set(output ${PROJECT_BINARY_DIR}/${folder}/${page})
    set(text ${CMAKE_CURRENT_BINARY_DIR}/${page}.txt)
    file(MAKE_DIRECTORY ${PROJECT_BINARY_DIR}/${folder})
    # The builder's environment may put a UCX in front of our libraries.
    add_custom_command(OUTPUT ${output}
        COMMAND ${CMAKE_COMMAND} -E env --unset=LD_LIBRARY_PATH --unset=LD_PRELOAD
                ${CMAKE_RUNTIME_OUTPUT_DIRECTORY}/${tool} ${option} > ${text}
        COMMAND awk -v version=${PROJECT_VERSION} -v text=${text} -f fill.awk ${page}.in > ${output}
        DEPENDS ${page}.in fill.awk ${ARGN}
        WORKING_DIRECTORY ${CMAKE_CURRENT_SOURCE_DIR} COMMENT "Writing ${page}" VERBATIM)
    add_custom_target(man_${page} ALL DEPENDS ${output})
    install(FILES ${output} DESTINATION ${folder})
endfunction()

weft_add_page(weft_info.1 weft_info --help weft_info)
weft_add_page(weft_perf.1 weft_perf --help weft_perf)
weft_add_page(weft_run.1 weft_run --help ${CMAKE_RUNTIME_OUTPUT_DIRECTORY}/weft_run)
weft_add_page(weft.7 weft_info --markdown weft_info)
