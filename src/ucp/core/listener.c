#include "ucp/core/listener.h"

#include "ucp/core/fork.h"
#include "ucs/sys/fd.h"
#include "ucs/sys/host.h"
#include "ucs/sys/socket.h"
#include "uct/wireup/wireup.h"

#include <errno.h>
#include <stdlib.h>

/* The words of a connection request. */
enum {
    WORD_CHANNEL,
    WORD_CLIENT_ID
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

/* A connection request on its way to the application. */
typedef struct {
    ucp_notice_t notice;
    uct_conn_request_t *request;
} queued_request_t;

static uct_conn_request_t *request_of(ucp_conn_request_h handle)
{
    return (uct_conn_request_t *)handle;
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
    uct_conn_request_reject(request_of(conn_request));
    return UCS_OK;
}

ucs_status_t ucp_conn_request_query(ucp_conn_request_h conn_request, ucp_conn_request_attr_t *attr)
{
    if (!conn_request || !attr)
        return ucp_invalid("ucp_conn_request_query: the request or the attributes are null");
    if (attr->field_mask & UCP_CONN_REQUEST_ATTR_FIELD_CLIENT_ADDR)
        attr->client_address = request_of(conn_request)->remote;
    if (attr->field_mask & UCP_CONN_REQUEST_ATTR_FIELD_CLIENT_ID)
        attr->client_id = request_of(conn_request)->words[WORD_CLIENT_ID];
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
    uint64_t words[] = {[WORD_CLIENT_ID] = sends_id ? worker->client_id : 0};
    if ((status = draw_number(&words[WORD_CHANNEL], "ucp_ep_create")) != UCS_OK)
        return status;
    ucp_ep_t *ep = *made = new_ep(worker, words[WORD_CHANNEL], true);
    if (!ep)
        return UCS_ERR_NO_MEMORY;
    ep->sockets->remote = route.remote;
    ep->sockets->request = uct_conn_request_send(&worker->uct, &route, words, ep);
    if (ep->sockets->request)
        return UCS_OK;
    ucp_ep_destroy_now(ep);
    return UCS_ERR_NO_MEMORY;
}

/* A client that heard no reply asks again, so two requests may name one channel. The later gets
 * it. The other's endpoint is left with no peer, and fails as its client has hung up. */
static bool bind_unless_superseded(ucp_ep_t *ep, ucp_peer_t *peer,
                                   const uct_conn_request_t *request)
{
    ucp_ep_t *holder = ucp_ep_find(peer, ep->channel);
    if (holder) {
        uint64_t received_at = holder->sockets ? holder->sockets->received_at : 0;
        if (!received_at || received_at > request->received_at)
            return true;
        ucp_ep_fail(holder, UCS_ERR_CONNECTION_RESET);
        ucp_ep_unbind(holder);
    }
    return ucp_ep_bind(ep, peer);
}

/* The request is used up, whatever the result. */
ucs_status_t ucp_server_create(ucp_worker_t *worker, ucp_conn_request_h handle, ucp_ep_t **made)
{
    uct_conn_request_t *request = request_of(handle);
    if (!request)
        return ucp_invalid("ucp_ep_create: the connection request is null");
    ucp_ep_t *ep = *made = new_ep(worker, request->words[WORD_CHANNEL], false);
    ucp_peer_t *peer = ep ? ucp_peer_get(worker, request->client) : NULL;
    if (!peer || !bind_unless_superseded(ep, peer, request)) {
        if (ep)
            ucp_ep_destroy_now(ep);
        if (peer)
            ucp_peer_prune(peer);
        uct_conn_request_reject(request);
        return UCS_ERR_NO_MEMORY;
    }
    *ep->sockets = (ucp_sockets_t){.request = request,
                                   .received_at = request->received_at,
                                   .local = request->local,
                                   .remote = request->remote};
    uct_conn_request_accept(request, &worker->uct, ep);
    return UCS_OK;
}

static void deliver_request(ucp_notice_t *notice)
{
    queued_request_t *queued = container_of(notice, queued_request_t, notice);
    uct_conn_request_t *request = queued->request;
    ucp_worker_t *worker = ucp_worker_of(request->worker);
    free(queued);

    ucp_listener_h listener = NULL;
    ucs_list_for_each (struct ucp_listener, each, &worker->listeners, node)
        if (each->number == request->listener)
            listener = each;

    ucp_ep_t *ep;
    if (!listener)
        uct_conn_request_reject(request);
    else if (listener->on_request.cb)
        listener->on_request.cb((ucp_conn_request_h)request, listener->on_request.arg);
    else if (ucp_server_create(worker, (ucp_conn_request_h)request, &ep) == UCS_OK)
        listener->on_endpoint.cb(ep, listener->on_endpoint.arg);
}

static void queue_request(ucp_worker_t *worker, uct_conn_request_t *request)
{
    queued_request_t *queued = malloc(sizeof(*queued));
    if (!queued) {
        uct_conn_request_reject(request);
        return;
    }
    *queued = (queued_request_t){.notice.deliver = deliver_request, .request = request};
    ucs_list_append(&worker->notices, &queued->notice.node);
}

/* The listener's port is a way to its worker too, and behind a firewall or NAT the only one. */
static void connect_to_server(ucp_ep_t *ep, const uct_conn_request_t *request)
{
    uct_route_t shortcut = {.remote = request->remote,
                            .length = ucs_socket_ip_length(request->remote.ss_family),
                            .manager = request->route.manager};
    ep->sockets->local = request->local;
    ucp_peer_t *peer;
    ucs_status_t status =
        ucp_peer_at(ep->worker, (const uct_address_t *)request->answer.address, &shortcut, &peer);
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

void ucp_conn_request_changed(uct_worker_t *worker, uct_conn_request_t *request)
{
    ucp_ep_t *ep = request->owner;
    if (!ep) {
        queue_request(ucp_worker_of(worker), request);
    } else if (request->state == UCT_CONN_REQUEST_ANSWERED) {
        connect_to_server(ep, request);
    } else if (request->state == UCT_CONN_REQUEST_CONFIRMED && ep->peer) {
        ep->sockets->received_at = 0;
        ucp_sockets_hang_up(ep);
        ucp_ep_stir(ep);
    } else {
        ucp_ep_fail(ep, request->status ?: UCS_ERR_CONNECTION_RESET);
    }
}

bool ucp_sockets_settled(ucp_ep_t *ep)
{
    ucp_sockets_t *sockets = ep->sockets;
    if (sockets && sockets->request && sockets->client) {
        uct_conn_request_confirm(sockets->request);
        sockets->request = NULL;
        ucp_peer_tell(ep->peer, UCP_RECORD_OPEN, &(ucp_channel_t){ucp_ep_far_channel(ep)},
                      sizeof(ucp_channel_t));
    }
    return !sockets || !sockets->request;
}

/* If the server closed the endpoint before the link was up, the client is told of that now. */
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
    if (ep->sockets && ep->sockets->request) {
        uct_conn_request_drop(ep->sockets->request);
        ep->sockets->request = NULL;
    }
}

void ucp_listeners_destroy(ucp_worker_t *worker)
{
    ucs_list_for_each (struct ucp_listener, listener, &worker->listeners, node)
        ucp_listener_destroy(listener);
    ucs_list_for_each (ucp_notice_t, notice, &worker->notices, node) {
        if (notice->deliver == deliver_request) {
            ucs_list_remove(&notice->node);
            deliver_request(notice);
        }
    }
}
