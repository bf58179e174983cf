/* A link is the ordered, reliable stream of records between two workers. A record is a small
 * header and a body of any length. This is the part that all link transports share: try to write
 * at once, and queue only the rest. */
#pragma once

#include "uct/pager.h"
#include "uct/transport.h"

#include <stdatomic.h>

enum {
    UCT_RECORD_IDS = 48,
    UCT_HEADER_MAX = 8192 + 256,
    UCT_CLAIM_WORDS = 512,
    /* Added to an id: nothing will prompt the sender to call progress, so do not wait to batch. */
    UCT_RECORD_URGENT = 0x80,
    /* Also added: the peer may exit on reading this, so find out unasked whether it has arrived. */
    UCT_RECORD_LAST_WORD = 0x40,
    /* Also added: it asks work of the peer's worker, though its application may want nothing.
     * An urgent record does too. */
    UCT_RECORD_WORK = 0x100,
    /* Also added: that work is on a message, so an aloof peer is not woken for it (pager.h). */
    UCT_RECORD_PATIENT = 0x200,
    UCT_RECORD_HINTS =
        UCT_RECORD_URGENT | UCT_RECORD_LAST_WORD | UCT_RECORD_WORK | UCT_RECORD_PATIENT,
};

/* A queued record. Its header and body stay valid until `sent` runs. */
typedef struct uct_record {
    ucs_list_t node;
    uint8_t id;
    bool is_borrowed; /* by the tap; it has been written */
    uint16_t header_length;
    const void *header;
    const void *body;
    size_t body_length;
    void (*sent)(struct uct_record *record, ucs_status_t status);
} uct_record_t;

/* A record as it arrives. The pointers are valid during the upcall, and may be unaligned. */
typedef struct {
    const void *header;
    size_t header_length;
    const void *body;
    size_t body_length;
} uct_arrival_t;

/* What the protocol layer does with records of one id. */
typedef struct {
    size_t header_min;
    void (*receive)(uct_link_t *link, const uct_arrival_t *record);
} uct_handler_t;

/* Stands between a link and the protocols, and sees every record in both directions. It gives
 * positions in the output a unit of its own. */
typedef struct uct_tap {
    const uint64_t *written;
    void (*wrote)(struct uct_tap *tap, const uct_record_t *record, uint64_t lane_position);
    uint64_t (*acknowledged)(struct uct_tap *tap);
    void (*deliver)(struct uct_tap *tap, unsigned id, const uct_arrival_t *record);
    void *(*body_begins)(struct uct_tap *tap, unsigned id, const uct_arrival_t *record);
    void (*body_ends)(struct uct_tap *tap);

    /* In the place of wrote(), a transport may offer it a record that has left the queue. While it
     * then `owes_records`, progress must have it complete them, and say if there is time to spare.
     */
    bool (*borrows)(struct uct_tap *tap, uct_record_t *record);
    unsigned (*give_back)(struct uct_tap *tap, bool is_idle);
    void (*release)(struct uct_tap *tap, uct_record_t *record); /* without completing it */
    bool owes_records;
} uct_tap_t;

/* Whether a link that has broken may be replaced. */
typedef enum {
    UCT_OUTAGE_NONE,       /* no: the peer has gone, or one of the workers is at fault */
    UCT_OUTAGE_CONNECTION, /* at once or never, as when it was reset */
    UCT_OUTAGE_PATH,       /* perhaps only after a while */
} uct_outage_t;

/* One of a worker's network interfaces or RDMA ports, and what its lanes have done. */
typedef struct {
    uct_transport_id_t transport;
    char device[UCT_DEVICE_NAME_MAX];
    uint64_t opened, lost;  /* these and the above are under the service lock */
    uint64_t bytes, resent; /* the worker's; the second is part of the first */
} uct_nic_t;

typedef bool uct_write_t(uct_link_t *link, unsigned id, const void *header, size_t header_length,
                         const void *body, size_t body_length);

struct uct_link {
    /* Writes as much of a record as fits, going on from tx_offset. Returns true if that was all of
     * it, and leaves tx_offset zero. Errors surface later, through uct_link_break(). */
    uct_write_t *write;
    ucs_list_t queue;
    size_t tx_offset; /* not zero while a record is half written */

    /* Positions in the output, in units of the transport's choice. Both only rise. */
    const uint64_t *written;
    uint64_t acknowledged; /* as far as is known */

    void *owner; /* the protocol layer's */
    const uct_handler_t *handlers;
    ucs_status_t status;

    /* The body that is arriving in pieces. A null cursor discards the rest. */
    char *rx_cursor;
    size_t rx_remaining;
    bool rx_in_bulk;   /* whoever places the body may ask that it bypass the cache */
    bool rx_in_pieces; /* or, with no cursor, that body_piece() get it as it comes */

    /* Words that both sides can update atomically, or null. Each side hands out its own. */
    _Atomic uint64_t *own_claims, *peer_claims;

    const uct_presence_t *peer_presence; /* if it can be seen from here */

    uct_iface_t *iface;
    uct_identity_t peer;
    int lifeline; /* a socket that hangs up when the peer has gone, or -1 */

    /* From the connector. */
    uct_lane_role_t role;
    bool initiator;
    uint64_t connection;
    unsigned lane;  /* its number in the connection */
    uint64_t token; /* not zero if it can be replaced; both ends have the same */
    uct_nic_t *nic;

    /* Once it has broken. */
    uct_outage_t outage;
    const char *cause;   /* in words, which must last */
    uint64_t round_trip; /* if the transport knows it */
    bool never_worked;   /* so that its like is not the first to be tried next */
    bool handed_over;    /* its session goes on without it */

