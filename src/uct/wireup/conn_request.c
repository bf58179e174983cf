#include "uct/wireup/conn_request.h"

#include "ucs/clock.h"
#include "ucs/log/log.h"
#include "ucs/sys/fd.h"
#include "ucs/sys/socket.h"
#include "uct/wireup/state.h"

#include <errno.h>
#include <stdlib.h>
#include <sys/epoll.h>

static void report(uct_conn_request_t *request, uct_conn_request_state_t state, ucs_status_t status)
{
    request->state = state;
    request->status = status;
    ucs_service_unwatch(&request->watch);
    ucs_service_cancel(&request->timer);
    ucs_list_append(&request->worker->wireup->changed_requests, &request->changed_node);
    uct_wireup_announce(request->worker);
}

unsigned uct_conn_requests_report(uct_worker_t *worker)
{
    ucs_list_t *changed = &worker->wireup->changed_requests;
    for (unsigned count = 0;; count++) {
        ucs_service_lock();
        ucs_list_t *node = ucs_list_empty(changed) ? NULL : ucs_list_pop(changed);
        ucs_service_unlock();
        if (!node)
            return count;
        worker->upcalls->conn_request_changed(worker,
                                              container_of(node, uct_conn_request_t, changed_node));
    }
}

static bool send_bytes(uct_conn_request_t *request, const void *bytes, size_t length)
{
    return ucs_socket_send(request->watch.fd, bytes, length) == 0;
}

static void hang_up(uct_conn_request_t *request)
{
    ucs_service_unwatch(&request->watch);
    request->watch.fd = -1;
    uct_handshake_close(&request->exchange.handshake);
}

/* Retries end with the listener's first reply, so it sees a request twice only if that is lost. */
static bool retry_later(uct_conn_request_t *request, int error)
{
    uint64_t delay =
        uct_route_retry_delay(request->worker, &request->route, error, request->retries++);
    if (!delay || request->state == UCT_CONN_REQUEST_PENDING)
        return false;
    hang_up(request);
    ucs_service_schedule(&request->timer, ucs_after(delay));
    return true;
}

static bool try_next_manager(uct_conn_request_t *request, int error)
{
    if (request->state != UCT_CONN_REQUEST_CONNECTING ||
        request->passed_over + 1 >= request->managers.count)
        return false;
    uct_manager_passed_over(request->route.manager, &request->remote, error);
    request->route.manager = request->managers.order[++request->passed_over];
    request->first_error = error;
    request->retries = 0;
    hang_up(request);
    ucs_service_schedule(&request->timer, 0);
    return true;
}

static const char *explain(int error)
{
    if (error == ESTALE)
        return "it is not a listener's port";
    return error == ENODEV ? uct_manager_failure(error) : uct_handshake_failure(error);
}

/* Nobody listening, and a server that closes, are everyday events that the status tells. */
static void client_failed(uct_conn_request_t *request, int error)
{
    if (retry_later(request, error) || try_next_manager(request, error))
        return;
    if (error == ENODEV && request->first_error)
        error = request->first_error;
    char address[UCS_SOCKET_TEXT_MAX];
    bool everyday = error % UCT_AT_PEER == ECONNREFUSED || error == ENETUNREACH ||
                    error == EHOSTUNREACH ||
                    (error == ECONNRESET && request->state == UCT_CONN_REQUEST_PENDING);
    ucs_log_line(everyday ? UCS_LOG_LEVEL_DIAG : UCS_LOG_LEVEL_ERROR,
                 "cannot connect to the listener at %s: %s",
                 ucs_socket_text(&request->remote, address), explain(error));
    report(request, UCT_CONN_REQUEST_FAILED, uct_handshake_status(error));
}

