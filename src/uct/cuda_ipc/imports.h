/* The process's cache of peers' allocations that it has mapped. A mapping keeps its memory alive
 * after the owner frees it, and closing one stalls our context. So it is kept until its owner has
 * freed it or left, or the cache is over its bound, and then the sweeper closes it. Any thread may
 * call these. */
#pragma once

#include "ucs/containers/list.h"
#include "uct/cuda_ipc/mapping.h"

typedef struct {
    uct_cuda_mapping_t mapping;

    /* The rest is the cache's. */
    uint64_t process; /* these three are as in the key */
    uct_cuda_span_t span;
    uct_cuda_pass_t pass;
    bool same_network;
    unsigned users;
    unsigned idle_sweeps;
    bool condemned;  /* it is closed as soon as it is idle */
    bool transient;  /* it is closed once it has been idle for a second */
    ucs_list_t node; /* among the idle or the doomed, unless it has users */
} uct_cuda_import_t;

typedef struct {
    uint64_t hits, opens, evictions;
} uct_cuda_import_counts_t;

/* Closes every mapping, when the last iface has closed. Returns the counts, and resets them. */
uct_cuda_import_counts_t uct_cuda_imports_empty(void);

static inline bool uct_cuda_import_matches(const uct_cuda_import_t *import,
                                           const uct_cuda_key_t *key, uint64_t context_id)
{
    return import->process == key->process && import->span.id == key->allocation &&
           import->span.base == key->base && import->span.size == key->size &&
           import->mapping.context_id == context_id;
}

/* Maps a peer's allocation into the context of a local one, until it is released. For
 * `same_network`, see uct_cuda_mapping_open(). */
CUresult uct_cuda_import_acquire(const uct_cuda_key_t *key, bool same_network,
                                 const uct_cuda_allocation_t *local, uct_cuda_import_t **acquired);

/* `reuses` are hits that the holder served itself. If the cache holds more than `limit` mappings,
 * the longest idle are closed: with a limit of zero, before this returns. */
void uct_cuda_import_release(uct_cuda_import_t *import, uint64_t reuses, size_t limit);

/* Has the owners asked soon, as one of them may have gone. */
void uct_cuda_imports_review(void);
