/* A send and a receive that start when a CUDA stream has done the work that is on it now. */
#include "ucp/tag/tag.h"

#include <weft/weft.h>

#include <stdlib.h>

/* Leaves `*made` null if there is nothing to wait for, or on failure. */
static ucs_status_t wait_new(ucp_worker_t *worker, void *stream,
                             void (*done)(uct_copy_t *, ucs_status_t), ucp_stream_wait_t **made)
{
    *made = NULL;
    uct_iface_t *stager = ucp_stager(worker, UCS_MEMORY_TYPE_CUDA);
    ucp_stream_wait_t *wait = stager ? malloc(sizeof(*wait)) : NULL;
    if (!wait)
        return stager ? UCS_ERR_NO_MEMORY : UCS_ERR_UNSUPPORTED;
    *wait = (ucp_stream_wait_t){.marker.done = done, .stager = stager};
    ucs_list_init(&wait->node);
    ucs_status_t status = stager->ops.memory.mark(stager, stream, &wait->marker);
    if (status != UCS_INPROGRESS) {
        free(wait);
        return status;
    }
    *made = wait;
    return UCS_OK;
}

static void wait_free(ucp_stream_wait_t *wait)
{
    if (wait->stager)
        wait->stager->ops.memory.unmark(wait->stager, &wait->marker);
    ucs_list_remove(&wait->node);
    free(wait);
}

/* A send stands behind a gate in its endpoint's queue, so that nothing overtakes it. */

static void gate_reached(ucp_request_t *gate)
{
    const ucp_stream_wait_t *wait = gate->user_data;
    if (wait->stager)
        ucp_ep_raise_barrier(gate);
    else
        ucp_request_complete(gate, UCS_OK);
}

static void open_gate(uct_copy_t *marker, ucs_status_t status)
{
    ucp_stream_wait_t *wait = container_of(marker, ucp_stream_wait_t, marker);
    ucp_request_t *gate = wait->request;
    wait->stager = NULL;
    if (status != UCS_OK)
        ucp_ep_fail(gate->ep, status);
    else if (gate->ep->barrier == gate)
        ucp_request_complete(gate, UCS_OK);
}

static void gate_ended(ucp_request_t *gate)
{
    wait_free(gate->user_data);
}

static ucs_status_t add_gate(ucp_ep_t *ep, void *stream)
{
    ucp_stream_wait_t *wait;
    ucs_status_t status = wait_new(ep->worker, stream, open_gate, &wait);
    if (!wait)
        return status;
    if (!(wait->request = ucp_request_internal(ep->worker, gate_ended, wait))) {
        wait_free(wait);
        return UCS_ERR_NO_MEMORY;
    }
    ucp_ep_submit(ep, wait->request, gate_reached);
    return UCS_OK;
}

ucs_status_ptr_t weft_tag_send_after_nbx(ucp_ep_h ep, const void *buffer, size_t count,
                                         ucp_tag_t tag, const ucp_request_param_t *param,
                                         void *stream)
{
    ucp_worker_t *worker = ucp_ep_enter(ep, param, UCP_FEATURE_TAG, __func__);
    if (!worker)
        return UCS_STATUS_PTR(UCS_ERR_INVALID_PARAM);
    ucs_status_t status = add_gate(ep, stream);
    ucs_status_ptr_t result =
        status == UCS_OK ? ucp_tag_send_nbx(ep, buffer, count, tag, param) : UCS_STATUS_PTR(status);
    ucp_worker_leave(worker);
    return result;
}

/* A receive is posted late. */

static void post_receive(uct_copy_t *marker, ucs_status_t status)
{
    ucp_stream_wait_t *wait = container_of(marker, ucp_stream_wait_t, marker);
    wait->stager = NULL;
    if (status == UCS_OK)
        ucp_tag_post(wait->request, wait->tag, wait->mask, false);
    else
        ucp_request_complete(wait->request, status);
    wait_free(wait);
}

static void defer_receive(ucp_request_t *request, ucp_tag_t tag, ucp_tag_t mask, bool at_once,
                          void *stream)
{
    ucp_stream_wait_t *wait;
    ucs_status_t status = wait_new(request->worker, stream, post_receive, &wait);
    if (status != UCS_OK) {
        ucp_request_complete(request, status);
    } else if (!wait) {
        ucp_tag_post(request, tag, mask, at_once);
    } else if (at_once) {
        wait_free(wait);
        ucp_request_complete(request, UCS_ERR_NO_RESOURCE);
    } else {
        wait->request = request;
        wait->tag = tag;
        wait->mask = mask;
        ucs_list_append(&request->worker->tag->deferred_receives, &wait->node);
    }
}

ucs_status_ptr_t weft_tag_recv_after_nbx(ucp_worker_h worker, void *buffer, size_t count,
                                         ucp_tag_t tag, ucp_tag_t tag_mask,
                                         const ucp_request_param_t *param, void *stream)
{
    ucs_status_t status = ucp_call_check(worker, param, UCP_FEATURE_TAG, __func__);
    if (status != UCS_OK)
        return UCS_STATUS_PTR(status);
    ucp_worker_enter(worker);
    ucp_request_t *request =
        ucp_request_new_receive(worker, buffer, count, param, UCP_REQUEST_TAG_RECEIVE, &status);
    if (request)
        defer_receive(request, tag, tag_mask, param->op_attr_mask & UCP_OP_ATTR_FLAG_FORCE_IMM_CMPL,
                      stream);
    ucs_status_ptr_t result = request ? ucp_request_return(request, param) : UCS_STATUS_PTR(status);
    ucp_worker_leave(worker);
    return result;
}

ucp_request_t *ucp_tag_take_deferred(ucp_worker_t *worker, const ucp_request_t *wanted)
{
    ucs_list_for_each (ucp_stream_wait_t, wait, &worker->tag->deferred_receives, node) {
        ucp_request_t *request = wait->request;
        if (!wanted || request == wanted) {
            wait_free(wait);
            return request;
        }
    }
    return NULL;
}