    /* With a tap, the transport's own `write` and `written` are here. */
    uct_tap_t *tap;
    uct_write_t *lane_write;
    const uint64_t *lane_written;

    char device[UCT_DEVICE_NAME_MAX];
    ucs_list_t node; /* in the worker's live or broken links */
};

/* For protocols. */

/* Returns true if the record is written, so that its buffers are free. Otherwise part of it may
 * be: the caller must at once uct_link_post() the same record, or uct_link_back_out(). */
UCS_HOT_INLINE bool uct_link_try(uct_link_t *link, unsigned id, const void *header,
                                 size_t header_length, const void *body, size_t body_length)
{
    return likely(ucs_list_empty(&link->queue)) &&
           link->write(link, id, header, header_length, body, body_length);
}

/* Whether the lane's write_gathered() may be tried, in the place of uct_link_try(). */
static inline bool uct_link_may_gather(const uct_link_t *link)
{
    return link->iface->ops.lane.write_gathered && ucs_list_empty(&link->queue) && !link->tap &&
           link->status == UCS_OK;
}

void uct_link_post(uct_link_t *link, uct_record_t *record);

/* Gives up on a record that uct_link_try() refused. Returns false if it had begun, in which case
 * a copy of it is sent all the same. */
bool uct_link_back_out(uct_link_t *link, const uct_record_t *record);

/* Writes the record or queues a copy. If memory runs out, the link breaks. */
void uct_link_send(uct_link_t *link, unsigned id, const void *header, size_t header_length,
                   const void *body, size_t body_length);

static inline bool uct_link_has_begun(const uct_link_t *link, const uct_record_t *posted)
{
    return posted->is_borrowed || (link->tx_offset && link->queue.next == &posted->node);
}

/* Takes a posted record back without calling `sent`. Returns false if it had begun, as above. */
bool uct_link_withdraw(uct_link_t *link, uct_record_t *record);

/* Whether the peer has all that was written before a position. It may take a system call. */
bool uct_link_has_delivered(uct_link_t *link, uint64_t position);

/* Asks the kernel, which knows of a local peer's death before progress has heard. */
bool uct_link_peer_is_gone(const uct_link_t *link);

/* Then only an answer shows that the peer lives. */
static inline bool uct_link_lacks_lifeline(const uct_link_t *link)
{
    return link->lifeline < 0 && uct_transports[link->iface->id]->connects_through;
}

void uct_link_tap(uct_link_t *link, uct_tap_t *tap);

/* From now on, any record that comes is a violation. */
void uct_link_take_nothing(uct_link_t *link);

/* Copies a record, with its header and body side by side in `bytes`. */
void uct_record_copy(uct_record_t *copy, const uct_record_t *record, char *bytes,
                     void (*sent)(uct_record_t *, ucs_status_t));

/* Stops the link. Its owner is told at the end of the next progress call. */
void uct_link_break(uct_link_t *link, ucs_status_t status);

/* Logs that the peer broke the protocol, and breaks the link. */
void uct_link_violation(uct_link_t *link, const char *what);

/* For transports. */

void uct_link_init(uct_link_t *link, uct_iface_t *iface, const uct_identity_t *peer,
                   const char *device);

/* Breaks a link through the fault of neither worker. */
void uct_link_lose(uct_link_t *link, ucs_status_t status, uct_outage_t outage, const char *cause);

/* Writes queued records one by one, and returns how many it finished. */
unsigned uct_link_flush(uct_link_t *link);

/* Removes the first queued record, which is written, and completes it. */
void uct_link_retire(uct_link_t *link, ucs_status_t status);

/* For one that writes queued records other than by `write`: call it as each has left the queue.
 * Returns whether the record can be completed now. */
static inline bool uct_link_wrote(uct_link_t *link, uct_record_t *record)
{
    uct_tap_t *tap = link->tap;
    if (!tap)
        return true;
    /* A shorter one is copied sooner than it would be kept track of, but must keep its place. */
    if (unlikely(record->body_length >= 16 * UCS_KIB || tap->owes_records) &&
        tap->borrows(tap, record))
        return false;
    tap->wrote(tap, record, *link->lane_written);
    return true;
}

static inline bool uct_link_is_owed_records(const uct_link_t *link)
{
    return link->tap && link->tap->owes_records;
}

UCS_HOT_INLINE bool uct_handlers_admit(const uct_handler_t *handlers, unsigned id,
                                       const uct_arrival_t *record)
{
    return id < UCT_RECORD_IDS && handlers[id].receive &&
           record->header_length >= handlers[id].header_min;
}

/* For a record that no handler admits. A tapped link has no handlers. */
void uct_link_divert(uct_link_t *link, unsigned id, const uct_arrival_t *record);

/* Hands up a record that has arrived whole. */
UCS_HOT_INLINE void uct_link_deliver(uct_link_t *link, unsigned id, const uct_arrival_t *record)
{
    if (likely(uct_handlers_admit(link->handlers, id, record)))
        link->handlers[id].receive(link, record);
    else
        uct_link_divert(link, id, record);
}

/* Starts a record whose body is yet to come, in pieces. */
void uct_link_begin(uct_link_t *link, unsigned id, const uct_arrival_t *record);

/* Puts the next piece in its place, without yet counting it. */
void uct_link_fill(uct_link_t *link, const void *data, size_t length);

/* Takes the next piece. With null `data` it is in its place already. */
void uct_link_continue(uct_link_t *link, const void *data, size_t length);
