/* A flush waits for the operations before it to end, and then for the peer to
 * have them. Messages count as arrived in its ring, kernel or NIC, which takes nothing of its
 * application. Puts and atomics must have been applied, which only its worker can say.
 *
 * A flush asks the peer as soon as only other flushes are before it, so many can be on their way.
 * They end in order. A graceful close begins with one. */
#include "ucp/core/ep.h"
#include "ucs/clock.h"

#include <inttypes.h>

static ucp_request_t *first_sending(const ucp_ep_t *ep)
{
    return ucp_ep_sending_at(ep, ep->sending.next);
}

static bool has_operations(const ucp_ep_t *ep)
{
    return !ucs_list_empty(&ep->held) || !ucs_list_empty(&ep->sending);
}

bool ucp_ep_needs_flush(const ucp_ep_t *ep)
{
    if (ep->status != UCS_OK || ep->forced)
        return false;
    const uct_link_t *link = ep->link;
    return has_operations(ep) || ep->needs_answer || ep->needs_life ||
           ep->faults.status != UCS_OK ||
           (link ? ep->sent_until > link->acknowledged || !ucs_list_empty(&link->queue)
                 : ep->sent_until);
}

void ucp_ep_blame(ucp_ep_t *ep, uint32_t epoch, ucs_status_t status)
{
    if (ep->forced)
        return;
    ucp_faults_add(&ep->faults, epoch, status);
    ucp_ep_mark_busy(ep);
    if (ep->closer && ep->closer->result == UCS_OK)
        ep->closer->result = status;
}

/* A started flush has one use at a time for its record's node: in the link's queue, or among the
 * worker's flushes. */

static void poll_for(ucp_request_t *flush)
{
    ucs_list_append(&flush->worker->flushes, &flush->record.node);
    uct_worker_kick(&flush->worker->uct); /* a sleeper must set its alarm */
}

/* Only the first can end, so only that is polled, and only if no answer is sure to come. */
static void poll_for_first(const ucp_ep_t *ep)
{
    ucp_request_t *first = ep->last_asked ? first_sending(ep) : NULL;
    if (first && !(first->flags & UCP_REQUEST_FLUSH_ASKED) && !first->record.sent &&
        !ucs_list_linked(&first->record.node))
        poll_for(first);
}

static void abandon(ucp_request_t *flush, ucs_status_t status)
{
    ucp_ep_t *ep = flush->ep;
    if (flush->record.sent)
        uct_link_withdraw(ep->peer->link, &flush->record);
    else
        ucs_list_remove(&flush->record.node);
    if (flush->flags & UCP_REQUEST_FLUSH_ASKED && status != UCS_ERR_CANCELED)
        ucp_ep_blame(ep, flush->epoch, status);
    ucp_request_complete(flush, status);
}

static void conclude(ucp_request_t *flush)
{
    ucp_ep_t *ep = flush->ep;
    bool reports = flush->flags & UCP_REQUEST_REPORTS;
    abandon(flush, reports ? ucp_faults_of(&ep->faults, flush->epoch) : UCS_OK);
    poll_for_first(ep);
    if (!has_operations(ep) && !ep->needs_answer)
        ep->order = 0;
}

static void question_sent(uct_record_t *record, ucs_status_t status)
{
    ucp_request_t *flush = container_of(record, ucp_request_t, record);
    record->sent = NULL;
    ucs_list_init(&record->node);
    poll_for_first(flush->ep);
}

/* A flush that needs no answer asks all the same. That keeps its place behind the link's queue,
 * and an answer is far quicker than a kernel's delayed acknowledgement. */
static void ask(ucp_request_t *flush, uct_link_t *link)
{
    ucp_question_t *question = &flush->flush.question;
    *question = (ucp_question_t){flush->ep->channel, ++flush->worker->questions};
    flush->record = (uct_record_t){.id = UCP_RECORD_FLUSH,
                                   .header_length = sizeof(*question),
                                   .header = question,
                                   .sent = question_sent};
    if (uct_link_try(link, UCP_RECORD_FLUSH | UCT_RECORD_URGENT, question, sizeof(*question), NULL,
                     0))
        question_sent(&flush->record, UCS_OK);
    else
        uct_link_post(link, &flush->record);
}

/* Whether the answer to the flush before it will do for this one. */
static bool shares_question(const ucp_request_t *flush, const ucp_request_t *before)
{
    return before && !flush->ep->needs_answer && before->flush.position == flush->flush.position;
}

static bool is_untaken_rendezvous(const ucp_request_t *request)
{
    return request->flags & UCP_REQUEST_RNDV && request->rts;
}

/* Of an endpoint's flushes that wait for rendezvous, only the first keeps the time. */
static void start_clock(ucp_request_t *flush)
{
    flush->flush.deadline = 0;
    poll_for(flush);
}

