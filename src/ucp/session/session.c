#include "ucp/session/session.h"

#include "ucs/log/assert.h"
#include "ucs/log/log.h"

#include <inttypes.h>
#include <stdlib.h>

/* The receiver acknowledges once this much has gathered, counting each record as at least the
 * least. One that replies to each record waits longer, as an acknowledgement delays the reply. */
#define ACKNOWLEDGED_EVERY      (512 * UCS_KIB)
#define ACKNOWLEDGED_IN_REPLIES (2 * UCS_MIB)
#define RECORD_COST             512

/* When the sessions keep too much though their lanes have been asked, they are asked again once
 * they keep this much more. */
#define TRIM_STEP (16 * UCS_MIB)

/* A worker that other peers keep busy never has time to spare. */
enum {
    POLLS_OWING_MAX = 32
};

struct ucp_session {
    uct_tap_t tap;
    uct_link_t *link; /* the lane, or the stand-in */
    uint64_t id;
    ucp_sessions_t *all;
    ucs_list_t node;

    /* Records on this lane are the kept ones, and then the borrowed ones from `uncopied` on. */
    uint64_t sent, next_to_write; /* the second is lower while the lane repeats */
    ucp_kept_t kept;
    ucs_list_t borrowed, *uncopied;
    unsigned polls_owing; /* since the last acknowledgement */

    uint64_t received;     /* whole */
    uint64_t next_on_lane; /* lower while the lane repeats what we have */
    size_t unacknowledged; /* bytes */
    uint64_t sent_before;  /* `sent`, when the last record arrived */
    size_t body_length;    /* of the record that has begun to arrive, or zero */
    char *body;            /* where that goes */
    bool in_pieces;

