/* Feeding: the sender's chunks go through the link, although it could write them directly.
 *
 * Two copies through a ring that stays in the cache, one on each core, beat the kernel's one copy
 * on some machines, and lose to it on others. So the sender times both, and offers the cheaper.
 * Chunks are claimed as ever and written whole, so when either side stops calling progress, the
 * other copies the rest directly. */
#pragma once

#include "ucp/core/plan.h"
#include "ucp/types.h"
#include "ucp/wire.h"
#include "uct/link.h"

/* For one peer. Zeroed, it has yet to try either way. */
typedef struct {
    uint32_t cost[2]; /* nanoseconds a KiB, of writing directly and of feeding */
    uint16_t bursts_to_trial, trial_gap;
    bool prefers, feeds;
    /* A burst goes one way, or each would hold up the other. It lasts until its newest transfer
     * ends, as an older one may never be matched. */
    uint64_t newest;
    uint64_t turn;          /* the transfer that is being fed */
    uint64_t stalled_since; /* zero while the link has room */
    uint64_t arrivals;      /* of the peer's chunks */
} ucp_feed_t;

/* The sender. Whether to offer feeding; if either way is possible, the transfer is timed. */
bool ucp_feed_choose(ucp_transfer_t *transfer);
void ucp_feed_step(ucp_transfer_t *transfer);

/* The receiver. */
void ucp_feed_await(ucp_transfer_t *transfer);
void ucp_feed_arrived(uct_link_t *link, const uct_arrival_t *record);
void *ucp_feed_place(ucp_peer_t *peer, const uct_arrival_t *record);

/* Both, for a transfer that is fed or timed. */
void ucp_feed_end(ucp_transfer_t *transfer);
