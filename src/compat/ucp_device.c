/* Communication started by GPU kernels. Some builds of NIXL need these names in order to load. */
#include "ucs/log/log.h"

#include <ucp/api/device/ucp_host.h>

static ucs_status_t unsupported(const char *function)
{
    ucs_error("%s is not supported: Weft has no API for GPU kernels", function);
    return UCS_ERR_UNSUPPORTED;
}

ucs_status_t ucp_device_local_mem_list_create(const ucp_device_mem_list_params_t *params,
                                              ucp_device_local_mem_list_h *list_p)
{
    return unsupported(__func__);
}

ucs_status_t ucp_device_remote_mem_list_create(const ucp_device_mem_list_params_t *params,
                                               ucp_device_remote_mem_list_h *list_p)
{
    return unsupported(__func__);
}

uint32_t ucp_device_get_mem_list_length(const void *list)
{
    unsupported(__func__);
    return 0;
}

void ucp_device_mem_list_release(void *list)
{
    unsupported(__func__);
}

ucs_status_t ucp_device_counter_init(ucp_worker_h worker, const ucp_device_counter_params_t *params,
                                     void *counter)
{
    return unsupported(__func__);
}

uint64_t ucp_device_counter_read(ucp_worker_h worker, const ucp_device_counter_params_t *params,
                                 void *counter)
{
    unsupported(__func__);
    return 0;
}
