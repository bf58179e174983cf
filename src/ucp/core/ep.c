/* Making, failing and closing endpoints. */
#include "ucp/core/ep.h"

#include "ucp/core/dormant.h"
#include "ucp/core/fork.h"
#include "ucp/core/listener.h"
#include "ucp/core/replies.h"

#include <stdlib.h>

static void tell_failure(ucp_notice_t *notice)
{
    ucp_ep_t *ep = container_of(notice, ucp_ep_t, failure);
    ep->error_handler.cb(ep->error_handler.arg, ep, ep->status);
}

static void report_failure(ucp_ep_t *ep)
{
    if (ep->error_handler.cb && !ucs_list_linked(&ep->failure.node))
        ucs_list_append(&ep->worker->notices, &ep->failure.node);
}

static ucp_ep_t *make(ucp_worker_t *worker, ucp_channel_t channel, bool for_reply)
{
    ucp_ep_t *ep = for_reply ? ucp_reply_allocate(worker) : malloc(sizeof(*ep));
    if (!ep)
        return NULL;
    *ep = (ucp_ep_t){.worker = worker,
                     .channel = channel,
                     .for_reply = for_reply,
                     .failure.deliver = tell_failure};
    ucs_list_t *lists[] = {&ep->held,         &ep->sending,   &ep->unmatched,
                           &ep->stirred_node, &ep->busy_node, &ep->failure.node};
    for (size_t i = 0; i < countof(lists); i++)
        ucs_list_init(lists[i]);
    ucp_credit_init(&ep->stream_credit, UCP_CREDIT_RESERVE);
    ucs_list_append(&worker->loose_eps, &ep->peer_node);
    return ep;
}

ucp_ep_t *ucp_ep_new(ucp_worker_t *worker, ucp_channel_t channel)
{
    return make(worker, channel, false);
}

/* Most peers have one endpoint, so the first stays out of the table. */
ucp_ep_t *ucp_ep_find(ucp_peer_t *peer, ucp_channel_t channel)
{
    if (ucs_list_empty(&peer->eps))
        return NULL;
    ucp_ep_t *first = ucs_list_first(&peer->eps, ucp_ep_t, peer_node);
    return first->channel == channel ? first : ucs_map_get(&peer->channels, channel);
}

bool ucp_ep_bind(ucp_ep_t *ep, ucp_peer_t *peer)
{
    if (!ucs_list_empty(&peer->eps) && !ucs_map_put(&peer->channels, ep->channel, ep))
        return false;
    ucs_list_remove(&ep->peer_node);
    ucs_list_append(&peer->eps, &ep->peer_node);
    ep->peer = peer;
    return true;
}

void ucp_ep_unbind(ucp_ep_t *ep)
{
    ucs_map_remove(&ep->peer->channels, ep->channel);
    ucs_list_remove(&ep->peer_node);
    ucs_list_append(&ep->worker->loose_eps, &ep->peer_node);
    ep->peer = NULL;
}

static ucp_ep_t *open_channel(ucp_peer_t *peer, ucp_channel_t channel, bool for_reply)
{
    ucp_ep_t *ep = make(peer->worker, channel, for_reply);
    if (ep && !ucp_ep_bind(ep, peer)) {
        ucp_ep_destroy_now(ep);
        return NULL;
    }
    if (ep)
        ucp_ep_advance(ep);
    return ep;
}

ucp_ep_t *ucp_ep_for_record(ucp_peer_t *peer, ucp_channel_t channel, bool for_reply)
{
    ucp_ep_t *ep = ucp_ep_find(peer, channel);
    bool closed = channel & UCP_CHANNEL_CALLED ||
                  channel < peer->next_channel[(channel & UCP_CHANNEL_CROSSED) != 0];
    if (ep || (closed && !for_reply) || peer->worker->closing)
        return ep;
    if (!(ep = open_channel(peer, channel, for_reply)))
        return ucp_peer_out_of_memory(peer, sizeof(*ep));
    ep->revived = closed;
    if (peer->status != UCS_OK) { /* its message has waited for the application */
        ucp_ep_fail(ep, peer->status);
        ucp_ep_unbind(ep);
        ucp_reply_orphaned(ep);
    }
    return ep;
}

