/* An iface's staging buffers. A bounded number are pinned and kept, in a segment that local peers
 * can map. */
#pragma once

#include "ucs/sys/shmem.h"
#include "uct/cuda/pinned.h"
#include "uct/memory.h"

enum {
    UCT_CUDA_PINNED_BUFFERS = UCT_STAGE_SEGMENT_SIZE / UCT_STAGE_SIZE
};

/* Zeroed, it is empty. */
typedef struct {
    uct_cuda_pinned_t pinned[UCT_CUDA_PINNED_BUFFERS];
    char *segment; /* null until the first is needed */
    ucs_shmem_handle_t handle;
    unsigned count;
    uint64_t idle; /* a bit for each of `pinned` */
    bool refused;  /* the driver would pin no more */
} uct_cuda_buffers_t;

/* Null if there is none to be had. */
void *uct_cuda_buffers_take(uct_cuda_buffers_t *buffers, const void *device_memory);
void uct_cuda_buffers_put(uct_cuda_buffers_t *buffers, void *buffer);
void uct_cuda_buffers_destroy(uct_cuda_buffers_t *buffers);