static void hand_on_clock(const ucp_request_t *flush)
{
    bool any_rendezvous = false;
    ucp_request_t *next = ucp_ep_sending_at(flush->ep, flush->node.next);
    for (; next && !(next->flags & UCP_REQUEST_FLUSH);
         next = ucp_ep_sending_at(flush->ep, next->node.next))
        any_rendezvous |= is_untaken_rendezvous(next);
    if (next && any_rendezvous)
        start_clock(next);
}

void ucp_flush_proceed(ucp_request_t *flush)
{
    ucp_ep_t *ep = flush->ep;
    uct_link_t *link = ep->peer->link;
    const ucp_request_t *before = ep->last_asked;
    ucs_assert(flush == ucp_ep_first_unasked(ep) && flush->flags & UCP_REQUEST_FLUSH_DUE);
    ep->last_asked = flush;
    ucs_list_remove(&flush->record.node);
    hand_on_clock(flush);
    flush->flags &= ~UCP_REQUEST_FLUSH_DUE;
    flush->flush.position = ep->sent_until;
    if (ep->needs_life) /* one that has gone never answers, and the flush fails with the link */
        ep->needs_answer |= uct_link_peer_is_gone(link) || uct_link_lacks_lifeline(link);
    ep->needs_life = false;
    if (before)
        flush->flags |= before->flags & UCP_REQUEST_FLUSH_ASKED;
    if (shares_question(flush, before)) {
        flush->flush.question = before->flush.question;
        return;
    }
    if (ep->needs_answer) {
        ep->needs_answer = false; /* a later put that is still on its way sets it again */
        flush->flags |= UCP_REQUEST_FLUSH_ASKED;
    } else if (!before && ucs_list_empty(&link->queue) &&
               uct_link_has_delivered(link, ep->sent_until)) {
        conclude(flush);
        return;
    }
    ucp_trace(flush, "waits for the peer to %s",
              flush->flags & UCP_REQUEST_FLUSH_ASKED ? "apply the accesses" : "have the messages");
    ask(flush, link);
}

/* Nothing that a flush waits for may wait for the peer to post a receive or read a stream, as the
 * peer may be waiting for this flush. So its budget gives way. Returns whether this is the first
 * flush to wait for a rendezvous by nature. */
static bool hurry_what_precedes(ucp_request_t *flush)
{
    ucp_ep_t *ep = flush->ep;
    ucs_list_t *node = &flush->node;
    while (node->prev != &ep->sending &&
           !(container_of(node->prev, ucp_request_t, node)->flags & UCP_REQUEST_FLUSH))
        node = node->prev;

    const ucp_request_t *before = ucp_ep_sending_at(ep, node->prev);
    bool any_rendezvous = false;
    for (; node != &flush->node; node = node->next) {
        ucp_request_t *request = container_of(node, ucp_request_t, node);
        if (request->rts && !(request->flags & UCP_REQUEST_AWAITED))
            ucp_peer_tell(ep->peer, UCP_RECORD_FETCH, &request->rts, sizeof(request->rts));
        any_rendezvous |= is_untaken_rendezvous(request);
        request->flags |= UCP_REQUEST_AWAITED;
    }
    if (ep->long_write || !ucs_list_empty(&ep->stream_credit.waiting))
        ucp_ep_stir(ep);
    return any_rendezvous && !(before && before->flags & UCP_REQUEST_FLUSH_DUE);
}

static size_t count_rendezvous(const ucp_request_t *flush)
{
    size_t count = 0;
    for (ucs_list_t *node = flush->ep->sending.next; node != &flush->node; node = node->next)
        count += is_untaken_rendezvous(container_of(node, ucp_request_t, node));
    return count;
}

/* The sends stand, and are left to a flush that is yet to come. All that have begun fail. */
static void give_up_on_rendezvous(ucp_request_t *flush)
{
    ucp_ep_t *ep = flush->ep;
    ucs_warn("a flush or close fails, as worker %016" PRIx64 " has taken no rendezvous for "
             "UCX_KEEPALIVE_INTERVAL; sends that wait for it: %zu",
             ep->peer->id, flush->flush.rendezvous);
    ucp_ep_blame(ep, flush->epoch, UCS_ERR_TIMED_OUT);
    ucp_ep_blame(ep, ep->faults.epoch, UCS_ERR_TIMED_OUT);
    const ucp_request_t *last_flush = ucp_ep_sending_at(ep, ep->sending.prev);
    while (!(last_flush->flags & UCP_REQUEST_FLUSH))
        last_flush = ucp_ep_sending_at(ep, last_flush->node.prev);
    ucs_list_for_each (ucp_request_t, request, &ep->sending, node) {
        if (request == last_flush)
            break;
        if (is_untaken_rendezvous(request))
            ep->closer ? ucp_ep_disown(request) : ucp_ep_requeue(request);
    }
    ucp_ep_stir(ep);
}

