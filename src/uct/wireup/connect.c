/* The connecting side. An outgoing connection makes one attempt for each way to the peer, in order.
 * Attempts of one transport overlap, a little apart, so that an address that swallows packets costs
 * little; a slower transport waits its turn. */
#include "uct/wireup/state.h"

#include "ucs/clock.h"
#include "ucs/log/log.h"
#include "ucs/sys/fd.h"
#include "ucs/sys/socket.h"
#include "ucs/text.h"

#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <sys/epoll.h>

#define STAGGER (100 * UCS_MILLISECOND)

/* How many connect timeouts a peer may take whose host has our hello: it is probably stopped. */
enum {
    STOPPED_PEER_TIMEOUTS = 15
};

typedef struct {
    ucs_watch_t watch;
    struct outgoing *outgoing;
    uct_way_t way;
    enum {
        WAITING,
        CONNECTING,
        HELLO_SENT,
        REQUESTED, /* from here on, the peer may have opened the connection */
        FAILED
    } state;
    uint64_t due; /* when to start if waiting, else when to give up */
    unsigned retries, timeouts;
    int error;
    uct_exchange_t exchange;
} attempt_t;

typedef struct outgoing {
    ucs_list_t node;
    ucs_timer_t timer;
    uct_worker_t *worker;
    uint64_t peer, number;
    ucs_siphash_t secret;   /* the peer's */
    uct_mail_t *mail;       /* made at the start, so that the result can always be told */
    uct_exchange_t crossed; /* the peer's own request, held in case ours fails */
    uint64_t next_start;
    unsigned count;
    attempt_t attempts[];
} outgoing_t;

static void hang_up(attempt_t *attempt)
{
    ucs_service_unwatch(&attempt->watch);
    attempt->watch.fd = -1;
    uct_handshake_close(&attempt->exchange.handshake);
}

static void drop(outgoing_t *outgoing)
{
    for (unsigned i = 0; i < outgoing->count; i++)
        hang_up(&outgoing->attempts[i]);
    uct_handshake_close(&outgoing->crossed.handshake);
    uct_mail_free(outgoing->mail);
    ucs_service_cancel(&outgoing->timer);
    ucs_map_remove(&outgoing->worker->wireup->outgoing_by_peer, outgoing->peer);
    ucs_list_remove(&outgoing->node);
    free(outgoing);
}

static bool means_absent(int error)
{
    return error == ECONNREFUSED || error == ENOENT || error == ESTALE || error == ECONNRESET;
}

static void list_failures(const outgoing_t *outgoing, char *text, size_t room)
{
    char address[UCS_SOCKET_TEXT_MAX];
    for (unsigned i = 0; i < outgoing->count; i++) {
        const attempt_t *attempt = &outgoing->attempts[i];
        if (attempt->state == FAILED)
            ucs_append(text, room, "%s%s %s: %s", *text ? "; " : "",
                       uct_transports[attempt->way.transport]->name,
                       ucs_socket_text(&attempt->way.route.remote, address),
                       uct_handshake_failure(attempt->error));
    }
}

/* A peer that has simply gone is the application's business, and no reason to print. */
static void give_up(outgoing_t *outgoing)
{
    int error = 0; /* the first that means more than that the peer is absent */
    for (unsigned i = 0; i < outgoing->count && !error; i++)
        if (!means_absent(outgoing->attempts[i].error))
            error = outgoing->attempts[i].error;
    char reasons[2048] = "";
    list_failures(outgoing, reasons, sizeof(reasons));
    ucs_log_line(error ? UCS_LOG_LEVEL_ERROR : UCS_LOG_LEVEL_DIAG,
                 "cannot connect to worker %016" PRIx64 ": %s", outgoing->peer, reasons);

    outgoing->mail->status = error ? uct_handshake_status(error) : UCS_ERR_UNREACHABLE;
    outgoing->mail->handshake.peer.worker = outgoing->peer;
    uct_mail_post(outgoing->worker, outgoing->mail);
    outgoing->mail = NULL;
    drop(outgoing);
}

