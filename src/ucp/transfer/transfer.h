/* The engine that moves bulk data. A transfer is one side of a rendezvous, a put, a get or a long
 * stream write: a request's data, a direction and a plan (ucp_plan_t).
 *
 * The plan says which side begins chunks, and how it moves them. Each chunk passes three stages,
 * and skips those that it has no use for (see chunk.h). Either side ends when it knows that all
 * bytes have moved: by its own chunks, by DATA that it received, or by the other's FIN.
 *
 * The engine does not choose plans. When one is refused, the transfer's `kind` takes the next. */
#pragma once

#include "ucp/core/ep.h"
#include "ucp/core/plan.h"
#include "ucp/transfer/line.h"
#include "ucs/clock.h"
#include "ucs/containers/ids.h"

/* How long the side that copies more cheaply gets, before the other does it. */
#define UCP_STAND_BY_TIME (400 * UCS_MICROSECOND)

/* The most that one call copies, and that a transfer copies before others have their turn. Messages
 * take shorter steps (UCP_STEP). */
#define UCP_BYTES_PER_STEP (4 * UCS_MIB)

typedef struct ucp_chunk ucp_chunk_t;

/* What a rendezvous, an access and a stream each do in their own way. */
typedef struct {
    /* Gives a chunk that goes through the link its record's id and header. */
    ucs_status_t (*label)(ucp_chunk_t *chunk);

    /* Runs around each copy with the peer's key. An error ends the transfer. */
    ucs_status_t (*check_key)(ucp_transfer_t *transfer);

    /* This side cannot follow the plan, and has no chunk in flight. All before `next` has moved. */
    void (*refused)(ucp_transfer_t *transfer);
} ucp_transfer_kind_t;

typedef enum {
    UCP_TRANSFER_MOVING,     /* or waiting for the peer to, or for a plan */
    UCP_TRANSFER_REFUSED,    /* the plan has failed, and its last chunks are ending */
    UCP_TRANSFER_REPLANNED,  /* a new plan waits for the old one's last chunks */
    UCP_TRANSFER_CONFIRMING, /* all is read; the sender must say that its buffer was still good */
    UCP_TRANSFER_FAILED,     /* it waits until nothing uses its buffers */
} ucp_transfer_state_t;

/* A word in memory that both sides see. See claim.c. */
typedef struct {
    _Atomic uint64_t *word;
    uint32_t generation;
    uint32_t taken; /* chunks, by this side */
    bool is_ours;   /* to close */
} ucp_claim_t;

/* How long the sender took over its share, if it could have gone either way. See ring_copy.c. */
typedef struct {
    bool timed, by_ring;
    size_t ring_bytes;
    uint64_t busy_ns;
    uint64_t arrivals_seen; /* the receiver's */
} ucp_trial_t;

struct ucp_transfer {
    ucs_list_t node; /* among the worker's runnable or those standing by, or in a line */
    ucs_list_t peer_node;
    ucs_list_t chunks; /* in flight */
    ucp_peer_t *peer;
    ucp_request_t *request; /* null once a failed transfer has no more use for its buffer */
    const ucp_transfer_kind_t *kind;
    uint64_t id, far_id; /* far_id is zero while the other side has no need to hear from us */
    uint64_t deadline;   /* while it stands by */

    ucp_plan_t plan;
    uint8_t state;
    uint8_t protocol;    /* the ucp_protocol_t that it counts as, or UCP_PROTOCOLS */
    ucs_status_t status; /* why it failed, or why the plan was refused */
    bool sending;
    bool is_message;     /* and not a put, a get or a stream's */
    bool wrote;          /* to the link, so a flush must wait until the peer has that */
    bool peer_may_write; /* into our buffer */
    bool holds_key;      /* `own_key` is to be released */
    bool would_cancel;   /* and has told the peer */
    unsigned chunk_count;

    size_t length;
    size_t next;  /* where our next chunk begins, unless it is claimed; the length if none */
    size_t moved; /* by both sides */
    size_t own, unreported; /* by this side */

    ucp_facts_t facts;    /* of the side that plans */
    ucp_credit_t *credit; /* that its chunks spend, if any */
    ucp_claim_t claim;
    ucp_trial_t trial;
    uct_iface_t *copier;
    uint64_t far_address; /* zero while it has no key */

    /* Not cleared at the start. */
    uct_key_t far_key, own_key;
};

