/* An endpoint is a numbered channel on the link to a peer, and the order of its own operations.
 *
 * An operation is `held` while the link is not up or a barrier stands before it. Once started it is
 * `sending`, and flushes wait for it. A send that waits for its receive is `unmatched` instead, for
 * as long as the application can learn of its end by itself. */
#pragma once

#include "ucp/core/fault.h"
#include "ucp/core/peer.h"
#include "ucp/core/request.h"

/* What an endpoint has been given since it was last idle. See fence.c. */
enum {
    UCP_ORDER_RECORDS = 1,   /* since the last fence, accesses that are one record each */
    UCP_ORDER_TRANSFERS = 2, /* and others */
    UCP_ORDER_FENCED = 4,
    UCP_ORDER_FENCE_OWED = 8,
};

struct ucp_ep {
    uct_link_t *link; /* not null only while an operation may start at once */
    ucp_peer_t *peer; /* null while dormant, before a listener has answered, and after it failed */
    ucp_worker_t *worker;
    ucp_channel_t channel;
    uint64_t sent_until; /* the link's position after the last data that was written for it */
    ucp_faults_t faults;
    ucs_status_t status;

    bool known;       /* to the application; the peer's traffic may have made it first */
    bool for_reply;   /* an active message made it: see replies.h */
    bool adopted;     /* the application has created or modified it, so it will close it */
    bool revived : 1; /* for a reply, after its close: its stream has a gap, and so is over */
    bool expired : 1;
    bool has_input;    /* that only this endpoint can give the application */
    bool forced;       /* to close, so nobody cares what became of its operations */
    bool needs_answer; /* the next flush must hear from the peer's worker, as after a put */
    bool needs_life;   /* it must find the peer alive, as a put reached memory that outlasts it */
    uint8_t order;     /* UCP_ORDER_* */
    uint8_t burst;     /* see ucp_ep_is_in_burst() */

    uct_transport_id_t dormant_transport; /* see dormant.h */
    uint32_t death;                       /* its place among the worker's failed reply endpoints */
    uct_address_t *dormant_address;

    ucs_list_t held, sending, unmatched;
    ucp_request_t *last_asked; /* of the flushes that lead `sending`, and wait only for the peer */
    ucp_request_t *barrier;    /* what follows it is held until it ends */
    ucp_request_t *closer;     /* ends, and ends the endpoint, when the queues are empty */
    ucs_list_t peer_node, stirred_node, busy_node;

    ucp_notice_t failure;
    ucp_err_handler_t error_handler;
    void *user_data;
    char *name;
    struct ucp_stream *stream; /* what arrives */
    ucp_credit_t stream_credit;
    ucp_request_t *long_write;   /* a later one would land among its chunks */
    struct ucp_sockets *sockets; /* if it was made through a listener */
};

static inline ucp_worker_t *ucp_ep_worker(const ucp_ep_t *ep)
{
    return ep ? ep->worker : NULL;
}

/* Checks a call and enters the endpoint's worker. Null if the call is refused, which is logged. */
UCS_HOT_INLINE ucp_worker_t *ucp_ep_enter(const ucp_ep_t *ep, const void *param, uint64_t feature,
                                          const char *call)
{
    ucp_worker_t *worker = ucp_ep_worker(ep);
    if (unlikely(ucp_call_check(worker, param, feature, call) != UCS_OK))
        return NULL;
    ucp_worker_enter(worker);
    /* A reply endpoint may have expired while this thread waited for the lock. */
    if (likely(ep->worker))
        return worker;
    ucp_worker_leave(worker);
    ucp_call_refused(NULL, param, feature, call);
    return NULL;
}

/* The number by which the peer knows the channel. */
static inline ucp_channel_t ucp_ep_far_channel(const ucp_ep_t *ep)
{
    return ucp_channel_opposite(ep->channel);
}

/* ep.c: life and death. */

