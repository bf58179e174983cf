/* Writes leave in order, and wait for credit without holding up the endpoint's other operations. */
#include "ucp/stream/stream.h"

#include "ucp/core/eager.h"
#include "ucp/transfer/chunk.h"

static void spend(ucp_ep_t *ep, size_t length)
{
    ucp_credit_spend(&ep->stream_credit, length, ep->peer->link, UCP_RECORD_STREAM_ASK,
                     ucp_ep_far_channel(ep));
}

static ucs_status_t label(ucp_chunk_t *chunk)
{
    chunk->header.channel = ucp_ep_far_channel(chunk->transfer->request->ep);
    chunk->record.id = UCP_RECORD_STREAM;
    chunk->record.header_length = sizeof(chunk->header.channel);
    return UCS_OK;
}

static void transmit(ucp_request_t *request)
{
    static const ucp_transfer_kind_t long_write = {.label = label};
    ucp_ep_t *ep = request->ep;
    size_t length = request->data.length;
    ucp_trace(request, "writes %zu bytes to the stream of endpoint %p", length, ep);
    if (length <= (ucp_data_is_plain(&request->data) ? UCT_STAGE_SIZE : 64 * UCS_KIB)) {
        ucp_channel_t channel = ucp_ep_far_channel(ep);
        ucp_eager_send(request, UCP_RECORD_STREAM, &channel, sizeof(channel));
        spend(ep, length);
        return;
    }
    ucp_transfer_t *transfer =
        ucp_transfer_new(ep->peer, request, true, &long_write, UCP_PROTOCOL_STREAM);
    if (transfer) {
        ep->long_write = request;
        transfer->credit = &ep->stream_credit;
        ucp_transfer_plan(transfer, UCP_PLAN_LINK, 0);
        ucp_transfer_run(transfer);
    }
}

static bool is_next(const ucp_ep_t *ep)
{
    return ep->stream_credit.left > 0 && !ep->long_write &&
           ucs_list_empty(&ep->stream_credit.waiting);
}

static void start(ucp_request_t *request)
{
    if (is_next(request->ep))
        transmit(request);
    else
        ucp_request_await_credit(request, &request->ep->stream_credit);
}

void ucp_stream_resume_writing(ucp_ep_t *ep)
{
    ucp_transfer_t *transfer = ep->long_write ? ep->long_write->transfer : NULL;
    if (transfer && transfer->state == UCP_TRANSFER_MOVING)
        ucp_transfer_schedule(transfer);
    for (ucp_request_t *request;
         !ep->long_write && (request = ucp_request_next_with_credit(&ep->stream_credit));)
        transmit(request);
}

void ucp_stream_granted(uct_link_t *link, const uct_arrival_t *record)
{
    const ucp_credit_note_t *grant = record->header;
    ucp_ep_t *ep = ucp_ep_find(ucp_peer_of(link), grant->channel);
    if (ep) {
        ucp_credit_top_up(&ep->stream_credit, grant);
        ucp_ep_stir(ep);
    }
}

static ucs_status_ptr_t send_data(ucp_ep_t *ep, ucp_data_t *data, const ucp_request_param_t *param)
{
    if (!ucp_eager_allowed(ep, data, param) || data->length > UCT_STAGE_SIZE || !is_next(ep)) {
        ucp_request_t *request = ucp_ep_request(ep, data, param);
        if (request)
            request->operation = UCP_OP_STREAM_SEND;
        return ucp_ep_run(ep, request, start, param);
    }
    ucp_channel_t channel = ucp_ep_far_channel(ep);
    ucs_status_ptr_t result =
        ucp_eager_call(ep, UCP_RECORD_STREAM, &channel, sizeof(channel), data, param);
    if (!UCS_PTR_IS_ERR(result))
        spend(ep, data->length);
    return result;
}

ucs_status_ptr_t ucp_stream_send_nbx(ucp_ep_h ep, const void *buffer, size_t count,
                                     const ucp_request_param_t *param)
{
    ucp_worker_t *worker = ucp_ep_enter(ep, param, UCP_FEATURE_STREAM, __func__);
    if (!worker)
        return UCS_STATUS_PTR(UCS_ERR_INVALID_PARAM);
    ucp_data_t data;
    ucs_status_t status = ucp_data_init(&data, worker, buffer, count, param, true);
    ucs_status_ptr_t result =
        status == UCS_OK ? send_data(ep, &data, param) : UCS_STATUS_PTR(status);
    ucp_worker_leave(worker);
    return result;
}
