/* The order in which an endpoint's operations start and end. */
#include "ucp/core/ep.h"

#include "ucp/core/cancel.h"
#include "ucp/core/dormant.h"
#include "ucp/core/listener.h"

#include <stdlib.h>

ucp_request_t *ucp_ep_request(ucp_ep_t *ep, ucp_data_t *data, const ucp_request_param_t *param)
{
    ucp_request_t *request = ucp_request_new(ep->worker, param, UCP_REQUEST_SEND);
    if (likely(request))
        request->data = *data;
    else
        ucp_data_finish(data);
    return request;
}

static void enqueue(ucp_ep_t *ep, ucs_list_t *queue, ucp_request_t *request, uint32_t epoch)
{
    ucs_assert(!request->ep);
    request->ep = ep;
    request->abort = NULL;
    request->rts = 0;
    request->epoch = epoch;
    if (!(request->flags & UCP_REQUEST_STAGED))
        request->staging = NULL;
    ucs_list_append(queue, &request->node);
}

static void join(ucp_ep_t *ep, ucs_list_t *queue, ucp_request_t *request)
{
    enqueue(ep, queue, request, ucp_ep_begin(ep));
    if (unlikely(request->flags & UCP_REQUEST_REPORTS))
        ucp_faults_close_epoch(&ep->faults);
}

void ucp_ep_enlist(ucp_ep_t *ep, ucp_request_t *request, uint32_t epoch)
{
    enqueue(ep, &ep->sending, request, epoch);
}

static void drop_held(ucp_request_t *request, ucs_status_t status)
{
    ucp_request_complete(request, status);
}

/* Until it is sent a request has no use for its record, so it waits for credit by that node. */
static void stop_waiting(ucp_request_t *request, ucs_status_t status)
{
    ucs_list_remove(&request->record.node);
    ucs_list_t *waiting = &request->credit->waiting;
    if (!ucs_list_empty(waiting)) /* it may have been all that held up the next */
        ucp_ep_stir(ucs_list_first(waiting, ucp_request_t, record.node)->ep);
    ucp_request_complete(request, status);
}

bool ucp_request_awaits_credit(const ucp_request_t *request)
{
    return request->abort == stop_waiting;
}

bool ucp_ep_cancel_waiting(ucp_request_t *request)
{
    bool waiting = request->abort == drop_held || request->abort == stop_waiting;
    if (waiting)
        request->abort(request, UCS_ERR_CANCELED);
    return waiting;
}

void ucp_request_count_no_credit(ucp_request_t *request)
{
    if (!(request->flags & UCP_REQUEST_NO_CREDIT))
        request->ep->peer->counts.slow[UCP_SLOW_NO_CREDIT]++;
    request->flags |= UCP_REQUEST_NO_CREDIT;
}

void ucp_request_await_credit(ucp_request_t *request, ucp_credit_t *credit)
{
    ucp_trace(request, "%zu bytes wait for credit", request->data.length);
    request->abort = stop_waiting;
    request->credit = credit;
    ucp_request_count_no_credit(request);
    ucs_list_append(&credit->waiting, &request->record.node);
}

/* Whether only the application can start a request. If so, its endpoint is stirred when that is
 * back. */
static bool must_wait(const ucp_request_t *request)
{
    if (!ucp_data_must_wait(&request->data, request->worker))
        return false;
    ucs_list_remove(&request->ep->stirred_node);
    ucs_list_append(&request->worker->background.eps, &request->ep->stirred_node);
    return true;
}

ucp_request_t *ucp_request_next_with_credit(ucp_credit_t *credit)
{
    if (ucs_list_empty(&credit->waiting))
        return NULL;
    ucp_request_t *request = ucs_list_first(&credit->waiting, ucp_request_t, record.node);
    if ((!ucp_request_has_credit(request, credit) && !credit->refused) || must_wait(request))
        return NULL;
    ucs_list_remove(&request->record.node);
    request->abort = NULL;
    return request;
}