/* Makes an endpoint with no peer. Null if memory ran out. */
ucp_ep_t *ucp_ep_new(ucp_worker_t *worker, ucp_channel_t channel);
bool ucp_ep_bind(ucp_ep_t *ep, ucp_peer_t *peer);
void ucp_ep_unbind(ucp_ep_t *ep);

ucp_ep_t *ucp_ep_find(ucp_peer_t *peer, ucp_channel_t channel);

/* The endpoint that a peer's record is for. One that the application has yet to create is made
 * now; so is one that it has closed, if it is `for_reply`. */
ucp_ep_t *ucp_ep_for_record(ucp_peer_t *peer, ucp_channel_t channel, bool for_reply);

/* Ends its operations with an error, and tells the application. Does nothing the second time. */
void ucp_ep_fail(ucp_ep_t *ep, ucs_status_t status);

/* Cancels its operations, and frees it. */
void ucp_ep_destroy_now(ucp_ep_t *ep);

void ucp_ep_closed_by_peer(uct_link_t *link, const uct_arrival_t *record);

/* queue.c: the order of operations. */

/* The request at a node of `sending`, or null at its end. */
static inline ucp_request_t *ucp_ep_sending_at(const ucp_ep_t *ep, ucs_list_t *node)
{
    return node == &ep->sending ? NULL : container_of(node, ucp_request_t, node);
}

static inline ucp_request_t *ucp_ep_first_unasked(const ucp_ep_t *ep)
{
    return ucp_ep_sending_at(ep, ep->last_asked ? ep->last_asked->node.next : ep->sending.next);
}

/* Makes a request for an operation on `data`. If it cannot, finishes the data and returns null. */
ucp_request_t *ucp_ep_request(ucp_ep_t *ep, ucp_data_t *data, const ucp_request_param_t *param);

/* Puts a request among those that are sending, without starting it. */
void ucp_ep_enlist(ucp_ep_t *ep, ucp_request_t *request, uint32_t epoch);

/* Runs `start` now, or when the endpoint is ready for it. */
void ucp_ep_submit(ucp_ep_t *ep, ucp_request_t *request, void (*start)(ucp_request_t *));

/* As above, for a public call, and gives what that returns. */
ucs_status_ptr_t ucp_ep_run(ucp_ep_t *ep, ucp_request_t *request, void (*start)(ucp_request_t *),
                            const ucp_request_param_t *param);

/* Holds back what follows a started request, until it ends. */
static inline void ucp_ep_raise_barrier(ucp_request_t *request)
{
    request->ep->barrier = request;
    request->ep->link = NULL;
}

void ucp_ep_lower_barrier(ucp_ep_t *ep);

/* What a flush waits for goes without credit: the reader may be waiting for that flush to end. */
static inline bool ucp_request_has_credit(const ucp_request_t *request, const ucp_credit_t *credit)
{
    return credit->left > 0 || request->flags & UCP_REQUEST_AWAITED;
}

/* For a started request of which nothing has left. */
void ucp_request_await_credit(ucp_request_t *request, ucp_credit_t *credit);
void ucp_request_count_no_credit(ucp_request_t *request); /* once for each request */

/* Takes the request that has waited longest, unless it must go on waiting. */
ucp_request_t *ucp_request_next_with_credit(ucp_credit_t *credit);

/* For a started send that now waits for its receive. */
void ucp_ep_set_aside(ucp_request_t *request);

/* For such a send: the first leaves it to the next flush, and after the second none covers it. */
void ucp_ep_requeue(ucp_request_t *request);
void ucp_ep_disown(ucp_request_t *request);

/* For an unfinished operation whose request the application has let go of. */
void ucp_ep_request_freed(ucp_request_t *request);

/* Takes a request out of its endpoint's queue. Its `result` must be set. */
void ucp_ep_release(ucp_request_t *request);
void ucp_ep_abort_all(ucp_ep_t *ep, ucs_status_t status);