/* For one peer. Zeroed, it has yet to try either way. See ring_copy.c. */
typedef struct {
    uint32_t cost[2]; /* nanoseconds a KiB, directly and by the ring */
    uint16_t bursts_to_trial, trial_gap;
    bool prefers_ring, burst_by_ring;
    /* A burst goes one way, or each would hold up the other. It lasts until its newest transfer
     * ends, as an older one may never be matched. */
    uint64_t newest;
    uint64_t turn;          /* the transfer that has the ring */
    uint64_t stalled_since; /* zero while the ring has room */
    uint64_t arrivals;      /* of the peer's chunks */
} ucp_ring_copy_t;

typedef struct ucp_transfer_worker {
    ucp_poller_t poller;
    ucs_list_t runnable;    /* transfers with chunks to begin */
    ucs_list_t standing_by; /* those that will have some later, by deadline */
    ucs_list_t packing;     /* those whose next chunk only the application can pack */
    ucs_list_t striping;    /* peers' stripe lanes that may have something to send */
    ucs_list_t lines;       /* that are to be looked at */
    ucp_line_t for_host_buffers, for_device_buffers;
    unsigned stripe_lanes; /* that we have opened */
    ucs_ids_t ids;
    ucs_pool_t transfers, chunks;
    unsigned count, sending;
    unsigned exchanging; /* not zero while transfers in both directions overlap, or lately did */
    uint64_t buffer_found_at; /* when a staging buffer for a peer was last free */
    unsigned short_steps;     /* that are to come */
    bool has_stepped;         /* the last progress call copied all that it may */
} ucp_transfer_worker_t;

typedef struct ucp_transfer_peer {
    ucs_list_t transfers;
    unsigned sending;   /* of those */
    size_t accepted;    /* bytes of its messages that are now being received */
    size_t arriving_at; /* the offset of the DATA that is being scattered */
    struct ucp_claims *claims;
    uint64_t eager_sent; /* to it, when a step was last chosen */
    ucp_ring_copy_t ring_copy;
    struct ucp_outbound_stripes *outbound;
    struct ucp_inbound_stripes *inbound;
    struct {
        uint64_t since;
        size_t bytes;         /* that could have been */
        uint64_t last_number; /* these two outlast `outbound` */
        uint32_t last_serial;
    } striped;
    uint64_t one_way_run; /* how long it has streamed device messages, with none back */
    struct {
        char *segment;    /* the peer's buffers, once it has offered one */
        unsigned backlog; /* buffers of ours that it has */
        size_t packed;    /* bytes in ours that wait for its link */
        ucp_line_t line;  /* of those that would add to too many */
        bool unmappable;  /* one side cannot map the other's */
        bool crowded_out; /* it has been logged that no buffer was free */
    } staging;
} ucp_transfer_peer_t;

extern const ucp_protocol_ops_t ucp_transfer_ops;

static inline ucp_move_t ucp_transfer_move(const ucp_transfer_t *transfer)
{
    return transfer->sending ? transfer->plan.sender : transfer->plan.receiver;
}

/* Whether chunks are taken from the claim word. */
static inline bool ucp_transfer_is_shared(const ucp_transfer_t *transfer)
{
    return transfer->claim.word && transfer->plan.tier == UCP_TIER_DIRECT && transfer->plan.sender;
}

/* Whether the peer's direct writes stop when the link does, as a NIC's do. */
static inline bool ucp_transfer_ends_with_link(const ucp_transfer_t *transfer)
{
    return uct_transports[transfer->copier->id]->reach == UCT_REACH_NETWORK;
}

static inline void ucp_transfer_page(const ucp_transfer_t *transfer)
{
    uct_pager_t *pager = &transfer->peer->worker->uct.pager;
    transfer->is_message ? uct_pager_hint(pager) : uct_pager_alert(pager);
}

/* The id of a record that the transfer sends. */
static inline unsigned ucp_transfer_record(const ucp_transfer_t *transfer, unsigned id)
{
    return transfer->is_message ? id | UCT_RECORD_PATIENT : id;
}

/* Copying all of a key is several times faster than copying a part of unknown length. */
static inline void ucp_key_copy(uct_key_t *to, const uct_key_t *from)
{
    if (from->length)
        *to = *from;
    else
        memcpy(to, from, offsetof(uct_key_t, bytes));
}

/* transfer.c: life and death. */

/* Takes over the request. If memory ran out, completes it and returns null. */
ucp_transfer_t *ucp_transfer_new(ucp_peer_t *peer, ucp_request_t *request, bool sending,
                                 const ucp_transfer_kind_t *kind, ucp_protocol_t protocol);

/* The same for a message, whose rendezvous gives it its kind. */
ucp_transfer_t *ucp_transfer_new_message(ucp_peer_t *peer, ucp_request_t *request, bool sending);

/* The peer's transfer that a record names, or null if it has ended. */
ucp_transfer_t *ucp_transfer_find(ucp_peer_t *peer, uint64_t id);

