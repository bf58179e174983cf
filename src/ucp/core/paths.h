/* How each type of memory travels to one peer, worked out once when its link comes up. */
#pragma once

#include "ucp/types.h"
#include "ucp/wire.h"
#include "uct/worker.h"

/* However high the threshold is set: an eager message may have to be stored whole. */
#define UCP_EAGER_LIMIT (4 * UCS_MIB)

typedef struct {
    /* Shorter messages are eager. Longer ones are a rendezvous. */
    uint32_t eager_below[UCP_MEMORY_TYPES];
    /* Shorter messages complete without a receive, also where they travel by rendezvous. */
    uint32_t small_below;
    /* The transport that copies between two buffers of that type, or -1 to go through the link. */
    int8_t direct[UCP_MEMORY_TYPES];
    bool direct_has_failed; /* for host memory */
} ucp_paths_t;

ucp_paths_t ucp_paths_choose(const uct_worker_t *worker, uct_transport_id_t link,
                             const uct_identity_t *peer);

/* Host memory has had to go through the link after all, so an early rendezvous gains nothing. */
static inline void ucp_paths_doubt_direct(ucp_paths_t *paths)
{
    paths->eager_below[UCS_MEMORY_TYPE_HOST] = paths->small_below;
    paths->direct_has_failed = true;
}

/* A rendezvous copies directly if both sides name the same transport here, and not -1. */
static inline int ucp_paths_rndv_direct(const ucp_paths_t *paths, const ucs_settings_t *settings,
                                        ucs_memory_type_t type)
{
    return settings->rndv_scheme == UCS_RNDV_COPY ? -1 : paths->direct[type];
}
