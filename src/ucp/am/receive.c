/* Handlers, and the data that they are given or may keep. */
#include "ucp/am/am.h"

#include "ucp/transfer/fetch.h"
#include "ucp/transfer/rendezvous.h"

#include <stdlib.h>

typedef struct ucp_am_handler {
    ucp_am_recv_callback_t callback;
    ucp_am_callback_t old_callback;
    void *argument;
    unsigned flags;
} handler_t;

/* Stands just before data that the application may keep. For a rendezvous the data is the RTS. The
 * message's headers follow the data. */
typedef struct {
    ucs_list_t node;
    void *allocation;
    size_t length, header_length;
    size_t cost;        /* to the budget */
    ucp_peer_t *sender; /* null for eager data */
    ucp_fetch_t *fetch; /* of an RTS that its sender could not leave standing */
    bool in_handler, used;

    /* While it is deferred. */
    ucp_peer_t *peer;
    ucp_ep_t *reply_ep;
    ucs_list_t same_reply_ep; /* a ring, from the oldest on */
} held_t;

static held_t *held_of(void *data)
{
    return (held_t *)data - 1;
}

static ucp_am_header_t *kept_header(held_t *held)
{
    size_t room = held->sender ? sizeof(ucp_rts_t) : held->length;
    return (ucp_am_header_t *)((char *)(held + 1) + ucs_round_up(room, alignof(max_align_t)));
}

/* The caller fills in the data. If memory ran out, breaks the link and returns null. */
static held_t *hold(ucp_peer_t *peer, const ucp_am_header_t *own, const void *header,
                    size_t header_length, size_t length, bool rndv)
{
    ucp_worker_t *worker = peer->worker;
    size_t room = (rndv ? sizeof(ucp_rts_t) : length) + alignof(max_align_t) +
                  sizeof(ucp_am_header_t) + header_length;
    size_t alignment = ucs_max(worker->am_alignment, alignof(max_align_t));
    char *allocation = malloc(sizeof(held_t) + alignment + room);
    if (!allocation)
        return ucp_peer_out_of_memory(peer, room);
    held_t *held = held_of((void *)ucs_round_up((uintptr_t)allocation + sizeof(held_t), alignment));
    *held = (held_t){.allocation = allocation, .length = length, .header_length = header_length};
    if (rndv)
        held->sender = ucp_peer_hold(peer);
    else
        held->cost = ucp_credit_cost(length);
    *kept_header(held) = *own;
    ucs_copy(kept_header(held) + 1, header, header_length);
    worker->budget.stored += held->cost;
    ucs_list_init(&held->node);
    return held;
}

static const ucp_rts_t *rts_of(const held_t *held)
{
    return (const ucp_rts_t *)(held + 1);
}

/* An RTS that was never taken up ends its send with `status`. */
static void let_go(ucp_worker_t *worker, held_t *held, ucs_status_t status)
{
    if (held->fetch && !held->used)
        ucp_fetch_drop(held->fetch);
    else if (held->sender && !held->used)
        ucp_peer_tell_verdict(held->sender, UCP_RECORD_END, rts_of(held)->transfer, status);
    held->used = true;
    if (held->in_handler)
        return;
    if (held->sender) {
        ucs_map_remove(&held->sender->am->rndvs, rts_of(held)->transfer);
        ucp_peer_release(held->sender);
    }
    worker->budget.stored -= held->cost;
    ucs_list_remove(&held->node);
    free(held->allocation);
}