/* Takes a plan for the bytes from `offset` on. Its chunks begin once the transfer is run. */
void ucp_transfer_plan(ucp_transfer_t *transfer, ucp_plan_t plan, size_t offset);

/* Acts on what has changed: reports to the peer, takes the next plan, or ends the transfer and its
 * request. So the caller must not touch the transfer afterwards. */
void ucp_transfer_settle(ucp_transfer_t *transfer);

/* These two mark the transfer or its plan as failed, and leave the settling to the caller. */
void ucp_transfer_fail(ucp_transfer_t *transfer, ucs_status_t status);
void ucp_transfer_refuse(ucp_transfer_t *transfer, ucs_status_t status);

static inline void ucp_transfer_abort(ucp_transfer_t *transfer, ucs_status_t status)
{
    ucp_transfer_fail(transfer, status);
    ucp_transfer_settle(transfer);
}

/* Tells the peer of the chunks that it cannot have seen move. */
void ucp_transfer_report(ucp_transfer_t *transfer);

/* Returns whether the request is a send that has a transfer. Only an unanswered RTS can end. */
bool ucp_transfer_cancel(ucp_request_t *request);

/* engine.c: beginning chunks. */

/* Begins what chunks it can now, and settles. Returns about how many bytes the CPU copied. */
size_t ucp_transfer_run(ucp_transfer_t *transfer);

/* For one that has just taken a plan. */
void ucp_transfer_begin_gently(const ucp_transfer_t *transfer);

/* Has progress run it, soon or after a delay. */
void ucp_transfer_schedule(ucp_transfer_t *transfer);
void ucp_transfer_stand_by(ucp_transfer_t *transfer, uint64_t delay);
unsigned ucp_transfers_progress(ucp_worker_t *worker);
unsigned ucp_stripes_progress(ucp_worker_t *worker);

/* arrivals.c: what the other side of a transfer says. */

/* The transfer that some data is for, or null if it has ended or the data does not fit it. */
ucp_transfer_t *ucp_data_destination(ucp_peer_t *peer, ucp_data_header_t header, size_t length);
void ucp_data_arrived(uct_link_t *link, const uct_arrival_t *record);
void *ucp_data_place(ucp_peer_t *peer, const uct_arrival_t *record);
void ucp_buffer_offered(uct_link_t *link, const uct_arrival_t *record);
void ucp_buffer_returned(uct_link_t *link, const uct_arrival_t *record);
void ucp_fin_arrived(uct_link_t *link, const uct_arrival_t *record);
void ucp_end_arrived(uct_link_t *link, const uct_arrival_t *record);

/* claim.c */

/* Gives the transfer a word of ours, if the link has one free. */
void ucp_claim_open(ucp_transfer_t *transfer);

/* The word that the receiver shares with the sender of an RTS, if there is one. */
_Atomic uint64_t *ucp_rts_word(const ucp_peer_t *peer, const ucp_rts_t *rts);

/* Ends the RTS, so that the receiver can neither claim from it nor trust what it has read. */
void ucp_claim_close(ucp_transfer_t *transfer);
bool ucp_claim_is_open(const ucp_claim_t *claim);
bool ucp_claim_is_untouched(const ucp_claim_t *claim);

/* Takes up to so many in a row: the sender from the front, and the receiver from the back. Returns
 * their length, or zero if none is left. */
size_t ucp_claim_chunks(ucp_transfer_t *transfer, size_t wanted, size_t *offset);

/* The receiver takes all that is left without copying it. Returns how many bytes had been claimed
 * before. */
size_t ucp_claim_rest(ucp_transfer_t *transfer);

/* Ends the sender's RTS and returns true, unless the receiver has taken it up. */
bool ucp_claim_cancel(ucp_transfer_t *transfer);

/* The receiver's side of that race: either only looks, or puts the RTS beyond cancelling. After
 * false it was cancelled, and must be forgotten without a word. */
bool ucp_rts_stands(ucp_peer_t *peer, const ucp_rts_t *rts);
bool ucp_rts_take_up(ucp_peer_t *peer, const ucp_rts_t *rts);

/* ring_copy.c */

/* Whether the sender offers to go by the ring. If either way is possible, it times the transfer. */
bool ucp_ring_copy_choose(ucp_transfer_t *transfer);
void ucp_ring_copy_learn(const ucp_transfer_t *transfer);

/* Whether the sender may claim a chunk now. It turns to the copier if the receiver seems away. */
bool ucp_ring_copy_admits(ucp_transfer_t *transfer);

/* How long the receiver leaves the copying to the sender: at first, or again. Zero to step in. */
uint64_t ucp_ring_copy_patience(ucp_transfer_t *transfer, bool at_first);
