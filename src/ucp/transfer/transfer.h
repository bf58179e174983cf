/* A transfer is one side of a payload that moves in several steps: a rendezvous, or a long put, get
 * or stream send. It moves directly, by a relay, or pipelined through the link.
 *
 * A rendezvous begins with the sender's RTS (ready to send), and the receiver decides:
 *
 *   get        the receiver reads the sender's buffer, and says FIN
 *   put        its CTS (clear to send) has the sender write into its own, and say FIN
 *   both       each claims chunks from a shared word, copies them, and reports its share
 *   fed        as both, but the sender's chunks go through the link: see feed.h
 *   relayed    a side with device memory that the other cannot reach lends buffers that it can
 *   pipelined  its CTS asks for DATA; whatever else fails falls back to this
 *
 * The sender may cancel until the receiver takes the RTS up. A claim word decides that race at
 * once. Without one the receiver does, when it hears CANCEL.
 */
#pragma once

#include "ucp/core/ep.h"
#include "ucp/transfer/feed.h"
#include "ucs/clock.h"
#include "ucs/containers/ids.h"

/* How long the side that copies more cheaply gets, before the other does it. */
#define UCP_STAND_BY_TIME (400 * UCS_MICROSECOND)

/* So that one progress call does not copy for long while records and callbacks wait. */
#define UCP_BYTES_PER_STEP (4 * UCS_MIB)

typedef struct ucp_transfer_worker {
    ucp_poller_t poller;
    ucs_list_t runnable;    /* transfers with copying to do */
    ucs_list_t standing_by; /* those that step in if the peer does not copy, by deadline */
    ucs_ids_t ids;
    ucs_pool_t transfers, chunks;
    unsigned count;
    uint64_t last_loan; /* when a relay last found a buffer free */
} ucp_transfer_worker_t;

typedef struct ucp_transfer_peer {
    ucs_list_t transfers;
    size_t accepted; /* bytes of its messages that are now being received */
    struct ucp_claims *claims;
    ucp_feed_t feed;
    uint64_t one_way_run; /* how long it has streamed device messages, with none back */
    struct {
        char *segment;    /* the peer's staging buffers, once it has lent one */
        unsigned backlog; /* buffers of ours that it has yet to return */
        bool unmappable;  /* one side cannot map the other's */
        bool crowded_out; /* it has been logged that no buffer was free */
    } relay;
} ucp_transfer_peer_t;

extern const ucp_protocol_ops_t ucp_transfer_ops;

typedef enum {
    UCP_TRANSFER_RTS_SENT,
    UCP_TRANSFER_DIRECT,
    UCP_TRANSFER_RELAYED,
    UCP_TRANSFER_PIPELINED,
} ucp_transfer_mode_t;

/* The other side of a relay, as its lender deals with it. */
typedef struct {
    void (*tell)(const ucp_transfer_t *transfer, const ucp_loan_t *loan);
    void (*do_without)(ucp_transfer_t *transfer); /* the relay has failed */
    bool trusting; /* it acts on each loan at once, and waits for no END */
} ucp_borrower_t;

struct ucp_transfer {
    ucs_list_t node; /* among the worker's runnable, or those standing by */
    ucs_list_t peer_node;
    ucp_peer_t *peer;
    ucp_request_t *request;
    void (*step)(ucp_transfer_t *transfer);
    uint64_t id, far_id; /* far_id is zero while the other side has no need to hear of an end */
    size_t length, moved;
    ucp_transfer_mode_t mode;
    ucs_status_t status;
    bool sending, truncated;
    ucp_traffic_t *counter;  /* where it is counted if it succeeds */
    size_t accepted;         /* its part of the peer's */
    unsigned reports_queued; /* see ucp_transfer_report() */
    bool in_bulk;            /* so much is arriving that it would not stay in the cache */

    /* Direct. */
    uct_iface_t *iface;
    bool holds_key;        /* `own_key` is to be released */
    bool may_copy;         /* this side can */
    bool copying;          /* `copy` is in flight */
    bool shared;           /* chunks are claimed from the word */
    bool sender_may_write; /* into our buffer */
    bool unconfirmed;      /* the sender has yet to say that its buffer was still good */
    _Atomic uint64_t *claim;
    uint32_t generation;
    size_t chunk, next_offset;
    size_t own, unreported; /* bytes that this side copied */
    uint64_t far_address;
    uint64_t deadline;

    /* Fed. */
    bool fed, timed;
    uint64_t busy_ns; /* spent on `own` */
    size_t own_directly;
    uint64_t arrivals_seen;

    /* Relayed. */
    ucp_relay_t relay;   /* the kind in use, or that the receiver can fall back to */
    uct_iface_t *lender; /* on the side that lends */
    const ucp_borrower_t *borrower;
    ucs_list_t loans;
    bool relay_failed;

    /* Pipelined. */
    ucs_list_t chunks;
    unsigned chunks_in_flight; /* or loans */
    unsigned staging;          /* of those, on their way out of a device */
    uint8_t record, header_length;
    ucp_meter_t *meter; /* a stream's, which each chunk is charged to */

    /* Not cleared at the start. */
    char header[sizeof(ucp_access_t)];
    uct_segment_t segment;
    uct_copy_t copy;
    uct_key_t key, own_key;
};

/* Reads a record whose header ends in a key. If it is malformed, breaks the link with `fault`. */
static inline bool ucp_take_keyed(uct_link_t *link, const uct_arrival_t *record, void *full,
                                  size_t key_offset, const char *fault)
{
    bool whole = ucp_read_keyed(full, key_offset, record->header, record->header_length);
    if (!whole)
        uct_link_violation(link, fault);
    return whole;
}

