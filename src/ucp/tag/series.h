/* A series of messages of one length, to one local peer.
 *
 * Middling messages usually go through the ring, and long ones are copied directly. But a receiver
 * that copies unchanged bytes again finds them in its own cache, and bytes that were just written
 * leave the sender's cache soonest through the ring. Whether that outweighs the rule depends on how
 * far apart the two cores are, and on what else they do. So now and then the sender times a few
 * rounds of a series each way, and keeps the quicker. */
#pragma once

#include "ucp/core/data.h"

/* Below the first, no direct copy is worth its system call. Beyond the second, no cache holds it.
 */
#define UCP_SERIES_MIN (8 * UCS_KIB)
#define UCP_SERIES_MAX (8 * UCS_MIB)

typedef struct {
    uint8_t phase;
    bool prefers_other;
    unsigned sends; /* in this phase */
    unsigned rest;  /* from one trial to the next */
    uint64_t since, incumbent_ns;
} ucp_series_trial_t;

/* Zeroed, it has yet to begin. */
typedef struct {
    size_t length;
    const void *watched; /* one of its buffers */
    uint64_t sample;     /* of that, when it was last sent */
    unsigned unseen;     /* sends since then */
    uint8_t contents;
    ucp_series_trial_t trial;
} ucp_series_t;

/* Whether a send of plain data, with a length in that range, should leave the rule. Call it once
 * for each. */
bool ucp_series_goes_other_way(ucp_peer_t *peer, const ucp_data_t *data);
