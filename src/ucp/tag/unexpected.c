#include "ucp/tag/tag.h"

#include "ucp/transfer/fetch.h"
#include "ucp/transfer/rendezvous.h"
#include "ucs/clock.h"

#include <stdlib.h>

/* Long enough that a receive which is merely late still gets the payload directly. */
#define FETCH_DELAY (500 * UCS_MICROSECOND)

/* Follows a message whose payload was not sent with it. */
typedef struct {
    uint64_t length; /* first; see match.h */
    ucs_list_t node; /* among the worker's small rendezvous, until it is fetched or matched */
    uint64_t deadline;
    ucp_message_t *message;
    ucp_peer_t *peer;
    bool cancellable; /* nothing has taken it up */
    ucp_fetch_t *fetch;
    ucp_rts_t rts;
} rndv_t;

static rndv_t *rndv_of(ucp_message_t *message)
{
    return ucp_message_is_rndv(message) ? (rndv_t *)message->payload : NULL;
}

static ucs_pool_t *pool_for(ucp_tag_worker_t *tag, uint32_t eager_length)
{
    return eager_length <= UCP_TINY_MESSAGE    ? &tag->tiny_messages
           : eager_length <= UCP_SHORT_MESSAGE ? &tag->short_messages
                                               : NULL;
}

static ucp_message_t *allocate(const ucp_peer_t *peer, ucp_tag_t tag, uint32_t length, size_t room)
{
    ucs_pool_t *pool = pool_for(peer->worker->tag, length);
    ucp_message_t *message = pool ? ucs_pool_get(pool) : malloc(sizeof(*message) + room);
    if (message) {
        *message = (ucp_message_t){.tag = tag,
                                   .eager_length = length,
                                   .sender = peer->id,
                                   .born = ucp_ticks(peer->worker)};
        ucs_list_init(&message->node);
    }
    return message;
}

ucp_message_t *ucp_message_new(ucp_peer_t *peer, ucp_tag_t tag, size_t length)
{
    if (length > UCP_EAGER_LIMIT || ucp_credit_cost(length) > peer->tag->credit) {
        uct_link_violation(peer->link, "more eager data than it had credit for");
        return NULL;
    }
    ucp_message_t *message = allocate(peer, tag, length, length);
    if (!message)
        return ucp_peer_out_of_memory(peer, length);
    peer->tag->credit -= ucp_credit_cost(length);
    peer->worker->budget.stored += ucp_credit_cost(length);
    return message;
}

ucp_message_t *ucp_message_new_rndv(ucp_peer_t *peer, ucp_tag_t tag, const ucp_rts_t *rts)
{
    ucp_message_t *message = allocate(peer, tag, UCP_MESSAGE_RNDV, sizeof(rndv_t));
    if (!message || !ucs_map_put(&peer->tag->rndvs, rts->transfer, message->payload)) {
        free(message);
        return ucp_peer_out_of_memory(peer, sizeof(rndv_t));
    }
    rndv_t *rndv = rndv_of(message);
    *rndv = (rndv_t){.length = rts->length,
                     .message = message,
                     .peer = ucp_peer_hold(peer),
                     .cancellable = true,
                     .rts = *rts};
    ucs_list_init(&rndv->node);
    if (rts->flags & UCP_RTS_SMALL && !peer->worker->closing) {
        rndv->deadline = ucs_after(FETCH_DELAY);
        ucs_list_append(&peer->worker->tag->small_rndvs, &rndv->node);
        ucp_poller_add(peer->worker, &peer->worker->tag->poller);
        uct_pager_hint(&peer->worker->uct.pager);
    }
    return message;
}

void ucp_message_free(ucp_worker_t *worker, ucp_message_t *message)
{
    rndv_t *rndv = rndv_of(message);
    if (rndv) {
        if (rndv->fetch)
            ucp_fetch_drop(rndv->fetch);
        ucs_map_remove(&rndv->peer->tag->rndvs, rndv->rts.transfer);
        ucs_list_remove(&rndv->node);
        ucp_peer_release(rndv->peer);
    } else {
        worker->budget.stored -= ucp_credit_cost(message->eager_length);
    }
    ucs_list_unlink(&message->node);
    ucs_pool_t *pool = pool_for(worker->tag, message->eager_length);
    pool ? ucs_pool_put(pool, message) : free(message);
}

