/* Serving the accesses that come through the link. Each is checked against its region. */
#pragma once

#include "ucp/core/peer.h"

void ucp_target_put(uct_link_t *link, const uct_arrival_t *record);
void ucp_target_get(uct_link_t *link, const uct_arrival_t *record);
void ucp_target_borrow(uct_link_t *link, const uct_arrival_t *record);
void ucp_target_atomic(uct_link_t *link, const uct_arrival_t *record);

/* Applies an atomic to host memory, and returns what was there. Origins that have the memory mapped
 * use this too, so that all who reach a word do it with the CPU's atomics. */
uint64_t ucp_atomic_apply(void *word, const ucp_atomic_header_t *atomic);

static inline unsigned ucp_atomic_protection(const ucp_atomic_header_t *atomic)
{
    return UCP_MEM_MAP_PROT_REMOTE_WRITE | (atomic->fetch ? UCP_MEM_MAP_PROT_REMOTE_READ : 0);
}
