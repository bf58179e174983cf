/* Finding a session another lane: when its own has broken or gone silent, and later, to return to
 * the NIC that it began on.
 *
 * A lane that is only silent is kept until another is up, and the search ends if it answers. Both
 * sides may search at once, and either may drop a new lane at any point: that resets it, so the
 * other searches again. Only a lane that is closed in good order says that the peer has gone. */
#include "uct/wireup/state.h"

#include "ucs/clock.h"
#include "ucs/log/log.h"
#include "ucs/sys/socket.h"

#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>

/* Attempts start this far apart. A path that has not failed gets a head start on the others, long
 * enough to lose a SYN, so that trouble with one connection does not move the session. */
#define STAGGER    (15 * UCS_MILLISECOND)
#define HEAD_START (120 * UCS_MILLISECOND)

/* The kernel repeats a SYN after a second and then ever more rarely, so each is sent afresh. */
#define RETRY_MIN (60 * UCS_MILLISECOND)
#define RETRY_MAX (480 * UCS_MILLISECOND)

/* So that lanes which break as soon as they are up are not made in a tight loop. */
#define FRUITLESS_PAUSE (200 * UCS_MILLISECOND)

/* A reset came over a path that works, so a peer that lives is soon found. Sooner still, if nothing
 * listens at the address that it had: then only a firewall could have hidden it. */
#define PATIENCE_AFTER_RESET   UCS_SECOND
#define PATIENCE_AFTER_REFUSAL (200 * UCS_MILLISECOND)

/* An outage is worth a line once it has lasted this long, though no other lane has been found. */
#define NEWS_AFTER UCS_SECOND

/* A NIC that fails twice in this time is not trusted for a while. */
#define PROBATION (10 * UCS_SECOND)

#define RETURN_DELAY_MIN (500 * UCS_MILLISECOND)
#define RETURN_DELAY_MAX (4 * UCS_SECOND)
#define RETURN_IN_VAIN   (300 * UCS_SECOND) /* after lanes that came up, and carried nothing */

enum {
    HEARD_TIMEOUTS_MAX = 16,  /* of one hello, before it is said again on a new socket */
    RETRIES_PER_DOUBLING = 32 /* of the interval between attempts to return */
};

typedef struct {
    const char *cause;
    ucs_status_t status; /* UCS_OK while the lane stands */
    bool path_may_work;
} loss_t;

typedef struct uct_search {
    uct_goal_t goal;
    uct_connection_t *connection;
    uct_mail_t *mail; /* made at the start, so that the result can always be told */
    ucs_timer_t timer;
    loss_t loss;

    uint64_t age, last_look; /* time for which this process stood still does not count */
    uint64_t patience;       /* the age at which to give up, once the lane has broken */

    unsigned count;
    uct_attempt_t attempts[];
} search_t;

#define for_each_attempt(attempt, search)                                                          \
    for (uct_attempt_t *attempt = (search)->attempts;                                              \
         attempt < (search)->attempts + (search)->count; attempt++)

static bool is_returning(const search_t *search)
{
    return search->goal.role == UCT_LANE_RETURN;
}

static bool has_broken(const search_t *search)
{
    return search->loss.status != UCS_OK;
}

static bool has_requested(search_t *search)
{
    for_each_attempt (attempt, search)
        if (attempt->state == UCT_ATTEMPT_REQUESTED)
            return true;
    return false;
}

static uct_mail_t *take_mail(search_t *search)
{
    uct_mail_t *mail = search->mail;
    search->mail = NULL;
    return mail;
}

void uct_search_end(uct_connection_t *connection)
{
    search_t *search = connection->search;
    if (!search)
        return;
    for_each_attempt (attempt, search)
        uct_attempt_hang_up(attempt);
    ucs_service_cancel(&search->timer);
    uct_mail_free(search->mail);
    free(search);
    connection->search = NULL;
}

/* A peer that has simply gone is the application's business, and no reason to print. */
static void give_up(search_t *search)
{
    uct_connection_t *connection = search->connection;
    char reasons[2048] = "";
    uct_attempts_explain(search->attempts, search->count, reasons, sizeof(reasons));
    ucs_log_line(
        search->loss.status == UCS_ERR_CONNECTION_RESET ? UCS_LOG_LEVEL_DIAG : UCS_LOG_LEVEL_WARN,
        "%s: lost the connection to worker %016" PRIx64 " on %s (%s), and found no other%s%s",
        uct_transports[connection->lane.nic->transport]->name, connection->peer,
        connection->lane.nic->device, search->loss.cause, *reasons ? ": " : "", reasons);
    uct_mail_t *mail = take_mail(search);
    mail->status = search->loss.status;
    mail->connection = connection->number;
    mail->handshake.role = UCT_LANE_REPLACEMENT;
    mail->handshake.peer.worker = connection->peer;
    uct_mail_post(connection->worker, mail);
    uct_connection_seal(connection);
}

