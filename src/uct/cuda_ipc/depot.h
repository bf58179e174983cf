/* The process's own exportable device memory, through which memory that cannot be exported is
 * relayed. It is taken on need, and freed when it has gone unused. Any thread may call these. */
#pragma once

#include "uct/cuda/allocation.h"

/* Processes that share a GPU take two turns for each filling of the depot, so its size sets the
 * bandwidth between them. */
#define UCT_CUDA_DEPOT_BLOCK (32 * UCS_MIB)
enum {
    UCT_CUDA_DEPOT_BLOCKS = 6 /* in each context */
};

/* Finds room beside an allocation for up to `length` bytes, and lowers that to what it found.
 * CUDA_ERROR_NOT_READY if all the room is in use. */
CUresult uct_cuda_depot_take(const uct_cuda_allocation_t *beside, CUdeviceptr *address,
                             size_t *length);
void uct_cuda_depot_put(CUdeviceptr address, size_t length);

/* Frees it all, when the last iface has closed. */
void uct_cuda_depot_empty(void);
