#include "ucp/session/session.h"

#include "ucp/session/credit.h"
#include "ucs/log/assert.h"
#include "ucs/log/log.h"

#include <inttypes.h>
#include <stdlib.h>

/* The receiver acknowledges once this much has gathered. */
#define ACKNOWLEDGED_EVERY (128 * UCS_KIB)

/* A copy of a record that the peer may not have. */
typedef struct {
    uct_record_t record; /* its node is linked while it waits to be written again */
    ucs_list_t node;
    uint64_t lane_position; /* of its end in the lane's output, or UINT64_MAX if it is not there */
    char bytes[];
} kept_t;

struct ucp_session {
    uct_tap_t tap;
    uct_link_t *link; /* the lane, or the stand-in */
    uint64_t id;

    uint64_t sent; /* records */
    ucs_list_t kept;
    uint64_t first_kept;
    size_t kept_bytes;
    ucs_list_t *next_resent; /* among the kept, or their head once all are on this lane */

    uint64_t received;     /* whole */
    uint64_t next_on_lane; /* lower while the lane repeats what we have */
    size_t unacknowledged; /* bytes */
    size_t body_length;    /* of the record that has begun to arrive, or zero */
    char *body;            /* where that goes */
    bool in_pieces;

    bool awaits_resume;              /* from the peer, which until then may be in another session */
    uint64_t outage_began, progress; /* when the last lane broke */
    uct_record_t resume, *cut_off;
    ucp_resume_t resume_header;

    uct_iface_t no_transport;
    uct_link_t stand_in;
};

static ucp_session_t *session_of(uct_tap_t *tap)
{
    return container_of(tap, ucp_session_t, tap);
}

static const uct_upcalls_t *upcalls_of(const ucp_session_t *session)
{
    return session->no_transport.worker->upcalls;
}

static size_t cost_of(size_t header_length, size_t body_length)
{
    return ucp_credit_cost(header_length + body_length);
}

/* Sending. */

static void forget_oldest(ucp_session_t *session)
{
    kept_t *oldest = container_of(ucs_list_pop(&session->kept), kept_t, node);
    session->kept_bytes -= cost_of(oldest->record.header_length, oldest->record.body_length);
    session->first_kept++;
    free(oldest);
}

/* One that waits in the lane's queue must still be written, as the peer counts it. */
static void forget_before(ucp_session_t *session, uint64_t number)
{
    while (session->first_kept < number && session->kept.next != session->next_resent)
        forget_oldest(session);
}

/* The peer reads a lane to its end before it takes the next, so it will have these records. */
static uint64_t acknowledged_by_lane(uct_tap_t *tap)
{
    ucp_session_t *session = session_of(tap);
    uint64_t count = session->first_kept;
    if (session->awaits_resume)
        return count;
    uint64_t position = session->link->iface->ops.lane.acknowledged(session->link);
    ucs_list_for_each (kept_t, kept, &session->kept, node) {
        if (kept->lane_position > position)
            return count;
        count++;
    }
    return count;
}

static void was_resent(uct_record_t *record, ucs_status_t status)
{
}

static void keep(ucp_session_t *session, const uct_record_t *record, uint64_t lane_position)
{
    kept_t *kept = malloc(sizeof(*kept) + record->header_length + record->body_length);
    if (!kept) {
        ucs_error("out of memory to keep %zu bytes for worker %016" PRIx64, record->body_length,
                  session->link->peer.worker);
        uct_link_break(session->link, UCS_ERR_NO_MEMORY);
        session->id = 0; /* it has a gap, so it cannot go on */
        return;
    }
    uct_record_copy(&kept->record, record, kept->bytes, was_resent);
    kept->lane_position = lane_position;
    ucs_list_append(&session->kept, &kept->node);
    session->kept_bytes += cost_of(record->header_length, record->body_length);
    session->sent++;
}

static void wrote(uct_tap_t *tap, const uct_record_t *record, uint64_t lane_position)
{
    ucp_session_t *session = session_of(tap);
    if (record->id == UCP_RECORD_ACK || record->id == UCP_RECORD_RESUME)
        return;
    session->link->nic->bytes += record->header_length + record->body_length;
    if (unlikely(session->next_resent != &session->kept)) {
        session->link->nic->resent += record->header_length + record->body_length;
        container_of(session->next_resent, kept_t, node)->lane_position = lane_position;
        session->next_resent = session->next_resent->next;
        return;
    }
    if (unlikely(session->kept_bytes > UCP_SESSION_KEPT_MAX))
        forget_before(session, acknowledged_by_lane(tap));
    keep(session, record, lane_position);
}

/* Receiving. */

