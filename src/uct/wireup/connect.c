/* The connecting side. An outgoing connection makes one attempt for each way to the peer, in order.
 * Attempts of one transport overlap, a little apart, so that an address that swallows packets costs
 * little; a slower transport waits its turn. */
#include "uct/wireup/state.h"

#include "ucs/clock.h"
#include "ucs/log/log.h"
#include "ucs/sys/fd.h"
#include "ucs/sys/socket.h"

#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>

#define STAGGER           (100 * UCS_MILLISECOND)
#define STAGGER_CONNECTED UCS_SECOND

typedef struct {
    ucs_list_t node;
    ucs_timer_t timer;
    uct_goal_t goal;
    uct_mail_t *mail;       /* made at the start, so that the result can always be told */
    uct_exchange_t crossed; /* the peer's own request, held in case ours fails */
    uint64_t last_start, next_start;
    unsigned count;
    uct_attempt_t attempts[];
} outgoing_t;

static outgoing_t *outgoing_of(const uct_attempt_t *attempt)
{
    return container_of(attempt->goal, outgoing_t, goal);
}

static void drop(outgoing_t *outgoing)
{
    for (unsigned i = 0; i < outgoing->count; i++)
        uct_attempt_hang_up(&outgoing->attempts[i]);
    uct_handshake_close(&outgoing->crossed.handshake);
    uct_mail_free(outgoing->mail);
    ucs_service_cancel(&outgoing->timer);
    ucs_map_remove(&outgoing->goal.worker->wireup->outgoing_by_peer, outgoing->goal.peer);
    ucs_list_remove(&outgoing->node);
    free(outgoing);
}

static bool means_absent(int error)
{
    return error == ECONNREFUSED || error == ENOENT || error == ESTALE || error == ECONNRESET;
}

/* A peer that has simply gone is the application's business, and no reason to print. */
static void give_up(outgoing_t *outgoing)
{
    int error = 0; /* the first that means more than that the peer is absent */
    for (unsigned i = 0; i < outgoing->count && !error; i++)
        if (!means_absent(outgoing->attempts[i].error))
            error = outgoing->attempts[i].error;
    char reasons[2048] = "";
    uct_attempts_explain(outgoing->attempts, outgoing->count, reasons, sizeof(reasons));
    ucs_log_line(error ? UCS_LOG_LEVEL_ERROR : UCS_LOG_LEVEL_DIAG,
                 "cannot connect to worker %016" PRIx64 ": %s", outgoing->goal.peer, reasons);

    outgoing->mail->status = error ? uct_handshake_status(error) : UCS_ERR_UNREACHABLE;
    outgoing->mail->handshake.peer.worker = outgoing->goal.peer;
    uct_mail_post(outgoing->goal.worker, outgoing->mail);
    outgoing->mail = NULL;
    drop(outgoing);
}

static void fail(uct_attempt_t *attempt, int error)
{
    uint64_t delay = uct_route_retry_delay(attempt->goal->worker, &attempt->way.route, error,
                                           attempt->retries++);
    uct_attempt_hang_up(attempt);
    attempt->state = delay ? UCT_ATTEMPT_WAITING : UCT_ATTEMPT_FAILED;
    attempt->due = ucs_after(delay);
    attempt->error = error;
    outgoing_of(attempt)->next_start = 0;
}

/* Where only the peer can be listening, silence means that it is stopped, not absent. */
static uint64_t deadline(const uct_attempt_t *attempt)
{
    const ucs_settings_t *settings = &attempt->goal->worker->context->settings;
    return attempt->way.route.exclusive ? UINT64_MAX : ucs_after(settings->connect_timeout_ns);
}

static int start(uct_attempt_t *attempt)
{
    if (uct_transports[attempt->way.transport]->connects_through &&
        (outgoing_of(attempt)->next_start = uct_pace_handshake(attempt->goal->worker, true)))
        return 0;
    outgoing_of(attempt)->last_start = ucs_now();
    outgoing_of(attempt)->next_start = ucs_after(STAGGER);
    attempt->due = deadline(attempt);
    return uct_attempt_start(attempt);
}

/* An attempt that has connected probably waits for a busy peer, which a second socket from each of
 * its callers would only make busier. On another host, though, it may have found a mute stranger.
 */
static bool should_run_alone(const uct_attempt_t *attempt)
{
    struct sockaddr_storage near, far;
    ucs_socket_ends(attempt->watch.fd, &near, &far);
    return ucs_socket_ip_length(far.ss_family) &&
           (ucs_socket_same_host(&near, &far) ||
            ucs_now() - outgoing_of(attempt)->last_start < STAGGER_CONNECTED);
}

/* Returns ETIMEDOUT, unless it gives the attempt more time. */
static int time_out(uct_attempt_t *attempt)
{
    const ucs_settings_t *settings = &attempt->goal->worker->context->settings;
    if (!uct_attempt_is_heard(attempt) || ++attempt->timeouts >= UCT_STOPPED_PEER_TIMEOUTS)
        return ETIMEDOUT;
    if (attempt->timeouts == 1) {
        char address[UCS_SOCKET_TEXT_MAX];
        ucs_diag("worker %016" PRIx64 " does not answer at %s, though its host does; waiting, as "
                 "it may be stopped",
                 attempt->goal->peer, ucs_socket_text(&attempt->way.route.remote, address));
        ucs_socket_keep_alive(attempt->watch.fd, settings->keepalive_ns);
    }
    attempt->due = deadline(attempt);
    return 0;
}