static ucs_status_t set_handler(ucp_worker_t *worker, unsigned id, handler_t handler)
{
    if (id > UINT16_MAX)
        return ucp_invalid("an active message's id is %u, and the limit is %d", id, UINT16_MAX);
    ucs_status_t status = UCS_OK;
    ucp_worker_enter(worker);
    if (id >= worker->am->handler_count) {
        size_t count = ucs_round_up(id + 1, 64), had = worker->am->handler_count;
        handler_t *handlers = reallocarray(worker->am->handlers, count, sizeof(*handlers));
        if (handlers) {
            memset(handlers + had, 0, (count - had) * sizeof(*handlers));
            worker->am->handlers = handlers;
            worker->am->handler_count = count;
        } else {
            status = UCS_ERR_NO_MEMORY;
        }
    }
    if (status == UCS_OK)
        worker->am->handlers[id] = handler;
    ucp_worker_leave(worker);
    return status;
}

ucs_status_t ucp_worker_set_am_recv_handler(ucp_worker_h worker,
                                            const ucp_am_handler_param_t *param)
{
    const uint64_t needed = UCP_AM_HANDLER_PARAM_FIELD_ID | UCP_AM_HANDLER_PARAM_FIELD_CB;
    ucs_status_t status = ucp_call_check(worker, param, UCP_FEATURE_AM, __func__);
    if (status != UCS_OK)
        return status;
    if ((param->field_mask & needed) != needed)
        return ucp_invalid("ucp_worker_set_am_recv_handler needs an id and a callback");
    return set_handler(
        worker, param->id,
        (handler_t){.callback = param->cb,
                    .argument = ucp_field(param, UCP_AM_HANDLER_PARAM_FIELD_ARG, arg, NULL),
                    .flags = ucp_field(param, UCP_AM_HANDLER_PARAM_FIELD_FLAGS, flags, 0)});
}

ucs_status_t ucp_worker_set_am_handler(ucp_worker_h worker, uint16_t id, ucp_am_callback_t cb,
                                       void *arg, uint32_t flags)
{
    return ucp_call_check(worker, worker, UCP_FEATURE_AM, __func__)
               ?: set_handler(worker, id,
                              (handler_t){.old_callback = cb, .argument = arg, .flags = flags});
}

static handler_t handler_for(const ucp_worker_t *worker, unsigned id)
{
    return id < worker->am->handler_count ? worker->am->handlers[id] : (handler_t){0};
}

static bool can_take(handler_t handler, bool rndv)
{
    return handler.callback || (handler.old_callback && !rndv);
}

/* Drops a message that no handler can take, and returns what its sender is told. */
static ucs_status_t refuse(const ucp_worker_t *worker, unsigned id)
{
    if (worker->closing)
        return UCS_ERR_CONNECTION_RESET;
    bool too_old = handler_for(worker, id).old_callback;
    ucs_warn("dropped an active message: id %u has no handler%s", id,
             too_old ? " that can take a rendezvous" : "");
    return too_old ? UCS_ERR_UNSUPPORTED : UCS_OK;
}

static ucp_ep_t *reply_ep_for(ucp_peer_t *peer, const ucp_am_header_t *own)
{
    ucp_ep_t *ep = own->wants_reply ? ucp_ep_for_record(peer, own->channel, true) : NULL;
    if (ep)
        ep->known = true;
    return ep;
}

/* `held` is null if the data lasts only as long as the call. */
static ucs_status_t call_handler(ucp_peer_t *peer, const ucp_am_header_t *own,
                                 const uct_arrival_t *message, const held_t *held)
{
    handler_t handler = handler_for(peer->worker, own->id);
    bool rndv = held && held->sender;
    if (unlikely(!can_take(handler, rndv)))
        return refuse(peer->worker, own->id);

    ucp_am_recv_param_t param = {.reply_ep = held && held->reply_ep ? held->reply_ep
                                                                    : reply_ep_for(peer, own)};
    if (handler.old_callback)
        return handler.old_callback(handler.argument, (void *)message->body, message->body_length,
                                    param.reply_ep, held ? UCP_CB_PARAM_FLAG_DATA : 0);
    param.recv_attr = param.reply_ep ? UCP_AM_RECV_ATTR_FIELD_REPLY_EP : 0;
    if (held)
        param.recv_attr |= rndv ? UCP_AM_RECV_ATTR_FLAG_RNDV : UCP_AM_RECV_ATTR_FLAG_DATA;
    return handler.callback(handler.argument, message->header_length ? message->header : NULL,
                            message->header_length, (void *)message->body, message->body_length,
                            &param);
}

