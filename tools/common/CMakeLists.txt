# Jansson's archive comes first, so that a tool can be copied to a host that has only libc.
find_library(JANSSON_LIBRARY NAMES libjansson.a jansson NAMES_PER_DIR REQUIRED)
find_path(JANSSON_INCLUDE_DIR jansson.h REQUIRED)
install(FILES ${JANSSON_INCLUDE_DIR}/../share/doc/libjansson-dev/copyright OPTIONAL
        DESTINATION share/doc/weft RENAME LICENSE.jansson)

# The library's parsers are compiled in, as weft_perf may be running on another UCP library.
add_library(weft_tools_common STATIC files.c json.c ${PROJECT_SOURCE_DIR}/src/ucs/text.c)
target_include_directories(weft_tools_common PUBLIC .. ${PROJECT_SOURCE_DIR}/src)
target_include_directories(weft_tools_common SYSTEM PUBLIC ${JANSSON_INCLUDE_DIR})
target_link_libraries(weft_tools_common PUBLIC ${JANSSON_LIBRARY})
# Or the modules of whichever Weft is loaded would call the tool's copy of a parser.
set_target_properties(weft_tools_common PROPERTIES C_VISIBILITY_PRESET hidden)