/* Returns zero once the answer is in, EAGAIN before that, or the error. */
static int client_step(uct_conn_request_t *request)
{
    uct_exchange_t *exchange = &request->exchange;
    if (request->state == UCT_CONN_REQUEST_CONNECTING) {
        uct_handshake_msg_t msg = {.kind = UCT_HANDSHAKE_CONN_REQUEST,
                                   .words = {request->words[0], request->words[1]}};
        int error = uct_route_outcome(&request->route, request->watch.fd, &request->local);
        if (error)
            return error;
        request->state = UCT_CONN_REQUEST_SENT;
        ucs_service_schedule(&request->timer,
                             ucs_after(request->worker->context->settings.connect_timeout_ns));
        return uct_handshake_send(request->worker, exchange, msg)
                   ?: ucs_service_watch(&request->watch, EPOLLIN) ? EAGAIN
                                                                  : errno;
    }
    int error = uct_handshake_recv(exchange);
    if (error || exchange->received.kind != UCT_HANDSHAKE_PENDING)
        return error ?: ESTALE;

    /* From here on it is the server's application that we wait for, however long it takes. */
    request->state = UCT_CONN_REQUEST_PENDING;
    ucs_service_cancel(&request->timer);
    return uct_handshake_recv_extra(exchange, &request->answer, sizeof(request->answer));
}

static void client_ready(ucs_watch_t *watch, uint32_t events)
{
    uct_conn_request_t *request = container_of(watch, uct_conn_request_t, watch);
    int error = client_step(request);
    if (!error && request->answer.status != UCS_OK)
        report(request, UCT_CONN_REQUEST_FAILED, UCS_ERR_REJECTED);
    else if (!error && uct_address_fault((const uct_address_t *)request->answer.address))
        client_failed(request, EPROTO);
    else if (!error)
        report(request, UCT_CONN_REQUEST_ANSWERED, UCS_OK);
    else if (error != EAGAIN)
        client_failed(request, error);
}

static void use_socket(uct_conn_request_t *request, int socket)
{
    request->watch.fd = socket;
    uct_exchange_init(&request->exchange, socket);
    if (socket >= 0)
        ucs_socket_keep_alive(socket, request->worker->context->settings.keepalive_ns);
}

static void connect_client(uct_conn_request_t *request)
{
    request->state = UCT_CONN_REQUEST_CONNECTING;
    ucs_service_schedule(&request->timer,
                         ucs_after(request->worker->context->settings.connect_timeout_ns));
    use_socket(request, uct_route_open(request->worker, &request->route));
    if (request->watch.fd < 0 ||
        !ucs_service_watch(&request->watch, uct_route_event(&request->route)))
        client_failed(request, errno);
}

static void client_timer_expired(ucs_timer_t *timer)
{
    uct_conn_request_t *request = container_of(timer, uct_conn_request_t, timer);
    if (request->watch.fd < 0)
        connect_client(request);
    else
        client_failed(request, ETIMEDOUT);
}

static void server_ready(ucs_watch_t *watch, uint32_t events)
{
    uct_conn_request_t *request = container_of(watch, uct_conn_request_t, watch);
    char confirmation;
    ssize_t got = recv(watch->fd, &confirmation, 1, MSG_DONTWAIT);
    if (got > 0)
        report(request, UCT_CONN_REQUEST_CONFIRMED, UCS_OK);
    else if (got == 0 || (errno != EAGAIN && errno != EINTR))
        report(request, UCT_CONN_REQUEST_FAILED, UCS_ERR_CONNECTION_RESET);
}

static void attach(uct_conn_request_t *request, uct_worker_t *worker)
{
    request->worker = worker;
    ucs_timer_init(&request->timer, client_timer_expired);
    ucs_list_init(&request->changed_node);
    ucs_list_append(&worker->wireup->requests, &request->node);
}

uct_conn_request_t *uct_conn_request_send(uct_worker_t *worker, const uct_route_t *route,
                                          const uint64_t words[2], void *owner)
{
    uct_conn_request_t *request = malloc(sizeof(*request));
    if (!request)
        return NULL;
    *request = (uct_conn_request_t){.owner = owner,
                                    .words = {words[0], words[1]},
                                    .remote = route->remote,
                                    .watch.ready = client_ready,
                                    .route = *route,
                                    .managers = uct_managers_choose(&worker->context->settings)};
    request->route.manager = request->managers.order[0];
    ucs_service_lock();
    attach(request, worker);
    use_socket(request, -1);
    if (request->managers.count)
        connect_client(request);
    else
        client_failed(request, ENODEV);
    ucs_service_unlock();
    return request;
}