static void fail(attempt_t *attempt, int error)
{
    uint64_t delay = uct_route_retry_delay(attempt->outgoing->worker, &attempt->way.route, error,
                                           attempt->retries++);
    hang_up(attempt);
    attempt->state = delay ? WAITING : FAILED;
    attempt->due = ucs_after(delay);
    attempt->error = error;
    attempt->outgoing->next_start = 0;
}

/* Where only the peer can be listening, silence means that it is stopped, not absent. */
static uint64_t deadline(const attempt_t *attempt)
{
    const ucs_settings_t *settings = &attempt->outgoing->worker->context->settings;
    return attempt->way.route.exclusive ? UINT64_MAX : ucs_after(settings->connect_timeout_ns);
}

/* If the peer has hung up, its refusal may be there to read. */
static int send_msg(attempt_t *attempt, uct_handshake_msg_t msg)
{
    int error = uct_handshake_send(attempt->outgoing->worker, &attempt->exchange, msg);
    attempt->due = deadline(attempt);
    return error == ECONNRESET ? 0 : error;
}

static int send_hello(attempt_t *attempt)
{
    outgoing_t *outgoing = attempt->outgoing;
    const uct_way_t *way = &attempt->way;
    attempt->exchange.transcript = uct_transcript_begin(
        outgoing->secret, uct_proof_place(way->through_listener ? NULL : &way->route.remote));
    attempt->state = HELLO_SENT;
    int error = send_msg(
        attempt, (uct_handshake_msg_t){.kind = UCT_HANDSHAKE_HELLO,
                                       .hello = {outgoing->peer, uct_nonce(outgoing->worker)}});
    return error || ucs_service_watch(&attempt->watch, EPOLLIN) ? error : errno;
}

static int start(attempt_t *attempt)
{
    const uct_route_t *route = &attempt->way.route;
    int fd = attempt->watch.fd = uct_route_open(attempt->outgoing->worker, route);
    if (fd < 0)
        return errno;
    uct_exchange_init(&attempt->exchange, fd);
    attempt->exchange.handshake.initiator = true;
    attempt->state = CONNECTING;
    attempt->outgoing->next_start = ucs_after(STAGGER);
    attempt->due = deadline(attempt);

    /* A Unix socket is connected by now. */
    if (route->remote.ss_family == AF_UNIX)
        return send_hello(attempt);
    return ucs_service_watch(&attempt->watch, uct_route_event(route)) ? 0 : errno;
}

/* Returns ETIMEDOUT, unless it gives the attempt more time. */
static int time_out(attempt_t *attempt)
{
    const ucs_settings_t *settings = &attempt->outgoing->worker->context->settings;
    if (attempt->state == CONNECTING || !ucs_socket_delivered(attempt->watch.fd) ||
        ++attempt->timeouts >= STOPPED_PEER_TIMEOUTS)
        return ETIMEDOUT;
    if (attempt->timeouts == 1) {
        char address[UCS_SOCKET_TEXT_MAX];
        ucs_diag("worker %016" PRIx64 " does not answer at %s, though its host does; waiting, as "
                 "it may be stopped",
                 attempt->outgoing->peer, ucs_socket_text(&attempt->way.route.remote, address));
        ucs_socket_keep_alive(attempt->watch.fd, settings->keepalive_ns);
    }
    attempt->due = deadline(attempt);
    return 0;
}

static bool any_requested(const outgoing_t *outgoing)
{
    for (unsigned i = 0; i < outgoing->count; i++)
        if (outgoing->attempts[i].state == REQUESTED)
            return true;
    return false;
}

