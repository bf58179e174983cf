/* Starts a stream's queued copies together. The driver takes microseconds for each copy however
 * small, and no longer for one kernel that does hundreds. */
#pragma once

#include "uct/cuda/iface.h"

/* Queues a copy to or from `far`, an address in this process. With `mapped`, kernels of the
 * stream's context can reach it. */
void uct_cuda_batch_add(uct_cuda_stream_t *stream, uct_copy_t *copy, CUdeviceptr far, bool mapped);

/* Whether to launch now. While copies keep coming, a moment's wait saves a launch. */
bool uct_cuda_batch_due(uct_cuda_stream_t *stream);

/* Copies that cannot be started are moved to `failed`, and the result says why. */
CUresult uct_cuda_batch_launch(uct_cuda_stream_t *stream, ucs_list_t *failed);

/* Makes one copy ahead of the queue, and waits for it. */
ucs_status_t uct_cuda_batch_bypass(uct_cuda_stream_t *stream, const uct_copy_t *copy,
                                   CUdeviceptr far);
