#include "workers.h"

void use_smallest_buffers(void)
{
    limit_locked_memory(MIB);
    nic_process()->ignores_lock_limit = true;
}

ucp_ep_h endpoint_between(ucp_worker_h from, ucp_worker_h to)
{
    ucp_worker_attr_t attr = {.field_mask = UCP_WORKER_ATTR_FIELD_ADDRESS};
    CHECK_OK(ucp_worker_query(to, &attr));
    ucp_ep_params_t params = endpoint_params(attr.address);
    ucp_ep_h ep;
    CHECK_OK(ucp_ep_create(from, &params, &ep));
    ucp_worker_release_address(to, attr.address);
    return ep;
}

void receive_at(ucp_worker_h to, ucp_worker_h from, size_t size, ucp_tag_t tag)
{
    char *buffer = buffer_blank(size);
    void *receive = ucp_tag_recv_nbx(to, buffer, size, tag, EXACT_TAG, PLAIN);
    while (is_pending(receive)) {
        give_way(!(ucp_worker_progress(to) | ucp_worker_progress(from)));
    }
    AWAIT(receive);
    CHECK_PATTERN(buffer, size, tag);
    buffer_free(buffer);
}

ucp_ep_h connect_workers(ucp_worker_h from, ucp_worker_h to)
{
    ucp_ep_h ep = endpoint_between(from, to);
    forget(ucp_tag_send_nbx(ep, NULL, 0, 0, PLAIN));
    receive_at(to, from, 0, 0);
    return ep;
}