/* Only the peer's worker can take a rendezvous, and it may never be called again. The clock runs
 * once the peer has the question, and starts afresh if it has taken any. */
static void watch_rendezvous(ucp_request_t *flush)
{
    uct_link_t *link = flush->ep->peer->link;
    if (!ucs_list_empty(&link->queue)) {
        flush->flush.deadline = 0;
    } else if (ucs_now() >= flush->flush.deadline) {
        size_t count = count_rendezvous(flush);
        bool stuck = flush->flush.deadline && count == flush->flush.rendezvous &&
                     uct_link_has_delivered(link, flush->flush.position);
        flush->flush.rendezvous = count;
        flush->flush.position = *link->written;
        flush->flush.deadline = ucs_after(ucp_worker_settings(flush->worker)->keepalive_ns);
        if (stuck || !count)
            ucs_list_remove(&flush->record.node);
        if (stuck && count)
            give_up_on_rendezvous(flush);
    }
}

void ucp_flush_start(ucp_request_t *flush)
{
    ucp_trace(flush, "flushes endpoint %p", flush->ep);
    flush->flags |= UCP_REQUEST_FLUSH_DUE;
    flush->abort = abandon;
    flush->record.sent = NULL;
    ucs_list_init(&flush->record.node);
    if (ucp_ep_first_unasked(flush->ep) == flush) {
        ucp_flush_proceed(flush);
    } else if (hurry_what_precedes(flush)) {
        start_clock(flush);
    }
}

void ucp_flush_submit(ucp_ep_t *ep, ucp_request_t *request, bool reports)
{
    request->flags |= UCP_REQUEST_FLUSH | (reports ? UCP_REQUEST_REPORTS : 0);
    ucp_ep_submit(ep, request, ucp_flush_start);
}

unsigned ucp_flushes_progress(ucp_worker_t *worker)
{
    unsigned count = 0;
    ucs_list_for_each (ucp_request_t, flush, &worker->flushes, record.node) {
        if (flush->flags & UCP_REQUEST_FLUSH_DUE) {
            watch_rendezvous(flush);
        } else if (uct_link_has_delivered(flush->ep->peer->link, flush->flush.position)) {
            conclude(flush);
            count++;
        }
    }
    return count;
}

/* A peer that leaves as soon as it has everything must not fail the flush that was waiting. */
static bool has_all_it_waits_for(const ucp_request_t *flush, uct_link_t *link)
{
    const ucp_ep_t *ep = flush->ep;
    if (flush->flags & UCP_REQUEST_FLUSH_DUE)
        return !ep->needs_answer && uct_link_has_delivered(link, ep->sent_until);
    return !(flush->flags & UCP_REQUEST_FLUSH_ASKED) &&
           uct_link_has_delivered(link, flush->flush.position);
}

void ucp_flush_settle(ucp_ep_t *ep)
{
    uct_link_t *link = ep->peer ? ep->peer->link : NULL;
    if (!link)
        return; /* nothing has started */
    ep->needs_answer |= ep->needs_life && link->status != UCS_OK;
    for (ucp_request_t *first; (first = first_sending(ep)) && first->flags & UCP_REQUEST_FLUSH &&
                               has_all_it_waits_for(first, link);)
        conclude(first);
    if (ep->needs_answer || !uct_link_has_delivered(link, ep->sent_until))
        ucp_ep_blame(ep, ep->faults.epoch, ep->status);
}

void ucp_flush_asked(uct_link_t *link, const uct_arrival_t *record)
{
    ucp_peer_tell(ucp_peer_of(link), UCP_RECORD_FLUSHED, record->header, sizeof(ucp_question_t));
}

void ucp_flush_answered(uct_link_t *link, const uct_arrival_t *record)
{
    const ucp_question_t *question = record->header;
    ucp_ep_t *ep = ucp_ep_find(ucp_peer_of(link), question->channel);
    while (ep && ep->last_asked && first_sending(ep)->flush.question.number <= question->number) {
        ucp_request_t *flush = first_sending(ep);
        link->acknowledged = ucs_max(link->acknowledged, flush->flush.position);
        flush->flags &= ~UCP_REQUEST_FLUSH_ASKED;
        conclude(flush);
    }
}

void ucp_flush_refused(uct_link_t *link, const uct_arrival_t *record)
{
    const ucp_refusal_t *refusal = record->header;
    ucp_ep_t *ep = ucp_ep_find(ucp_peer_of(link), refusal->verdict.subject);
    if (!ep)
        return;
    if (ep->faults.status == UCS_OK && refusal->verdict.status != UCS_ERR_CONNECTION_RESET)
        ucs_error("the peer refused a put or an atomic, as its key does not allow it or was "
                  "unmapped");
    ucp_ep_blame(ep, refusal->epoch, ucp_verdict_status(&refusal->verdict));
}

