/* The functions that exist only so that a client loads: what Open MPI's btl/uct and the UCT parts
 * of UCX's tools import. Each fails in the way that its callers expect. The first to be called says
 * why, as the rest only follow from it.
 *
 * This file is compiled once for each library, and the build takes their exports from its table. */
#include "compat/ucs/other_ucx.h"

#include <ucs/debug/log_def.h>

#include <stdatomic.h>

/* Callers pop their own arguments and take any scalar result from the same register, so a single
 * signature serves them all. */
enum {
    RETURNS_STATUS = UCS_ERR_UNSUPPORTED,
    RETURNS_ZERO = 0, /* false or NULL */
    RETURNS_VOID = 0,
};

static void report(const char *name)
{
    static atomic_flag reported = ATOMIC_FLAG_INIT;
    if (atomic_flag_test_and_set(&reported))
        return;
    ucs_refuse_other_ucx();
    ucs_log_dispatch(
        NULL, 0, NULL, UCS_LOG_LEVEL_ERROR, NULL,
        "%s is not supported: Weft implements UCP only, and this caller needs more of UCX", name);
}

#define UNSUPPORTED(name, result)                                                                  \
    intptr_t name(void)                                                                            \
    {                                                                                              \
        report(#name);                                                                             \
        return RETURNS_##result;                                                                   \
    }

#ifdef WEFT_LIB_ucs
UNSUPPORTED(ucs_async_context_cleanup, VOID)
UNSUPPORTED(ucs_async_context_create, STATUS)
UNSUPPORTED(ucs_async_context_destroy, VOID)
UNSUPPORTED(ucs_async_context_init, STATUS)
UNSUPPORTED(ucs_empty_function_do_assert, STATUS)
UNSUPPORTED(ucs_iov_copy, ZERO)
UNSUPPORTED(ucs_string_set_add, STATUS)
UNSUPPORTED(ucs_string_set_cleanup, VOID)
UNSUPPORTED(ucs_string_set_init, VOID)
UNSUPPORTED(ucs_string_set_print_sorted, STATUS)
UNSUPPORTED(ucs_table_add_row, ZERO)
UNSUPPORTED(ucs_table_add_separator, VOID)
UNSUPPORTED(ucs_table_cleanup, VOID)
UNSUPPORTED(ucs_table_init, VOID)
UNSUPPORTED(ucs_table_print, VOID)
UNSUPPORTED(ucs_table_row_add_cell_empty, VOID)
UNSUPPORTED(ucs_table_row_add_cell_fmt, VOID)
UNSUPPORTED(ucs_topo_get_distance, STATUS)
UNSUPPORTED(ucs_topo_get_memory_distance, VOID)
UNSUPPORTED(ucs_topo_num_devices, ZERO)
UNSUPPORTED(ucs_topo_sys_device_get_name, ZERO)
#endif

#ifdef WEFT_LIB_uct
UNSUPPORTED(uct_cm_close, VOID)
UNSUPPORTED(uct_cm_config_read, STATUS)
UNSUPPORTED(uct_cm_open, STATUS)
UNSUPPORTED(uct_cm_query, STATUS)
UNSUPPORTED(uct_ep_connect_to_ep, STATUS)
UNSUPPORTED(uct_ep_create, STATUS)
UNSUPPORTED(uct_ep_destroy, VOID)
UNSUPPORTED(uct_ep_get_address, STATUS)
UNSUPPORTED(uct_iface_close, VOID)
UNSUPPORTED(uct_iface_get_address, STATUS)
UNSUPPORTED(uct_iface_get_device_address, STATUS)
UNSUPPORTED(uct_iface_is_reachable, ZERO)
UNSUPPORTED(uct_iface_mem_alloc, STATUS)
UNSUPPORTED(uct_iface_mem_free, VOID)
UNSUPPORTED(uct_iface_open, STATUS)
UNSUPPORTED(uct_iface_query, STATUS)
UNSUPPORTED(uct_iface_set_am_handler, STATUS)
UNSUPPORTED(uct_md_iface_config_read, STATUS)
UNSUPPORTED(uct_md_mem_dereg, STATUS)
UNSUPPORTED(uct_md_mem_reg, STATUS)
UNSUPPORTED(uct_md_mem_reg_v2, STATUS)
UNSUPPORTED(uct_md_mkey_pack, STATUS)
UNSUPPORTED(uct_md_mkey_pack_v2, STATUS)
UNSUPPORTED(uct_rkey_release, STATUS)
UNSUPPORTED(uct_rkey_unpack, STATUS)
UNSUPPORTED(uct_worker_create, STATUS)
UNSUPPORTED(uct_worker_destroy, VOID)
#endif