/* transfer.c */

/* Takes over the request. If memory ran out, completes it and returns null. */
ucp_transfer_t *ucp_transfer_new(ucp_peer_t *peer, ucp_request_t *request, bool sending);

/* The peer's transfer that a record names, or null if it has ended. */
ucp_transfer_t *ucp_transfer_find(ucp_peer_t *peer, uint64_t id);

/* Has progress run `step`, soon or after a delay. */
void ucp_transfer_schedule(ucp_transfer_t *transfer, void (*step)(ucp_transfer_t *));
void ucp_transfer_stand_by(ucp_transfer_t *transfer, uint64_t delay,
                           void (*step)(ucp_transfer_t *));
unsigned ucp_transfers_progress(ucp_worker_t *worker);

/* Tells the other side something without which it cannot end. A send is complete only once that has
 * been written, and a flush waits until the peer has it. */
void ucp_transfer_report(ucp_transfer_t *transfer, ucp_record_id_t id, const void *header,
                         size_t length);

/* These two free the transfer and complete its request, once nothing uses the buffer any more. */
void ucp_transfer_settle(ucp_transfer_t *transfer);
void ucp_transfer_abort(ucp_transfer_t *transfer, ucs_status_t status);

/* Whether the peer's direct writes stop when the link does, as a NIC's do. */
static inline bool ucp_transfer_ends_with_link(const ucp_transfer_t *transfer)
{
    return uct_transports[transfer->iface->id]->reach == UCT_REACH_NETWORK;
}

/* Returns whether the request is a send that has a transfer. Only an unanswered RTS can end. */
bool ucp_transfer_cancel(ucp_request_t *request);

void ucp_transfer_ended(uct_link_t *link, const uct_arrival_t *record);

/* rendezvous.c */

/* Fills in the RTS for a started send. Returns its size, or zero if the request has failed. */
size_t ucp_rndv_make_rts(ucp_request_t *request, ucp_rts_t *rts, bool small);

/* Receives an RTS that is taken up into the request's buffer, and completes that. */
void ucp_rndv_accept(ucp_peer_t *peer, const ucp_rts_t *rts, ucp_request_t *request);

/* The receiver starts over by the next best means: a relay, and after that the link. */
void ucp_rndv_fall_back(ucp_transfer_t *transfer);

void ucp_rndv_cts_arrived(uct_link_t *link, const uct_arrival_t *record);
void ucp_rndv_declined(uct_link_t *link, const uct_arrival_t *record);

/* claim.c: a word that both sides see holds the RTS's generation, and the next chunk. */

/* Gives the sender's transfer a word, if the link has one free. */
void ucp_claim_open(ucp_transfer_t *transfer);

/* The word that the receiver shares with the sender of an RTS, or null. */
_Atomic uint64_t *ucp_rts_claim(const ucp_peer_t *peer, const ucp_rts_t *rts);

/* Ends the RTS, so that the receiver can neither claim from it nor trust what it has read. */
void ucp_claim_close(ucp_transfer_t *transfer);
bool ucp_claim_is_open(const ucp_transfer_t *transfer);
bool ucp_claim_chunk(ucp_transfer_t *transfer, size_t *offset);

/* Takes all that is left without copying it. Returns how many bytes had been claimed before. */
size_t ucp_claim_rest(ucp_transfer_t *transfer);

/* Ends the sender's RTS and returns true, unless the receiver has taken it up. */
bool ucp_claim_cancel(ucp_transfer_t *transfer);

/* The receiver's side of that race: either only looks, or puts the RTS beyond cancelling. After
 * false it was cancelled, and must be forgotten without a word. */
bool ucp_rts_stands(ucp_peer_t *peer, const ucp_rts_t *rts);
bool ucp_rts_take_up(ucp_peer_t *peer, const ucp_rts_t *rts);

/* direct.c */
void ucp_direct_step(ucp_transfer_t *transfer);
void ucp_direct_peer_copied(ucp_transfer_t *transfer, size_t bytes);
void ucp_direct_fin_arrived(uct_link_t *link, const uct_arrival_t *record);

/* relay.c */

/* Starts lending a transport's buffers. If it has none, a sender tells the receiver so. */
void ucp_relay_lend(ucp_transfer_t *transfer, uct_iface_t *lender);
void ucp_relay_lend_to(ucp_transfer_t *transfer, uct_iface_t *lender,
                       const ucp_borrower_t *borrower);

/* Takes back the buffers that nothing can write to any more. */
void ucp_relay_stop(ucp_transfer_t *transfer);

/* Ends a failed transfer's request, if it only waits for a trusting borrower to return buffers. */
void ucp_relay_release_caller(ucp_transfer_t *transfer);
void ucp_relay_forget(ucp_peer_t *peer);

void ucp_relay_lent(uct_link_t *link, const uct_arrival_t *record);
void ucp_relay_returned(uct_link_t *link, const uct_arrival_t *record);

/* pipeline.c */

void ucp_pipeline_pool_init(ucp_worker_t *worker);

/* Sends the transfer's data as records. The header ends with a position, which rises with each. */
void ucp_pipeline_send(ucp_transfer_t *transfer, ucp_record_id_t id, const void *header,
                       size_t header_length);
void ucp_pipeline_stop(ucp_transfer_t *transfer);

void ucp_data_arrived(uct_link_t *link, const uct_arrival_t *record);
void *ucp_data_place(ucp_peer_t *peer, const uct_arrival_t *record);
