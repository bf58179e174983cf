#include "ucp/core/listener.h"

#include "ucp/core/fork.h"
#include "ucs/sys/fd.h"
#include "ucs/sys/host.h"
#include "ucs/sys/socket.h"
#include "uct/wireup/wireup.h"

#include <errno.h>
#include <stdlib.h>

/* The words of a call. */
enum {
    CALL_CHANNEL,
    CALL_CLIENT_ID
};

struct ucp_listener {
    ucs_list_t node;
    ucp_worker_t *worker;
    uint64_t number;
    uct_acceptor_t *acceptor;
    struct sockaddr_storage address;
    ucp_listener_conn_handler_t on_request;
    ucp_listener_accept_handler_t on_endpoint;
};

/* A ringing call on its way to the application, to which the call itself is the request. */
typedef struct {
    ucp_notice_t notice;
    uct_call_t *call;
} ring_t;

static uct_call_t *call_of(ucp_conn_request_h request)
{
    return (uct_call_t *)request;
}

static ucs_status_t read_sockaddr(const ucs_sock_addr_t *given, struct sockaddr_storage *address,
                                  const char *call)
{
    socklen_t length = given->addr ? ucs_socket_ip_length(given->addr->sa_family) : 0;
    if (!length)
        return ucp_invalid("%s: the socket address is null, or neither IPv4 nor IPv6", call);
    *address = (struct sockaddr_storage){0};
    memcpy(address, given->addr, length);
    return UCS_OK;
}

static ucs_status_t draw_number(uint64_t *number, const char *call)
{
    if (ucs_random(number, sizeof(*number)))
        return UCS_OK;
    ucs_error("%s: %s", call, ucs_errno_text(errno));
    return ucs_errno_status(errno);
}

static ucs_status_t open_listener(ucp_listener_h listener, const ucp_listener_params_t *params)
{
    if (params->field_mask & UCP_LISTENER_PARAM_FIELD_CONN_HANDLER)
        listener->on_request = params->conn_handler;
    if (params->field_mask & UCP_LISTENER_PARAM_FIELD_ACCEPT_HANDLER)
        listener->on_endpoint = params->accept_handler;
    if (!listener->on_request.cb == !listener->on_endpoint.cb)
        return ucp_invalid("ucp_listener_create needs either a connection or an accept handler");
    if (!(params->field_mask & UCP_LISTENER_PARAM_FIELD_SOCK_ADDR))
        return ucp_invalid("ucp_listener_create needs a socket address");
    ucs_status_t status =
        read_sockaddr(&params->sockaddr, &listener->address, "ucp_listener_create");
    if (status == UCS_OK)
        status = draw_number(&listener->number, "ucp_listener_create");
    if (status != UCS_OK)
        return status;

    listener->acceptor =
        uct_acceptor_open(&listener->worker->uct, &listener->address,
                          ucs_socket_ip_length(listener->address.ss_family), listener->number);
    if (listener->acceptor)
        return UCS_OK;
    /* Applications look for a free port by trying, so a taken one is not worth a line. */
    char text[UCS_SOCKET_TEXT_MAX];
    int error = errno;
    ucs_log_line(error == EADDRINUSE ? UCS_LOG_LEVEL_DIAG : UCS_LOG_LEVEL_ERROR,
                 "cannot listen at %s: %s", ucs_socket_text(&listener->address, text),
                 uct_manager_failure(error));
    return ucs_errno_status(error);
}

ucs_status_t ucp_listener_create(ucp_worker_h worker, const ucp_listener_params_t *params,
                                 ucp_listener_h *listener_p)
{
    if (!worker || !params || !listener_p)
        return ucp_invalid(
            "ucp_listener_create: the worker, parameters or result pointer are null");
    if (ucp_worker_is_inherited(worker))
        return ucp_fork_refusal(__func__);
    ucp_listener_h listener = malloc(sizeof(*listener));
    if (!listener)
        return UCS_ERR_NO_MEMORY;
    *listener = (struct ucp_listener){.worker = worker};

    ucp_worker_enter(worker);
    ucs_status_t status = open_listener(listener, params);
    if (status == UCS_OK) {
        ucs_list_append(&worker->listeners, &listener->node);
        *listener_p = listener;
    } else {
        free(listener);
    }
    ucp_worker_leave(worker);
    return status;
}

void ucp_listener_destroy(ucp_listener_h listener)
{
    if (!listener || ucp_worker_is_inherited(listener->worker))
        return;
    ucp_worker_t *worker = listener->worker;
    ucp_worker_enter(worker);
    uct_acceptor_close(listener->acceptor);
    ucs_list_remove(&listener->node);
    free(listener);
    ucp_worker_leave(worker);
}

