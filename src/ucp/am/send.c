#include "ucp/am/am.h"

#include "ucp/core/eager.h"
#include "ucp/rndv/transfer.h"

#include <stdlib.h>

static bool goes_eagerly(const ucp_peer_t *peer, const ucp_data_t *data, unsigned flags)
{
    if (flags & (UCP_AM_SEND_FLAG_EAGER | UCP_AM_SEND_FLAG_RNDV))
        return flags & UCP_AM_SEND_FLAG_EAGER;
    return !data->length || data->length < peer->paths.eager_below[data->memory];
}

static void join_headers(void *joined, const ucp_am_header_t *own, const void *header,
                         size_t length)
{
    memcpy(joined, own, sizeof(*own));
    ucs_copy((char *)joined + sizeof(*own), header, length);
}

static void start(ucp_request_t *request)
{
    const ucp_peer_t *peer = request->ep->peer;
    const ucp_am_header_t *joined = request->staging;
    size_t length = request->am_header_length;
    if (goes_eagerly(peer, &request->data, request->am_flags)) {
        ucp_eager_send(request, UCP_RECORD_AM, joined, sizeof(*joined) + length);
        return;
    }
    ucp_am_offer_t header;
    header.am = *joined;
    size_t size = ucp_rndv_offer(request, &header.offer, false);
    if (size)
        uct_link_send(peer->link, UCP_RECORD_AM_OFFER, &header, sizeof(header.am) + size,
                      joined + 1, length);
}

static ucs_status_ptr_t send_active(ucp_ep_t *ep, unsigned id, const void *header,
                                    size_t header_length, ucp_data_t *data, unsigned flags,
                                    const ucp_request_param_t *param)
{
    ucp_am_header_t own = {.channel = ucp_ep_far_channel(ep),
                           .id = id,
                           .wants_reply = (flags & UCP_AM_SEND_FLAG_REPLY) != 0};
    size_t joined_length = sizeof(own) + header_length;
    if (ucp_eager_allowed(ep, data, param) && goes_eagerly(ep->peer, data, flags)) {
        char joined[sizeof(own) + UCP_AM_HEADER_MAX];
        join_headers(joined, &own, header, header_length);
        return ucp_eager_call(ep, UCP_RECORD_AM, joined, joined_length, data, param);
    }

    void *joined = malloc(joined_length);
    if (!joined) {
        ucp_data_finish(data);
        return UCS_STATUS_PTR(UCS_ERR_NO_MEMORY);
    }
    join_headers(joined, &own, header, header_length);
    ucp_request_t *request = ucp_ep_request(ep, data, param);
    if (request) {
        request->flags |= UCP_REQUEST_STAGED;
        request->staging = joined;
        request->am_header_length = header_length;
        request->am_flags = flags;
    } else {
        free(joined);
    }
    return ucp_ep_run(ep, request, start, param);
}

static ucs_status_t check(unsigned id, const void *header, size_t header_length, unsigned flags)
{
    if (id > UINT16_MAX)
        return ucp_invalid("ucp_am_send_nbx: the id is %u, and the limit is %d", id, UINT16_MAX);
    if (header_length > UCP_AM_HEADER_MAX || (header_length && !header))
        return ucp_invalid("ucp_am_send_nbx: the header is null, or its %zu bytes are more than %d",
                           header_length, UCP_AM_HEADER_MAX);
    if (flags & UCP_AM_SEND_FLAG_EAGER && flags & UCP_AM_SEND_FLAG_RNDV)
        return ucp_invalid("ucp_am_send_nbx: the flags EAGER and RNDV exclude each other");
    return UCS_OK;
}

ucs_status_ptr_t ucp_am_send_nbx(ucp_ep_h ep, unsigned id, const void *header, size_t header_length,
                                 const void *buffer, size_t count, const ucp_request_param_t *param)
{
    ucp_worker_t *worker = ucp_ep_worker(ep);
    ucs_status_t status = ucp_call_check(worker, param, UCP_FEATURE_AM, __func__);
    if (unlikely(status != UCS_OK))
        return UCS_STATUS_PTR(status);
    unsigned flags = param->op_attr_mask & UCP_OP_ATTR_FIELD_FLAGS ? param->flags : 0;

    ucp_worker_enter(worker);
    ucp_data_t data;
    status = check(id, header, header_length, flags)
                 ?: ucp_data_init(&data, worker, buffer, count, param, true);
    ucs_status_ptr_t result = status == UCS_OK
                                  ? send_active(ep, id, header, header_length, &data, flags, param)
                                  : UCS_STATUS_PTR(status);
    ucp_worker_leave(worker);
    return result;
}
