/* A fence is a flush that holds back what follows, and that costs a round trip.
 *
 * But the peer applies records in order. So while all accesses on both sides of a fence are single
 * records, it is only owed, and the first access that could overtake them pays it. */
#include "ucp/core/ep.h"

static void start(ucp_request_t *fence)
{
    ucp_ep_raise_barrier(fence);
    ucp_flush_start(fence);
}

/* A fence has nobody to tell of a failure, so it leaves that to the next flush. */
ucs_status_t ucp_fence_pay(ucp_ep_t *ep)
{
    bool is_needed = ucp_ep_needs_flush(ep);
    ucp_request_t *fence = is_needed ? ucp_request_internal(ep->worker, NULL, NULL) : NULL;
    if (is_needed && !fence)
        return UCS_ERR_NO_MEMORY;
    ep->order = UCP_ORDER_FENCED;
    if (fence) {
        fence->flags |= UCP_REQUEST_FLUSH;
        ucp_ep_submit(ep, fence, start);
    }
    return UCS_OK;
}

ucs_status_t ucp_worker_fence(ucp_worker_h worker)
{
    ucs_status_t status = ucp_call_check(worker, worker, UCP_ANY_FEATURE, __func__);
    if (status != UCS_OK)
        return status;
    ucp_worker_enter(worker);
    atomic_thread_fence(memory_order_seq_cst);
    ucs_list_for_each (ucp_ep_t, ep, &worker->unfenced_eps, busy_node) {
        if (!ucp_ep_needs_flush(ep) && ep->faults.status == UCS_OK)
            ucp_ep_mark_idle(ep);
        else if (ep->order & UCP_ORDER_TRANSFERS)
            status = ucp_fence_pay(ep) ?: status;
        else if (ep->order & UCP_ORDER_RECORDS)
            ep->order = UCP_ORDER_FENCED | UCP_ORDER_FENCE_OWED;
        if (ucs_list_linked(&ep->busy_node) && !(ep->order & UCP_ORDER_TRANSFERS)) {
            ucs_list_unlink(&ep->busy_node);
            ucs_list_append(&worker->busy_eps, &ep->busy_node);
        }
    }
    ucp_worker_leave(worker);
    return status;
}