/* When to give up. */

static uint64_t age_after(const search_t *search, uint64_t time)
{
    return search->age + time + 8 * search->connection->round_trip;
}

static void shorten_patience(search_t *search, uint64_t time)
{
    if (has_broken(search))
        search->patience = ucs_min(search->patience, age_after(search, time));
}

static bool finds_peer_absent(const uct_attempt_t *attempt)
{
    int error = attempt->error;
    return error == ECONNREFUSED || error == ESTALE || error == EKEYREJECTED || error == EPROTO;
}

static bool calls_last_address(const search_t *search, const uct_attempt_t *attempt)
{
    return ucs_socket_same_host(&attempt->way.route.remote, &search->connection->lane.far);
}

/* A peer that called us may be on its way again, though nothing of it can be found: a listener's
 * client from behind a firewall, and any peer from behind NAT. */
static bool is_surely_gone(search_t *search)
{
    bool can_be_called = search->count && search->connection->initiator;
    for_each_attempt (attempt, search) {
        if (!finds_peer_absent(attempt))
            return false;
        can_be_called |= calls_last_address(search, attempt);
    }
    return can_be_called && !search->connection->is_server;
}

static bool is_hopeless(search_t *search)
{
    return has_broken(search) && !is_returning(search) &&
           (search->age >= search->patience || is_surely_gone(search));
}

/* Attempts. */

static uint64_t retry_interval(const search_t *search, const uct_attempt_t *attempt)
{
    if (is_returning(search))
        return RETRY_MAX << ucs_min(attempt->retries / RETRIES_PER_DOUBLING, 5);
    return ucs_min(RETRY_MIN << ucs_min(attempt->retries, 8), RETRY_MAX);
}

static void await_step(const search_t *search, uct_attempt_t *attempt)
{
    uint64_t wait =
        attempt->state == UCT_ATTEMPT_CONNECTING ? retry_interval(search, attempt) : RETRY_MAX;
    attempt->due = ucs_after(wait + 2 * search->connection->round_trip);
}

static void retry_later(search_t *search, uct_attempt_t *attempt, int error)
{
    uint64_t delay = retry_interval(search, attempt);
    if (error == ETIMEDOUT)
        delay = 0;
    else if (error == ECONNRESET && !attempt->retries)
        delay = UCS_MILLISECOND; /* a dying process resets first, and refuses a moment later */
    uct_attempt_hang_up(attempt);
    attempt->due = ucs_after(delay);
    attempt->error = error;
    attempt->retries++;
    attempt->timeouts = 0;

    if (finds_peer_absent(attempt) && calls_last_address(search, attempt) &&
        !attempt->way.through_listener)
        shorten_patience(search, PATIENCE_AFTER_REFUSAL);
    uct_attempt_t *next = attempt + 1;
    if (next < search->attempts + search->count && next->state == UCT_ATTEMPT_WAITING &&
        !next->retries)
        next->due = 0;
}

/* Returns ETIMEDOUT, unless the peer is probably stopped, and so gets more time. Now and then it
 * is asked afresh, as the path may have died meanwhile. */
static int time_out(search_t *search, uct_attempt_t *attempt)
{
    uint64_t limit = search->goal.worker->context->settings.connect_timeout_ns;
    if (!uct_attempt_is_heard(attempt) || search->age / UCT_STOPPED_PEER_TIMEOUTS > limit)
        return ETIMEDOUT;
    search->patience = ucs_max(search->patience, age_after(search, PATIENCE_AFTER_RESET));
    if (attempt->state == UCT_ATTEMPT_REQUESTED || ++attempt->timeouts > HEARD_TIMEOUTS_MAX)
        return ETIMEDOUT;
    return 0;
}

static void fall_due(search_t *search, uct_attempt_t *attempt)
{
    int error = attempt->state == UCT_ATTEMPT_WAITING ? uct_attempt_start(attempt)
                                                      : time_out(search, attempt);
    if (error)
        retry_later(search, attempt, error);
    else
        await_step(search, attempt);
}

static bool look_for_replacement(uct_connection_t *connection, loss_t loss);