/* Endpoints made from addresses pair up in the order of their making. A worker's own endpoints loop
 * back, or if asked not to, pair up two by two. */
static void use_up_channel(ucp_peer_t *peer, bool crossed)
{
    ucp_channel_t channel = peer->next_channel[crossed];
    bool first_of_two = crossed && !(channel & UCP_CHANNEL_SIDE);
    peer->next_channel[crossed] = first_of_two ? channel | UCP_CHANNEL_SIDE
                                               : (channel & ~UCP_CHANNEL_SIDE) + UCP_CHANNEL_STEP;
}

/* The application closed this channel's reply endpoint, and asks for its own before that is done.
 * The two are one object, so the close becomes a flush. */
static void reopen(ucp_ep_t *ep)
{
    ucp_request_t *closer = ep->closer;
    ep->closer = NULL;
    ep->forced = false;
    ucp_request_t *flush = ucp_ep_needs_flush(ep) ? ucp_compound_add(closer) : NULL;
    if (flush)
        ucp_flush_submit(ep, flush, true);
    ucp_compound_seal(closer, UCS_OK);
}

/* The peer wrote to a stream and left. The endpoint has failed, but what came can be read. */
static ucs_status_t create_from_departed(ucp_peer_t *peer, ucp_ep_t **made)
{
    ucp_channel_t channel = peer->next_channel[0];
    ucp_ep_t *ep = *made = ucp_ep_find(peer, channel) ?: ucp_ep_new(peer->worker, channel);
    if (!ep)
        return UCS_ERR_NO_MEMORY;
    ucp_ep_fail(ep, peer->status);
    use_up_channel(peer, false);
    if (ep->peer)
        ucp_ep_unbind(ep);
    ucp_peer_prune_departed(peer);
    return UCS_OK;
}

static ucs_status_t create_from_address(ucp_worker_t *worker, const uct_address_t *address,
                                        unsigned flags, ucp_ep_t **ep)
{
    if (!address)
        return ucp_invalid("ucp_ep_create: the address is null");
    const char *fault = uct_address_fault(address);
    if (fault) {
        ucs_error("ucp_ep_create: the peer's address is refused: %s", fault);
        return UCS_ERR_INVALID_ADDR;
    }
    ucp_peer_t *peer = ucs_map_get(&worker->departed, address->identity.worker);
    if (peer)
        return create_from_departed(peer, ep);
    if (ucp_dormant_allowed(worker, address->identity.worker))
        return ucp_dormant_create(worker, address, ep);
    ucs_status_t status = ucp_peer_at(worker, address, NULL, &peer);
    if (status != UCS_OK)
        return status;

    bool itself = peer->id == worker->uct.identity.worker;
    bool crossed = itself && flags & UCP_EP_PARAMS_FLAGS_NO_LOOPBACK;
    ucp_channel_t channel = peer->next_channel[crossed];
    *ep = ucp_ep_find(peer, channel) ?: open_channel(peer, channel, false);
    if (!*ep) {
        ucp_peer_prune(peer);
        return UCS_ERR_NO_MEMORY;
    }
    use_up_channel(peer, crossed);
    if ((*ep)->closer)
        reopen(*ep);
    return UCS_OK;
}

static ucs_status_t create(ucp_worker_t *worker, const ucp_ep_params_t *params, ucp_ep_t **ep)
{
    unsigned flags = ucp_field(params, UCP_EP_PARAM_FIELD_FLAGS, flags, 0);
    if (flags & UCP_EP_PARAMS_FLAGS_CLIENT_SERVER &&
        params->field_mask & UCP_EP_PARAM_FIELD_SOCK_ADDR)
        return ucp_client_create(worker, params, ep);
    if (params->field_mask & UCP_EP_PARAM_FIELD_CONN_REQUEST)
        return ucp_server_create(worker, params->conn_request, ep);
    if (params->field_mask & UCP_EP_PARAM_FIELD_REMOTE_ADDRESS)
        return create_from_address(worker, (const uct_address_t *)params->address, flags, ep);
    return ucp_invalid("ucp_ep_create needs a worker address, a connection request, or a socket "
                       "address with UCP_EP_PARAMS_FLAGS_CLIENT_SERVER");
}