/* The sender of an RTS may cancel it until this. Returns whether the message stands. */
static bool take_up(held_t *held)
{
    held->used |= held->sender && !ucp_rts_take_up(held->sender, rts_of(held));
    return !held->used;
}

/* So that a flush of the sender's can find an RTS that waits. */
static void index_rts(held_t *held)
{
    if (held->sender && !ucs_map_put(&held->sender->am->rndvs, rts_of(held)->transfer, held))
        ucp_peer_out_of_memory(held->sender, sizeof(*held));
}

static void deliver(ucp_peer_t *peer, held_t *held)
{
    const ucp_am_header_t *own = kept_header(held);
    uct_arrival_t message = {own + 1, held->header_length, held + 1, held->length};
    held->in_handler = true;
    ucs_status_t status = take_up(held) ? call_handler(peer, own, &message, held) : UCS_OK;
    held->in_handler = false;
    if (status != UCS_INPROGRESS || held->used) {
        let_go(peer->worker, held, UCS_STATUS_IS_ERR(status) ? status : UCS_OK);
        return;
    }
    ucs_list_append(&peer->worker->am->data, &held->node);
    index_rts(held);
}

/* Deferring. */

/* No message may overtake one that waits. */
UCS_HOT_INLINE bool must_defer(const ucp_worker_t *worker)
{
    return unlikely(worker->uct.in_background || !ucs_list_empty(&worker->am->deferred));
}

static size_t deferred_size(const held_t *held)
{
    return sizeof(*held) + held->header_length + held->cost;
}

/* The peer may be gone by the time of the handler, so the endpoint is looked up now. */
static void hold_reply_ep(held_t *held)
{
    ucp_ep_t *ep = reply_ep_for(held->peer, kept_header(held));
    held_t *oldest = ep ? ucs_map_add(&ep->worker->am->by_reply_ep, (uintptr_t)ep, held) : NULL;
    ucs_list_init(&held->same_reply_ep);
    held->reply_ep = oldest ? ep : NULL;
    if (oldest && oldest != held)
        ucs_list_append(&oldest->same_reply_ep, &held->same_reply_ep);
    else if (ep && !oldest)
        ucp_peer_out_of_memory(held->peer, sizeof(*held));
}

static void release_reply_ep(ucp_am_worker_t *am, held_t *oldest)
{
    held_t *next = container_of(oldest->same_reply_ep.next, held_t, same_reply_ep);
    if (next != oldest)
        ucs_map_put(&am->by_reply_ep, (uintptr_t)oldest->reply_ep, next);
    else
        ucs_map_remove(&am->by_reply_ep, (uintptr_t)oldest->reply_ep);
    ucs_list_remove(&oldest->same_reply_ep);
}

static void defer(ucp_peer_t *peer, held_t *held)
{
    ucp_worker_t *worker = peer->worker;
    held->peer = ucp_peer_hold(peer);
    hold_reply_ep(held);
    index_rts(held);
    ucs_list_append(&worker->am->deferred, &held->node);
    worker->background.deferred_bytes += deferred_size(held);
    peer->am->deferred++;
    ucp_poller_start(worker, &worker->am->poller);
}

/* A worker whose handlers keep nothing never refuses, so its small messages are always eager. While
 * some of the peer's are deferred, it is too early to say. */
static void renew(ucp_peer_t *peer, bool must_answer)
{
    ucp_worker_t *worker = peer->worker;
    bool hungry = ucs_list_empty(&worker->am->data) && !peer->am->deferred;
    size_t bytes = ucp_allowance_renew(&peer->am->allowance, &worker->budget, hungry);
    if (bytes || (must_answer && peer->am->allowance.due && !peer->am->deferred))
        ucp_peer_grant(peer, UCP_RECORD_AM_GRANT, 0, bytes);
}

