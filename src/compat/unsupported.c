/* The functions that exist only so that a client loads: what UCC and Open MPI's btl/uct import.
 * Each says once that it is unsupported, and fails in the way that its callers expect.
 *
 * This file is compiled once for each library, and the build takes their exports from its table. */
#include "compat/libucs.h"

#include <fnmatch.h>
#include <link.h>
#include <stdatomic.h>
#include <string.h>
#include <unistd.h>

/* Callers pop their own arguments and take any scalar result from the same register, so a single
 * signature serves them all. */
enum {
    RETURNS_STATUS = UCS_ERR_UNSUPPORTED,
    RETURNS_ZERO = 0, /* false or NULL */
    RETURNS_VOID = 0,
};

/* The constructors of another libucs call us in place of its own functions, and abort when we fail.
 * It is too late to unload it, so this says why and ends the process as the loader would. */
static int refuse_other_ucx(struct dl_phdr_info *loaded, size_t size, void *first_seen)
{
    const char **first = first_seen;
    if (fnmatch("libucs[-.]*", basename(loaded->dlpi_name), 0) != 0)
        return 0;
    if (!*first) {
        *first = loaded->dlpi_name;
        return 0;
    }
    ucs_log_dispatch(NULL, 0, NULL, UCS_LOG_LEVEL_ERROR, NULL,
                     "%s cannot share a process with %s. weft_run replaces a bundled UCX that "
                     "dlopen() loads; a program that links to one must run without Weft",
                     loaded->dlpi_name, *first);
    _exit(127);
}

static void report(const char *name, atomic_flag *reported)
{
    if (atomic_flag_test_and_set(reported))
        return;
    dl_iterate_phdr(refuse_other_ucx, &(const char *){NULL});
    ucs_log_dispatch(
        NULL, 0, NULL, UCS_LOG_LEVEL_ERROR, NULL,
        "%s is not supported: Weft implements UCP only, and this caller needs more of UCX", name);
}