static void configure(ucp_ep_t *ep, const ucp_ep_params_t *params)
{
    ep->adopted = true;
    ep->user_data = ucp_field(params, UCP_EP_PARAM_FIELD_USER_DATA, user_data, ep->user_data);
    if (params->field_mask & UCP_EP_PARAM_FIELD_ERR_HANDLER)
        ep->error_handler = params->err_handler;
    /* The handler's argument and the user data are one value, as clients that set either expect. */
    if (params->field_mask & UCP_EP_PARAM_FIELD_USER_DATA && !ep->error_handler.arg)
        ep->error_handler.arg = ep->user_data;
    if (!ep->error_handler.cb)
        ucs_list_remove(&ep->failure.node);

    const char *name = ucp_field(params, UCP_EP_PARAM_FIELD_NAME, name, NULL);
    if (name && (ep->name || (ep->name = malloc(UCP_ENTITY_NAME_MAX))))
        ucp_name_object(ep->name, name, ep);
}

ucs_status_t ucp_ep_create(ucp_worker_h worker, const ucp_ep_params_t *params, ucp_ep_h *ep_p)
{
    if (!worker || !params || !ep_p)
        return ucp_invalid("ucp_ep_create: the worker, parameters or result pointer are null");
    if (ucp_worker_is_inherited(worker))
        return ucp_fork_refusal(__func__);
    ucp_err_handling_mode_t mode = ucp_field(params, UCP_EP_PARAM_FIELD_ERR_HANDLING_MODE, err_mode,
                                             UCP_ERR_HANDLING_MODE_NONE);
    if ((unsigned)mode > UCP_ERR_HANDLING_MODE_FAILOVER)
        return ucp_invalid("ucp_ep_create: %d is not an error handling mode", mode);

    uct_context_prepare_gpu(worker->uct.context, NULL, false);
    ucp_worker_enter(worker);
    ucp_ep_t *ep = NULL;
    ucs_status_t status = create(worker, params, &ep);
    if (status == UCS_OK) {
        ep->known = true;
        configure(ep, params);
        if (ep->status != UCS_OK)
            report_failure(ep);
        /* Only a connection can tell an idle endpoint that its peer is gone. */
        bool watches = mode != UCP_ERR_HANDLING_MODE_NONE || ep->error_handler.cb;
        bool loops_back = ep->peer && ep->peer->id == worker->uct.identity.worker;
        if ((watches || loops_back) && !ep->sockets && ucp_ep_wake(ep)) {
            ucp_peer_connect(ep->peer, NULL);
            ucp_ep_advance(ep);
        }
        *ep_p = ep;
    }
    ucp_worker_leave(worker);
    return status;
}

ucs_status_ptr_t ucp_ep_modify_nb(ucp_ep_h ep, const ucp_ep_params_t *params)
{
    if (!ucp_ep_enter(ep, params, UCP_ANY_FEATURE, __func__))
        return UCS_STATUS_PTR(UCS_ERR_INVALID_PARAM);
    ucs_status_t status = UCS_OK;
    if (params->field_mask & (UCP_EP_PARAM_FIELD_REMOTE_ADDRESS | UCP_EP_PARAM_FIELD_SOCK_ADDR |
                              UCP_EP_PARAM_FIELD_ERR_HANDLING_MODE))
        status =
            ucp_invalid("ucp_ep_modify_nb: an endpoint's address and error mode cannot change");
    else
        configure(ep, params);
    ucp_worker_leave(ep->worker);
    return UCS_STATUS_PTR(status);
}

void ucp_ep_fail(ucp_ep_t *ep, ucs_status_t status)
{
    if (ep->status != UCS_OK)
        return;
    if (ep->peer && ep->peer->session) /* sends that have left do not fail */
        ucp_session_give_back_all(ep->peer->session);
    ep->status = status;
    ep->link = NULL;
    if (status != UCS_ERR_CANCELED)
        ucp_flush_settle(ep);
    ucp_sockets_hang_up(ep);
    ucp_ep_abort_all(ep, status);
    ucp_protocols_call(ep->worker, fail_ep, ep);
    if (ep->closer)
        ucp_ep_stir(ep);
    else
        report_failure(ep);
}