int uct_conn_request_receive(uct_worker_t *worker, uct_acceptor_t *acceptor, uint64_t listener,
                             uct_exchange_t *exchange)
{
    const uct_handshake_msg_t *received = &exchange->received;
    if (worker->wireup->pending_requests >= UCT_PENDING_REQUESTS_MAX)
        return EUSERS;
    uct_conn_request_t *request = malloc(sizeof(*request));
    if (!request)
        return ENOMEM;
    bool neighbour = received->from.host == worker->identity.host &&
                     received->from.network == worker->identity.network;
    *request = (uct_conn_request_t){.listener = listener,
                                    .words = {received->words[0], received->words[1]},
                                    .client = received->from.worker,
                                    .received_at = ucs_now(),
                                    .watch.ready = server_ready,
                                    .acceptor = neighbour ? NULL : uct_acceptor_hold(acceptor)};
    uct_handshake_send(worker, exchange, (uct_handshake_msg_t){.kind = UCT_HANDSHAKE_PENDING});
    attach(request, worker);
    use_socket(request, exchange->handshake.socket);
    ucs_socket_expect_acks(request->watch.fd, worker->context->settings.keepalive_ns);
    exchange->handshake.socket = -1;
    const uct_ends_t *ends = &exchange->ends;
    memcpy(&request->local, &ends->local, sizeof(ends->local));
    memcpy(&request->remote, &ends->remote, sizeof(ends->remote));
    if (request->local.ss_family == AF_UNSPEC)
        ucs_socket_ends(request->watch.fd, &request->local, &request->remote);
    worker->wireup->pending_requests++;
    report(request, UCT_CONN_REQUEST_PENDING, UCS_OK);
    return 0;
}

static void detach(uct_conn_request_t *request)
{
    request->worker->wireup->pending_requests -=
        request->listener && request->state == UCT_CONN_REQUEST_PENDING;
    ucs_list_remove(&request->node);
    ucs_list_remove(&request->changed_node);
}

void uct_conn_request_accept(uct_conn_request_t *request, uct_worker_t *worker, void *owner)
{
    uct_address_pack(worker, false, (uct_address_t *)request->answer.address);
    ucs_service_lock();
    detach(request);
    ucs_list_append(&worker->wireup->requests, &request->node);
    request->worker = worker;
    request->owner = owner;
    request->state = UCT_CONN_REQUEST_ACCEPTED;
    if (!send_bytes(request, &request->answer, sizeof(request->answer)) ||
        !ucs_service_watch(&request->watch, EPOLLIN))
        report(request, UCT_CONN_REQUEST_FAILED, UCS_ERR_CONNECTION_RESET);
    ucs_service_unlock();
}

static void drop(uct_conn_request_t *request)
{
    detach(request);
    hang_up(request);
    ucs_service_cancel(&request->timer);
    uct_acceptor_release(request->acceptor);
    free(request);
}

void uct_conn_request_drop(uct_conn_request_t *request)
{
    ucs_service_lock();
    drop(request);
    ucs_service_unlock();
}

void uct_conn_request_reject(uct_conn_request_t *request)
{
    request->answer.status = UCS_ERR_REJECTED;
    send_bytes(request, &request->answer, sizeof(request->answer));
    uct_conn_request_drop(request);
}

void uct_conn_request_confirm(uct_conn_request_t *request)
{
    send_bytes(request, "", 1);
    uct_conn_request_drop(request);
}

void uct_conn_requests_drop_all(uct_wireup_t *wireup)
{
    ucs_list_for_each (uct_conn_request_t, request, &wireup->requests, node)
        drop(request);
}