/* Starts and expires attempts. It may end the search. */
static void advance(search_t *search)
{
    /* The lane that we were leaving has broken, and not because the peer took our request. */
    if (is_returning(search) && has_broken(search) && !has_requested(search)) {
        if (!look_for_replacement(search->connection, search->loss))
            give_up(search);
        return;
    }
    uint64_t now = ucs_now();
    search->age += ucs_min(now - search->last_look, 2 * RETRY_MIN);
    search->last_look = now;
    uint64_t next = is_returning(search) ? UINT64_MAX : now + RETRY_MIN;
    for_each_attempt (attempt, search) {
        if (attempt->state == UCT_ATTEMPT_WAITING && has_requested(search))
            continue;
        if (attempt->due <= now)
            fall_due(search, attempt);
        next = ucs_min(next, attempt->due);
    }
    if (is_hopeless(search)) {
        give_up(search);
        return;
    }
    if (!is_returning(search) && search->age >= NEWS_AFTER &&
        search->loss.status != UCS_ERR_CONNECTION_RESET)
        uct_news_lost(search->connection, search->connection->lane.nic, search->loss.cause, NULL);
    ucs_service_schedule(&search->timer, next);
}

static void timer_expired(ucs_timer_t *timer)
{
    advance(container_of(timer, search_t, timer));
}

/* The peer takes each request, so two on their way would have the ends choose differently. */
static void stop_all_but(search_t *search, const uct_attempt_t *requested)
{
    for_each_attempt (attempt, search) {
        if (attempt != requested && attempt->state != UCT_ATTEMPT_WAITING) {
            uct_attempt_hang_up(attempt);
            attempt->due = 0;
        }
    }
}

static void stepped(uct_attempt_t *attempt, int error)
{
    search_t *search = container_of(attempt->goal, search_t, goal);
    if (!error) { /* this ends the search, in uct_heal_moved() */
        uct_connection_open(search->goal.worker, take_mail(search), attempt->way.transport,
                            &attempt->exchange);
        return;
    }
    if (error == EAGAIN)
        await_step(search, attempt);
    else
        retry_later(search, attempt, error);
    if (attempt->state == UCT_ATTEMPT_REQUESTED)
        stop_all_but(search, attempt);
    advance(search);
}

/* Where to look. */

static bool leads_to(const uct_way_t *way, const uct_lane_place_t *place)
{
    return way->transport == place->nic->transport &&
           (uct_transports[way->transport]->connects_through ||
            ucs_socket_same_host(&way->route.remote, &place->far));
}

/* Makes the attempts for the ways that do, or do not, lead to a place. */
static void add_attempts(search_t *search, const uct_way_t *ways, unsigned count,
                         const uct_lane_place_t *place, bool to_it, uint64_t delay)
{
    for (const uct_way_t *way = ways; way < ways + count; way++) {
        if (leads_to(way, place) != to_it)
            continue;
        uct_attempt_t *attempt = &search->attempts[search->count];
        uct_attempt_init(attempt, &search->goal, way);
        attempt->due = search->last_look + delay + search->count++ * STAGGER;
    }
}

/* Takes the place of any search that is under way. Null if memory ran out. */
static search_t *begin(uct_connection_t *connection, uct_lane_role_t role, bool same_way_first)
{
    uct_way_t ways[UCT_WAYS_MAX];
    unsigned count = uct_connection_ways(connection, ways);
    uct_mail_t *mail = uct_mail_create();
    search_t *search = mail ? malloc(sizeof(*search) + count * sizeof(uct_attempt_t)) : NULL;
    if (!search) {
        uct_mail_free(mail);
        return NULL;
    }
    *search = (search_t){.goal = uct_connection_goal(connection, role, stepped),
                         .connection = connection,
                         .mail = mail,
                         .last_look = ucs_now(),
                         .patience = uct_keepalive_time(connection->worker)};
    ucs_timer_init(&search->timer, timer_expired);
    if (role == UCT_LANE_RETURN) {
        search->goal.device = connection->home.nic->device;
        add_attempts(search, ways, count, &connection->home, true, connection->return_delay);
    } else {
        uint64_t delay = connection->fruitless ? FRUITLESS_PAUSE : 0;
        add_attempts(search, ways, count, &connection->lane, same_way_first, delay);
        if (same_way_first && search->count)
            delay += HEAD_START + 3 * connection->round_trip;
        add_attempts(search, ways, count, &connection->lane, !same_way_first, delay);
    }
    uct_search_end(connection);
    return connection->search = search;
}

/* One side's word is enough, so the return is left to the side that made the first lane. */
static void head_home(uct_connection_t *connection)
{
    uct_search_end(connection);
    if (connection->initiator && connection->lane.nic != connection->home.nic &&
        begin(connection, UCT_LANE_RETURN, true))
        advance(connection->search);
}

/* For a session that is losing its first NIC. */
static uint64_t next_return_delay(const uct_connection_t *connection, bool on_probation)
{
    if (connection->fruitless)
        return ucs_min(8 * connection->return_delay, RETURN_IN_VAIN);
    return on_probation ? ucs_min(2 * connection->return_delay, RETURN_DELAY_MAX) : 0;
}