unsigned ucp_am_deliver_deferred(ucp_worker_t *worker)
{
    ucp_am_worker_t *am = worker->am;
    unsigned count = 0;
    for (; !worker->uct.in_background && !ucs_list_empty(&am->deferred); count++) {
        held_t *held = container_of(ucs_list_pop(&am->deferred), held_t, node);
        ucp_peer_t *peer = held->peer;
        held->peer = NULL;
        release_reply_ep(am, held);
        worker->background.deferred_bytes -= deferred_size(held);
        deliver(peer, held);
        if (!--peer->am->deferred)
            renew(peer, true);
        ucp_peer_release(peer);
    }
    if (ucs_list_empty(&am->deferred))
        ucs_list_remove(&am->poller.node);
    return count;
}

void ucp_am_take_up_deferred(ucp_peer_t *peer)
{
    ucs_map_for_each (held_t, held, &peer->am->rndvs)
        take_up(held);
}

void ucp_am_forget_ep(ucp_ep_t *ep)
{
    ucp_am_worker_t *am = ep->worker->am;
    for (held_t *held; (held = ucs_map_get(&am->by_reply_ep, (uintptr_t)ep));) {
        release_reply_ep(am, held);
        held->reply_ep = NULL;
    }
}

void ucp_am_withdraw(ucp_peer_t *peer, uint64_t transfer)
{
    held_t *held = ucs_map_get(&peer->am->rndvs, transfer);
    if (!held || !held->peer || held->fetch || held->used)
        return;
    if (ucp_rts_stands(peer, rts_of(held)))
        ucp_peer_tell_verdict(peer, UCP_RECORD_END, transfer, UCS_ERR_CANCELED);
    held->used = true;
}

void ucp_am_forget_handlers(ucp_worker_t *worker)
{
    free(worker->am->handlers);
    worker->am->handlers = NULL;
    worker->am->handler_count = 0;
    ucp_am_deliver_deferred(worker);
}

/* Arriving. */

static void deliver_or_defer(ucp_peer_t *peer, held_t *held)
{
    if (must_defer(peer->worker))
        defer(peer, held);
    else
        deliver(peer, held);
}

void ucp_am_arrived(uct_link_t *link, const uct_arrival_t *record)
{
    ucp_peer_t *peer = ucp_peer_of(link);
    ucp_worker_t *worker = peer->worker;
    const ucp_am_header_t *own = record->header;
    size_t header_length = record->header_length - sizeof(*own), length = record->body_length;
    if (!must_defer(worker) &&
        !(handler_for(worker, own->id).flags & UCP_AM_FLAG_PERSISTENT_DATA) &&
        !((uintptr_t)record->body & (worker->am_alignment - 1))) {
        if (call_handler(peer, own, &(uct_arrival_t){own + 1, header_length, record->body, length},
                         NULL) == UCS_INPROGRESS)
            ucs_error("the handler of active message %d kept data that was not marked as keepable",
                      own->id);
        return;
    }

    held_t *held = hold(peer, own, own + 1, header_length, length, false);
    if (held) {
        ucs_copy(held + 1, record->body, length);
        deliver_or_defer(peer, held);
    }
}

static void collected(ucp_peer_t *peer, ucs_status_t status)
{
    held_t *held = peer->inbound.target;
    if (status != UCS_OK)
        let_go(peer->worker, held, status);
    else
        deliver_or_defer(peer, held);
}

static void dropped(ucp_peer_t *peer, ucs_status_t status)
{
}

