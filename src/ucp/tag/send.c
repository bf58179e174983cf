#include "ucp/tag/tag.h"

#include "ucp/core/background.h"
#include "ucp/core/eager.h"
#include "ucp/transfer/rendezvous.h"

#include <inttypes.h>

/* Without the credit for all of it, a message is a rendezvous. That costs a short one many times
 * its size, so it first waits to hear whether the peer has room. */
#define SHORT_MAX (4 * UCS_KIB)

UCS_HOT_INLINE bool goes_eagerly(const ucp_peer_t *peer, const ucp_data_t *data)
{
    return data->length < peer->paths.eager_below[data->memory] &&
           (int64_t)ucp_credit_cost(data->length) <= peer->tag_credit.left;
}

static void start(ucp_request_t *request)
{
    ucp_peer_t *peer = request->ep->peer;
    bool synchronous = request->flags & UCP_REQUEST_SYNCHRONOUS;
    ucp_trace(request, "sends tag %#" PRIx64 " to worker %016" PRIx64, request->tag, peer->id);
    ucp_tag_rts_t header;
    header.tag = request->tag;
    bool may_be_eager = !synchronous && !(request->flags & UCP_REQUEST_OTHER_WAY);
    if (may_be_eager && goes_eagerly(peer, &request->data)) {
        ucp_eager_send(request, UCP_RECORD_TAG, &header, sizeof(header.tag));
        return;
    }
    if (may_be_eager && request->data.length < peer->paths.eager_below[request->data.memory]) {
        ucp_credit_ask(&peer->tag_credit, peer->link, UCP_RECORD_TAG_ASK, 0);
        if (request->data.length <= SHORT_MAX && !peer->tag_credit.refused) {
            ucp_ep_raise_barrier(request);
            ucp_request_await_credit(request, &peer->tag_credit);
            return;
        }
        ucp_request_count_no_credit(request);
    }
    bool small = !synchronous && request->data.length < peer->paths.small_below;
    size_t size = ucp_rndv_make_rts(request, &header.rts, small);
    if (size)
        uct_link_send(peer->link, UCP_RECORD_TAG_RTS | UCT_RECORD_PATIENT, &header,
                      sizeof(header.tag) + size, NULL, 0);
}

void ucp_tag_resume(ucp_peer_t *peer)
{
    ucp_credit_t *credit = &peer->tag_credit;
    for (ucp_request_t *request;
         !ucp_credit_is_awaited(credit) && (request = ucp_request_next_with_credit(credit));) {
        ucp_ep_lower_barrier(request->ep);
        start(request);
    }
}

void ucp_tag_granted(uct_link_t *link, const uct_arrival_t *record)
{
    ucp_credit_t *credit = &ucp_peer_of(link)->tag_credit;
    ucp_credit_top_up(credit, record->header);
    credit->refused |= credit->left < (int64_t)ucp_credit_cost(SHORT_MAX);
    ucp_tag_resume(ucp_peer_of(link));
}

static UCS_OUT_OF_LINE ucs_status_ptr_t send_with_request(ucp_ep_t *ep, ucp_data_t data,
                                                          ucp_tag_t tag, unsigned flags,
                                                          const ucp_request_param_t *param)
{
    ucp_request_t *request = ucp_ep_request(ep, &data, param);
    if (request) {
        request->flags |= flags;
        request->operation = UCP_OP_TAG_SEND;
        request->tag = tag;
    }
    return ucp_ep_run(ep, request, start, param);
}

UCS_HOT_INLINE bool goes_other_way(const ucp_ep_t *ep, const ucp_data_t *data,
                                   const ucp_request_param_t *param)
{
    return data->length - UCP_SERIES_MIN <= UCP_SERIES_MAX - UCP_SERIES_MIN && ep->link &&
           ucp_data_is_plain(data) && !(param->op_attr_mask & UCP_OP_ATTR_FLAG_FORCE_IMM_CMPL) &&
           ucp_series_goes_other_way(ep->peer, data);
}

UCS_HOT_INLINE ucs_status_ptr_t send_tagged(ucp_ep_t *ep, const void *buffer, size_t count,
                                            ucp_tag_t tag, const ucp_request_param_t *param,
                                            unsigned flags, const char *call)
{
    ucp_worker_t *worker = ucp_ep_enter(ep, param, UCP_FEATURE_TAG, call);
    if (unlikely(!worker))
        return UCS_STATUS_PTR(UCS_ERR_INVALID_PARAM);
    ucs_status_ptr_t result;
    ucp_data_t data;
    ucs_status_t status = ucp_data_init(&data, worker, buffer, count, param, true);
    if (unlikely(status != UCS_OK))
        result = UCS_STATUS_PTR(status);
    else if (unlikely(!flags && goes_other_way(ep, &data, param)))
        result = send_with_request(ep, data, tag, UCP_REQUEST_OTHER_WAY, param);
    else if (likely(!flags && ucp_eager_allowed(ep, &data, param) && goes_eagerly(ep->peer, &data)))
        result = ucp_eager_call(ep, UCP_RECORD_TAG, &tag, sizeof(tag), &data, param);
    else
        result = send_with_request(ep, data, tag, flags, param);
    if (UCS_PTR_IS_PTR(result))
        ucp_background_note_backlog(worker);
    ucp_worker_leave(worker);
    return result;
}

static UCS_OUT_OF_LINE ucs_status_ptr_t send_any(ucp_ep_t *ep, const void *buffer, size_t count,
                                                 ucp_tag_t tag, const ucp_request_param_t *param)
{
    return send_tagged(ep, buffer, count, tag, param, 0, "ucp_tag_send_nbx");
}

/* The commonest call is spelt out here, so that it saves no registers for the others. */
ucs_status_ptr_t ucp_tag_send_nbx(ucp_ep_h ep, const void *buffer, size_t count, ucp_tag_t tag,
                                  const ucp_request_param_t *param)
{
    size_t length;
    ucp_worker_t *worker = ucp_ep_worker(ep);
    if (likely(ucp_call_is_simple(worker, UCP_FEATURE_TAG, buffer, count, param, &length) &&
               length < UCP_SERIES_MIN && ucp_worker_enter_simply(worker))) {
        const ucp_data_t data = ucp_data_of_host((void *)buffer, length);
        if (likely(ucp_eager_allowed(ep, &data, param) && goes_eagerly(ep->peer, &data))) {
            ucp_tag_t header = tag;
            ucs_status_ptr_t result =
                ucp_eager_call(ep, UCP_RECORD_TAG, &header, sizeof(header), &data, param);
            if (unlikely(result))
                ucp_background_note_backlog(worker);
            ucp_worker_leave_simply(worker);
            return result;
        }
        ucp_worker_leave_simply(worker);
    }
    return send_any(ep, buffer, count, tag, param);
}

ucs_status_ptr_t ucp_tag_send_sync_nbx(ucp_ep_h ep, const void *buffer, size_t count, ucp_tag_t tag,
                                       const ucp_request_param_t *param)
{
    return send_tagged(ep, buffer, count, tag, param, UCP_REQUEST_SYNCHRONOUS, __func__);
}