static search_t *begin_replacement(uct_connection_t *connection, bool path_may_work)
{
    bool on_probation = ucs_now() < connection->probation_ends;
    connection->probation_ends = ucs_after(PROBATION);
    if (connection->lane.nic == connection->home.nic)
        connection->return_delay =
            ucs_max(next_return_delay(connection, on_probation), RETURN_DELAY_MIN);

    /* A transport that only shakes hands on sockets chooses among its own ports. */
    bool has_other_ports = uct_transports[connection->lane.nic->transport]->connects_through;
    return begin(connection, UCT_LANE_REPLACEMENT,
                 has_other_ports ? !connection->fruitless : path_may_work && !on_probation);
}

/* False if memory ran out. */
static bool look_for_replacement(uct_connection_t *connection, loss_t loss)
{
    search_t *search = connection->search;
    /* A peer that takes a new lane resets the old one, which may overtake its welcome. */
    bool goes_on = search && (!is_returning(search) || (loss.status && has_requested(search)));
    if (!goes_on && !(search = begin_replacement(connection, loss.path_may_work)))
        return false;
    search->loss = (loss_t){search->loss.cause ?: loss.cause, loss.status, loss.path_may_work};
    if (has_broken(search)) {
        for_each_attempt (attempt, search)
            attempt->error = 0; /* a refusal from before proves nothing */
        if (loss.path_may_work)
            shorten_patience(search, PATIENCE_AFTER_RESET);
    }
    advance(search);
    return true;
}

/* What transports and the rest of wire-up tell us. */

/* Null if the link's connection has ended, or can have no further lane. */
static uct_connection_t *session_of(const uct_link_t *link)
{
    uct_connection_t *connection = uct_connection_of(link);
    return connection && connection->session ? connection : NULL;
}

static bool has_next_in_mail(const uct_connection_t *connection, const uct_link_t *link)
{
    return connection->lane.number != link->lane;
}

void uct_heal_doubt(const uct_link_t *link, uct_doubt_t doubt, uint64_t round_trip)
{
    static const char silent[] = "nothing comes back over it";
    uct_connection_t *connection = session_of(link);
    if (!connection)
        return;
    if (link->role == UCT_LANE_STRIPE) {
        if (doubt == UCT_DOUBT_CUT_OFF)
            uct_news_lost(connection, link->nic, silent, NULL);
        return;
    }
    if (has_next_in_mail(connection, link) ||
        (connection->search && has_broken(connection->search)))
        return;
    connection->round_trip = round_trip;
    if (doubt == UCT_DOUBT_NONE) {
        uct_news_back(connection, link->nic);
        head_home(connection);
    } else {
        look_for_replacement(connection, (loss_t){silent, UCS_OK, doubt == UCT_DOUBT_STUCK});
    }
}

bool uct_heal_replace(const uct_link_t *lost, bool fruitless)
{
    ucs_service_lock();
    uct_connection_t *connection = session_of(lost);
    bool hopeful = connection;
    if (connection && !has_next_in_mail(connection, lost)) {
        connection->round_trip = lost->round_trip;
        connection->fruitless = fruitless;
        hopeful = look_for_replacement(
            connection, (loss_t){lost->cause, lost->status, lost->outage == UCT_OUTAGE_CONNECTION});
    }
    ucs_service_unlock();
    return hopeful;
}

static bool awaits_welcome(const uct_connection_t *connection)
{
    return connection->search && has_requested(connection->search);
}

bool uct_link_is_being_replaced(const uct_link_t *link)
{
    ucs_service_lock();
    const uct_connection_t *connection = link->role == UCT_LANE_STRIPE ? NULL : session_of(link);
    bool is = connection && (has_next_in_mail(connection, link) || awaits_welcome(connection));
    ucs_service_unlock();
    return is;
}

/* Of two requests that cross, that of the lower identity stands. */
bool uct_heal_yields_to(const uct_connection_t *connection)
{
    return !awaits_welcome(connection) || connection->peer < connection->worker->identity.worker;
}

void uct_heal_moved(uct_connection_t *connection, const uct_lane_place_t *left,
                    uct_lane_role_t role)
{
    const search_t *search = connection->search;
    uct_nic_t *nic = connection->lane.nic;
    bool was_lost = search && !is_returning(search);
    const char *cause = was_lost ? search->loss.cause : "the peer has lost it";
    if (role == UCT_LANE_REPLACEMENT && (nic != left->nic || (was_lost && has_broken(search))))
        uct_news_lost(connection, left->nic, cause, nic != left->nic ? nic : NULL);
    uct_news_back(connection, nic);
    connection->fruitless = false;
    head_home(connection);
}
