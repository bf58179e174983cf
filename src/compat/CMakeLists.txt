# The libraries that clients load beside libucp.

set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS unsupported.c)

# Builds lib<name>.so.0 from lib<name>.c or the folder <name>. It exports the other arguments, and
# its rows of the table in unsupported.c.
function(weft_add_sibling name)
    file(GLOB sources CONFIGURE_DEPENDS lib${name}.c ${name}/*.c)
    add_library(${name} SHARED ${sources})
    # Clients have the declarations, from UCX's headers.
    target_compile_options(${name} PRIVATE -Wno-missing-prototypes)

    file(STRINGS unsupported.c unsupported REGEX "^UNSUPPORTED\\(${name}_")
    list(TRANSFORM unsupported REPLACE "^UNSUPPORTED\\(([a-z0-9_]+),.*" "\\1")
    if(unsupported)
        target_sources(${name} PRIVATE unsupported.c ucs/other_ucx.c)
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
    ucs_status_string ucs_*_names ucs_memory_type_descs
    ucs_profile_* ucs_stats_get_root ucs_memtrack_* ucs_memtype_cache_*
    ucs_config_*
    ucs_global_opts ucs_log_dispatch ucs_log_*_handler ucs_fatal_error_format
    ucs_mpool_* ucs_pgtable_*
    void_class ucs_class_* ucs_empty_function* ucs_malloc ucs_free ucs_*spinlock_destroy
    ucs_sock_* ucs_sockaddr_* ucs_socket_setopt ucs_close_fd
    ucs_memunits_* ucs_str_to_memunits ucs_strncpy_* ucs_snprintf_* ucs_flags_str
    ucs_string_buffer_*
    ucs_get_* ucs_generate_uuid ucs_sys_* ucs_arch_* ucs_x86_* ucs_cpu_*_name ucs_load_modules)
# UCC calls pow() without linking to libm, and finds it because UCX's libucs does.
target_link_libraries(ucs PRIVATE weft_ucs m)

weft_add_sibling(uct
    uct_query_components uct_release_component_list uct_component_query uct_md_config_read
    uct_config_release uct_md_open uct_md_close uct_md_query_tl_resources
    uct_release_tl_resource_list uct_md_query uct_md_query_v2 uct_device_type_names)
target_link_libraries(uct PRIVATE ucs ${CMAKE_DL_LIBS})

weft_add_sibling(ucm
    ucm_set_external_event ucm_test_events ucm_test_external_events ucm_vm_munmap)

weft_add_sibling(ucs_signal)

add_subdirectory(dlopen)
