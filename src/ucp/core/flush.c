/* Flush and fence. A flush waits for the operations before it to end, and then, if the peer has had
 * puts or atomics through the link, for word that it has applied them. A fence is a flush that
 * holds back what follows. */
#include "ucp/core/eager.h"

bool ucp_ep_needs_flush(const ucp_ep_t *ep)
{
    if (ep->status != UCS_OK)
        return false;
    return !ucs_list_empty(&ep->held) || !ucs_list_empty(&ep->sending) || ep->rma_unconfirmed ||
           ep->rma_fault || (ep->link && !ucs_list_empty(&ep->link->queue));
}

void ucp_flush_start(ucp_request_t *request)
{
    request->flags |= UCP_REQUEST_FLUSH_DUE;
    if (request->ep->sending.next == &request->node)
        ucp_flush_proceed(request);
}

/* A fence has nobody to tell of a fault, so it leaves that for a flush. */
static void conclude(ucp_request_t *request)
{
    ucp_ep_t *ep = request->ep;
    ucs_status_t fault = UCS_OK;
    if (ep->barrier != request) {
        fault = ep->rma_fault;
        ep->rma_fault = UCS_OK;
    }
    ucp_request_complete(request, fault);
}

void ucp_flush_proceed(ucp_request_t *request)
{
    ucp_ep_t *ep = request->ep;
    request->flags &= ~UCP_REQUEST_FLUSH_DUE;
    if (ep->rma_unconfirmed) {
        /* A later put may still be on its way, behind the question. */
        ep->rma_unconfirmed = request->node.next != &ep->sending;
        request->flags |= UCP_REQUEST_FLUSH_ASKED;
        ucp_peer_tell(ep->peer, UCP_RECORD_FLUSH, &ep->channel, sizeof(ep->channel));
    } else if (ep->rma_fault || ucs_list_empty(&ep->peer->link->queue)) {
        conclude(request);
    } else {
        ucp_eager_send(request, UCP_RECORD_NOTHING, &ep->channel, 0);
    }
}

void ucp_flush_asked(uct_link_t *link, const uct_arrival_t *record)
{
    ucp_peer_tell(ucp_peer_of(link), UCP_RECORD_FLUSHED, record->header, sizeof(ucp_channel_t));
}

void ucp_flush_confirmed(uct_link_t *link, const uct_arrival_t *record)
{
    ucp_ep_t *ep = ucp_ep_find(ucp_peer_of(link), ucp_read_word(record->header));
    if (!ep || ucs_list_empty(&ep->sending))
        return;
    ucp_request_t *first = ucs_list_first(&ep->sending, ucp_request_t, node);
    if (first->flags & UCP_REQUEST_FLUSH_ASKED)
        conclude(first);
}

void ucp_flush_fault(uct_link_t *link, const uct_arrival_t *record)
{
    const ucp_verdict_t *verdict = record->header;
    ucp_ep_t *ep = ucp_ep_find(ucp_peer_of(link), verdict->subject);
    if (!ep || ep->rma_fault)
        return;
    ep->rma_fault = ucp_verdict_status(verdict);
    ucs_error("the peer refused a put or an atomic, as its key does not allow it or was unmapped");
    ucp_ep_mark_busy(ep);
}

/* An endpoint that is connecting is flushed when it is connected, which is how clients wait. */
static bool connecting(const ucp_ep_t *ep)
{
    return !ep->link && (ep->sockets || (ep->peer && ep->peer->dialled));
}

ucs_status_ptr_t ucp_ep_flush_nbx(ucp_ep_h ep, const ucp_request_param_t *param)
{
    if (!ucp_ep_enter(ep, param, UCP_ANY_FEATURE, __func__))
        return UCS_STATUS_PTR(UCS_ERR_INVALID_PARAM);
    atomic_thread_fence(memory_order_seq_cst); /* for stores to mapped memory */
    ucs_status_ptr_t result = UCS_STATUS_PTR(ep->status);
    bool wants_request = param->op_attr_mask & UCP_OP_ATTR_FLAG_NO_IMM_CMPL;
    if (ep->status == UCS_OK && (ucp_ep_needs_flush(ep) || connecting(ep) || wants_request)) {
        ucp_data_t nothing = ucp_data_of_host(NULL, 0);
        result = ucp_ep_run(ep, ucp_ep_request(ep, &nothing, param), ucp_flush_start, param);
    }
    ucp_worker_leave(ep->worker);
    return result;
}

static void flush_busy_eps(ucp_request_t *compound)
{
    ucs_list_for_each (ucp_ep_t, ep, &compound->worker->busy_eps, busy_node) {
        ucp_request_t *part;
        if (!ucp_ep_needs_flush(ep)) {
            /* One that has failed may have lost puts. */
            compound->result = compound->result ?: ep->rma_fault;
            ep->rma_fault = UCS_OK;
            ep->rma_unfenced = false;
            ucs_list_remove(&ep->busy_node);
        } else if ((part = ucp_compound_add(compound))) {
            ucp_ep_submit(ep, part, ucp_flush_start);
        }
    }
}

ucs_status_ptr_t ucp_worker_flush_nbx(ucp_worker_h worker, const ucp_request_param_t *param)
{
    ucs_status_t status = ucp_call_check(worker, param, UCP_ANY_FEATURE, __func__);
    if (status != UCS_OK)
        return UCS_STATUS_PTR(status);
    ucp_worker_enter(worker);
    atomic_thread_fence(memory_order_seq_cst);
    ucs_status_ptr_t result = UCS_STATUS_PTR(UCS_ERR_NO_MEMORY);
    ucp_request_t *compound = ucp_compound_new(worker, param);
    if (compound) {
        flush_busy_eps(compound);
        ucp_compound_seal(compound, UCS_OK);
        result = ucp_request_return(compound, param);
    }
    ucp_worker_leave(worker);
    return result;
}

static void fence_start(ucp_request_t *request)
{
    ucp_ep_raise_barrier(request);
    ucp_flush_start(request);
}

ucs_status_t ucp_worker_fence(ucp_worker_h worker)
{
    ucs_status_t status = ucp_call_check(worker, worker, UCP_ANY_FEATURE, __func__);
    if (status != UCS_OK)
        return status;
    ucp_worker_enter(worker);
    atomic_thread_fence(memory_order_seq_cst);
    ucs_list_for_each (ucp_ep_t, ep, &worker->busy_eps, busy_node) {
        ucp_request_t *fence;
        if (!ucp_ep_needs_flush(ep)) {
            if (!ep->rma_fault)
                ucs_list_remove(&ep->busy_node);
        } else if (ep->rma_unfenced && (fence = ucp_request_internal(worker, NULL, NULL))) {
            ucp_ep_submit(ep, fence, fence_start);
        } else if (ep->rma_unfenced) {
            status = UCS_ERR_NO_MEMORY;
            continue;
        }
        ep->rma_unfenced = false;
    }
    ucp_worker_leave(worker);
    return status;
}
