#include "ucp/tag/tag.h"

#include "ucp/transfer/rendezvous.h"

UCS_HOT_INLINE ucp_request_t *find_receive(ucp_worker_t *worker, ucp_tag_t tag)
{
    ucp_posted_t *posted = ucp_matcher_find_posted(&worker->tag->matcher, tag);
    return posted ? container_of(posted, ucp_request_t, posted) : NULL;
}

UCS_HOT_INLINE void match(ucp_request_t *request, ucp_tag_t tag, size_t length)
{
    ucp_matcher_unpost(&request->worker->tag->matcher, &request->posted);
    request->flags &= ~UCP_REQUEST_POSTED;
    request->info = (ucp_tag_recv_info_t){tag, length};
}

static UCS_OUT_OF_LINE void take_any(ucp_peer_t *peer, const uct_arrival_t *record)
{
    ucp_worker_t *worker = peer->worker;
    ucp_tag_t tag = ucp_read_word(record->header);
    size_t length = record->body_length;

    ucp_request_t *request = find_receive(worker, tag);
    ucp_message_t *message;
    if (likely(request)) {
        ucp_request_fetch_follower(request, worker);
        match(request, tag, length);
        ucp_request_complete(request,
                             ucp_data_unpack_message(&request->data, worker, record->body, length));
    } else if ((message = ucp_message_new(peer, tag, length))) {
        ucs_copy(message->payload, record->body, length);
        ucp_matcher_store(&worker->tag->matcher, message);
    }
}

/* A short message for the oldest receive is handled with no call. */
void ucp_tag_arrived(uct_link_t *link, const uct_arrival_t *record)
{
    ucp_peer_t *peer = ucp_peer_of(link);
    ucp_tag_t tag = ucp_read_word(record->header);
    size_t length = record->body_length;
    ucp_posted_t *oldest = ucp_matcher_try_oldest(&peer->worker->tag->matcher, tag);
    ucp_request_t *request = oldest ? container_of(oldest, ucp_request_t, posted) : NULL;
    if (unlikely(!request || length > UCS_SHORT_COPY_MAX || length > request->data.length ||
                 !ucp_data_is_plain(&request->data))) {
        take_any(peer, record);
        return;
    }
    ucp_request_fetch_follower(request, peer->worker);
    ucs_copy_short(request->data.buffer, record->body, length);
    ucs_list_unlink(&oldest->node);
    request->info = (ucp_tag_recv_info_t){tag, length};
    request->flags &= ~UCP_REQUEST_POSTED;
    ucp_request_complete_simple(request, UCS_OK);
}

void ucp_tag_received_in_place(ucp_peer_t *peer, ucs_status_t status)
{
    ucp_request_complete(peer->inbound.target, status);
}

/* Nothing from this peer can overtake it meanwhile, so it is matched only now that it is whole. */
static void collected(ucp_peer_t *peer, ucs_status_t status)
{
    ucp_message_t *message = peer->inbound.target;
    if (status != UCS_OK) {
        ucp_message_free(peer->worker, message);
        return;
    }
    ucp_request_t *request = find_receive(peer->worker, message->tag);
    if (request) {
        match(request, message->tag, message->eager_length);
        ucp_message_receive(message, request);
    } else {
        ucp_matcher_store(&peer->worker->tag->matcher, message);
    }
}

void *ucp_tag_place(ucp_peer_t *peer, const uct_arrival_t *record)
{
    ucp_tag_t tag = ucp_read_word(record->header);
    size_t length = record->body_length;
    ucp_request_t *request = find_receive(peer->worker, tag);
    if (request && ucp_data_is_plain(&request->data) && length <= request->data.length) {
        match(request, tag, length);
        peer->inbound = (ucp_inbound_t){ucp_tag_received_in_place, request, .length = length};
        return request->data.buffer;
    }
    ucp_message_t *message = ucp_message_new(peer, tag, length);
    if (!message)
        return NULL;
    peer->inbound = (ucp_inbound_t){collected, message, .length = length};
    return message->payload;
}

static void renew_credit(ucp_peer_t *peer, bool must_answer)
{
    size_t bytes = peer->worker->closing
                       ? 0
                       : ucp_allowance_renew(&peer->tag->allowance, &peer->worker->budget, false);
    peer->tag->credit += bytes;
    if (bytes || must_answer)
        ucp_peer_grant(peer, UCP_RECORD_TAG_GRANT, 0, bytes);
}

/* All that the peer has spent came before this, so a lower figure than ours is the true one. */
void ucp_tag_asked(uct_link_t *link, const uct_arrival_t *record)
{
    ucp_tag_peer_t *tag = ucp_peer_of(link)->tag;
    ucp_allowance_asked(&tag->allowance, record->header);
    tag->credit = tag->allowance.left = ucs_min(tag->allowance.left, tag->credit);
    renew_credit(ucp_peer_of(link), true);
}

void ucp_tag_rts_arrived(uct_link_t *link, const uct_arrival_t *record)
{
    ucp_peer_t *peer = ucp_peer_of(link);
    ucp_tag_rts_t header;
    if (!ucp_take_keyed(link, record, &header, offsetof(ucp_tag_rts_t, rts.key), "a malformed RTS"))
        return;

    renew_credit(peer, false); /* there may have been no room when it asked */

    ucp_request_t *request = find_receive(peer->worker, header.tag);
    ucp_message_t *message;
    if (request && !ucp_rts_take_up(peer, &header.rts))
        return;
    if (request) {
        match(request, header.tag, header.rts.length);
        ucp_rndv_accept(peer, &header.rts, request);
    } else if ((message = ucp_message_new_rndv(peer, header.tag, &header.rts))) {
        ucp_matcher_store(&peer->worker->tag->matcher, message);
    }
}