void ucp_ep_destroy_now(ucp_ep_t *ep)
{
    ucp_peer_t *peer = ep->peer;
    bool peer_expects_word = peer && ep->channel & UCP_CHANNEL_CALLED && ep->status == UCS_OK;
    if (peer && ep->status == UCS_OK && !ep->forced)
        peer->sent_until = ucs_max(peer->sent_until, ep->sent_until);
    ucp_ep_fail(ep, UCS_ERR_CANCELED);
    if (peer_expects_word)
        ucp_peer_tell(peer, UCP_RECORD_CLOSE, &(ucp_channel_t){ucp_ep_far_channel(ep)},
                      sizeof(ucp_channel_t));
    if (peer) {
        ucp_ep_unbind(ep);
        ucp_peer_prune(peer);
    }
    ucs_assert(ucs_list_empty(&ep->held) && ucs_list_empty(&ep->sending) &&
               ucs_list_empty(&ep->unmatched));
    ucp_dormant_forget(ep);
    ucp_protocols_call(ep->worker, free_ep, ep);
    ucs_list_remove(&ep->peer_node);
    ucs_list_remove(&ep->stirred_node);
    ucs_list_remove(&ep->busy_node);
    ucs_list_remove(&ep->failure.node);
    free(ep->sockets);
    free(ep->name);
    if (ep->for_reply)
        ucp_reply_free(ep);
    else
        free(ep);
}

void ucp_ep_closed_by_peer(uct_link_t *link, const uct_arrival_t *record)
{
    ucp_ep_t *ep = ucp_ep_find(ucp_peer_of(link), ucp_read_word(record->header));
    if (ep)
        ucp_ep_fail(ep, UCS_ERR_CONNECTION_RESET);
}

/* The close fails only if something was lost, and not because its peer has left meanwhile. So it
 * takes its result from ucp_ep_blame(), rather than from this flush. */
static void flush_for_close(ucp_ep_t *ep)
{
    ep->closer->result = ep->faults.status;
    if (!ucp_ep_needs_flush(ep))
        return;
    ucp_request_t *flush = ucp_request_internal(ep->worker, NULL, NULL);
    if (flush)
        ucp_flush_submit(ep, flush, false);
    else
        ep->closer->result = UCS_ERR_NO_MEMORY;
}

static ucs_status_ptr_t close_ep(ucp_ep_t *ep, const ucp_request_param_t *param)
{
    ucp_worker_t *worker = ep->worker;
    if (ep->closer)
        return UCS_STATUS_PTR(ucp_invalid("ucp_ep_close_nbx: the endpoint is closing already"));
    ucp_request_t *closer = ucp_compound_new(worker, param);
    if (!closer)
        return UCS_STATUS_PTR(UCS_ERR_NO_MEMORY);

    ucp_ep_wake(ep); /* its number is spent, which only a peer can remember */
    closer->flags |= UCP_REQUEST_FLUSH;
    ep->closer = closer;
    ucs_list_remove(&ep->failure.node);
    ep->forced =
        param->op_attr_mask & UCP_OP_ATTR_FIELD_FLAGS && param->flags & UCP_EP_CLOSE_FLAG_FORCE;
    ucp_trace(closer, "closes endpoint %p %s", ep, ep->forced ? "by force" : "gracefully");
    if (ep->forced) {
        ep->faults.status = UCS_OK;
        ucp_ep_abort_all(ep, UCS_ERR_CANCELED);
    } else {
        flush_for_close(ep);
    }

    /* While callbacks are due, the caller gets a request, and so goes on to run them. A failure
     * comes by a request too, as MPIs take one from the call itself for a fault of their own. */
    if (ucs_list_empty(&worker->completed) && closer->result == UCS_OK)
        ucp_ep_advance(ep);
    else
        ucp_ep_stir(ep);
    return ucp_request_return(closer, param);
}

ucs_status_ptr_t ucp_ep_close_nbx(ucp_ep_h ep, const ucp_request_param_t *param)
{
    if (!ep || !param)
        return UCS_STATUS_PTR(ucp_invalid("ucp_ep_close_nbx: the endpoint or parameters are null"));
    ucp_worker_t *worker = ep->worker;
    if (!worker || ucp_worker_is_inherited(worker))
        return NULL;
    ucp_worker_enter(worker);
    ucs_status_ptr_t result = ep->worker ? close_ep(ep, param) : NULL; /* as in ucp_ep_enter() */
    ucp_worker_leave(worker);
    return result;
}