static bool take_up(rndv_t *rndv)
{
    bool stands = !rndv->cancellable || ucp_rts_take_up(rndv->peer, &rndv->rts);
    rndv->cancellable = false;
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
    for (rndv_t *rndv; found && (rndv = rndv_of(found));) {
        if (taking_up ? take_up(rndv) : ucp_rts_stands(rndv->peer, &rndv->rts))
            break;
        drop(worker, found);
        found = ucp_matcher_find_message(&worker->tag->matcher, tag, mask);
    }
    return found;
}

void ucp_tag_withdraw(ucp_peer_t *peer, uint64_t transfer)
{
    rndv_t *rndv = ucs_map_get(&peer->tag->rndvs, transfer);
    if (!rndv || !rndv->cancellable)
        return;
    if (ucp_rts_stands(peer, &rndv->rts))
        ucp_peer_tell_verdict(peer, UCP_RECORD_END, transfer, UCS_ERR_CANCELED);
    drop(peer->worker, rndv->message);
}

void ucp_tag_drop_cancelled(ucp_peer_t *peer)
{
    ucs_list_t cancelled = UCS_LIST_INIT(cancelled);
    ucs_map_for_each (rndv_t, rndv, &peer->tag->rndvs) {
        if (rndv->cancellable && !ucp_rts_stands(peer, &rndv->rts)) {
            ucs_list_remove(&rndv->node);
            ucs_list_append(&cancelled, &rndv->node);
        }
    }
    ucs_list_for_each (rndv_t, rndv, &cancelled, node)
        drop(peer->worker, rndv->message);
}

void ucp_message_receive(ucp_message_t *message, ucp_request_t *request)
{
    ucp_worker_t *worker = request->worker;
    rndv_t *rndv = rndv_of(message);
    request->info = (ucp_tag_recv_info_t){message->tag, ucp_message_length(message)};
    if (!rndv) {
        ucp_request_complete(request,
                             ucp_data_unpack_message(&request->data, worker, message->payload,
                                                     message->eager_length));
    } else if (rndv->fetch) {
        ucp_fetch_receive(rndv->fetch, request);
        rndv->fetch = NULL;
    } else if (take_up(rndv)) {
        ucp_rndv_accept(rndv->peer, &rndv->rts, request);
    } else {
        ucp_request_complete(request, UCS_ERR_CANCELED); /* a probe had not reserved it */
    }
    ucp_message_free(worker, message);
}

static void fetch(rndv_t *rndv)
{
    ucs_list_remove(&rndv->node);
    if (rndv->fetch || !ucp_fetch_is_possible(rndv->peer, &rndv->rts))
        return;
    if (take_up(rndv))
        rndv->fetch = ucp_fetch_start(rndv->peer, &rndv->rts);
    else
        drop(rndv->peer->worker, rndv->message);
}

void ucp_tag_fetch(ucp_peer_t *peer, uint64_t transfer)
{
    rndv_t *rndv = ucs_map_get(&peer->tag->rndvs, transfer);
    if (rndv)
        fetch(rndv);
}

static bool has_room_for(const ucp_worker_t *worker, const rndv_t *rndv)
{
    size_t length = rndv->length;
    return ucs_max(length, ucp_credit_cost(length)) <= ucp_budget_room(&worker->budget);
}

bool ucp_tag_will_fetch(const ucp_worker_t *worker)
{
    const ucs_list_t *rndvs = &worker->tag->small_rndvs;
    return !ucs_list_empty(rndvs) && has_room_for(worker, ucs_list_first(rndvs, rndv_t, node));
}

unsigned ucp_tag_fetch_overdue(ucp_worker_t *worker)
{
    unsigned count = 0;
    ucs_list_for_each (rndv_t, rndv, &worker->tag->small_rndvs, node) {
        if (!has_room_for(worker, rndv) || rndv->deadline > ucs_now())
            break;
        fetch(rndv);
        count++;
    }
    if (ucs_list_empty(&worker->tag->small_rndvs))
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