static void take_ack(ucp_session_t *session, uint64_t count)
{
    if (count > session->sent) {
        uct_link_violation(session->link, "an acknowledgement of records that were never sent");
        return;
    }
    session->link->acknowledged = ucs_max(session->link->acknowledged, count);
    forget_before(session, count);
}

static void end(ucp_session_t *session, const char *why)
{
    ucs_diag("worker %016" PRIx64 " cannot go on over a new connection: %s",
             session->link->peer.worker, why);
    session->id = 0;
    uct_link_break(session->link, UCS_ERR_CONNECTION_RESET);
}

static void take_resume(ucp_session_t *session, const ucp_resume_t *resume)
{
    if (!session->awaits_resume || resume->session != session->id) {
        end(session, "one side has given the old one up");
    } else if (resume->next > session->received) {
        end(session, "records that the old one had acknowledged never came");
    } else {
        session->awaits_resume = false;
        session->next_on_lane = resume->next;
        take_ack(session, resume->received);
    }
}

/* Returns whether a record is the next, and not one that we have had or cannot take. */
static bool is_new(ucp_session_t *session, unsigned id, const uct_arrival_t *record)
{
    if (unlikely(session->awaits_resume))
        end(session, "it has given the old one up");
    else if (session->next_on_lane < session->received)
        return false;
    else if (!uct_handlers_admit(upcalls_of(session)->handlers, id, record) ||
             (session->body_length && session->body_length != record->body_length))
        uct_link_violation(session->link, "a record of an unknown kind, or of the wrong size");
    return session->link->status == UCS_OK;
}

/* Counts a record that is whole, and returns whether it is the first time. */
static bool count(ucp_session_t *session)
{
    bool first_time = session->next_on_lane++ == session->received;
    session->received += first_time;
    return first_time;
}

static void acknowledge_if_due(ucp_session_t *session, size_t cost)
{
    if ((session->unacknowledged += cost) < ACKNOWLEDGED_EVERY)
        return;
    session->unacknowledged = 0;
    uct_link_send(session->link, UCP_RECORD_ACK, &session->received, sizeof(session->received),
                  NULL, 0);
}

static void body_ends(uct_tap_t *tap)
{
    ucp_session_t *session = session_of(tap);
    if (!count(session))
        return;
    size_t length = session->body_length;
    session->body_length = 0;
    upcalls_of(session)->body_ends(session->link);
    acknowledge_if_due(session, length);
}

/* A body that the last lane broke off in is written again, to the same place. */
static void *body_begins(uct_tap_t *tap, unsigned id, const uct_arrival_t *record)
{
    ucp_session_t *session = session_of(tap);
    if (!is_new(session, id, record))
        return NULL;
    if (!session->body_length) {
        session->body_length = record->body_length;
        session->body = upcalls_of(session)->body_begins(session->link, id, record);
        session->in_pieces = session->link->rx_in_pieces;
    }
    session->link->rx_in_pieces = session->in_pieces;
    return session->body;
}

static void deliver(uct_tap_t *tap, unsigned id, const uct_arrival_t *record)
{
    ucp_session_t *session = session_of(tap);
    if (id == UCP_RECORD_RESUME && record->header_length == sizeof(ucp_resume_t)) {
        take_resume(session, record->header);
    } else if (id == UCP_RECORD_ACK && record->header_length == sizeof(uint64_t) &&
               !session->awaits_resume) {
        take_ack(session, ucp_read_word(record->header));
    } else if (!is_new(session, id, record)) {
        session->next_on_lane++;
    } else if (unlikely(session->body_length)) {
        uct_link_begin(session->link, id, record);
        uct_link_continue(session->link, record->body, record->body_length);
    } else {
        count(session);
        upcalls_of(session)->handlers[id].receive(session->link, record);
        acknowledge_if_due(session, cost_of(record->header_length, record->body_length));
    }
}

void ucp_session_drop_body(ucp_session_t *session)
{
    session->body = NULL;
    session->in_pieces = false;
}

/* Lanes. */

static void do_nothing(uct_link_t *stand_in)
{
}

static void free_with_session(uct_link_t *stand_in)
{
    free(container_of(stand_in, ucp_session_t, stand_in));
}

static bool never(uct_link_t *stand_in)
{
    return false;
}