ucs_status_t ucp_listener_query(ucp_listener_h listener, ucp_listener_attr_t *attr)
{
    if (!listener || !attr)
        return ucp_invalid("ucp_listener_query: the listener or the attributes are null");
    if (attr->field_mask & UCP_LISTENER_ATTR_FIELD_SOCKADDR)
        attr->sockaddr = listener->address;
    return UCS_OK;
}

ucs_status_t ucp_listener_reject(ucp_listener_h listener, ucp_conn_request_h conn_request)
{
    if (!conn_request)
        return ucp_invalid("ucp_listener_reject: the connection request is null");
    if (listener && ucp_worker_is_inherited(listener->worker))
        return ucp_fork_refusal(__func__);
    uct_call_reject(call_of(conn_request));
    return UCS_OK;
}

ucs_status_t ucp_conn_request_query(ucp_conn_request_h conn_request, ucp_conn_request_attr_t *attr)
{
    if (!conn_request || !attr)
        return ucp_invalid("ucp_conn_request_query: the request or the attributes are null");
    if (attr->field_mask & UCP_CONN_REQUEST_ATTR_FIELD_CLIENT_ADDR)
        attr->client_address = call_of(conn_request)->remote;
    if (attr->field_mask & UCP_CONN_REQUEST_ATTR_FIELD_CLIENT_ID)
        attr->client_id = call_of(conn_request)->words[CALL_CLIENT_ID];
    return UCS_OK;
}

static ucp_ep_t *new_ep(ucp_worker_t *worker, uint64_t random, bool client)
{
    ucp_channel_t channel = (random & -(uint64_t)UCP_CHANNEL_STEP) | UCP_CHANNEL_CALLED |
                            UCP_CHANNEL_CROSSED | (client ? 0 : UCP_CHANNEL_SIDE);
    ucp_ep_t *ep = ucp_ep_new(worker, channel);
    if (ep && !(ep->sockets = calloc(1, sizeof(*ep->sockets)))) {
        ucp_ep_destroy_now(ep);
        return NULL;
    }
    if (ep) {
        ep->known = true;
        ep->sockets->client = client;
    }
    return ep;
}

ucs_status_t ucp_client_create(ucp_worker_t *worker, const ucp_ep_params_t *params, ucp_ep_t **made)
{
    uct_route_t route = {0};
    ucs_status_t status = read_sockaddr(&params->sockaddr, &route.remote, "ucp_ep_create");
    if (status == UCS_OK && params->field_mask & UCP_EP_PARAM_FIELD_LOCAL_SOCK_ADDR)
        status = read_sockaddr(&params->local_sockaddr, &route.source, "ucp_ep_create");
    if (status != UCS_OK)
        return status;
    route.length = ucs_socket_ip_length(route.remote.ss_family);

    bool sends_id = params->flags & UCP_EP_PARAMS_FLAGS_SEND_CLIENT_ID;
    uint64_t words[] = {[CALL_CLIENT_ID] = sends_id ? worker->client_id : 0};
    if ((status = draw_number(&words[CALL_CHANNEL], "ucp_ep_create")) != UCS_OK)
        return status;
    ucp_ep_t *ep = *made = new_ep(worker, words[CALL_CHANNEL], true);
    if (!ep)
        return UCS_ERR_NO_MEMORY;
    ep->sockets->remote = route.remote;
    ep->sockets->call = uct_call_place(&worker->uct, &route, words, ep);
    if (ep->sockets->call)
        return UCS_OK;
    ucp_ep_destroy_now(ep);
    return UCS_ERR_NO_MEMORY;
}

/* A client that heard no reply calls again, so two requests may name one channel. The later gets
 * it. The other's endpoint is left with no peer, and fails as its caller has hung up. */
static bool bind_unless_superseded(ucp_ep_t *ep, ucp_peer_t *peer, const uct_call_t *call)
{
    ucp_ep_t *holder = ucp_ep_find(peer, ep->channel);
    if (holder) {
        uint64_t rang_at = holder->sockets ? holder->sockets->rang_at : 0;
        if (!rang_at || rang_at > call->rang_at)
            return true;
        ucp_ep_fail(holder, UCS_ERR_CONNECTION_RESET);
        ucp_ep_unbind(holder);
    }
    return ucp_ep_bind(ep, peer);
}

/* The request is used up, whatever the result. */
ucs_status_t ucp_server_create(ucp_worker_t *worker, ucp_conn_request_h request, ucp_ep_t **made)
{
    uct_call_t *call = call_of(request);
    if (!call)
        return ucp_invalid("ucp_ep_create: the connection request is null");
    ucp_ep_t *ep = *made = new_ep(worker, call->words[CALL_CHANNEL], false);
    ucp_peer_t *peer = ep ? ucp_peer_get(worker, call->client) : NULL;
    if (!peer || !bind_unless_superseded(ep, peer, call)) {
        if (ep)
            ucp_ep_destroy_now(ep);
        if (peer)
            ucp_peer_prune(peer);
        uct_call_reject(call);
        return UCS_ERR_NO_MEMORY;
    }
    *ep->sockets = (ucp_sockets_t){
        .call = call, .rang_at = call->rang_at, .local = call->local, .remote = call->remote};
    uct_call_accept(call, &worker->uct, ep);
    return UCS_OK;
}