static bool any_requested(const outgoing_t *outgoing)
{
    for (unsigned i = 0; i < outgoing->count; i++)
        if (outgoing->attempts[i].state == UCT_ATTEMPT_REQUESTED)
            return true;
    return false;
}

/* Starts and expires attempts as they fall due. It may free `outgoing`. */
static void advance(outgoing_t *outgoing)
{
    /* With no request of ours on its way, the peer's connection can be taken safely. */
    if (outgoing->crossed.handshake.socket >= 0 && !any_requested(outgoing) &&
        uct_welcome(outgoing->goal.worker, &outgoing->crossed)) {
        drop(outgoing);
        return;
    }

    const uct_attempt_t *alive = NULL;
    uint64_t now = ucs_now(), next = UINT64_MAX;
    for (uct_attempt_t *attempt = outgoing->attempts;
         attempt < outgoing->attempts + outgoing->count; attempt++) {
        /* A manager's route has just carried a request, so nothing need race it. */
        if (alive && (alive->way.transport != attempt->way.transport || alive->way.route.manager))
            break;
        int error = 0;
        bool may_start = attempt->state == UCT_ATTEMPT_WAITING &&
                         ucs_max(attempt->due, outgoing->next_start) <= now;
        if (may_start && alive && should_run_alone(alive))
            outgoing->next_start = now + STAGGER;
        else if (may_start)
            error = start(attempt);
        else if (attempt->state != UCT_ATTEMPT_WAITING && attempt->state != UCT_ATTEMPT_FAILED &&
                 attempt->due <= now)
            error = time_out(attempt);
        if (error)
            fail(attempt, error);
        if (attempt->state == UCT_ATTEMPT_FAILED)
            continue;
        alive = attempt;
        next = ucs_min(next,
                       ucs_max(attempt->due,
                               attempt->state == UCT_ATTEMPT_WAITING ? outgoing->next_start : 0));
    }

    if (alive)
        ucs_service_schedule(&outgoing->timer, next);
    else if (outgoing->crossed.handshake.socket >= 0 &&
             uct_welcome(outgoing->goal.worker, &outgoing->crossed))
        drop(outgoing);
    else
        give_up(outgoing);
}

static void timer_expired(ucs_timer_t *timer)
{
    advance(container_of(timer, outgoing_t, timer));
}

/* Only a fall from shared memory is a warning here, as verbs warns of its own failures. */
static void report_detour(const uct_attempt_t *attempt)
{
    const outgoing_t *outgoing = outgoing_of(attempt);
    uct_transport_id_t taken = attempt->way.transport, quickest = outgoing->attempts->way.transport;
    char reasons[2048] = "";
    uct_attempts_explain(outgoing->attempts, outgoing->count, reasons, sizeof(reasons));
    if (uct_is_last_resort(taken) && uct_transports[quickest]->reach == UCT_REACH_HOST)
        uct_fallback_tell(outgoing->goal.worker, &attempt->exchange.handshake.peer, quickest,
                          reasons);
    else
        ucs_diag("worker %016" PRIx64 " is reached by %s, as the quicker ways failed: %s",
                 outgoing->goal.peer, uct_transports[taken]->name, reasons);
}

static void succeed(uct_attempt_t *attempt)
{
    outgoing_t *outgoing = outgoing_of(attempt);
    if (attempt->way.transport != outgoing->attempts->way.transport)
        report_detour(attempt);
    uct_connection_t *connection = uct_connection_open(outgoing->goal.worker, outgoing->mail,
                                                       attempt->way.transport, &attempt->exchange);
    /* It may be the only way back to the peer. */
    if (connection && attempt->way.through_listener &&
        (connection->shortcut = malloc(sizeof(uct_route_t))))
        *connection->shortcut = attempt->way.route;
    outgoing->mail = NULL;
    drop(outgoing);
}

static void stepped(uct_attempt_t *attempt, int error)
{
    if (!error) {
        succeed(attempt);
    } else if (error == EAGAIN) {
        attempt->due = deadline(attempt);
    } else {
        fail(attempt, error);
        advance(outgoing_of(attempt));
    }
}

static ucs_status_t begin(uct_worker_t *worker, const uct_address_t *peer, const uct_way_t *ways,
                          unsigned count)
{
    uct_wireup_t *wireup = worker->wireup;
    uct_mail_t *mail = uct_mail_create();
    outgoing_t *outgoing = mail ? malloc(sizeof(*outgoing) + count * sizeof(uct_attempt_t)) : NULL;
    if (!outgoing || !ucs_map_put(&wireup->outgoing_by_peer, peer->identity.worker, outgoing)) {
        free(outgoing);
        uct_mail_free(mail);
        return UCS_ERR_NO_MEMORY;
    }
    *outgoing = (outgoing_t){
        .goal = {.worker = worker,
                 .peer = peer->identity.worker,
                 .secret = peer->secret,
                 .serial = ++wireup->last_serial,
                 .stepped = stepped},
        .mail = mail,
        .count = count,
    };
    uct_exchange_init(&outgoing->crossed, -1);
    ucs_timer_init(&outgoing->timer, timer_expired);
    ucs_list_append(&wireup->outgoing, &outgoing->node);
    for (unsigned i = 0; i < count; i++)
        uct_attempt_init(&outgoing->attempts[i], &outgoing->goal, &ways[i]);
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
