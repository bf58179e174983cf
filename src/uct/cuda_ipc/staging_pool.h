/* The process's own exportable device memory, through which memory that cannot be exported is
 * staged. It is taken on need. Freeing waits for the application's kernels, so a block is kept
 * until the iface that used it last is closed. Any thread may call these. */
#pragma once

#include "uct/cuda/allocation.h"
#include "uct/memory.h"

/* Processes that share a GPU take two turns for each filling of the pool, so its size sets the
 * bandwidth between them. */
#define UCT_CUDA_POOL_BLOCK (32 * UCS_MIB)
enum {
    UCT_CUDA_POOL_BLOCKS = 6 /* in each context */
};

/* Finds room beside an allocation for up to the buffer's length, and lowers that to what it found.
 * CUDA_ERROR_NOT_READY if all the room is in use. */
CUresult uct_cuda_pool_take(const uct_iface_t *user, const uct_cuda_allocation_t *beside,
                            uct_buffer_t *buffer);
void uct_cuda_pool_put(uct_iface_t *user, void *address, size_t length);

/* Frees an iface's blocks, even those that it has not put back. A stalled peer that uses one later
 * either has a mapping that keeps it apart from new memory, or fails to map it. */
void uct_cuda_pool_leave(const uct_iface_t *user);