/* Notes that a flush of the worker must look at this endpoint. */
static inline void ucp_ep_mark_busy(ucp_ep_t *ep)
{
    if (!ucs_list_linked(&ep->busy_node))
        ucs_list_append(&ep->worker->busy_eps, &ep->busy_node);
}

/* An operation begins. Returns the epoch that it belongs to. */
UCS_HOT_INLINE uint32_t ucp_ep_begin(ucp_ep_t *ep)
{
    if (unlikely(!ep->faults.epoch_is_open)) {
        ucp_faults_open_epoch(&ep->faults);
        ucp_ep_mark_busy(ep);
    }
    return ep->faults.epoch;
}

/* Data of the endpoint's has been written, and a flush must wait until the peer has it, or
 * has applied it. */
UCS_HOT_INLINE void ucp_ep_note_written(ucp_ep_t *ep, const uct_link_t *link, ucp_record_id_t id)
{
    ep->sent_until = *link->written;
    if (id == UCP_RECORD_PUT || id == UCP_RECORD_ATOMIC)
        ep->needs_answer = true;
}

/* Whether a put or a get has been posted since the last flush of the endpoint or its worker. */
static inline bool ucp_ep_is_in_burst(const ucp_ep_t *ep)
{
    return ep->burst == (ep->worker->burst | 1);
}

UCS_HOT_INLINE void ucp_ep_join_burst(ucp_ep_t *ep)
{
    ep->burst = ep->worker->burst | 1;
}

/* Has progress move the endpoint's queues on. */
void ucp_ep_stir(ucp_ep_t *ep);
void ucp_ep_advance(ucp_ep_t *ep);
unsigned ucp_eps_progress(ucp_worker_t *worker);

/* flush.c */

/* Whether a flush would have anything to wait for or to report. */
bool ucp_ep_needs_flush(const ucp_ep_t *ep);

/* For one that needs none. The next operation will make it busy again. */
void ucp_ep_mark_idle(ucp_ep_t *ep);

/* Starts a flush of our own. One that `reports` ends with the failure of an earlier operation. */
void ucp_flush_submit(ucp_ep_t *ep, ucp_request_t *request, bool reports);
void ucp_flush_start(ucp_request_t *request);
void ucp_flush_proceed(ucp_request_t *request);

/* Looks whether the flushes that wait for no record can end. */
unsigned ucp_flushes_progress(ucp_worker_t *worker);

/* An operation of that epoch has failed, so the flush or close that covers it must fail. */
void ucp_ep_blame(ucp_ep_t *ep, uint32_t epoch, ucs_status_t status);

/* For an endpoint that has just failed: settles what the peer got, and blames the rest. */
void ucp_flush_settle(ucp_ep_t *ep);

void ucp_flush_asked(uct_link_t *link, const uct_arrival_t *record);
void ucp_flush_answered(uct_link_t *link, const uct_arrival_t *record);
void ucp_flush_refused(uct_link_t *link, const uct_arrival_t *record);

/* fence.c */

ucs_status_t ucp_fence_pay(ucp_ep_t *ep);

/* Notes an access, of one of the first two kinds of order, for the next fence. */
UCS_HOT_INLINE void ucp_fence_note(ucp_ep_t *ep, unsigned kind)
{
    if (unlikely(!(ep->order & (UCP_ORDER_RECORDS | UCP_ORDER_TRANSFERS)))) {
        ucs_list_unlink(&ep->busy_node);
        ucs_list_append(&ep->worker->unfenced_eps, &ep->busy_node);
    }
    ep->order |= kind;
}

/* Comes before an access that is anything but one record. The endpoint may then hold that back. */
UCS_HOT_INLINE ucs_status_t ucp_fence_honour(ucp_ep_t *ep)
{
    return unlikely(ep->order & UCP_ORDER_FENCE_OWED) ? ucp_fence_pay(ep) : UCS_OK;
}
