/* Writes leave in order, and wait for credit without holding up the endpoint's other operations. */
#include "ucp/stream/stream.h"

#include "ucp/core/eager.h"
#include "ucp/transfer/transfer.h"

static void spend(ucp_ep_t *ep, size_t length)
{
    ucp_meter_spend(&ep->stream_meter, length, ep->peer, UCP_RECORD_STREAM_ASK,
                    ucp_ep_far_channel(ep));
}

static void transmit(ucp_request_t *request)
{
    ucp_ep_t *ep = request->ep;
    ucp_data_header_t header = {.transfer = ucp_ep_far_channel(ep)};
    size_t length = request->data.length;
    ucp_trace(request, "writes %zu bytes to the stream of endpoint %p", length, ep);
    if (length <= (ucp_data_is_plain(&request->data) ? UCT_STAGE_SIZE : 64 * UCS_KIB)) {
        ucp_eager_send(request, UCP_RECORD_STREAM, &header, sizeof(ucp_channel_t));
        spend(ep, length);
        return;
    }
    ucp_transfer_t *transfer = ucp_transfer_new(ep->peer, request, true);
    if (transfer) {
        ep->long_write = request;
        transfer->meter = &ep->stream_meter;
        transfer->counter = &ep->peer->traffic[UCP_PROTOCOL_STREAM];
        ucp_pipeline_send(transfer, UCP_RECORD_STREAM, &header, sizeof(header));
    }
}

static bool is_next(const ucp_ep_t *ep)
{
    return ucp_meter_is_open(&ep->stream_meter) && !ep->long_write &&
           ucs_list_empty(&ep->stream_meter.waiting);
}

static void start(ucp_request_t *request)
{
    if (is_next(request->ep))
        transmit(request);
    else
        ucp_meter_wait(&request->ep->stream_meter, request);
}

void ucp_stream_resume_writing(ucp_ep_t *ep)
{
    ucp_transfer_t *transfer = ep->long_write ? ep->long_write->transfer : NULL;
    if (transfer && transfer->status == UCS_OK)
        ucp_transfer_schedule(transfer, transfer->step);
    for (ucp_request_t *request; !ep->long_write && (request = ucp_meter_next(&ep->stream_meter));)
        transmit(request);
}

void ucp_stream_granted(uct_link_t *link, const uct_arrival_t *record)
{
    const ucp_credit_note_t *grant = record->header;
    ucp_ep_t *ep = ucp_ep_find(ucp_peer_of(link), grant->channel);
    if (ep) {
        ucp_meter_top_up(&ep->stream_meter, grant);
        ucp_ep_stir(ep);
    }
}

static ucs_status_ptr_t send_data(ucp_ep_t *ep, ucp_data_t *data, const ucp_request_param_t *param)
{
    if (!ucp_eager_allowed(ep, data, param) || data->length > UCT_STAGE_SIZE || !is_next(ep))
        return ucp_ep_run(ep, ucp_ep_request(ep, data, param), start, param);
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