#define UNSUPPORTED(name, result)                                                                  \
    intptr_t name(void);                                                                           \
    intptr_t name(void)                                                                            \
    {                                                                                              \
        static atomic_flag reported = ATOMIC_FLAG_INIT;                                            \
        report(#name, &reported);                                                                  \
        return RETURNS_##result;                                                                   \
    }

#ifdef WEFT_LIB_ucs
UNSUPPORTED(ucs_async_context_create, STATUS)
UNSUPPORTED(ucs_async_context_destroy, VOID)
UNSUPPORTED(ucs_class_call_cleanup_chain, VOID)
UNSUPPORTED(ucs_class_check_new_func_result, VOID)
UNSUPPORTED(ucs_class_free, VOID)
UNSUPPORTED(ucs_class_malloc, ZERO)
UNSUPPORTED(ucs_config_clone_allow_list, STATUS)
UNSUPPORTED(ucs_config_clone_array, STATUS)
UNSUPPORTED(ucs_config_clone_int, STATUS)
UNSUPPORTED(ucs_config_clone_log_comp, STATUS)
UNSUPPORTED(ucs_config_clone_string, STATUS)
UNSUPPORTED(ucs_config_clone_table, STATUS)
UNSUPPORTED(ucs_config_clone_uint, STATUS)
UNSUPPORTED(ucs_config_clone_ulong, STATUS)
UNSUPPORTED(ucs_config_doc_nop, VOID)
UNSUPPORTED(ucs_config_help_allow_list, VOID)
UNSUPPORTED(ucs_config_help_array, VOID)
UNSUPPORTED(ucs_config_help_bitmap, VOID)
UNSUPPORTED(ucs_config_help_enum, VOID)
UNSUPPORTED(ucs_config_help_generic, VOID)
UNSUPPORTED(ucs_config_help_table, VOID)
UNSUPPORTED(ucs_config_parser_fill_opts, STATUS)
UNSUPPORTED(ucs_config_parser_print_opts, VOID)
UNSUPPORTED(ucs_config_parser_release_opts, VOID)
UNSUPPORTED(ucs_config_parser_set_value, STATUS)
UNSUPPORTED(ucs_config_release_allow_list, VOID)
UNSUPPORTED(ucs_config_release_array, VOID)
UNSUPPORTED(ucs_config_release_nop, VOID)
UNSUPPORTED(ucs_config_release_string, VOID)
UNSUPPORTED(ucs_config_release_table, VOID)
UNSUPPORTED(ucs_config_sprintf_allow_list, ZERO)
UNSUPPORTED(ucs_config_sprintf_array, ZERO)
UNSUPPORTED(ucs_config_sprintf_bitmap, ZERO)
UNSUPPORTED(ucs_config_sprintf_bool, ZERO)
UNSUPPORTED(ucs_config_sprintf_enum, ZERO)
UNSUPPORTED(ucs_config_sprintf_memunits, ZERO)
UNSUPPORTED(ucs_config_sprintf_on_off_auto, ZERO)
UNSUPPORTED(ucs_config_sprintf_string, ZERO)
UNSUPPORTED(ucs_config_sprintf_ternary_auto, ZERO)
UNSUPPORTED(ucs_config_sprintf_uint, ZERO)
UNSUPPORTED(ucs_config_sprintf_ulong, ZERO)
UNSUPPORTED(ucs_config_sprintf_ulunits, ZERO)
UNSUPPORTED(ucs_config_sscanf_allow_list, ZERO)
UNSUPPORTED(ucs_config_sscanf_array, ZERO)
UNSUPPORTED(ucs_config_sscanf_bitmap, ZERO)
UNSUPPORTED(ucs_config_sscanf_bool, ZERO)
UNSUPPORTED(ucs_config_sscanf_enum, ZERO)
UNSUPPORTED(ucs_config_sscanf_memunits, ZERO)
UNSUPPORTED(ucs_config_sscanf_on_off_auto, ZERO)
UNSUPPORTED(ucs_config_sscanf_string, ZERO)
UNSUPPORTED(ucs_config_sscanf_table, ZERO)
UNSUPPORTED(ucs_config_sscanf_ternary, ZERO)
UNSUPPORTED(ucs_config_sscanf_uint, ZERO)
UNSUPPORTED(ucs_config_sscanf_ulong, ZERO)
UNSUPPORTED(ucs_config_sscanf_ulunits, ZERO)
UNSUPPORTED(ucs_get_system_id, ZERO)
UNSUPPORTED(ucs_mpool_cleanup, VOID)
UNSUPPORTED(ucs_mpool_get, ZERO)
UNSUPPORTED(ucs_mpool_hugetlb_free, VOID)
UNSUPPORTED(ucs_mpool_hugetlb_malloc, STATUS)
UNSUPPORTED(ucs_mpool_init, STATUS)
UNSUPPORTED(ucs_mpool_params_reset, VOID)
UNSUPPORTED(ucs_mpool_put, VOID)
UNSUPPORTED(ucs_pgtable_cleanup, VOID)
UNSUPPORTED(ucs_pgtable_init, STATUS)
UNSUPPORTED(ucs_pgtable_insert, STATUS)
UNSUPPORTED(ucs_pgtable_lookup, ZERO)
UNSUPPORTED(ucs_pgtable_purge, VOID)
UNSUPPORTED(ucs_pgtable_remove, STATUS)
UNSUPPORTED(ucs_pgtable_search_range, VOID)
UNSUPPORTED(ucs_profile_cleanup, VOID)
UNSUPPORTED(ucs_profile_init, STATUS)
UNSUPPORTED(ucs_recursive_spinlock_destroy, VOID)
UNSUPPORTED(ucs_spinlock_destroy, VOID)
#endif

#ifdef WEFT_LIB_uct
UNSUPPORTED(uct_component_query, STATUS)
UNSUPPORTED(uct_config_release, VOID)
UNSUPPORTED(uct_ep_connect_to_ep, STATUS)
UNSUPPORTED(uct_ep_create, STATUS)
UNSUPPORTED(uct_ep_destroy, VOID)
UNSUPPORTED(uct_ep_get_address, STATUS)
UNSUPPORTED(uct_iface_close, VOID)
UNSUPPORTED(uct_iface_get_address, STATUS)
UNSUPPORTED(uct_iface_get_device_address, STATUS)
UNSUPPORTED(uct_iface_open, STATUS)
UNSUPPORTED(uct_iface_query, STATUS)
UNSUPPORTED(uct_iface_set_am_handler, STATUS)
UNSUPPORTED(uct_md_close, VOID)
UNSUPPORTED(uct_md_config_read, STATUS)
UNSUPPORTED(uct_md_iface_config_read, STATUS)
UNSUPPORTED(uct_md_mem_dereg, STATUS)
UNSUPPORTED(uct_md_mem_reg, STATUS)
UNSUPPORTED(uct_md_mkey_pack, STATUS)
UNSUPPORTED(uct_md_open, STATUS)
UNSUPPORTED(uct_md_query, STATUS)
UNSUPPORTED(uct_md_query_tl_resources, STATUS)
UNSUPPORTED(uct_release_tl_resource_list, VOID)
UNSUPPORTED(uct_rkey_release, STATUS)
UNSUPPORTED(uct_rkey_unpack, STATUS)
UNSUPPORTED(uct_worker_create, STATUS)
UNSUPPORTED(uct_worker_destroy, VOID)
#endif
