/* What an atomic does to a word of a region. */
#pragma once

#include "ucp/types.h"
#include "ucp/wire.h"

/* The word's next value. */
uint64_t ucp_atomic_combine(uint64_t old, const ucp_atomic_header_t *atomic);

/* Applies an atomic to host memory, and returns what was there. Origins that have the memory mapped
 * use this too, so that all who reach a word do it with the CPU's atomics. */
uint64_t ucp_atomic_apply(void *word, const ucp_atomic_header_t *atomic);

static inline unsigned ucp_atomic_protection(const ucp_atomic_header_t *atomic)
{
    return UCP_MEM_MAP_PROT_REMOTE_WRITE | (atomic->fetch ? UCP_MEM_MAP_PROT_REMOTE_READ : 0);
}
