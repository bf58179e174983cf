#include "uct/wireup/attempt.h"

#include "ucs/sys/socket.h"
#include "ucs/text.h"
#include "uct/wireup/state.h"

#include <errno.h>
#include <sys/epoll.h>

static uct_iface_t *iface_of(const uct_attempt_t *attempt)
{
    return attempt->goal->worker->ifaces[attempt->way.transport];
}

/* If the peer has hung up, its refusal may be there to read. */
static int send_msg(uct_attempt_t *attempt, uct_handshake_msg_t msg)
{
    int error = uct_handshake_send(attempt->goal->worker, &attempt->exchange, msg);
    return error == ECONNRESET ? 0 : error;
}

static int send_hello(uct_attempt_t *attempt)
{
    const uct_goal_t *goal = attempt->goal;
    const uct_way_t *way = &attempt->way;
    attempt->exchange.transcript = uct_transcript_begin(
        goal->secret, uct_proof_place(way->through_listener ? NULL : &way->route.remote));
    attempt->state = UCT_ATTEMPT_HELLO_SENT;
    uct_hello_t hello = {goal->peer, uct_nonce(goal->worker), goal->session};
    int error =
        send_msg(attempt, (uct_handshake_msg_t){.kind = UCT_HANDSHAKE_HELLO, .hello = hello});
    return error || ucs_service_watch(&attempt->watch, EPOLLIN) ? error : errno;
}

/* Nothing is built for a connection, or offered, until the peer has proved itself. */
static int answer_challenge(uct_attempt_t *attempt)
{
    const uct_goal_t *goal = attempt->goal;
    int error = uct_handshake_verify(&attempt->exchange, UCT_HANDSHAKE_CHALLENGE)
                    ?: uct_offer(iface_of(attempt), &attempt->exchange.handshake, goal->device);
    if (error)
        return error;
    attempt->state = UCT_ATTEMPT_REQUESTED;
    uint64_t serial = goal->serial ?: ++goal->worker->wireup->last_serial;
    return send_msg(attempt, (uct_handshake_msg_t){.kind = UCT_HANDSHAKE_REQUEST,
                                                   .transport = attempt->way.transport,
                                                   .role = goal->role,
                                                   .serial = serial});
}

static int take_welcome(uct_attempt_t *attempt)
{
    uct_iface_t *iface = iface_of(attempt);
    int error = uct_handshake_verify(&attempt->exchange, UCT_HANDSHAKE_WELCOME);
    if (!error && attempt->exchange.received.from.worker != attempt->goal->peer)
        error = ESTALE;
    if (error || (error = iface->ops.lane.agree(iface, &attempt->exchange.handshake)))
        return error;
    ucs_service_unwatch(&attempt->watch);
    attempt->watch.fd = -1;
    return 0;
}

static void socket_ready(ucs_watch_t *watch, uint32_t events)
{
    uct_attempt_t *attempt = container_of(watch, uct_attempt_t, watch);
    int error;
    if (attempt->state == UCT_ATTEMPT_CONNECTING)
        error = uct_route_outcome(&attempt->way.route, watch->fd, NULL) ?: send_hello(attempt) ?: EAGAIN;
    else if ((error = uct_handshake_recv(&attempt->exchange)) == EAGAIN)
        return;
    else if (!error && attempt->state == UCT_ATTEMPT_HELLO_SENT)
        error = answer_challenge(attempt) ?: EAGAIN;
    else if (!error)
        error = take_welcome(attempt);
    attempt->goal->stepped(attempt, error);
}

void uct_attempt_init(uct_attempt_t *attempt, uct_goal_t *goal, const uct_way_t *way)
{
    *attempt = (uct_attempt_t){.watch = {-1, socket_ready}, .goal = goal, .way = *way};
    uct_exchange_init(&attempt->exchange, -1);
    /* A manager's socket is good only for handshakes. TCP has the same port. */
    if (!uct_transports[way->transport]->connects_through)
        attempt->way.route.manager = NULL;
}

int uct_attempt_start(uct_attempt_t *attempt)
{
    const uct_route_t *route = &attempt->way.route;
    int fd = attempt->watch.fd = uct_route_open(attempt->goal->worker, route);
    if (fd < 0)
        return errno;
    uct_exchange_init(&attempt->exchange, fd);
    attempt->exchange.handshake.initiator = true;
    attempt->exchange.handshake.role = attempt->goal->role;
    attempt->state = UCT_ATTEMPT_CONNECTING;

    /* A Unix socket is connected by now. */
    if (route->remote.ss_family == AF_UNIX)
        return send_hello(attempt);
    return ucs_service_watch(&attempt->watch, uct_route_event(route)) ? 0 : errno;
}

void uct_attempt_hang_up(uct_attempt_t *attempt)
{
    ucs_service_unwatch(&attempt->watch);
    attempt->watch.fd = -1;
    uct_handshake_close(&attempt->exchange.handshake);
    attempt->state = UCT_ATTEMPT_WAITING;
}

bool uct_attempt_is_heard(const uct_attempt_t *attempt)
{
    return (attempt->state == UCT_ATTEMPT_HELLO_SENT || attempt->state == UCT_ATTEMPT_REQUESTED) &&
           ucs_socket_delivered(attempt->watch.fd);
}

void uct_attempts_explain(const uct_attempt_t *attempts, unsigned count, char *text, size_t room)
{
    char address[UCS_SOCKET_TEXT_MAX];
    for (const uct_attempt_t *attempt = attempts; attempt < attempts + count; attempt++)
        if (attempt->error)
            ucs_append(text, room, "%s%s %s: %s", *text ? "; " : "",
                       uct_transports[attempt->way.transport]->name,
                       ucs_socket_text(&attempt->way.route.remote, address),
                       uct_handshake_failure(attempt->error));
}
