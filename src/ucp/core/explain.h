/* A peer's paths (paths.h) laid out for people, with the reason against each other transport.
 * UCX_PROTO_INFO, ucp_ep_print_info() and weft_info all show this. */
#pragma once

#include "ucp/core/paths.h"
#include "uct/wireup/address.h"

#include <stdio.h>

enum {
    UCP_ROWS_MAX = 3 * UCP_MEMORY_TYPES * UCP_MEMORY_TYPES
};

/* How tagged and active messages in a range of sizes travel between two types of memory. */
typedef struct {
    ucs_memory_type_t from, to;
    size_t first, last; /* SIZE_MAX for no end */
    /* As the counters name them, but "rndv_direct" stands for rndv_get, rndv_put, rndv_both and
     * rndv_fed, which are chosen message by message. */
    const char *protocol, *transport;
    const char *stager; /* what moves device memory through the host on the way, or null */
} ucp_row_t;

typedef struct {
    const char *transport;
    bool used;
    uct_reason_t reason; /* what for, or why not */
} ucp_ruling_t;

typedef struct {
    const char *link; /* null if nothing reaches the peer */
    unsigned row_count, ruling_count;
    ucp_row_t rows[UCP_ROWS_MAX];
    ucp_ruling_t rulings[UCT_TRANSPORTS_MAX];
} ucp_explanation_t;

/* The paths in use, or before the link is up, those expected. False if the peer is unknown. */
bool ucp_peer_paths(const ucp_peer_t *peer, ucp_paths_t *paths);
bool ucp_explain_peer(const ucp_peer_t *peer, ucp_explanation_t *explanation);

/* For a peer at that distance, with this worker's settings and devices. It does not connect. */
void ucp_explain_distance(ucp_worker_t *worker, uct_distance_t distance,
                          ucp_explanation_t *explanation);

/* Each line begins with `margin`. With no stream, they go to the log. */
void ucp_explanation_print(const ucp_explanation_t *explanation, const char *margin, FILE *stream);

/* If the settings ask for it: a line on a new link, and its table unless that has been logged. */
void ucp_explain_link(const ucp_peer_t *peer);
