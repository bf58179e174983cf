/* The calling side. A dial tries its ways in order. Those of one transport overlap, a little apart,
 * so that an address that swallows packets costs little; a slower transport waits its turn. */
#include "uct/wireup/state.h"

#include "ucs/clock.h"
#include "ucs/log/log.h"
#include "ucs/sys/fd.h"
#include "ucs/sys/socket.h"

#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/epoll.h>

#define STAGGER (100 * UCS_MILLISECOND)

/* How many connect timeouts a peer may take whose host has our greeting: it is probably stopped. */
enum {
    STOPPED_PEER_TIMEOUTS = 15
};

typedef struct {
    ucs_watch_t watch;
    struct dial *dial;
    uct_way_t way;
    enum {
        WAITING,
        CONNECTING,
        GREETED,
        REQUESTED, /* from here on, the peer may have opened a session */
        FAILED
    } state;
    uint64_t due; /* when to start if waiting, else when to give up */
    unsigned retries, timeouts;
    int error;
    uct_conversation_t conversation;
} attempt_t;

typedef struct dial {
    ucs_list_t node;
    ucs_timer_t timer;
    uct_worker_t *worker;
    uint64_t peer, number;
    ucs_siphash_t secret;       /* the peer's */
    uct_mail_t *mail;           /* made at the start, so that the result can always be told */
    uct_conversation_t crossed; /* the peer's own request, held in case this dial fails */
    uint64_t next_start;
    unsigned count;
    attempt_t attempts[];
} dial_t;

static void hang_up(attempt_t *attempt)
{
    ucs_service_unwatch(&attempt->watch);
    attempt->watch.fd = -1;
    uct_handshake_close(&attempt->conversation.handshake);
}

static void drop(dial_t *dial)
{
    for (unsigned i = 0; i < dial->count; i++)
        hang_up(&dial->attempts[i]);
    uct_handshake_close(&dial->crossed.handshake);
    uct_mail_free(dial->mail);
    ucs_service_cancel(&dial->timer);
    ucs_map_remove(&dial->worker->wireup->dials_by_peer, dial->peer);
    ucs_list_remove(&dial->node);
    free(dial);
}

static bool means_absent(int error)
{
    return error == ECONNREFUSED || error == ENOENT || error == ESTALE || error == ECONNRESET;
}

static void list_failures(const dial_t *dial, char *text, size_t room)
{
    char address[UCS_SOCKET_TEXT_MAX];
    size_t length = 0;
    for (const attempt_t *attempt = dial->attempts; attempt < dial->attempts + dial->count;
         attempt++)
        if (attempt->state == FAILED && length < room)
            length += snprintf(text + length, room - length, "%s%s %s: %s", length ? "; " : "",
                               uct_transports[attempt->way.transport]->name,
                               ucs_socket_text(&attempt->way.route.remote, address),
                               uct_greeting_failure(attempt->error));
}

/* A peer that has simply gone is the application's business, and no reason to print. */
static void give_up(dial_t *dial)
{
    int error = 0; /* of the best way that has more to say than that */
    for (unsigned i = 0; i < dial->count && !error; i++)
        if (!means_absent(dial->attempts[i].error))
            error = dial->attempts[i].error;
    char reasons[2048] = "";
    list_failures(dial, reasons, sizeof(reasons));
    ucs_log_line(error ? UCS_LOG_LEVEL_ERROR : UCS_LOG_LEVEL_DIAG,
                 "cannot connect to worker %016" PRIx64 ": %s", dial->peer, reasons);

    dial->mail->status = error ? uct_greeting_status(error) : UCS_ERR_UNREACHABLE;
    dial->mail->handshake.peer.worker = dial->peer;
    uct_mail_post(dial->worker, dial->mail);
    dial->mail = NULL;
    drop(dial);
}

static void fail(attempt_t *attempt, int error)
{
    uint64_t delay = uct_route_retry_delay(attempt->dial->worker, &attempt->way.route, error,
                                           attempt->retries++);
    hang_up(attempt);
    attempt->state = delay ? WAITING : FAILED;
    attempt->due = ucs_after(delay);
    attempt->error = error;
    attempt->dial->next_start = 0;
}

/* Where only the peer can be listening, silence means that it is stopped, not absent. */
static uint64_t deadline(const attempt_t *attempt)
{
    const ucs_settings_t *settings = &attempt->dial->worker->context->settings;
    return attempt->way.route.exclusive ? UINT64_MAX : ucs_after(settings->connect_timeout_ns);
}

/* If the peer has hung up, its refusal may be there to read. */
static int say(attempt_t *attempt, uct_greeting_t greeting)
{
    int error = uct_greeting_say(attempt->dial->worker, &attempt->conversation, greeting);
    attempt->due = deadline(attempt);
    return error == ECONNRESET ? 0 : error;
}

static int greet(attempt_t *attempt)
{
    dial_t *dial = attempt->dial;
    const uct_way_t *way = &attempt->way;
    attempt->conversation.transcript = uct_transcript_begin(
        dial->secret, uct_proof_place(way->through_listener ? NULL : &way->route.remote));
    attempt->state = GREETED;
    int error = say(attempt, (uct_greeting_t){.kind = UCT_GREETING_HELLO,
                                              .hello = {dial->peer, uct_nonce(dial->worker)}});
    return error || ucs_service_watch(&attempt->watch, EPOLLIN) ? error : errno;
}

