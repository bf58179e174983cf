/* Operations that are one record. They are written inside the call where that can be, with no
 * request, lock or allocation. */
#pragma once

#include "ucp/core/ep.h"

/* UCP_PROTOCOLS for a record that is counted elsewhere, or not at all. */
UCS_HOT_INLINE ucp_protocol_t ucp_eager_protocol(ucp_record_id_t id)
{
    switch (id) {
    case UCP_RECORD_TAG:
    case UCP_RECORD_AM:
        return UCP_PROTOCOL_EAGER;
    case UCP_RECORD_STREAM:
        return UCP_PROTOCOL_STREAM;
    case UCP_RECORD_PUT:
        return UCP_PROTOCOL_PUT;
    default:
        return UCP_PROTOCOLS;
    }
}

UCS_HOT_INLINE unsigned ucp_eager_hinted(ucp_record_id_t id)
{
    return id == UCP_RECORD_PUT || id == UCP_RECORD_ATOMIC ? id | UCT_RECORD_WORK : id;
}

/* Counts a record that is written or queued. */
UCS_HOT_INLINE void ucp_eager_book(ucp_peer_t *peer, ucp_record_id_t id, size_t length)
{
    ucp_protocol_t protocol = ucp_eager_protocol(id);
    if (protocol != UCP_PROTOCOLS)
        ucp_traffic_add(&peer->traffic[protocol], length);
    if (id == UCP_RECORD_TAG)
        ucp_credit_spend(&peer->tag_credit, length, peer->link, UCP_RECORD_TAG_ASK, 0);
}

/* Whether a call may go without a request. */
UCS_HOT_INLINE bool ucp_eager_allowed(const ucp_ep_t *ep, const ucp_data_t *data,
                                      const ucp_request_param_t *param)
{
    return ep->link && ucp_data_is_plain(data) &&
           !(param->op_attr_mask & UCP_OP_ATTR_FLAG_NO_IMM_CMPL);
}

ucs_status_ptr_t ucp_eager_queue(ucp_ep_t *ep, const uct_record_t *record,
                                 const ucp_request_param_t *param);

/* Sends where ucp_eager_allowed(), and gives what the call returns. The header is copied. */
UCS_HOT_INLINE ucs_status_ptr_t ucp_eager_call(ucp_ep_t *ep, ucp_record_id_t id, const void *header,
                                               size_t header_length, const ucp_data_t *data,
                                               const ucp_request_param_t *param)
{
    if (unlikely(!uct_link_try(ep->link, ucp_eager_hinted(id), header, header_length, data->buffer,
                               data->length)))
        return ucp_eager_queue(ep,
                               &(uct_record_t){.id = id,
                                               .header_length = header_length,
                                               .header = header,
                                               .body = data->buffer,
                                               .body_length = data->length},
                               param);
    ucp_ep_begin(ep);
    ucp_ep_note_written(ep, ep->link, id);
    ucp_eager_book(ep->peer, id, data->length);
    return NULL;
}

/* Sends a started request's data, of any kind, and completes it. The header is copied, unless it
 * is the request's `staging`. */
void ucp_eager_send(ucp_request_t *request, ucp_record_id_t id, const void *header,
                    size_t header_length);
