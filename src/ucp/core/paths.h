/* How each type of memory travels to one peer, worked out once when its link comes up. */
#pragma once

#include "ucp/core/types.h"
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
} ucp_paths_t;

ucp_paths_t ucp_paths_choose(const uct_worker_t *worker, uct_transport_id_t link,
                             const uct_identity_t *peer);

/* One line, without a newline. Returns false for a type of memory that cannot be moved. */
bool ucp_paths_describe(const ucp_paths_t *paths, const uct_context_t *context,
                        uct_transport_id_t link, ucs_memory_type_t type, char *text, size_t size);