/* An endpoint that is connecting is flushed when it is connected, which is how clients wait. */
static bool connecting(const ucp_ep_t *ep)
{
    return !ep->link && (ep->sockets || (ep->peer && ep->peer->connect_started));
}

/* For a caller that will not wait. A flush of our own goes on, so that asking again helps. */
static ucs_status_t flush_at_once(ucp_ep_t *ep)
{
    ucp_request_t *flush = has_operations(ep) ? NULL : ucp_request_internal(ep->worker, NULL, NULL);
    if (flush)
        ucp_flush_submit(ep, flush, false);
    if (!flush || has_operations(ep))
        return UCS_ERR_NO_RESOURCE;
    ucs_status_t status = ep->faults.status;
    ep->faults.status = UCS_OK;
    return status;
}

/* Gives what a call returns whose flushes are the compound's parts, which may be none. */
static ucs_status_ptr_t return_flush(ucp_request_t *compound, ucs_status_t status,
                                     const ucp_request_param_t *param)
{
    if (!compound)
        return UCS_STATUS_PTR(UCS_ERR_NO_MEMORY);
    compound->flags |= UCP_REQUEST_FLUSH;
    ucp_compound_seal(compound, status);
    return ucp_request_return(compound, param);
}

static ucs_status_ptr_t flush_ep(ucp_ep_t *ep, const ucp_request_param_t *param)
{
    if (ep->status != UCS_OK) {
        ep->faults.status = UCS_OK; /* this tells of them all */
        return UCS_STATUS_PTR(ep->status);
    }
    bool at_once = param->op_attr_mask & UCP_OP_ATTR_FLAG_FORCE_IMM_CMPL;
    bool overdue = ucp_call_is_ahead_of_callbacks(ep->worker);
    if (at_once && overdue)
        return UCS_STATUS_PTR(UCS_ERR_NO_RESOURCE);
    if (!ucp_ep_needs_flush(ep) && !connecting(ep) &&
        !(param->op_attr_mask & UCP_OP_ATTR_FLAG_NO_IMM_CMPL))
        return overdue ? return_flush(ucp_compound_new(ep->worker, param), UCS_OK, param) : NULL;
    if (at_once)
        return UCS_STATUS_PTR(flush_at_once(ep));
    ucp_data_t nothing = ucp_data_of_host(NULL, 0);
    ucp_request_t *flush = ucp_ep_request(ep, &nothing, param);
    if (flush)
        flush->flags |= UCP_REQUEST_FLUSH | UCP_REQUEST_REPORTS;
    return ucp_ep_run(ep, flush, ucp_flush_start, param);
}

ucs_status_ptr_t ucp_ep_flush_nbx(ucp_ep_h ep, const ucp_request_param_t *param)
{
    if (!ucp_ep_enter(ep, param, UCP_ANY_FEATURE, __func__))
        return UCS_STATUS_PTR(UCS_ERR_INVALID_PARAM);
    atomic_thread_fence(memory_order_seq_cst); /* for stores to mapped memory */
    ep->burst = 0;
    ucs_status_ptr_t result = flush_ep(ep, param);
    ucp_worker_leave(ep->worker);
    return result;
}

void ucp_ep_mark_idle(ucp_ep_t *ep)
{
    ep->faults.status = UCS_OK;
    ucp_faults_close_epoch(&ep->faults);
    ep->order = 0;
    ucs_list_remove(&ep->busy_node);
}

static void flush_eps(ucp_request_t *compound, ucs_list_t *eps)
{
    ucs_list_for_each (ucp_ep_t, ep, eps, busy_node) {
        ucp_request_t *part;
        if (!ucp_ep_needs_flush(ep)) {
            /* One that has failed may have lost something. */
            compound->result = compound->result ?: ep->faults.status;
            ucp_ep_mark_idle(ep);
        } else if ((part = ucp_compound_add(compound))) {
            ucp_flush_submit(ep, part, true);
        }
    }
}

ucs_status_ptr_t ucp_worker_flush_nbx(ucp_worker_h worker, const ucp_request_param_t *param)
{
    ucs_status_t status = ucp_call_check(worker, param, UCP_ANY_FEATURE, __func__);
    if (status != UCS_OK)
        return UCS_STATUS_PTR(status);
    ucp_worker_enter(worker);
    atomic_thread_fence(memory_order_seq_cst);
    worker->burst += 2;
    ucp_request_t *compound = ucp_compound_new(worker, param);
    if (compound) {
        flush_eps(compound, &worker->unfenced_eps);
        flush_eps(compound, &worker->busy_eps);
        status = worker->orphan_fault;
        worker->orphan_fault = UCS_OK;
    }
    ucs_status_ptr_t result = return_flush(compound, status, param);
    ucp_worker_leave(worker);
    return result;
}
