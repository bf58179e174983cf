/* Starts a stream's queued copies, in order. The driver takes microseconds for each segment however
 * small, and no longer for one kernel that does thousands. */
#pragma once

#include "uct/cuda/stream.h"

/* What is known of a copy's buffers, as bits. */
enum {
    UCT_CUDA_FAR_ON_HOST = 1,
    UCT_CUDA_UNMAPPED = 2 /* kernels of the stream's context may not reach them all */
};

/* Whether to launch now. While copies keep coming, a moment's wait saves a launch. */
bool uct_cuda_batch_due(uct_cuda_stream_t *stream);

/* Moves to stream->flying all that the ring has room for, even copies that fail to start. `alive`
 * says that the stream's context has just been seen. */
void uct_cuda_batch_launch(uct_cuda_stream_t *stream, bool alive);

/* Launches up to the copy that was queued last, waits for it, and takes it off the stream. */
ucs_status_t uct_cuda_batch_finish(uct_cuda_stream_t *stream, uct_copy_t *copy);
