/* How a protocol joins the core, which includes none. api/protocols.c lists them. */
#pragma once

#include "ucp/types.h"
#include "uct/worker.h"

/* What a protocol does with the records of one id. */
typedef struct {
    size_t header_min;
    void (*receive)(uct_link_t *link, const uct_arrival_t *record);

    /* Optional, for a body that comes in pieces: sets the peer's `inbound` and returns where the
     * body goes, or null to discard it. If it sets nothing, the record is collected whole. */
    void *(*place)(ucp_peer_t *peer, const uct_arrival_t *record);
} ucp_record_ops_t;

/* Every hook is optional. */
typedef struct ucp_protocol_ops {
    ucp_record_ops_t records[UCT_RECORD_IDS];

    /* Each worker and each peer has this much zeroed state for it, which these two are given. */
    size_t worker_size, peer_size;
    void (*open)(ucp_worker_t *worker, void *state);
    void (*add_peer)(ucp_peer_t *peer, void *state);

    /* The worker is being destroyed. Records still arrive after the first; nothing does after the
     * second. */
    void (*stop)(ucp_worker_t *worker);
    void (*close)(ucp_worker_t *worker);

    /* The peer has failed or the worker is stopping, and its endpoints have ended. */
    void (*lose_peer)(ucp_peer_t *peer, ucs_status_t status);
    void (*free_peer)(ucp_peer_t *peer);

    /* A stripe lane is up, or is being reported broken. One protocol has these. */
    void (*add_lane)(ucp_peer_t *peer, uct_link_t *link);
    void (*lose_lane)(ucp_peer_t *peer, uct_link_t *link);

    /* A connected endpoint was stirred, so what has waited may be able to go. */
    void (*resume_ep)(ucp_ep_t *ep);
    void (*fail_ep)(ucp_ep_t *ep);
    void (*free_ep)(ucp_ep_t *ep);

    /* A flush of the peer's waits for the rendezvous with this id, or the peer would cancel it. It
     * may be another protocol's. */
    void (*fetch)(ucp_peer_t *peer, uint64_t id);
    void (*withdraw)(ucp_peer_t *peer, uint64_t id);

    /* Returns whether the request was in its hands, even if it is too late to stop. */
    bool (*cancel)(ucp_request_t *request);
} ucp_protocol_ops_t;

/* Calls a hook of each of the worker's protocols that has it. */
#define ucp_protocols_call(worker, hook, ...)                                                      \
    do {                                                                                           \
        for (const ucp_protocol_ops_t *const *each = (worker)->protocols; *each; each++)           \
            if ((*each)->hook)                                                                     \
                (*each)->hook(__VA_ARGS__);                                                        \
    } while (0)

/* The protocols' states follow a worker or a peer in its allocation, each taking this much. */
static inline size_t ucp_state_room(size_t size)
{
    return ucs_round_up(size, _Alignof(max_align_t));
}

/* What the transports call, once ucp_records_register() has run. */
extern uct_upcalls_t ucp_upcalls;

/* For a list that ends with null. Call it once in a process. */
void ucp_records_register(const ucp_protocol_ops_t *const *protocols);