static int start(attempt_t *attempt)
{
    const uct_route_t *route = &attempt->way.route;
    int fd = attempt->watch.fd = uct_route_open(attempt->dial->worker, route);
    if (fd < 0)
        return errno;
    uct_conversation_init(&attempt->conversation, fd);
    attempt->conversation.handshake.dialled = true;
    attempt->state = CONNECTING;
    attempt->dial->next_start = ucs_after(STAGGER);
    attempt->due = deadline(attempt);

    /* A Unix socket is connected by now. */
    if (route->remote.ss_family == AF_UNIX)
        return greet(attempt);
    return ucs_service_watch(&attempt->watch, uct_route_event(route)) ? 0 : errno;
}

/* Returns ETIMEDOUT, unless it gives the attempt more time. */
static int time_out(attempt_t *attempt)
{
    const ucs_settings_t *settings = &attempt->dial->worker->context->settings;
    if (attempt->state == CONNECTING || !ucs_socket_delivered(attempt->watch.fd) ||
        ++attempt->timeouts >= STOPPED_PEER_TIMEOUTS)
        return ETIMEDOUT;
    if (attempt->timeouts == 1) {
        char address[UCS_SOCKET_TEXT_MAX];
        ucs_diag("worker %016" PRIx64 " does not answer at %s, though its host does; waiting, as "
                 "it may be stopped",
                 attempt->dial->peer, ucs_socket_text(&attempt->way.route.remote, address));
        ucs_socket_keep_alive(attempt->watch.fd, settings->keepalive_ns);
    }
    attempt->due = deadline(attempt);
    return 0;
}

static bool any_requested(const dial_t *dial)
{
    for (unsigned i = 0; i < dial->count; i++)
        if (dial->attempts[i].state == REQUESTED)
            return true;
    return false;
}

/* Starts and expires attempts as they fall due. It may free the dial. */
static void advance(dial_t *dial)
{
    /* With no request of ours on its way, the peer's connection can be taken safely. */
    if (dial->crossed.handshake.socket >= 0 && !any_requested(dial) &&
        uct_welcome(dial->worker, &dial->crossed)) {
        drop(dial);
        return;
    }

    const attempt_t *alive = NULL;
    uint64_t now = ucs_now(), next = UINT64_MAX;
    for (attempt_t *attempt = dial->attempts; attempt < dial->attempts + dial->count; attempt++) {
        /* A manager's route has just carried a call, so nothing need race it. */
        if (alive && (alive->way.transport != attempt->way.transport || alive->way.route.manager))
            break;
        int error = 0;
        if (attempt->state == WAITING && ucs_max(attempt->due, dial->next_start) <= now)
            error = start(attempt);
        else if (attempt->state != WAITING && attempt->state != FAILED && attempt->due <= now)
            error = time_out(attempt);
        if (error)
            fail(attempt, error);
        if (attempt->state == FAILED)
            continue;
        alive = attempt;
        next =
            ucs_min(next, ucs_max(attempt->due, attempt->state == WAITING ? dial->next_start : 0));
    }

    if (alive)
        ucs_service_schedule(&dial->timer, next);
    else if (dial->crossed.handshake.socket >= 0 && uct_welcome(dial->worker, &dial->crossed))
        drop(dial);
    else
        give_up(dial);
}

static void timer_expired(ucs_timer_t *timer)
{
    advance(container_of(timer, dial_t, timer));
}

static int hear(attempt_t *attempt, uct_greeting_kind_t expected)
{
    int error = uct_greeting_hear(&attempt->conversation);
    return error ? error : uct_greeting_verify(&attempt->conversation, expected);
}

/* Nothing is built for a connection, or offered, until the peer has proved itself. */
static int answer_challenge(attempt_t *attempt)
{
    uct_iface_t *iface = attempt->dial->worker->ifaces[attempt->way.transport];
    int error = hear(attempt, UCT_GREETING_CHALLENGE);
    if (!error)
        error = iface->ops.lane.offer(iface, &attempt->conversation.handshake);
    if (error)
        return error;
    attempt->state = REQUESTED;
    return say(attempt, (uct_greeting_t){.kind = UCT_GREETING_REQUEST,
                                         .transport = attempt->way.transport,
                                         .dial = attempt->dial->number});
}

static int hear_welcome(attempt_t *attempt)
{
    int error = hear(attempt, UCT_GREETING_WELCOME);
    if (!error && attempt->conversation.heard.from.worker != attempt->dial->peer)
        error = ESTALE;
    uct_iface_t *iface = attempt->dial->worker->ifaces[attempt->way.transport];
    if (!error)
        error = iface->ops.lane.agree(iface, &attempt->conversation.handshake);
    return error;
}

