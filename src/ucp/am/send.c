#include "ucp/am/am.h"

#include "ucp/core/eager.h"
#include "ucp/transfer/rendezvous.h"

#include <inttypes.h>
#include <stdlib.h>

typedef enum {
    EAGER_ON_CREDIT,
    EAGER_REGARDLESS, /* it cannot be a rendezvous, and to make it wait could deadlock */
    RENDEZVOUS,
    AWAIT_CREDIT,
} way_t;

static way_t way_of(const ucp_peer_t *peer, const ucp_data_t *data, unsigned flags)
{
    if (flags & (UCP_AM_SEND_FLAG_EAGER | UCP_AM_SEND_FLAG_RNDV))
        return flags & UCP_AM_SEND_FLAG_EAGER ? EAGER_REGARDLESS : RENDEZVOUS;
    if (!data->length)
        return EAGER_REGARDLESS;
    if (data->length >= peer->paths.eager_below[data->memory])
        return RENDEZVOUS;
    if (likely(peer->am->credit.left > 0))
        return EAGER_ON_CREDIT;
    return peer->am->credit.refused ? RENDEZVOUS : AWAIT_CREDIT;
}

static bool is_eager(way_t way)
{
    return way == EAGER_ON_CREDIT || way == EAGER_REGARDLESS;
}

static void spend(ucp_peer_t *peer, way_t way, size_t length)
{
    if (way == EAGER_ON_CREDIT)
        ucp_credit_spend(&peer->am->credit, length, peer->link, UCP_RECORD_AM_ASK, 0);
}

static void join_headers(void *joined, const ucp_am_header_t *own, const void *header,
                         size_t length)
{
    memcpy(joined, own, sizeof(*own));
    ucs_copy((char *)joined + sizeof(*own), header, length);
}

static void start(ucp_request_t *request)
{
    ucp_peer_t *peer = request->ep->peer;
    const ucp_am_header_t *joined = request->staging;
    size_t length = request->am_header_length, data_length = request->data.length;
    way_t way = way_of(peer, &request->data, request->am_flags);
    ucp_trace(request, "sends active message %u to worker %016" PRIx64, joined->id, peer->id);
    if (is_eager(way)) {
        ucp_eager_send(request, UCP_RECORD_AM, joined, sizeof(*joined) + length);
        spend(peer, way, data_length);
        return;
    }
    if (way == AWAIT_CREDIT) {
        /* The peer answers at once, yes or no, so this is no worse than a full link. */
        ucp_ep_raise_barrier(request);
        ucp_request_await_credit(request, &peer->am->credit);
        return;
    }
    /* The sender of a small one takes it for eager, so flushes cover it, though a handler may keep
     * it waiting as it can any RTS. */
    bool small =
        data_length < peer->paths.small_below && !(request->am_flags & UCP_AM_SEND_FLAG_RNDV);
    request->flags |= UCP_REQUEST_RNDV;
    ucp_am_rts_t header;
    header.am = *joined;
    size_t size = ucp_rndv_make_rts(request, &header.rts, small);
    if (size)
        uct_link_send(peer->link, UCP_RECORD_AM_RTS, &header, sizeof(header.am) + size, joined + 1,
                      length);
}

void ucp_am_resume(ucp_peer_t *peer)
{
    for (ucp_request_t *request; (request = ucp_request_next_with_credit(&peer->am->credit));) {
        ucp_ep_lower_barrier(request->ep);
        start(request);
    }
}

void ucp_am_granted(uct_link_t *link, const uct_arrival_t *record)
{
    ucp_credit_top_up(&ucp_peer_of(link)->am->credit, record->header);
    ucp_am_resume(ucp_peer_of(link));
}

static ucs_status_t refuse_as_too_long(ucp_data_t *data)
{
    ucp_data_finish(data);
    return ucp_invalid("an active message that must be eager has %zu bytes, and the limit is %d; "
                       "send it by ucp_am_send_nbx() without UCP_AM_SEND_FLAG_EAGER",
                       data->length, UCP_AM_EAGER_MAX);
}

static ucs_status_ptr_t send_active(ucp_ep_t *ep, unsigned id, const void *header,
                                    size_t header_length, ucp_data_t *data, unsigned flags,
                                    const ucp_request_param_t *param)
{
    if (unlikely(data->length > UCP_AM_EAGER_MAX) && flags & UCP_AM_SEND_FLAG_EAGER)
        return UCS_STATUS_PTR(refuse_as_too_long(data));
    ucp_am_header_t own = {.channel = ucp_ep_far_channel(ep),
                           .id = id,
                           .wants_reply = (flags & UCP_AM_SEND_FLAG_REPLY) != 0};
    size_t joined_length = sizeof(own) + header_length;
    way_t way;
    if (ucp_eager_allowed(ep, data, param) && is_eager(way = way_of(ep->peer, data, flags))) {
        char joined[sizeof(own) + UCP_AM_HEADER_MAX];
        join_headers(joined, &own, header, header_length);
        ucs_status_ptr_t result =
            ucp_eager_call(ep, UCP_RECORD_AM, joined, joined_length, data, param);
        if (likely(!UCS_PTR_IS_ERR(result)))
            spend(ep->peer, way, data->length);
        return result;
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
        request->operation = UCP_OP_AM_SEND;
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
    ucp_worker_t *worker = ucp_ep_enter(ep, param, UCP_FEATURE_AM, __func__);
    if (unlikely(!worker))
        return UCS_STATUS_PTR(UCS_ERR_INVALID_PARAM);
    unsigned flags = param->op_attr_mask & UCP_OP_ATTR_FIELD_FLAGS ? param->flags : 0;
    ucp_data_t data;
    ucs_status_t status = check(id, header, header_length, flags)
                              ?: ucp_data_init(&data, worker, buffer, count, param, true);
    ucs_status_ptr_t result = status == UCS_OK
                                  ? send_active(ep, id, header, header_length, &data, flags, param)
                                  : UCS_STATUS_PTR(status);
    ucp_worker_leave(worker);
    return result;
}
