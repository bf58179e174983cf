#include "ucp/core/eager.h"

#include "ucp/core/cancel.h"

#include <stdlib.h>

static void record_sent(uct_record_t *record, ucs_status_t status)
{
    ucp_request_t *request = container_of(record, ucp_request_t, record);
    ucp_ep_note_written(request->ep, request->ep->peer->link, record->id);
    ucp_request_complete(request, status);
}

/* Its credit stays spent: the peer may have been told what is left, and holds us to that. */
static void unbook(ucp_peer_t *peer, ucp_record_id_t id, size_t length)
{
    ucp_protocol_t protocol = ucp_eager_protocol(id);
    if (protocol != UCP_PROTOCOLS) {
        peer->traffic[protocol].messages--;
        peer->traffic[protocol].bytes -= length;
    }
}

/* A record that has begun to leave cannot be recalled, and will arrive. */
static void withdraw_record(ucp_request_t *request, ucs_status_t status)
{
    uct_link_t *link = request->ep->peer->link;
    bool recalled = uct_link_withdraw(link, &request->record);
    if (recalled)
        unbook(request->ep->peer, request->record.id, request->record.body_length);
    else if (request->ep->status != UCS_OK)
        ucp_ep_blame(request->ep, request->epoch, status);
    ucp_request_complete(request, recalled || link->status != UCS_OK ? status : UCS_OK);
}

bool ucp_eager_is_queued(const ucp_request_t *request)
{
    return request->abort == withdraw_record;
}

bool ucp_eager_cancel(ucp_request_t *request)
{
    bool queued = ucp_eager_is_queued(request);
    if (queued && !uct_link_has_begun(request->ep->peer->link, &request->record))
        withdraw_record(request, UCS_ERR_CANCELED);
    return queued;
}

static ucs_status_t back_out(ucp_ep_t *ep, const uct_record_t *record, ucs_status_t reason)
{
    uct_link_t *link = ep->peer->link;
    if (uct_link_back_out(link, record))
        return reason;
    ucp_ep_begin(ep);
    ep->needs_answer = true; /* as we shall not hear when the rest is written */
    ucp_eager_book(ep->peer, record->id, record->body_length);
    return link->status;
}

/* Gives the record a header that lasts, and queues it. */
static void post(ucp_request_t *request, uct_link_t *link, const uct_record_t *record)
{
    request->record = *record;
    request->record.sent = record_sent;
    if (record->header != request->staging) {
        void *header = request->header;
        if (record->header_length > sizeof(request->header))
            header = request->staging = malloc(record->header_length);
        if (!header) {
            ucp_request_complete(request, back_out(request->ep, record, UCS_ERR_NO_MEMORY));
            return;
        }
        if (record->header_length)
            request->record.header = memmove(header, record->header, record->header_length);
    }
    request->abort = withdraw_record;
    ucp_trace(request, "%zu bytes queued behind the link's other output", record->body_length);
    uct_link_post(link, &request->record);
    ucp_eager_book(ucp_peer_of(link), record->id, record->body_length);
}

ucs_status_ptr_t ucp_eager_queue(ucp_ep_t *ep, const uct_record_t *record,
                                 const ucp_request_param_t *param)
{
    static const uint8_t operations[UCT_RECORD_IDS] = {[UCP_RECORD_TAG] = UCP_OP_TAG_SEND,
                                                       [UCP_RECORD_AM] = UCP_OP_AM_SEND,
                                                       [UCP_RECORD_STREAM] = UCP_OP_STREAM_SEND,
                                                       [UCP_RECORD_PUT] = UCP_OP_PUT,
                                                       [UCP_RECORD_ATOMIC] = UCP_OP_ATOMIC};
    bool must_finish = param->op_attr_mask & UCP_OP_ATTR_FLAG_FORCE_IMM_CMPL;
    ucp_data_t data = ucp_data_of_host((void *)record->body, record->body_length);
    ucp_request_t *request = must_finish ? NULL : ucp_ep_request(ep, &data, param);
    if (unlikely(!request))
        return UCS_STATUS_PTR(
            back_out(ep, record, must_finish ? UCS_ERR_NO_RESOURCE : UCS_ERR_NO_MEMORY));
    request->operation = operations[record->id];
    ucp_ep_enlist(ep, request, ucp_ep_begin(ep));
    post(request, ep->link, record);
    return ucp_request_return(request, param);
}

/* Puts the header and the packed data side by side in the request's staging. */
static ucs_status_t stage(ucp_request_t *request, uct_record_t *record)
{
    char *staging = malloc(record->header_length + record->body_length + 1);
    if (!staging)
        return UCS_ERR_NO_MEMORY;
    record->header = memcpy(staging, record->header, record->header_length);
    record->body = staging + record->header_length;
    free(request->staging);
    request->staging = staging;
    return ucp_data_pack_all(&request->data, request->worker, staging + record->header_length);
}

void ucp_eager_send(ucp_request_t *request, ucp_record_id_t id, const void *header,
                    size_t header_length)
{
    uct_link_t *link = request->ep->peer->link;
    uct_record_t record = {.id = id,
                           .header_length = header_length,
                           .header = header,
                           .body = request->data.buffer,
                           .body_length = request->data.length};
    ucs_status_t status = ucp_data_is_plain(&request->data) ? UCS_OK : stage(request, &record);
    if (status != UCS_OK) {
        ucp_request_complete(request, status);
    } else if (uct_link_try(link, ucp_eager_hinted(id), record.header, header_length, record.body,
                            record.body_length)) {
        ucp_ep_note_written(request->ep, link, id);
        ucp_eager_book(request->ep->peer, id, record.body_length);
        ucp_request_complete(request, UCS_OK);
    } else {
        post(request, link, &record);
    }
}
