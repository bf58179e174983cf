/* Messages that are sent again and again, unchanged.
 *
 * A fresh message of middling size is quickest through the ring. But a receiver that copies the
 * same bytes directly each time finds them in its own cache, and that can win, by how far apart the
 * two cores are and what else they do. So the sender times a few rounds of each, now and then. */
#pragma once

#include "ucp/core/data.h"

/* A direct copy of less is never worth its system call. */
#define UCP_REPEATS_MIN (8 * UCS_KIB)

/* For one peer. Zeroed, it has seen nothing. */
typedef struct {
    uint64_t fingerprints[2]; /* of the last messages: a halo has two faces */
    struct {
        uint8_t phase;
        bool prefers_direct;
        unsigned sends; /* in this phase */
        unsigned rest;  /* from one trial to the next */
        uint64_t since, usual_ns;
    } run;
} ucp_repeats_t;

/* Whether host memory that could go eagerly should be a rendezvous. Call it once for each send. */
bool ucp_repeats_choose_direct(ucp_peer_t *peer, const ucp_data_t *data);