ucp_session_t *ucp_session_open(uct_link_t *lane)
{
    ucp_session_t *session = malloc(sizeof(*session));
    if (!session)
        return NULL;
    *session = (ucp_session_t){
        .tap = {&session->sent, wrote, acknowledged_by_lane, deliver, body_begins, body_ends},
        .link = lane,
        .id = lane->token,
        .next_resent = &session->kept,
        .no_transport = {.worker = lane->iface->worker,
                         .id = lane->iface->id,
                         .ops.lane = {.disconnect = free_with_session,
                                      .backlog = do_nothing,
                                      .drain = do_nothing,
                                      .halt = do_nothing,
                                      .lingering = never}}};
    ucs_list_init(&session->kept);
    ucs_list_init(&session->resume.node);
    uct_link_tap(lane, &session->tap);
    return session;
}

/* Takes our own records out of the link's queue. */
static void stop_resending(ucp_session_t *session)
{
    ucs_list_remove(&session->resume.node);
    ucs_list_for_each (kept_t, kept, &session->kept, node) {
        ucs_list_remove(&kept->record.node);
        kept->lane_position = UINT64_MAX;
    }
    session->next_resent = &session->kept;
}

void ucp_session_close(ucp_session_t *session)
{
    stop_resending(session);
    while (!ucs_list_empty(&session->kept))
        forget_oldest(session);
    session->link->tap = NULL;
    if (!ucp_session_is_suspended(session))
        free(session);
}

static void move_to(ucp_session_t *session, uct_link_t *next)
{
    uct_link_t *last = session->link;
    session->link = next;
    last->tap = NULL;
    next->owner = last->owner;
    next->acknowledged = last->acknowledged;
    uct_link_tap(next, &session->tap);
    if (!ucp_session_is_suspended(session)) {
        session->resume_header =
            (ucp_resume_t){session->id, session->first_kept, session->received};
        session->resume = (uct_record_t){.id = UCP_RECORD_RESUME,
                                         .header_length = sizeof(session->resume_header),
                                         .header = &session->resume_header,
                                         .sent = was_resent};
        uct_link_post(next, &session->resume);
        ucs_list_for_each (kept_t, kept, &session->kept, node)
            uct_link_post(next, &kept->record);
        session->next_resent = session->kept.next;
    }
    while (!ucs_list_empty(&last->queue))
        uct_link_post(next, container_of(ucs_list_pop(&last->queue), uct_record_t, node));
}

/* Lanes that come up and break, with nothing to show for it, are one outage. */
static bool has_time_left(ucp_session_t *session, uint64_t now, uint64_t patience)
{
    uint64_t progress = session->link->acknowledged + session->received;
    bool owes_nothing = !session->awaits_resume && session->link->acknowledged == session->sent &&
                        ucs_list_empty(&session->link->queue);
    if (progress != session->progress || owes_nothing || !session->outage_began)
        session->outage_began = now;
    session->progress = progress;
    return now - session->outage_began < patience;
}

uct_link_t *ucp_session_suspend(ucp_session_t *session, uint64_t now, uint64_t patience)
{
    uct_link_t *lane = session->link;
    if (ucp_session_is_suspended(session) || lane->outage == UCT_OUTAGE_NONE)
        return NULL;
    uct_link_has_delivered(lane, session->sent); /* for flushes, should no lane be found */
    if (!has_time_left(session, now, patience))
        return NULL;

    /* The peer may have the start of this record, so it can no longer be withdrawn. */
    uct_record_t *first = ucs_list_first(&lane->queue, uct_record_t, node);
    bool cut_off = lane->tx_offset && !ucs_list_empty(&lane->queue) && first->sent != was_resent &&
                   first->id != UCP_RECORD_ACK;
    stop_resending(session);
    if (cut_off)
        keep(session, first, UINT64_MAX);
    if (!session->id)
        return NULL;
    if (cut_off) {
        ucs_list_remove(&first->node);
        session->cut_off = first;
    }
    session->awaits_resume = true;
    uct_link_init(&session->stand_in, &session->no_transport, &lane->peer, lane->device);
    session->stand_in.role = UCT_LANE_STAND_IN;
    session->stand_in.connection = lane->connection;
    lane->handed_over = true;
    move_to(session, &session->stand_in);
    return session->link;
}

void ucp_session_proceed(ucp_session_t *session)
{
    uct_record_t *record = session->cut_off;
    session->cut_off = NULL;
    if (record)
        record->sent(record, UCS_OK);
}

bool ucp_session_is_suspended(const ucp_session_t *session)
{
    return session->link == &session->stand_in;
}

bool ucp_session_is_resuming(const ucp_session_t *session)
{
    return session->awaits_resume;
}

void ucp_session_resume(ucp_session_t *session, uct_link_t *lane)
{
    ucs_assert(ucp_session_is_suspended(session) && session->stand_in.status == UCS_OK);
    ucs_list_remove(&session->stand_in.node);
    move_to(session, lane);
}
