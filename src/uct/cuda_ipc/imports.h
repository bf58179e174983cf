/* The process's cache of peers' allocations that it has mapped. A mapping keeps its memory alive
 * after the owner frees it, so none stays unused for long. Any thread may call these. */
#pragma once

#include "ucs/list.h"
#include "uct/cuda/allocation.h"
#include "uct/cuda_ipc/key.h"

typedef struct {
    CUdeviceptr address; /* of the allocation's first byte, in this process */

    /* The rest is the cache's. */
    uint64_t process, allocation, base, size; /* as in the key */
    bool in_pieces;
    CUdevice device;
    CUcontext context;
    unsigned long long context_id;
    unsigned long long id; /* the mapping's own allocation id */
    unsigned users;
    uint64_t expiry; /* the sweep that may close it */
    ucs_list_t node; /* among the idle, if it is */
} uct_cuda_import_t;

typedef struct {
    uint64_t hits, opens, evictions;
} uct_cuda_import_counts_t;

/* Closes every mapping, when the last iface has closed. Returns the counts, and resets them. */
uct_cuda_import_counts_t uct_cuda_imports_empty(void);

static inline bool uct_cuda_import_matches(const uct_cuda_import_t *import,
                                           const uct_cuda_key_t *key, uint64_t context_id)
{
    return import->process == key->process && import->allocation == key->allocation &&
           import->base == key->base && import->size == key->size &&
           import->context_id == context_id;
}

/* Maps a peer's allocation into the context of a local one, until it is released. */
CUresult uct_cuda_import_acquire(const uct_cuda_key_t *key, const uct_cuda_allocation_t *local,
                                 uct_cuda_import_t **acquired);

/* `reuses` are hits that the holder served itself. If the cache holds more than `limit` mappings,
 * the longest idle are closed. */
void uct_cuda_import_release(uct_cuda_import_t *import, uint64_t reuses, size_t limit);

/* Closes a process's mappings as soon as they and the GPU are idle. */
void uct_cuda_imports_forget(uint64_t process);