/* Starts and expires attempts as they fall due. It may free `outgoing`. */
static void advance(outgoing_t *outgoing)
{
    /* With no request of ours on its way, the peer's connection can be taken safely. */
    if (outgoing->crossed.handshake.socket >= 0 && !any_requested(outgoing) &&
        uct_welcome(outgoing->worker, &outgoing->crossed)) {
        drop(outgoing);
        return;
    }

    const attempt_t *alive = NULL;
    uint64_t now = ucs_now(), next = UINT64_MAX;
    for (attempt_t *attempt = outgoing->attempts; attempt < outgoing->attempts + outgoing->count;
         attempt++) {
        /* A manager's route has just carried a request, so nothing need race it. */
        if (alive && (alive->way.transport != attempt->way.transport || alive->way.route.manager))
            break;
        int error = 0;
        if (attempt->state == WAITING && ucs_max(attempt->due, outgoing->next_start) <= now)
            error = start(attempt);
        else if (attempt->state != WAITING && attempt->state != FAILED && attempt->due <= now)
            error = time_out(attempt);
        if (error)
            fail(attempt, error);
        if (attempt->state == FAILED)
            continue;
        alive = attempt;
        next = ucs_min(next,
                       ucs_max(attempt->due, attempt->state == WAITING ? outgoing->next_start : 0));
    }

    if (alive)
        ucs_service_schedule(&outgoing->timer, next);
    else if (outgoing->crossed.handshake.socket >= 0 &&
             uct_welcome(outgoing->worker, &outgoing->crossed))
        drop(outgoing);
    else
        give_up(outgoing);
}

static void timer_expired(ucs_timer_t *timer)
{
    advance(container_of(timer, outgoing_t, timer));
}

static int receive_msg(attempt_t *attempt, uct_handshake_kind_t expected)
{
    int error = uct_handshake_recv(&attempt->exchange);
    return error ? error : uct_handshake_verify(&attempt->exchange, expected);
}

/* Nothing is built for a connection, or offered, until the peer has proved itself. */
static int answer_challenge(attempt_t *attempt)
{
    uct_iface_t *iface = attempt->outgoing->worker->ifaces[attempt->way.transport];
    int error = receive_msg(attempt, UCT_HANDSHAKE_CHALLENGE);
    if (!error)
        error = iface->ops.lane.offer(iface, &attempt->exchange.handshake);
    if (error)
        return error;
    attempt->state = REQUESTED;
    return send_msg(attempt, (uct_handshake_msg_t){.kind = UCT_HANDSHAKE_REQUEST,
                                                   .transport = attempt->way.transport,
                                                   .serial = attempt->outgoing->number});
}

static int receive_welcome(attempt_t *attempt)
{
    int error = receive_msg(attempt, UCT_HANDSHAKE_WELCOME);
    if (!error && attempt->exchange.received.from.worker != attempt->outgoing->peer)
        error = ESTALE;
    uct_iface_t *iface = attempt->outgoing->worker->ifaces[attempt->way.transport];
    if (!error)
        error = iface->ops.lane.agree(iface, &attempt->exchange.handshake);
    return error;
}

/* Only a fall from shared memory is a warning here, as verbs warns of its own failures. */
static void report_detour(const attempt_t *attempt)
{
    const outgoing_t *outgoing = attempt->outgoing;
    uct_transport_id_t taken = attempt->way.transport, quickest = outgoing->attempts->way.transport;
    char reasons[2048] = "";
    list_failures(outgoing, reasons, sizeof(reasons));
    if (uct_is_last_resort(taken) && uct_transports[quickest]->reach == UCT_REACH_HOST)
        uct_fallback_tell(outgoing->worker, &attempt->exchange.handshake.peer, quickest, reasons);
    else
        ucs_diag("worker %016" PRIx64 " is reached by %s, as the quicker ways failed: %s",
                 outgoing->peer, uct_transports[taken]->name, reasons);
}

static void succeed(attempt_t *attempt)
{
    outgoing_t *outgoing = attempt->outgoing;
    if (attempt->way.transport != outgoing->attempts->way.transport)
        report_detour(attempt);
    ucs_service_unwatch(&attempt->watch);
    attempt->watch.fd = -1;
    uct_connection_open(outgoing->worker, outgoing->mail, attempt->way.transport,
                        &attempt->exchange.handshake, attempt->exchange.received.serial);
    outgoing->mail = NULL;
    drop(outgoing);
}