void ucp_ep_submit(ucp_ep_t *ep, ucp_request_t *request, void (*start)(ucp_request_t *))
{
    if (likely(ep->link)) {
        join(ep, &ep->sending, request);
        start(request);
        return;
    }
    ucp_ep_wake(ep);
    request->start = start;
    join(ep, &ep->held, request);
    request->abort = drop_held;
    ucp_trace(request, "held on endpoint %p, %s", ep,
              ep->barrier ? "behind a barrier" : "until it connects");
    if (ep->status != UCS_OK)
        ucp_request_complete(request, ep->status);
    else if (ep->peer)
        ucp_peer_connect(ep->peer, NULL);
}

ucs_status_ptr_t ucp_ep_run(ucp_ep_t *ep, ucp_request_t *request, void (*start)(ucp_request_t *),
                            const ucp_request_param_t *param)
{
    if (unlikely(!request))
        return UCS_STATUS_PTR(UCS_ERR_NO_MEMORY);
    if (unlikely(param->op_attr_mask & UCP_OP_ATTR_FLAG_FORCE_IMM_CMPL)) {
        /* Only what needs no request can be promised to finish, but asking again must help. */
        ucp_ep_wake(ep);
        join(ep, &ep->held, request);
        ucp_request_complete(request, ep->status ?: UCS_ERR_NO_RESOURCE);
        if (ep->peer)
            ucp_peer_connect(ep->peer, NULL);
    } else {
        ucp_ep_submit(ep, request, start);
    }
    return ucp_request_return(request, param);
}

static ucp_request_t *due_flush(const ucp_ep_t *ep)
{
    ucp_request_t *next = ucp_ep_first_unasked(ep);
    return next && next->flags & UCP_REQUEST_FLUSH_DUE ? next : NULL;
}

void ucp_ep_lower_barrier(ucp_ep_t *ep)
{
    ep->barrier = NULL;
    if (ep->status == UCS_OK && ucs_list_empty(&ep->held))
        ep->link = ep->peer->link;
    ucp_ep_stir(ep);
}

static bool ends_unheard(const ucp_request_t *request)
{
    return request->flags & UCP_REQUEST_RELEASED && !request->callback.send;
}

static void move_to(ucs_list_t *queue, ucp_request_t *request)
{
    ucs_list_remove(&request->node);
    ucs_list_append(queue, &request->node);
}

void ucp_ep_set_aside(ucp_request_t *request)
{
    request->flags |= UCP_REQUEST_RNDV;
    if (ends_unheard(request))
        return;
    request->flags |= UCP_REQUEST_ASIDE;
    move_to(&request->ep->unmatched, request);
}

void ucp_ep_requeue(ucp_request_t *request)
{
    request->flags &= ~UCP_REQUEST_ASIDE;
    request->epoch = ucp_ep_begin(request->ep);
    move_to(&request->ep->sending, request);
}

void ucp_ep_disown(ucp_request_t *request)
{
    request->flags &= ~UCP_REQUEST_ASIDE;
    move_to(&request->ep->unmatched, request);
    ucp_ep_stir(request->ep);
}

/* A flush is now the only word that the application can get of such a send. */
void ucp_ep_request_freed(ucp_request_t *request)
{
    if (request->flags & UCP_REQUEST_ASIDE && ends_unheard(request) && !request->ep->closer)
        ucp_ep_requeue(request);
}

/* An operation that fails inside its call, or by its caller's wish, is no news to a flush. */
static void book_failure(ucp_ep_t *ep, const ucp_request_t *request)
{
    if (request->result == UCS_ERR_CANCELED)
        return;
    if (request->flags & UCP_REQUEST_REPORTS)
        ucp_faults_reported(&ep->faults, request->epoch);
    else if (!(request->flags & (UCP_REQUEST_STARTING | UCP_REQUEST_FLUSH)))
        ucp_ep_blame(ep, request->epoch, request->result);
}

