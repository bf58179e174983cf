/* The names beside UCP, called through the shared libraries with the signatures that clients use.
 */
#include "../unit/capture.h"
#include "compat/ucs/strings.h"

#include <ucp/api/device/ucp_host.h>
#include <ucs/debug/log_def.h>

#include <criterion/criterion.h>

void ucm_set_external_event(int events);
ucs_status_t ucm_test_events(int events);
ucs_status_t ucm_test_external_events(int events);
void ucm_vm_munmap(void *address, size_t length);
ucs_status_t uct_query_components(void ***components_p, unsigned *count_p);
void uct_release_component_list(void **components);
ucs_status_t uct_worker_create(void *async, int thread_mode, void **worker_p);
ucs_status_t ucs_async_context_create(ucs_async_mode_t mode, void **async_p);
void *ucs_table_add_row(void *table);
ucs_status_t ucs_config_parser_fill_opts(void *values, const void *table, const char *lead,
                                         int ignore_errors);

TestSuite(compat, .init = capture_start);

Test(compat, what_open_mpi_calls_at_start_succeeds_in_silence)
{
    enum {
        VM_UNMAPPED = 1 << 17
    };
    void *garbage[1];
    void **components;
    unsigned count;

    ucm_set_external_event(VM_UNMAPPED);
    ucm_vm_munmap(garbage, sizeof(garbage));
    cr_expect_eq(ucm_test_events(VM_UNMAPPED), UCS_OK);
    cr_expect_eq(ucm_test_external_events(VM_UNMAPPED), UCS_OK);
    cr_expect_eq(uct_query_components(&components, &count), UCS_OK);
    cr_expect_eq(count, 1);
    uct_release_component_list(components);
    cr_expect_str_empty(capture_take());
}

Test(compat, an_unsupported_function_fails_as_its_callers_expect)
{
    void *object;
    cr_expect_eq(uct_worker_create(NULL, 0, &object), UCS_ERR_UNSUPPORTED);
    capture_expect("error: uct_worker_create is not supported");
    cr_expect_eq(ucs_async_context_create(UCS_ASYNC_MODE_THREAD, &object), UCS_ERR_UNSUPPORTED);
    capture_expect("ucs_async_context_create is not supported");
}

Test(compat, an_unsupported_function_says_so_once)
{
    cr_expect_null(ucs_table_add_row(NULL));
    capture_expect("ucs_table_add_row is not supported");
    cr_expect_null(ucs_table_add_row(NULL));
    cr_expect_str_empty(capture_take());
}

Test(compat, settings_in_an_older_layout_are_refused)
{
    /* Its fields were a word shorter, and ended with their type's argument. */
    const char *fields[20] = {"DEPTH", "1", "", [9] = "integer"};
    const void *table[] = {"test", "", fields};
    int depth;
    cr_expect_eq(ucs_config_parser_fill_opts(&depth, table, "UCC_", 0), UCS_ERR_UNSUPPORTED);
    capture_expect("laid out for an older UCX");
}

Test(compat, the_device_api_is_refused)
{
    ucp_device_local_mem_list_h local;
    ucp_device_remote_mem_list_h remote;
    cr_expect_eq(ucp_device_local_mem_list_create(NULL, &local), UCS_ERR_UNSUPPORTED);
    cr_expect_eq(ucp_device_remote_mem_list_create(NULL, &remote), UCS_ERR_UNSUPPORTED);
    cr_expect_eq(ucp_device_counter_init(NULL, NULL, NULL), UCS_ERR_UNSUPPORTED);
    cr_expect_eq(ucp_device_counter_read(NULL, NULL, NULL), 0);
    cr_expect_eq(ucp_device_get_mem_list_length(NULL), 0);
    ucp_device_mem_list_release(NULL);
    capture_expect("ucp_device_mem_list_release is not supported");
}

Test(compat, a_client_logs_at_its_own_level)
{
    ucs_log_component_config_t component = {UCS_LOG_LEVEL_DEBUG, "UCXX", "*"};
    ucs_log_dispatch("/src/worker.cpp", 7, "f", UCS_LOG_LEVEL_DEBUG, &component, "n=%d", 3);
    capture_expect("] UCXX DEBUG worker.cpp:7: n=3\n");
    ucs_log_dispatch("a.c", 1, "f", UCS_LOG_LEVEL_TRACE, &component, "hidden");
    ucs_log_dispatch("a.c", 1, "f", UCS_LOG_LEVEL_DEBUG, NULL, "hidden");
    cr_expect_str_empty(capture_take());
}

Test(compat, the_string_helpers_work)
{
    char buffer[8];
    size_t size = 0;
    cr_expect_str_eq(ucs_strncpy_safe(buffer, "truncated", sizeof(buffer)), "truncat");
    cr_expect_str_eq(ucs_strncpy_safe(buffer, "untouched", 0), "truncat");
    cr_expect_str_eq(ucs_memunits_to_str(2 << 20, buffer, sizeof(buffer)), "2M");
    cr_expect_str_eq(ucs_memunits_range_str(0, SIZE_MAX, buffer, sizeof(buffer)), "0..inf");
    cr_expect_str_eq(ucs_memunits_range_str(1024, 1024, buffer, sizeof(buffer)), "1K");
    cr_expect(ucs_str_to_memunits("4kb", &size) == UCS_OK && size == 4096);
    cr_expect_eq(ucs_str_to_memunits("much", &size), UCS_ERR_INVALID_PARAM);
}