    bool awaits_resume;              /* from the peer, which until then may be in another session */
    uint64_t outage_began, progress; /* when the last lane broke */
    uct_record_t resume;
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

/* Sending. */

static bool is_counted(const uct_record_t *record)
{
    return record->id != UCP_RECORD_ACK && record->id != UCP_RECORD_RESUME;
}

static UCS_OUT_OF_LINE void run_out_of_memory(ucp_session_t *session)
{
    if (session->id)
        ucs_error("out of memory to keep what was sent to worker %016" PRIx64,
                  session->link->peer.worker);
    uct_link_break(session->link, UCS_ERR_NO_MEMORY);
    session->id = 0; /* it has a gap, so it cannot go on */
}

/* The peer reads a lane to its end before it takes the next, so it will have these records. */
static uint64_t acknowledged_by_lane(uct_tap_t *tap)
{
    ucp_session_t *session = session_of(tap);
    uct_link_t *lane = session->link;
    if (session->awaits_resume)
        return lane->acknowledged;
    return ucp_kept_delivered(&session->kept, lane->iface->ops.lane.acknowledged(lane));
}

static void trim(ucp_session_t *session)
{
    uct_link_has_delivered(session->link, session->sent);
    ucp_kept_forget_before(&session->kept, session->link->acknowledged);
}

static UCS_OUT_OF_LINE void trim_all(ucp_sessions_t *all)
{
    ucs_list_for_each (ucp_session_t, session, &all->sessions, node)
        trim(session);
    all->trimmed_to = all->pages.bytes_in_use;
}

static void keep(ucp_session_t *session, const uct_record_t *record, uint64_t lane_position)
{
    ucp_sessions_t *all = session->all;
    all->trimmed_to = ucs_min(all->trimmed_to, all->pages.bytes_in_use);
    if (unlikely(all->pages.bytes_in_use >
                 ucs_max(UCP_WORKER_KEPT_MAX, all->trimmed_to + TRIM_STEP)))
        trim_all(all);
    else if (unlikely(session->kept.bytes > UCP_SESSION_KEPT_MAX))
        trim(session);
    if (unlikely(!session->id || !ucp_kept_add(&session->kept, record, lane_position)))
        run_out_of_memory(session);
}

UCS_HOT_INLINE void count_written(ucp_session_t *session, const uct_record_t *record)
{
    uct_nic_t *nic = session->link->nic;
    size_t length = record->header_length + record->body_length;
    nic->bytes += length;
    if (unlikely(session->next_to_write++ < session->sent))
        nic->resent += length;
    else
        session->sent++;
}

/* A long record that was queued is not copied at once. Its owner has a request for it, and waits a
 * little longer: while the sender is busy, the acknowledgement mostly comes first. */

static bool has_uncopied(const ucp_session_t *session)
{
    return session->uncopied != &session->borrowed;
}

static void copy_one(ucp_session_t *session)
{
    keep(session, container_of(session->uncopied, uct_record_t, node),
         *session->link->lane_written);
    session->uncopied = session->uncopied->next;
}

static void copy_all(ucp_session_t *session)
{
    while (unlikely(has_uncopied(session)))
        copy_one(session);
}

static bool borrows(uct_tap_t *tap, uct_record_t *record)
{
    ucp_session_t *session = session_of(tap);
    if (!is_counted(record))
        return false;
    count_written(session, record);
    record->is_borrowed = true;
    ucs_list_append(&session->borrowed, &record->node);
    if (!has_uncopied(session))
        session->uncopied = &record->node;
    tap->owes_records = true;
    return true;
}

static void release(uct_tap_t *tap, uct_record_t *record)
{
    copy_all(session_of(tap));
    record->is_borrowed = false;
    ucs_list_remove(&record->node);
}

static unsigned give_back(uct_tap_t *tap, bool is_idle)
{
    ucp_session_t *session = session_of(tap);
    if (++session->polls_owing > POLLS_OWING_MAX)
        copy_all(session);
    else if (is_idle && has_uncopied(session))
        copy_one(session);
    if (!has_uncopied(session))
        session->polls_owing = 0;
    unsigned count = 0;
    for (; session->borrowed.next != session->uncopied; count++) {
        uct_record_t *record = container_of(ucs_list_pop(&session->borrowed), uct_record_t, node);
        record->is_borrowed = false;
        record->sent(record, UCS_OK);
    }
    tap->owes_records = has_uncopied(session);
    return count;
}

void ucp_session_give_back_all(ucp_session_t *session)
{
    copy_all(session);
    give_back(&session->tap, false);
}

static UCS_OUT_OF_LINE void keep_after_borrowed(ucp_session_t *session, const uct_record_t *record,
                                                uint64_t lane_position)
{
    copy_all(session);
    keep(session, record, lane_position);
}

static void wrote(uct_tap_t *tap, const uct_record_t *record, uint64_t lane_position)
{
    ucp_session_t *session = session_of(tap);
    if (unlikely(!is_counted(record)))
        return;
    count_written(session, record);
    if (unlikely(has_uncopied(session) ||
                 !ucp_kept_add_short(&session->kept, record, lane_position)))
        keep_after_borrowed(session, record, lane_position);
}

/* Receiving. */

static void take_ack(ucp_session_t *session, uint64_t count)
{
    if (count > session->sent) {
        uct_link_violation(session->link, "an acknowledgement of records that were never sent");
        return;
    }
    session->link->acknowledged = ucs_max(session->link->acknowledged, count);
    session->polls_owing = 0;
    ucp_kept_t *kept = &session->kept;
    ucp_kept_forget_before(kept, count);
    uint64_t number = kept->end.number;
    for (; number < count && has_uncopied(session); number++)
        session->uncopied = session->uncopied->next;
    if (number > kept->end.number)
        ucp_kept_clear(kept, number);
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

static void acknowledge_if_due(ucp_session_t *session, size_t length)
{
    size_t due =
        session->sent == session->sent_before ? ACKNOWLEDGED_EVERY : ACKNOWLEDGED_IN_REPLIES;
    session->sent_before = session->sent;
    if ((session->unacknowledged += ucs_max(length, RECORD_COST)) < due)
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

static UCS_OUT_OF_LINE void deliver_other(ucp_session_t *session, unsigned id,
                                          const uct_arrival_t *record)
{
    if (id == UCP_RECORD_RESUME && record->header_length == sizeof(ucp_resume_t)) {
        take_resume(session, record->header);
    } else if (id == UCP_RECORD_ACK && record->header_length == sizeof(uint64_t) &&
               !session->awaits_resume) {
        take_ack(session, ucp_read_word(record->header));
    } else if (!is_new(session, id, record)) {
        session->next_on_lane++;
    } else { /* the last lane broke off in it */
        uct_link_begin(session->link, id, record);
        uct_link_continue(session->link, record->body, record->body_length);
    }
}

static void deliver(uct_tap_t *tap, unsigned id, const uct_arrival_t *record)
{
    ucp_session_t *session = session_of(tap);
    const uct_handler_t *handlers = upcalls_of(session)->handlers;
    if (unlikely(session->awaits_resume || session->next_on_lane < session->received ||
                 session->body_length || !uct_handlers_admit(handlers, id, record))) {
        deliver_other(session, id, record);
        return;
    }
    session->next_on_lane = ++session->received;
    acknowledge_if_due(session, record->body_length);
    handlers[id].receive(session->link, record);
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

ucp_session_t *ucp_session_open(ucp_sessions_t *all, uct_link_t *lane)
{
    ucp_session_t *session = malloc(sizeof(*session));
    if (!session)
        return NULL;
    *session =
        (ucp_session_t){.tap = {&session->sent, wrote, acknowledged_by_lane, deliver, body_begins,
                                body_ends, borrows, .release = release, .give_back = give_back},
                        .link = lane,
                        .id = lane->token,
                        .all = all,
                        .kept.pages = &all->pages,
                        .uncopied = &session->borrowed,
                        .no_transport = {.worker = lane->iface->worker,
                                         .id = lane->iface->id,
                                         .ops.lane = {.disconnect = free_with_session,
                                                      .backlog = do_nothing,
                                                      .drain = do_nothing,
                                                      .halt = do_nothing,
                                                      .lingering = never}}};
    ucs_list_init(&session->borrowed);
    ucs_list_append(&all->sessions, &session->node);
    ucs_list_init(&session->resume.node);
    uct_link_tap(lane, &session->tap);
    return session;
}

void ucp_session_close(ucp_session_t *session)
{
    ucp_session_give_back_all(session);
    ucs_list_remove(&session->resume.node);
    ucs_list_remove(&session->node);
    ucp_kept_clear(&session->kept, 0);
    session->link->tap = NULL;
    if (!ucp_session_is_suspended(session))
        free(session);
}

static void resume_sent(uct_record_t *record, ucs_status_t status)
{
}

/* The kept records are queued, and kept anew as they are written. */
static void post_again(ucp_session_t *session, uct_link_t *lane)
{
    ucp_kept_t *kept = &session->kept;
    uint64_t first = session->next_to_write = kept->oldest.number;
    session->resume_header = (ucp_resume_t){session->id, first, session->received};
    session->resume = (uct_record_t){.id = UCP_RECORD_RESUME,
                                     .header_length = sizeof(session->resume_header),
                                     .header = &session->resume_header,
                                     .sent = resume_sent};
    uct_link_post(lane, &session->resume);
    while (kept->oldest.number < kept->end.number && session->id) {
        uct_record_t *record = ucp_kept_take(kept);
        if (record)
            uct_link_post(lane, record);
        else
            run_out_of_memory(session);
    }
    ucp_kept_clear(kept, first);
}

static void move_to(ucp_session_t *session, uct_link_t *next)
{
    uct_link_t *last = session->link;
    session->link = next;
    last->tap = NULL;
    next->owner = last->owner;
    next->acknowledged = last->acknowledged;
    uct_link_tap(next, &session->tap);
    if (!ucp_session_is_suspended(session))
        post_again(session, next);
    while (!ucs_list_empty(&last->queue))
        uct_link_post(next, container_of(ucs_list_pop(&last->queue), uct_record_t, node));
}

/* The peer's worker may not have looked since the lane began, but its kernel or NIC has it all. */
static bool has_delivered_all(ucp_session_t *session)
{
    uct_link_t *lane = session->link;
    return ucs_list_empty(&lane->queue) &&
           ((!session->awaits_resume && lane->acknowledged == session->sent) ||
            lane->iface->ops.lane.acknowledged(lane) == *lane->lane_written);
}

/* Lanes that come up and break, with nothing to show for it, are one outage. */
static bool has_time_left(ucp_session_t *session, uint64_t now, uint64_t patience)
{
    uint64_t progress = session->link->acknowledged + session->received;
    if (progress != session->progress || has_delivered_all(session) || !session->outage_began)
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
    bool cut_off = lane->tx_offset && !ucs_list_empty(&lane->queue) && is_counted(first);
    ucs_list_remove(&session->resume.node);
    copy_all(session);
    if (cut_off)
        wrote(&session->tap, first, UINT64_MAX);
    if (!session->id)
        return NULL;
    if (cut_off) {
        ucs_list_remove(&first->node);
        ucs_list_append(&session->borrowed, &first->node);
        first->is_borrowed = true;
    }
    session->awaits_resume = true;
    uct_link_init(&session->stand_in, &session->no_transport, &lane->peer, lane->device);
    session->stand_in.role = UCT_LANE_STAND_IN;
    session->stand_in.connection = lane->connection;
    lane->handed_over = true;
    move_to(session, &session->stand_in);
    return session->link;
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
