/* What the two CUDA transports' ifaces share: their streams, and seeing copies through them. */
#pragma once

#include "uct/cuda/batch.h"
#include "uct/cuda/markers.h"

typedef struct uct_cuda_iface {
    uct_iface_t super;
    ucs_list_t streams;
    uct_cuda_markers_t markers;
    bool polled;

    /* Where the last copy began. An allocation cannot be freed under a copy, so while that one is
     * queued, `recent_stream` is set and other slices need no driver call. */
    uct_cuda_allocation_t recent;
    uct_cuda_stream_t *recent_stream;

    /* If not null, runs when the GPU has done with a copy, before its owner hears. */
    void (*retire)(struct uct_cuda_iface *iface, uct_copy_t *copy);
} uct_cuda_iface_t;

/* Makes no driver call: an iface may never see GPU memory. */
void uct_cuda_iface_init(uct_cuda_iface_t *iface);

/* Waits for the copies that have started, and completes none. */
void uct_cuda_iface_cleanup(uct_cuda_iface_t *iface);

/* Checks a copy's local sides, and finds the stream for the first, whose allocation it leaves in
 * iface->recent. It adds UCT_CUDA_UNMAPPED to `route` if another is in some other context. */
CUresult uct_cuda_iface_locate(uct_cuda_iface_t *iface, const uct_copy_t *copy,
                               uct_cuda_stream_t **stream, unsigned *route);

/* Starts a copy, whose far addresses are this process's once `shift` is added, and without
 * copy->done waits for it. One segment between GPU buffers waits for progress, as more may come. */
ucs_status_t uct_cuda_iface_start(uct_cuda_iface_t *iface, uct_cuda_stream_t *stream,
                                  uct_copy_t *copy, unsigned route, uint64_t shift);

/* Says that a stream has a new copy, which no alarm of a sleeping worker covers. */
static inline void uct_cuda_iface_wake(uct_cuda_iface_t *iface)
{
    if (!iface->polled || iface->super.worker->armed)
        uct_iface_poll(&iface->super, true);
    iface->polled = true;
}

unsigned uct_cuda_iface_progress(uct_iface_t *super);
bool uct_cuda_iface_arm(uct_iface_t *super);
