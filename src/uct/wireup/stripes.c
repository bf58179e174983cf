/* Connecting a session's stripe lanes: some on each rail that leads to the peer. Each has a slot,
 * which is taken while it connects or is up. One that fails is simply left for the next call. */
#include "uct/wireup/state.h"

#include "ucs/clock.h"
#include "ucs/log/log.h"

#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>

#define STEP_TIMEOUT (900 * UCS_MILLISECOND)

typedef struct {
    ucs_list_t node;
    uct_goal_t goal;
    uct_attempt_t attempt;
    ucs_timer_t timer;
    uct_connection_t *connection;
    unsigned slot;
} pending_t;

static void drop(pending_t *pending)
{
    uct_attempt_hang_up(&pending->attempt);
    ucs_service_cancel(&pending->timer);
    ucs_list_remove(&pending->node);
    free(pending);
}

static void stepped(uct_attempt_t *attempt, int error)
{
    pending_t *pending = container_of(attempt, pending_t, attempt);
    uct_connection_t *connection = pending->connection;
    if (error == EAGAIN) {
        ucs_service_schedule(&pending->timer, ucs_after(STEP_TIMEOUT));
        return;
    }
    uct_mail_t *mail = error ? NULL : uct_mail_create();
    if (mail) {
        mail->lane = pending->slot;
        uct_connection_open(connection->worker, mail, attempt->way.transport, &attempt->exchange);
    } else {
        char reason[512] = "";
        attempt->error = error ?: ENOMEM;
        uct_attempts_explain(attempt, 1, reason, sizeof(reason));
        ucs_diag("no further lane to worker %016" PRIx64 " by %s", connection->peer, reason);
        connection->stripe_slots &= ~UCS_BIT(pending->slot);
    }
    drop(pending);
}

static void timed_out(ucs_timer_t *timer)
{
    stepped(&container_of(timer, pending_t, timer)->attempt, ETIMEDOUT);
}

static void connect_one(uct_connection_t *connection, const uct_way_t *way, unsigned slot)
{
    pending_t *pending = malloc(sizeof(*pending));
    if (!pending)
        return;
    pending->goal = uct_connection_goal(connection, UCT_LANE_STRIPE, stepped);
    pending->connection = connection;
    pending->slot = slot;
    uct_attempt_init(&pending->attempt, &pending->goal, way);
    ucs_timer_init(&pending->timer, timed_out);
    ucs_list_append(&connection->pending_stripes, &pending->node);
    connection->stripe_slots |= UCS_BIT(slot);
    stepped(&pending->attempt, uct_attempt_start(&pending->attempt) ?: EAGAIN);
}

void uct_stripes_connect(const uct_link_t *link, unsigned most)
{
    uct_way_t ways[UCT_WAYS_MAX];
    ucs_service_lock();
    uct_connection_t *connection = uct_connection_of(link);
    unsigned count = connection && connection->session ? uct_connection_ways(connection, ways) : 0;
    unsigned rails = 0;
    for (unsigned i = 0; i < count && rails < UCT_RAILS_MAX; i++)
        if (ways[i].transport == link->iface->id && ways[i].route.is_rail)
            ways[rails++] = ways[i];

    /* Slots go round the rails, so that a few lanes are spread over them all. */
    unsigned wanted =
        rails ? ucs_min(rails * link->iface->ops.lane.per_rail(link, rails), most) : 0;
    for (unsigned slot = 0; slot < ucs_min(wanted, UCT_STRIPES_MAX); slot++)
        if (!(connection->stripe_slots & UCS_BIT(slot)))
            connect_one(connection, &ways[slot % rails], slot);
    ucs_service_unlock();
}

void uct_stripes_stop_connecting(uct_connection_t *connection)
{
    ucs_list_for_each (pending_t, pending, &connection->pending_stripes, node)
        drop(pending);
}
