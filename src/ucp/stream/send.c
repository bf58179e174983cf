#include "ucp/core/eager.h"
#include "ucp/rndv/transfer.h"

static void start(ucp_request_t *request)
{
    ucp_ep_t *ep = request->ep;
    ucp_data_header_t header = {.transfer = ucp_ep_far_channel(ep)};
    size_t one_record_max = ucp_data_is_plain(&request->data) ? UCT_STAGE_SIZE : 64 * UCS_KIB;
    if (request->data.length <= one_record_max) {
        ucp_eager_send(request, UCP_RECORD_STREAM, &header, sizeof(ucp_channel_t));
        return;
    }
    ucp_transfer_t *transfer = ucp_transfer_new(ep->peer, request, true);
    if (transfer) {
        ucp_ep_raise_barrier(request); /* or a later send would land among its chunks */
        transfer->counter = &ep->peer->traffic[UCP_PROTOCOL_STREAM];
        ucp_pipeline_send(transfer, UCP_RECORD_STREAM, &header, sizeof(header));
    }
}

ucs_status_ptr_t ucp_stream_send_nbx(ucp_ep_h ep, const void *buffer, size_t count,
                                     const ucp_request_param_t *param)
{
    ucp_worker_t *worker = ucp_ep_worker(ep);
    ucs_status_t status = ucp_call_check(worker, param, UCP_FEATURE_STREAM, __func__);
    if (status != UCS_OK)
        return UCS_STATUS_PTR(status);

    ucp_worker_enter(worker);
    ucs_status_ptr_t result;
    ucp_data_t data;
    ucp_channel_t channel = ucp_ep_far_channel(ep);
    if ((status = ucp_data_init(&data, worker, buffer, count, param, true)) != UCS_OK)
        result = UCS_STATUS_PTR(status);
    else if (ucp_eager_allowed(ep, &data, param) && data.length <= UCT_STAGE_SIZE)
        result = ucp_eager_call(ep, UCP_RECORD_STREAM, &channel, sizeof(channel), &data, param);
    else
        result = ucp_ep_run(ep, ucp_ep_request(ep, &data, param), start, param);
    ucp_worker_leave(worker);
    return result;
}