/* Verbs warns of its own failures, on the host that has them. */
static void report_detour(const attempt_t *attempt)
{
    const dial_t *dial = attempt->dial;
    uct_transport_id_t taken = attempt->way.transport, quickest = dial->attempts->way.transport;
    char reasons[2048] = "";
    list_failures(dial, reasons, sizeof(reasons));
    if (uct_is_last_resort(taken) && uct_transports[quickest]->reach == UCT_REACH_HOST)
        uct_fallback_tell(dial->worker, &attempt->conversation.handshake.peer, quickest, reasons);
    else
        ucs_diag("worker %016" PRIx64 " is reached by %s, as the quicker ways failed: %s",
                 dial->peer, uct_transports[taken]->name, reasons);
}

static void succeed(attempt_t *attempt)
{
    dial_t *dial = attempt->dial;
    if (attempt->way.transport != dial->attempts->way.transport)
        report_detour(attempt);
    ucs_service_unwatch(&attempt->watch);
    attempt->watch.fd = -1;
    uct_session_open(dial->worker, dial->mail, attempt->way.transport,
                     &attempt->conversation.handshake, attempt->conversation.heard.dial);
    dial->mail = NULL;
    drop(dial);
}

static void socket_ready(ucs_watch_t *watch, uint32_t events)
{
    attempt_t *attempt = container_of(watch, attempt_t, watch);
    int error;
    if (attempt->state == CONNECTING)
        error = uct_route_outcome(&attempt->way.route, watch->fd, NULL) ?: greet(attempt) ?: EAGAIN;
    else if (attempt->state == GREETED)
        error = answer_challenge(attempt) ?: EAGAIN;
    else
        error = hear_welcome(attempt);

    if (!error) {
        succeed(attempt);
    } else if (error != EAGAIN) {
        fail(attempt, error);
        advance(attempt->dial);
    }
}

static ucs_status_t begin(uct_worker_t *worker, const uct_address_t *peer, const uct_way_t *ways,
                          unsigned count)
{
    uct_wireup_t *wireup = worker->wireup;
    uct_mail_t *mail = uct_mail_create();
    dial_t *dial = mail ? malloc(sizeof(*dial) + count * sizeof(attempt_t)) : NULL;
    if (!dial || !ucs_map_put(&wireup->dials_by_peer, peer->identity.worker, dial)) {
        free(dial);
        uct_mail_free(mail);
        return UCS_ERR_NO_MEMORY;
    }
    *dial = (dial_t){
        .worker = worker,
        .peer = peer->identity.worker,
        .number = ++wireup->last_dial,
        .secret = peer->secret,
        .mail = mail,
        .count = count,
    };
    uct_conversation_init(&dial->crossed, -1);
    ucs_timer_init(&dial->timer, timer_expired);
    ucs_list_append(&wireup->dials, &dial->node);
    for (unsigned i = 0; i < count; i++) {
        dial->attempts[i] = (attempt_t){.watch = {-1, socket_ready}, .dial = dial, .way = ways[i]};
        uct_conversation_init(&dial->attempts[i].conversation, -1);
        /* A manager's socket is good only for greetings. TCP has the same port. */
        if (!uct_transports[ways[i].transport]->greets_through)
            dial->attempts[i].way.route.manager = NULL;
    }
    advance(dial);
    return UCS_OK;
}

static ucs_status_t dial_self(uct_worker_t *worker, uct_transport_id_t transport)
{
    uct_session_adopt(worker,
                      &(uct_mail_t){.transport = transport, .handshake.peer = worker->identity});
    return UCS_OK;
}

ucs_status_t uct_dial(uct_worker_t *worker, const uct_address_t *peer, const uct_route_t *shortcut)
{
    uct_way_t ways[UCT_WAYS_MAX];
    unsigned count = uct_find_ways(worker, peer, shortcut, ways);
    if (!count)
        return UCS_ERR_UNREACHABLE;
    uint64_t id = peer->identity.worker;
    if (id == worker->identity.worker)
        return dial_self(worker, ways[0].transport);
    if (uct_is_last_resort(ways[0].transport))
        uct_fallback_check(worker, &peer->identity, peer);

    ucs_status_t status = UCS_OK;
    ucs_service_lock();
    /* With a session open, its connection is already in the mail. */
    if (!ucs_map_get(&worker->wireup->sessions, id) &&
        !ucs_map_get(&worker->wireup->dials_by_peer, id))
        status = begin(worker, peer, ways, count);
    ucs_service_unlock();
    return status;
}

bool uct_dial_crossed(uct_worker_t *worker, uct_conversation_t *conversation)
{
    uint64_t peer = conversation->heard.from.worker;
    dial_t *dial = ucs_map_get(&worker->wireup->dials_by_peer, peer);
    if (!dial)
        return false;

    /* The dial of the lower identity wins. */
    if (peer < worker->identity.worker) {
        if (uct_welcome(worker, conversation))
            drop(dial);
        return true;
    }
    uct_handshake_close(&dial->crossed.handshake);
    dial->crossed = *conversation;
    uct_conversation_init(conversation, -1);
    advance(dial);
    return true;
}

void uct_dials_drop_all(uct_wireup_t *wireup)
{
    ucs_list_for_each (dial_t, dial, &wireup->dials, node)
        drop(dial);
}
