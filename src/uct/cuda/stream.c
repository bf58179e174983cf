#include "uct/cuda/stream.h"

#include "ucs/clock.h"
#include "uct/cuda/context.h"

#include <limits.h>

/* Enough that a short copy is over before the driver is asked. */
enum {
    PATIENCE = 4096
};

CUresult uct_cuda_stream_open(uct_cuda_stream_t *stream, const uct_cuda_allocation_t *memory)
{
    CUresult result =
        uct_cuda_pinned_create(&stream->pinned, memory->context, sizeof(*stream->board));
    if (result)
        return result;
    uct_cuda_visit_t visit;
    if (!(result = uct_cuda_enter(memory->context, &visit))) {
        /* The driver clamps the priority to its highest, which lets a copy in between the blocks of
         * the application's kernels. */
        result = cuStreamCreateWithPriority(&stream->handle, CU_STREAM_NON_BLOCKING, SHRT_MIN);
        uct_cuda_leave(&visit);
    }
    if (result) {
        uct_cuda_pinned_destroy(&stream->pinned);
        return result;
    }

    stream->context_id = memory->context_id;
    stream->gate = uct_cuda_context_gate(memory->context_id);
    stream->kernel = uct_cuda_context_kernel(memory->context_id);
    stream->board = stream->pinned.host;
    ucs_list_init(&stream->queued);
    ucs_list_init(&stream->flying);
    return CUDA_SUCCESS;
}

void uct_cuda_stream_close(uct_cuda_stream_t *stream)
{
    uct_cuda_visit_t visit;
    if (!uct_cuda_pinned_enter(&stream->pinned, &visit)) {
        cuStreamSynchronize(stream->handle);
        cuStreamDestroy(stream->handle);
        uct_cuda_leave(&visit);
    }
    uct_cuda_pinned_destroy(&stream->pinned);
}

void uct_cuda_stream_issue(uct_cuda_stream_t *stream, uint32_t steps)
{
    CUdeviceptr passed = stream->pinned.device + offsetof(uct_cuda_board_t, passed);
    stream->issued += steps;
    /* By default the write is fenced: whoever sees it also sees the data, on any stream. */
    stream->unmarked = cuStreamWriteValue32(stream->handle, passed, stream->issued,
                                            CU_STREAM_WRITE_VALUE_DEFAULT) != CUDA_SUCCESS;
    stream->patience = stream->unmarked ? 0 : PATIENCE;
    stream->issued_at = ucs_now();
    stream->status = UCS_OK; /* the stream took new work, which an old failure must not end early */
}

void uct_cuda_stream_examine(uct_cuda_stream_t *stream)
{
    uct_cuda_visit_t visit;
    CUresult result = uct_cuda_pinned_enter(&stream->pinned, &visit);
    if (!result) {
        result = cuStreamQuery(stream->handle);
        uct_cuda_leave(&visit);
    }
    stream->patience = stream->unmarked ? 0 : PATIENCE;
    if (!result)
        atomic_store_explicit(&stream->board->passed, stream->issued, memory_order_relaxed);
    else if (result != CUDA_ERROR_NOT_READY && !stream->status)
        stream->status = uct_cuda_fail("finish a GPU copy", result);
}
