# The libraries that clients load beside libucp.

set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS unsupported.c)

# Builds lib<name>.so.0 from lib<name>.c. It exports the other arguments, and its rows of the table
# in unsupported.c.
function(weft_add_sibling name)
    add_library(${name} SHARED lib${name}.c)

    file(STRINGS unsupported.c unsupported REGEX "^UNSUPPORTED\\(${name}_")
    list(TRANSFORM unsupported REPLACE "^UNSUPPORTED\\(([a-z_]+),.*" "\\1")
    if(unsupported)
        target_sources(${name} PRIVATE unsupported.c)
    endif()

    set(exports ${ARGN} ${unsupported})
    if(exports)
        set(exports "global: ${exports};") # a CMake list is already joined by semicolons
    endif()
    set(script ${CMAKE_CURRENT_BINARY_DIR}/lib${name}.map)
    file(CONFIGURE OUTPUT ${script} CONTENT "{ ${exports} local: *; };\n")

    target_include_directories(${name} PRIVATE ${PROJECT_SOURCE_DIR}/src)
    # Looking for libucp's dependencies, ld passes over a library that does not need libc, and
    # would take a system UCX's instead.
    target_link_options(${name} PRIVATE LINKER:--no-as-needed LINKER:--version-script=${script})
    set_target_properties(${name} PROPERTIES SOVERSION 0 INSTALL_RPATH "$ORIGIN"
                          DEFINE_SYMBOL WEFT_LIB_${name} C_VISIBILITY_PRESET default
                          LINK_DEPENDS ${script})
    install(TARGETS ${name} LIBRARY DESTINATION lib)
endfunction()

weft_add_sibling(ucs
    ucs_status_string ucs_log_dispatch
    ucs_memunits_range_str ucs_memunits_to_str ucs_str_to_memunits ucs_strncpy_safe
    ucs_async_mode_names ucs_log_level_names ucs_memory_type_descs ucs_memory_type_names
    ucs_profile_mode_names ucs_thread_mode_names ucs_config_array_string void_class)
target_link_libraries(ucs PRIVATE weft_ucs)

weft_add_sibling(uct uct_query_components uct_release_component_list)
target_link_libraries(uct PRIVATE ucs)

weft_add_sibling(ucm
    ucm_set_external_event ucm_test_events ucm_test_external_events ucm_vm_munmap)

weft_add_sibling(ucs_signal)

add_subdirectory(dlopen)
