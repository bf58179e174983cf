/* A socket at which the service thread hands peers the descriptors of this process's pieces. They
 * are made on request and closed at once, since each would keep its memory from being freed. Unlike
 * pidfd_getfd(), this needs neither the right to trace us nor our PID namespace. */
#pragma once

#include "uct/cuda_ipc/span.h"

typedef struct UCS_WIRE {
    uint64_t name;
    uint64_t secret; /* anyone can list the names of sockets */
} uct_cuda_desk_t;

/* The desk may be open only while it is held. A holder keeps the service thread running. */
void uct_cuda_desk_hold(void);
void uct_cuda_desk_release(void);

/* Opens the desk on first need. */
CUresult uct_cuda_desk_open(uct_cuda_desk_t *desk);

/* Maps a peer's span for one of our GPUs. It waits for the peer's service thread, within a bound.
 */
CUresult uct_cuda_desk_map(const uct_cuda_desk_t *desk, const uct_cuda_span_t *span,
                           CUdevice device, CUdeviceptr *address);
void uct_cuda_desk_unmap(CUdeviceptr address, size_t size);