void *ucp_am_place(ucp_peer_t *peer, const uct_arrival_t *record)
{
    const ucp_am_header_t *own = record->header;
    size_t length = record->body_length;
    if (length > UCP_AM_EAGER_MAX) {
        uct_link_violation(peer->link, "an oversized active message");
        return NULL;
    }
    if (!must_defer(peer->worker) && !can_take(handler_for(peer->worker, own->id), false)) {
        refuse(peer->worker, own->id);
        peer->inbound = (ucp_inbound_t){dropped, NULL, .length = length};
        return NULL;
    }
    held_t *held = hold(peer, own, own + 1, record->header_length - sizeof(*own), length, false);
    if (!held)
        return NULL;
    peer->inbound = (ucp_inbound_t){collected, held, .length = length};
    return held + 1;
}

void ucp_am_asked(uct_link_t *link, const uct_arrival_t *record)
{
    ucp_allowance_asked(&ucp_peer_of(link)->am->allowance, record->header);
    renew(ucp_peer_of(link), true);
}

void ucp_am_rts_arrived(uct_link_t *link, const uct_arrival_t *record)
{
    ucp_peer_t *peer = ucp_peer_of(link);
    ucp_am_rts_t header;
    if (!ucp_take_keyed(link, record, &header, offsetof(ucp_am_rts_t, rts.key), "a malformed RTS"))
        return;
    renew(peer, false);
    held_t *held =
        hold(peer, &header.am, record->body, record->body_length, header.rts.length, true);
    if (held) {
        memcpy(held + 1, &header.rts, record->header_length - sizeof(header.am));
        deliver_or_defer(peer, held);
    }
}

void ucp_am_fetch(ucp_peer_t *peer, uint64_t transfer)
{
    held_t *held = ucs_map_get(&peer->am->rndvs, transfer);
    if (held && !held->fetch && ucp_fetch_is_possible(peer, rts_of(held)) && take_up(held))
        held->fetch = ucp_fetch_start(peer, rts_of(held));
}

static void receive_held(held_t *held, ucp_request_t *request)
{
    ucp_worker_t *worker = request->worker;
    request->info.length = held->length;
    held->used = true;
    if (held->fetch)
        ucp_fetch_receive(held->fetch, request);
    else if (held->sender)
        ucp_rndv_accept(held->sender, rts_of(held), request);
    else
        ucp_request_complete(
            request, ucp_data_unpack_message(&request->data, worker, held + 1, held->length));
    let_go(worker, held, UCS_OK);
}

ucs_status_ptr_t ucp_am_recv_data_nbx(ucp_worker_h worker, void *data_desc, void *buffer,
                                      size_t count, const ucp_request_param_t *param)
{
    ucs_status_t status =
        ucp_call_check(data_desc ? worker : NULL, param, UCP_FEATURE_AM, __func__);
    if (status != UCS_OK)
        return UCS_STATUS_PTR(status);
    ucp_worker_enter(worker);
    held_t *held = held_of(data_desc);
    ucp_request_t *request = NULL;
    if (held->used)
        status = ucp_invalid("ucp_am_recv_data_nbx: this data was received already");
    else
        request =
            ucp_request_new_receive(worker, buffer, count, param, UCP_REQUEST_RECEIVE, &status);
    ucs_status_ptr_t result = UCS_STATUS_PTR(status);
    if (request) {
        request->operation = UCP_OP_AM_RECEIVE;
        receive_held(held, request);
        result = ucp_request_return(request, param);
    }
    ucp_worker_leave(worker);
    return result;
}

void ucp_am_data_release(ucp_worker_h worker, void *data)
{
    if (ucp_call_check(worker, data, UCP_FEATURE_AM, __func__) != UCS_OK)
        return;
    ucp_worker_enter(worker);
    let_go(worker, held_of(data), UCS_OK);
    ucp_worker_leave(worker);
}

void ucp_am_discard_data(ucp_worker_t *worker)
{
    ucs_list_for_each (held_t, held, &worker->am->data, node)
        let_go(worker, held, UCS_ERR_CANCELED);
    ucs_map_destroy(&worker->am->by_reply_ep);
}
