/* Which stripe lane takes the next chunk. Each lane's speed is learnt from its acknowledgements,
 * and it takes a chunk only if that does not make the chunk's message later. */
#pragma once

#include "ucs/clock.h"
#include "uct/link.h"

typedef struct ucp_stripe_lane {
    uct_link_t *link; /* null if the entry is free */
    uint32_t serial;
    bool lags;      /* its chunks were sent again, and it gets none until it owes nothing */
    size_t owed;    /* bytes that it has been given, and that have not been acknowledged */
    uint64_t since; /* its last acknowledgement, or when it began to owe */
    uint64_t cost;  /* nanoseconds a KiB, or zero if that is unknown */
    size_t weight;  /* the KiB that the cost rests on */
} ucp_stripe_lane_t;

/* `lanes` is an array of UCT_STRIPES_MAX. */
#define ucp_for_each_lane(lane, lanes)                                                             \
    for (ucp_stripe_lane_t *lane = (lanes); lane < (lanes) + UCT_STRIPES_MAX; lane++)              \
        if (lane->link)

/* Of the lanes whose bits are in `with_room`, the one that would deliver the chunk first. Null if
 * it had better wait. `rest` is what remains of its message, with the chunk itself. */
ucp_stripe_lane_t *ucp_stripe_choose(ucp_stripe_lane_t *lanes, uint32_t with_room, size_t length,
                                     size_t rest, uint64_t now);

/* How long a lane may owe without a word, before an idle one sends its chunks too. UINT64_MAX if
 * none is idle. */
uint64_t ucp_stripe_patience(ucp_stripe_lane_t *lanes);

void ucp_stripe_lane_takes(ucp_stripe_lane_t *lane, size_t length, uint64_t now);
void ucp_stripe_lane_delivered(ucp_stripe_lane_t *lane, size_t length, uint64_t now);

/* For a chunk that was withdrawn before any of it had left. */
void ucp_stripe_lane_gives_back(ucp_stripe_lane_t *lane, size_t length);
