#include "ucp/tag/tag.h"

#include "ucp/core/credit.h"
#include "ucp/transfer/fetch.h"
#include "ucp/transfer/transfer.h"
#include "ucs/clock.h"

#include <stdlib.h>

/* Long enough that a receive which is merely late still gets the payload directly. */
#define FETCH_DELAY (500 * UCS_MICROSECOND)

/* Follows a message whose payload was not sent with it. */
typedef struct ucp_offered {
    ucs_list_t node; /* among the worker's small offers, until it is fetched or matched */
    uint64_t deadline;
    ucp_message_t *message;
    ucp_peer_t *peer;
    bool cancellable; /* nothing has taken it up */
    ucp_fetch_t *fetch;
    ucp_offer_t offer;
} offered_t;

static ucp_message_t *allocate(ucp_tag_t tag, size_t length, size_t room)
{
    ucp_message_t *message = malloc(sizeof(*message) + room);
    if (message) {
        *message = (ucp_message_t){.tag = tag, .length = length};
        ucs_list_init(&message->node);
    }
    return message;
}

ucp_message_t *ucp_message_new(ucp_worker_t *worker, ucp_tag_t tag, size_t length)
{
    ucp_message_t *message = allocate(tag, length, length);
    if (message)
        worker->unexpected_bytes += ucp_credit_cost(length);
    return message;
}

ucp_message_t *ucp_message_new_offered(ucp_peer_t *peer, ucp_tag_t tag, const ucp_offer_t *offer)
{
    ucp_message_t *message = allocate(tag, offer->length, sizeof(offered_t));
    if (!message)
        return NULL;
    offered_t *offered = message->offered = (offered_t *)message->payload;
    if (!ucs_map_put(&peer->tag->offers, offer->transfer, offered)) {
        free(message);
        return NULL;
    }
    *offered = (offered_t){
        .message = message, .peer = ucp_peer_hold(peer), .cancellable = true, .offer = *offer};
    ucs_list_init(&offered->node);
    if (offer->flags & UCP_OFFER_SMALL && !peer->worker->closing) {
        offered->deadline = ucs_after(FETCH_DELAY);
        ucs_list_append(&peer->worker->tag->small_offers, &offered->node);
        ucp_poller_start(peer->worker, &peer->worker->tag->poller);
    }
    return message;
}

void ucp_message_free(ucp_worker_t *worker, ucp_message_t *message)
{
    offered_t *offered = message->offered;
    if (offered) {
        if (offered->fetch)
            ucp_fetch_drop(offered->fetch);
        ucs_map_remove(&offered->peer->tag->offers, offered->offer.transfer);
        ucs_list_remove(&offered->node);
        ucp_peer_release(offered->peer);
    } else {
        worker->unexpected_bytes -= ucp_credit_cost(message->length);
    }
    ucs_list_remove(&message->node);
    free(message);
}

static bool take_up(offered_t *offered)
{
    bool stands = !offered->cancellable || ucp_offer_take_up(offered->peer, &offered->offer);
    offered->cancellable = false;
    return stands;
}

static void drop(ucp_worker_t *worker, ucp_message_t *message)
{
    ucp_matcher_take(&worker->tag->matcher, message);
    ucp_message_free(worker, message);
}

ucp_message_t *ucp_message_skip_cancelled(ucp_worker_t *worker, ucp_message_t *found, ucp_tag_t tag,
                                          ucp_tag_t mask, bool taking_up)
{
    for (offered_t *offered; found && (offered = found->offered);) {
        if (taking_up ? take_up(offered) : ucp_offer_stands(offered->peer, &offered->offer))
            break;
        drop(worker, found);
        found = ucp_matcher_find_message(&worker->tag->matcher, tag, mask);
    }
    return found;
}

void ucp_tag_cancelled(uct_link_t *link, const uct_arrival_t *record)
{
    ucp_peer_t *peer = ucp_peer_of(link);
    uint64_t transfer = ucp_read_word(record->header);
    offered_t *offered = ucs_map_get(&peer->tag->offers, transfer);
    if (!offered || !offered->cancellable)
        return;
    if (ucp_offer_stands(peer, &offered->offer))
        ucp_peer_tell_verdict(peer, UCP_RECORD_END, transfer, UCS_ERR_CANCELED);
    drop(peer->worker, offered->message);
}

void ucp_tag_drop_cancelled(ucp_peer_t *peer, ucs_status_t status)
{
    if (!peer->tag->offers.count)
        return;
    ucs_list_for_each (ucp_message_t, message, &peer->worker->tag->matcher.unexpected, node) {
        const offered_t *offered = message->offered;
        if (offered && offered->peer == peer && offered->cancellable &&
            !ucp_offer_stands(peer, &offered->offer))
            drop(peer->worker, message);
    }
}

void ucp_message_receive(ucp_message_t *message, ucp_request_t *request)
{
    ucp_worker_t *worker = request->worker;
    offered_t *offered = message->offered;
    request->info = (ucp_tag_recv_info_t){message->tag, message->length};
    if (!offered) {
        ucp_request_complete(request, ucp_data_unpack_message(&request->data, worker,
                                                              message->payload, message->length));
    } else if (offered->fetch) {
        ucp_fetch_receive(offered->fetch, request);
        offered->fetch = NULL;
    } else if (take_up(offered)) {
        ucp_rndv_accept(offered->peer, &offered->offer, request);
    } else {
        ucp_request_complete(request, UCS_ERR_CANCELED); /* a probe had not reserved it */
    }
    ucp_message_free(worker, message);
}

static void fetch(offered_t *offered)
{
    ucs_list_remove(&offered->node);
    if (offered->fetch || !ucp_fetch_is_possible(offered->peer, &offered->offer))
        return;
    if (take_up(offered))
        offered->fetch = ucp_fetch_start(offered->peer, &offered->offer);
    else
        drop(offered->peer->worker, offered->message);
}

void ucp_tag_fetch(ucp_peer_t *peer, uint64_t transfer)
{
    offered_t *offered = ucs_map_get(&peer->tag->offers, transfer);
    if (offered)
        fetch(offered);
}

static bool has_room_for(const ucp_worker_t *worker, const offered_t *offered)
{
    size_t length = offered->message->length;
    return ucp_credit_has_room(worker, ucs_max(length, ucp_credit_cost(length)));
}

bool ucp_tag_will_fetch(const ucp_worker_t *worker)
{
    const ucs_list_t *offers = &worker->tag->small_offers;
    return !ucs_list_empty(offers) && has_room_for(worker, ucs_list_first(offers, offered_t, node));
}

unsigned ucp_tag_fetch_overdue(ucp_worker_t *worker)
{
    unsigned count = 0;
    ucs_list_for_each (offered_t, offered, &worker->tag->small_offers, node) {
        if (!has_room_for(worker, offered) || offered->deadline > ucs_now())
            break;
        fetch(offered);
        count++;
    }
    if (ucs_list_empty(&worker->tag->small_offers))
        ucs_list_remove(&worker->tag->poller.node);
    return count;
}

void ucp_tag_discard_unexpected(ucp_worker_t *worker)
{
    ucp_matcher_t *matcher = &worker->tag->matcher;
    ucs_list_for_each (ucp_message_t, message, &matcher->unexpected, node)
        ucp_matcher_take(matcher, message);
    ucs_list_for_each (ucp_message_t, message, &matcher->taken, node)
        ucp_message_free(worker, message);
}
