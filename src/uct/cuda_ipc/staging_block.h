/* A block of the staging pool: device memory, and the key by which peers map it. It comes from
 * cuMemCreate where it can, as a descriptor crosses PID namespaces and an IPC handle may not. */
#pragma once

#include "uct/cuda/allocation.h"
#include "uct/cuda_ipc/key.h"

typedef struct {
    CUdeviceptr base;
    size_t size;
    uct_key_t key; /* good for as long as any iface is open */

    /* From cuMemAlloc, so it goes with its context: the block itself, or one byte beside a piece.
     */
    uct_cuda_allocation_t anchor;
    bool is_piece;
    CUmemGenericAllocationHandle piece;
} uct_cuda_block_t;

CUresult uct_cuda_block_create(uct_cuda_block_t *block, const uct_context_t *context,
                               const uct_cuda_allocation_t *beside, size_t size);

/* Waits for the work in the block's context, unless that has been destroyed. */
void uct_cuda_block_destroy(const uct_cuda_block_t *block);

static inline bool uct_cuda_block_is_orphan(const uct_cuda_block_t *block)
{
    return uct_cuda_allocation_id(block->anchor.base) != block->anchor.id;
}
