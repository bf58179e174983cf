#include "uct/wireup/call.h"

#include "ucs/clock.h"
#include "ucs/log/log.h"
#include "ucs/sys/fd.h"
#include "ucs/sys/socket.h"
#include "uct/wireup/state.h"

#include <errno.h>
#include <stdlib.h>
#include <sys/epoll.h>

static void report(uct_call_t *call, uct_call_state_t state, ucs_status_t status)
{
    call->state = state;
    call->status = status;
    ucs_service_unwatch(&call->watch);
    ucs_service_cancel(&call->timer);
    ucs_list_append(&call->worker->wireup->changed_calls, &call->changed_node);
    uct_worker_notify(call->worker);
}

unsigned uct_calls_report(uct_worker_t *worker)
{
    ucs_list_t *changed = &worker->wireup->changed_calls;
    for (unsigned count = 0;; count++) {
        ucs_service_lock();
        ucs_list_t *node = ucs_list_empty(changed) ? NULL : ucs_list_pop(changed);
        ucs_service_unlock();
        if (!node)
            return count;
        worker->upcalls->call_changed(worker, container_of(node, uct_call_t, changed_node));
    }
}

static bool say(uct_call_t *call, const void *bytes, size_t length)
{
    return ucs_socket_send(call->watch.fd, bytes, length) == 0;
}

static void hang_up(uct_call_t *call)
{
    ucs_service_unwatch(&call->watch);
    call->watch.fd = -1;
    uct_handshake_close(&call->conversation.handshake);
}

/* Only until the listener replies, so it gets a request twice only if its reply is lost. */
static bool retry_later(uct_call_t *call, int error)
{
    uint64_t delay = uct_route_retry_delay(call->worker, &call->route, error, call->retries++);
    if (!delay || call->state == UCT_CALL_RINGING)
        return false;
    hang_up(call);
    ucs_service_schedule(&call->timer, ucs_after(delay));
    return true;
}

static bool try_next_manager(uct_call_t *call, int error)
{
    if (call->state != UCT_CALL_CONNECTING || call->passed_over + 1 >= call->managers.count)
        return false;
    uct_manager_passed_over(call->route.manager, &call->remote, error);
    call->route.manager = call->managers.order[++call->passed_over];
    call->first_error = error;
    call->retries = 0;
    hang_up(call);
    ucs_service_schedule(&call->timer, 0);
    return true;
}

static const char *explain(int error)
{
    if (error == ESTALE)
        return "it is not a listener's port";
    return error == ENODEV ? uct_manager_failure(error) : uct_greeting_failure(error);
}

/* Nobody listening, and a server that closes, are everyday events that the status tells. */
static void client_failed(uct_call_t *call, int error)
{
    if (retry_later(call, error) || try_next_manager(call, error))
        return;
    if (error == ENODEV && call->first_error)
        error = call->first_error;
    char address[UCS_SOCKET_TEXT_MAX];
    bool everyday = error % UCT_AT_PEER == ECONNREFUSED || error == ENETUNREACH ||
                    error == EHOSTUNREACH ||
                    (error == ECONNRESET && call->state == UCT_CALL_RINGING);
    ucs_log_line(everyday ? UCS_LOG_LEVEL_DIAG : UCS_LOG_LEVEL_ERROR,
                 "cannot connect to the listener at %s: %s",
                 ucs_socket_text(&call->remote, address), explain(error));
    report(call, UCT_CALL_FAILED, uct_greeting_status(error));
}

/* Returns zero once the answer is in, EAGAIN before that, or the error. */
static int client_step(uct_call_t *call)
{
    uct_conversation_t *conversation = &call->conversation;
    if (call->state == UCT_CALL_CONNECTING) {
        uct_greeting_t greeting = {.kind = UCT_GREETING_CALL,
                                   .words = {call->words[0], call->words[1]}};
        int error = uct_route_outcome(&call->route, call->watch.fd, &call->local);
        if (error)
            return error;
        call->state = UCT_CALL_PLACED;
        ucs_service_schedule(&call->timer,
                             ucs_after(call->worker->context->settings.connect_timeout_ns));
        return uct_greeting_say(call->worker, conversation, greeting)
                   ?: ucs_service_watch(&call->watch, EPOLLIN) ? EAGAIN
                                                               : errno;
    }
    int error = uct_greeting_hear(conversation);
    if (error || conversation->heard.kind != UCT_GREETING_RINGING)
        return error ?: ESTALE;

    /* From here on it is the server's application that we wait for, however long it takes. */
    call->state = UCT_CALL_RINGING;
    ucs_service_cancel(&call->timer);
    return uct_greeting_hear_extra(conversation, &call->answer, sizeof(call->answer));
}

static void client_ready(ucs_watch_t *watch, uint32_t events)
{
    uct_call_t *call = container_of(watch, uct_call_t, watch);
    int error = client_step(call);
    if (!error && call->answer.status != UCS_OK)
        report(call, UCT_CALL_FAILED, UCS_ERR_REJECTED);
    else if (!error && uct_address_fault((const uct_address_t *)call->answer.address))
        client_failed(call, EPROTO);
    else if (!error)
        report(call, UCT_CALL_ANSWERED, UCS_OK);
    else if (error != EAGAIN)
        client_failed(call, error);
}

static void use_socket(uct_call_t *call, int socket)
{
    call->watch.fd = socket;
    uct_conversation_init(&call->conversation, socket);
    if (socket >= 0)
        ucs_socket_keep_alive(socket, call->worker->context->settings.keepalive_ns);
}