static void deliver_ring(ucp_notice_t *notice)
{
    ring_t *ring = container_of(notice, ring_t, notice);
    uct_call_t *call = ring->call;
    ucp_worker_t *worker = ucp_worker_of(call->worker);
    free(ring);

    ucp_listener_h listener = NULL;
    ucs_list_for_each (struct ucp_listener, each, &worker->listeners, node)
        if (each->number == call->listener)
            listener = each;

    ucp_ep_t *ep;
    if (!listener)
        uct_call_reject(call);
    else if (listener->on_request.cb)
        listener->on_request.cb((ucp_conn_request_h)call, listener->on_request.arg);
    else if (ucp_server_create(worker, (ucp_conn_request_h)call, &ep) == UCS_OK)
        listener->on_endpoint.cb(ep, listener->on_endpoint.arg);
}

static void ring(ucp_worker_t *worker, uct_call_t *call)
{
    ring_t *ring = malloc(sizeof(*ring));
    if (!ring) {
        uct_call_reject(call);
        return;
    }
    *ring = (ring_t){.notice.deliver = deliver_ring, .call = call};
    ucs_list_append(&worker->notices, &ring->notice.node);
}

/* The listener's port is a way to its worker too, and behind a firewall or NAT the only one. */
static void dial_server(ucp_ep_t *ep, const uct_call_t *call)
{
    uct_route_t shortcut = {.remote = call->remote,
                            .length = ucs_socket_ip_length(call->remote.ss_family),
                            .manager = call->route.manager};
    ep->sockets->local = call->local;
    ucp_peer_t *peer;
    ucs_status_t status =
        ucp_peer_at(ep->worker, (const uct_address_t *)call->answer.address, &shortcut, &peer);
    if (status == UCS_OK && !ucp_ep_bind(ep, peer)) {
        ucp_peer_prune(peer);
        status = UCS_ERR_NO_MEMORY;
    }
    if (status != UCS_OK) {
        ucp_ep_fail(ep, status);
        return;
    }
    ucp_ep_stir(ep);
    ucp_peer_connect(peer, &shortcut);
}

void ucp_call_changed(uct_worker_t *worker, uct_call_t *call)
{
    ucp_ep_t *ep = call->owner;
    if (!ep) {
        ring(ucp_worker_of(worker), call);
    } else if (call->state == UCT_CALL_ANSWERED) {
        dial_server(ep, call);
    } else if (call->state == UCT_CALL_CONFIRMED && ep->peer) {
        ep->sockets->rang_at = 0;
        ucp_sockets_hang_up(ep);
        ucp_ep_stir(ep);
    } else {
        ucp_ep_fail(ep, call->status ?: UCS_ERR_CONNECTION_RESET);
    }
}

bool ucp_sockets_settled(ucp_ep_t *ep)
{
    ucp_sockets_t *sockets = ep->sockets;
    if (sockets && sockets->call && sockets->client) {
        uct_call_confirm(sockets->call);
        sockets->call = NULL;
        ucp_peer_tell(ep->peer, UCP_RECORD_OPEN, &(ucp_channel_t){ucp_ep_far_channel(ep)},
                      sizeof(ucp_channel_t));
    }
    return !sockets || !sockets->call;
}

/* An endpoint that the server closed before both sides had the link could not say so then. */
void ucp_client_opened(uct_link_t *link, const uct_arrival_t *record)
{
    ucp_peer_t *peer = ucp_peer_of(link);
    ucp_channel_t channel = ucp_read_word(record->header);
    if (!ucp_ep_find(peer, channel))
        ucp_peer_tell(peer, UCP_RECORD_CLOSE, &(ucp_channel_t){ucp_channel_opposite(channel)},
                      sizeof(ucp_channel_t));
}

void ucp_sockets_hang_up(ucp_ep_t *ep)
{
    if (ep->sockets && ep->sockets->call) {
        uct_call_drop(ep->sockets->call);
        ep->sockets->call = NULL;
    }
}

void ucp_listeners_destroy(ucp_worker_t *worker)
{
    ucs_list_for_each (struct ucp_listener, listener, &worker->listeners, node)
        ucp_listener_destroy(listener);
    ucs_list_for_each (ucp_notice_t, notice, &worker->notices, node) {
        if (notice->deliver == deliver_ring) {
            ucs_list_remove(&notice->node);
            deliver_ring(notice);
        }
    }
}
