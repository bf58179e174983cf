/* What the two CUDA transports' ifaces share: their streams, and seeing copies through them. */
#pragma once

#include "uct/cuda/stream.h"

typedef struct uct_cuda_iface {
    uct_iface_t super;
    ucs_list_t streams;
    bool polled;
    bool keep_polling; /* the transport has work that is on no stream */

    /* If not null, runs when the GPU has done with a copy, before its owner hears. */
    void (*retire)(struct uct_cuda_iface *iface, uct_copy_t *copy);
} uct_cuda_iface_t;

/* Makes no driver call: an iface may never see GPU memory. */
void uct_cuda_iface_init(uct_cuda_iface_t *iface);

/* Waits for the copies that have started, and completes none. */
void uct_cuda_iface_cleanup(uct_cuda_iface_t *iface);

/* The stream for an allocation's context, made on first need. */
CUresult uct_cuda_iface_stream(uct_cuda_iface_t *iface, const uct_cuda_allocation_t *memory,
                               uct_cuda_stream_t **stream);

/* Says that a stream has a new copy, which no alarm of a sleeping worker covers. */
static inline void uct_cuda_iface_wake(uct_cuda_iface_t *iface)
{
    if (!iface->polled || iface->super.worker->armed)
        uct_iface_poll(&iface->super, true);
    iface->polled = true;
}

/* Takes a copy off its list and tells its owner, who must find the thread's context as it was. */
void uct_cuda_iface_complete(uct_cuda_iface_t *iface, uct_copy_t *copy, ucs_status_t status);

unsigned uct_cuda_iface_progress(uct_iface_t *super);
bool uct_cuda_iface_arm(uct_iface_t *super);