void ucp_ep_release(ucp_request_t *request)
{
    ucp_ep_t *ep = request->ep;
    if (unlikely(request->result != UCS_OK))
        book_failure(ep, request);
    if (ep->last_asked == request)
        ep->last_asked = ucp_ep_sending_at(ep, request->node.prev);
    request->ep = NULL;
    ucs_list_remove(&request->node);
    free(request->staging);
    request->staging = NULL;
    if (request->flags & UCP_REQUEST_KEYED)
        ucp_rkey_destroy(request->rkey);

    if (ep->barrier == request)
        ucp_ep_lower_barrier(ep);
    bool was_long_write = ep->long_write == request;
    if (was_long_write)
        ep->long_write = NULL;
    if (was_long_write || ep->closer || due_flush(ep))
        ucp_ep_stir(ep);
}

/* A request that a device is still copying for leaves the endpoint now, and ends later. */
static void abort_queue(ucs_list_t *queue, ucs_status_t status)
{
    while (!ucs_list_empty(queue)) {
        ucp_request_t *request = ucs_list_first(queue, ucp_request_t, node);
        if (request->abort)
            request->abort(request, status);
        else
            ucp_request_complete(request, status);
        if (queue->next == &request->node && request->ep) {
            request->result = status;
            ucp_ep_release(request);
        }
    }
}

void ucp_ep_abort_all(ucp_ep_t *ep, ucs_status_t status)
{
    abort_queue(&ep->unmatched, status);
    abort_queue(&ep->sending, status);
    abort_queue(&ep->held, status);
}

void ucp_ep_stir(ucp_ep_t *ep)
{
    if (!ucs_list_linked(&ep->stirred_node))
        ucs_list_append(&ep->worker->stirred_eps, &ep->stirred_node);
    uct_pager_alert(&ep->worker->uct.pager);
}

/* Sends that wait for their receives outlive the endpoint: the link is still there for them. */
static void finish_closing(ucp_ep_t *ep)
{
    ucp_request_t *closer = ep->closer;
    ucs_assert(!ep->barrier);
    ucs_list_for_each (ucp_request_t, request, &ep->unmatched, node) {
        request->flags |= UCP_REQUEST_ORPHAN;
        request->result = UCS_OK;
        ucp_ep_release(request);
    }
    ucp_ep_destroy_now(ep);
    ucp_compound_seal(closer, UCS_OK);
}

void ucp_ep_advance(ucp_ep_t *ep)
{
    bool connected =
        ep->status == UCS_OK && ep->peer && ucp_peer_is_open(ep->peer) && ucp_sockets_settled(ep);
    if (connected)
        ucp_protocols_call(ep->worker, resume_ep, ep);
    for (ucp_request_t *request; connected;) {
        if ((request = due_flush(ep))) {
            ucp_flush_proceed(request);
        } else if (!ep->barrier && !ucs_list_empty(&ep->held) &&
                   !must_wait(ucs_list_first(&ep->held, ucp_request_t, node))) {
            request = container_of(ucs_list_pop(&ep->held), ucp_request_t, node);
            ucs_list_append(&ep->sending, &request->node);
            request->abort = NULL;
            request->start(request);
        } else {
            break;
        }
    }
    ep->link = connected && !ep->barrier && ucs_list_empty(&ep->held) ? ep->peer->link : NULL;
    if (ep->closer && ucs_list_empty(&ep->held) && ucs_list_empty(&ep->sending))
        finish_closing(ep);
}

unsigned ucp_eps_progress(ucp_worker_t *worker)
{
    unsigned count = 0;
    for (; !ucs_list_empty(&worker->stirred_eps); count++)
        ucp_ep_advance(container_of(ucs_list_pop(&worker->stirred_eps), ucp_ep_t, stirred_node));
    return count;
}