static void socket_ready(ucs_watch_t *watch, uint32_t events)
{
    attempt_t *attempt = container_of(watch, attempt_t, watch);
    int error;
    if (attempt->state == CONNECTING)
        error = uct_route_outcome(&attempt->way.route, watch->fd, NULL) ?: send_hello(attempt) ?: EAGAIN;
    else if (attempt->state == HELLO_SENT)
        error = answer_challenge(attempt) ?: EAGAIN;
    else
        error = receive_welcome(attempt);

    if (!error) {
        succeed(attempt);
    } else if (error != EAGAIN) {
        fail(attempt, error);
        advance(attempt->outgoing);
    }
}

static ucs_status_t begin(uct_worker_t *worker, const uct_address_t *peer, const uct_way_t *ways,
                          unsigned count)
{
    uct_wireup_t *wireup = worker->wireup;
    uct_mail_t *mail = uct_mail_create();
    outgoing_t *outgoing = mail ? malloc(sizeof(*outgoing) + count * sizeof(attempt_t)) : NULL;
    if (!outgoing || !ucs_map_put(&wireup->outgoing_by_peer, peer->identity.worker, outgoing)) {
        free(outgoing);
        uct_mail_free(mail);
        return UCS_ERR_NO_MEMORY;
    }
    *outgoing = (outgoing_t){
        .worker = worker,
        .peer = peer->identity.worker,
        .number = ++wireup->last_serial,
        .secret = peer->secret,
        .mail = mail,
        .count = count,
    };
    uct_exchange_init(&outgoing->crossed, -1);
    ucs_timer_init(&outgoing->timer, timer_expired);
    ucs_list_append(&wireup->outgoing, &outgoing->node);
    for (unsigned i = 0; i < count; i++) {
        outgoing->attempts[i] =
            (attempt_t){.watch = {-1, socket_ready}, .outgoing = outgoing, .way = ways[i]};
        uct_exchange_init(&outgoing->attempts[i].exchange, -1);
        /* A manager's socket is good only for handshakes. TCP has the same port. */
        if (!uct_transports[ways[i].transport]->connects_through)
            outgoing->attempts[i].way.route.manager = NULL;
    }
    advance(outgoing);
    return UCS_OK;
}

ucs_status_t uct_connect(uct_worker_t *worker, const uct_address_t *peer,
                         const uct_route_t *shortcut)
{
    uct_way_t ways[UCT_WAYS_MAX];
    unsigned count = uct_find_ways(worker, peer, shortcut, ways);
    if (!count)
        return UCS_ERR_UNREACHABLE;
    uint64_t id = peer->identity.worker;
    if (id == worker->identity.worker) {
        uct_mail_t mail = {.transport = ways[0].transport, .handshake.peer = worker->identity};
        uct_connection_adopt(worker, &mail);
        return UCS_OK;
    }
    if (uct_is_last_resort(ways[0].transport))
        uct_fallback_check(worker, &peer->identity, peer);

    ucs_status_t status = UCS_OK;
    ucs_service_lock();
    /* An open connection that the worker does not know of is in its mail. */
    if (!ucs_map_get(&worker->wireup->connections, id) &&
        !ucs_map_get(&worker->wireup->outgoing_by_peer, id))
        status = begin(worker, peer, ways, count);
    ucs_service_unlock();
    return status;
}

bool uct_outgoing_crossed(uct_worker_t *worker, uct_exchange_t *exchange)
{
    uint64_t peer = exchange->received.from.worker;
    outgoing_t *outgoing = ucs_map_get(&worker->wireup->outgoing_by_peer, peer);
    if (!outgoing)
        return false;

    /* When both sides connect at once, the one with the lower identity wins. */
    if (peer < worker->identity.worker) {
        if (uct_welcome(worker, exchange))
            drop(outgoing);
        return true;
    }
    uct_handshake_close(&outgoing->crossed.handshake);
    outgoing->crossed = *exchange;
    uct_exchange_init(exchange, -1);
    advance(outgoing);
    return true;
}

void uct_outgoing_drop_all(uct_wireup_t *wireup)
{
    ucs_list_for_each (outgoing_t, outgoing, &wireup->outgoing, node)
        drop(outgoing);
}