static void connect_client(uct_call_t *call)
{
    call->state = UCT_CALL_CONNECTING;
    ucs_service_schedule(&call->timer,
                         ucs_after(call->worker->context->settings.connect_timeout_ns));
    use_socket(call, uct_route_open(call->worker, &call->route));
    if (call->watch.fd < 0 || !ucs_service_watch(&call->watch, uct_route_event(&call->route)))
        client_failed(call, errno);
}

static void client_timer_expired(ucs_timer_t *timer)
{
    uct_call_t *call = container_of(timer, uct_call_t, timer);
    if (call->watch.fd < 0)
        connect_client(call);
    else
        client_failed(call, ETIMEDOUT);
}

static void server_ready(ucs_watch_t *watch, uint32_t events)
{
    uct_call_t *call = container_of(watch, uct_call_t, watch);
    char confirmation;
    ssize_t got = recv(watch->fd, &confirmation, 1, MSG_DONTWAIT);
    if (got > 0)
        report(call, UCT_CALL_CONFIRMED, UCS_OK);
    else if (got == 0 || (errno != EAGAIN && errno != EINTR))
        report(call, UCT_CALL_FAILED, UCS_ERR_CONNECTION_RESET);
}

static void attach(uct_call_t *call, uct_worker_t *worker)
{
    call->worker = worker;
    ucs_timer_init(&call->timer, client_timer_expired);
    ucs_list_init(&call->changed_node);
    ucs_list_append(&worker->wireup->calls, &call->node);
}

uct_call_t *uct_call_place(uct_worker_t *worker, const uct_route_t *route, const uint64_t words[2],
                           void *owner)
{
    uct_call_t *call = malloc(sizeof(*call));
    if (!call)
        return NULL;
    *call = (uct_call_t){.owner = owner,
                         .words = {words[0], words[1]},
                         .remote = route->remote,
                         .watch.ready = client_ready,
                         .route = *route,
                         .managers = uct_managers_choose(&worker->context->settings)};
    call->route.manager = call->managers.order[0];
    ucs_service_lock();
    attach(call, worker);
    use_socket(call, -1);
    if (call->managers.count)
        connect_client(call);
    else
        client_failed(call, ENODEV);
    ucs_service_unlock();
    return call;
}

int uct_call_ring(uct_worker_t *worker, uct_acceptor_t *acceptor, uint64_t listener,
                  uct_conversation_t *conversation)
{
    const uct_greeting_t *heard = &conversation->heard;
    if (worker->wireup->ringing_calls >= UCT_RINGING_CALLS_MAX)
        return EUSERS;
    uct_call_t *call = malloc(sizeof(*call));
    if (!call)
        return ENOMEM;
    bool neighbour = heard->from.host == worker->identity.host &&
                     heard->from.network == worker->identity.network;
    *call = (uct_call_t){.listener = listener,
                         .words = {heard->words[0], heard->words[1]},
                         .client = heard->from.worker,
                         .rang_at = ucs_now(),
                         .watch.ready = server_ready,
                         .acceptor = neighbour ? NULL : uct_acceptor_hold(acceptor)};
    uct_greeting_say(worker, conversation, (uct_greeting_t){.kind = UCT_GREETING_RINGING});
    attach(call, worker);
    use_socket(call, conversation->handshake.socket);
    ucs_socket_expect_acks(call->watch.fd, worker->context->settings.keepalive_ns);
    conversation->handshake.socket = -1;
    const uct_ends_t *ends = &conversation->ends;
    memcpy(&call->local, &ends->local, sizeof(ends->local));
    memcpy(&call->remote, &ends->remote, sizeof(ends->remote));
    if (call->local.ss_family == AF_UNSPEC)
        ucs_socket_ends(call->watch.fd, &call->local, &call->remote);
    worker->wireup->ringing_calls++;
    report(call, UCT_CALL_RINGING, UCS_OK);
    return 0;
}

static void detach(uct_call_t *call)
{
    call->worker->wireup->ringing_calls -= call->listener && call->state == UCT_CALL_RINGING;
    ucs_list_remove(&call->node);
    ucs_list_remove(&call->changed_node);
}

void uct_call_accept(uct_call_t *call, uct_worker_t *worker, void *owner)
{
    uct_address_pack(worker, false, (uct_address_t *)call->answer.address);
    ucs_service_lock();
    detach(call);
    ucs_list_append(&worker->wireup->calls, &call->node);
    call->worker = worker;
    call->owner = owner;
    call->state = UCT_CALL_ACCEPTED;
    if (!say(call, &call->answer, sizeof(call->answer)) ||
        !ucs_service_watch(&call->watch, EPOLLIN))
        report(call, UCT_CALL_FAILED, UCS_ERR_CONNECTION_RESET);
    ucs_service_unlock();
}

static void drop(uct_call_t *call)
{
    detach(call);
    ucs_service_unwatch(&call->watch);
    ucs_service_cancel(&call->timer);
    uct_handshake_close(&call->conversation.handshake);
    uct_acceptor_release(call->acceptor);
    free(call);
}

void uct_call_drop(uct_call_t *call)
{
    ucs_service_lock();
    drop(call);
    ucs_service_unlock();
}

void uct_call_reject(uct_call_t *call)
{
    call->answer.status = UCS_ERR_REJECTED;
    say(call, &call->answer, sizeof(call->answer));
    uct_call_drop(call);
}

void uct_call_confirm(uct_call_t *call)
{
    say(call, "", 1);
    uct_call_drop(call);
}

void uct_calls_drop_all(uct_wireup_t *wireup)
{
    ucs_list_for_each (uct_call_t, call, &wireup->calls, node)
        drop(call);
}
