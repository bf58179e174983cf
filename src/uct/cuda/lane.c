#include "uct/cuda/lane.h"

#include "ucs/clock.h"
#include "uct/cuda/alarm.h"
#include "uct/cuda/context.h"

#include <limits.h>
#include <stdlib.h>

/* Enough that a short copy is over before the driver is asked. */
enum {
    PATIENCE = 4096
};

static CUresult create_stream(uct_cuda_lane_t *lane)
{
    uct_cuda_visit_t visit;
    CUresult result = uct_cuda_pinned_enter(&lane->pinned, &visit);
    if (result)
        return result;
    /* The driver clamps the priority to its highest, which lets a copy in between the blocks of
     * the application's kernels. */
    result = cuStreamCreateWithPriority(&lane->stream, CU_STREAM_NON_BLOCKING, SHRT_MIN);
    uct_cuda_leave(&visit);
    return result;
}

CUresult uct_cuda_lane_create(uct_worker_t *worker, const uct_cuda_allocation_t *memory,
                              uct_cuda_lane_t **created)
{
    uct_cuda_lane_t *lane = calloc(1, sizeof(*lane));
    if (!lane)
        return CUDA_ERROR_OUT_OF_MEMORY;
    CUresult result = uct_cuda_pinned_create(&lane->pinned, memory->context, sizeof(*lane->board));
    if (!result && (result = create_stream(lane)))
        uct_cuda_pinned_destroy(&lane->pinned);
    if (result) {
        free(lane);
        return result;
    }

    lane->context_id = memory->context_id;
    lane->kernel = uct_cuda_context_kernel(memory->context_id);
    lane->board = lane->pinned.host;
    lane->worker = worker;
    ucs_list_init(&lane->queued);
    ucs_list_init(&lane->flying);
    ucs_list_init(&lane->alarm_node);
    *created = lane;
    return CUDA_SUCCESS;
}

void uct_cuda_lane_destroy(uct_cuda_lane_t *lane)
{
    uct_cuda_alarm_cancel(lane);
    uct_cuda_visit_t visit;
    if (!uct_cuda_pinned_enter(&lane->pinned, &visit)) {
        cuStreamSynchronize(lane->stream);
        cuStreamDestroy(lane->stream);
        uct_cuda_leave(&visit);
    }
    uct_cuda_pinned_destroy(&lane->pinned);
    free(lane);
}

uint32_t uct_cuda_lane_issue(uct_cuda_lane_t *lane)
{
    CUdeviceptr passed = lane->pinned.device + offsetof(uct_cuda_board_t, passed);
    /* By default the write is fenced: whoever sees it also sees the data, on any stream. */
    lane->unmarked = cuStreamWriteValue32(lane->stream, passed, ++lane->issued,
                                          CU_STREAM_WRITE_VALUE_DEFAULT) != CUDA_SUCCESS;
    lane->patience = lane->unmarked ? 0 : PATIENCE;
    lane->issued_at = ucs_now();
    lane->status = UCS_OK; /* the stream took new work, which an old failure must not end early */
    return lane->issued;
}

void uct_cuda_lane_examine(uct_cuda_lane_t *lane)
{
    uct_cuda_visit_t visit;
    CUresult result = uct_cuda_pinned_enter(&lane->pinned, &visit);
    if (!result) {
        result = cuStreamQuery(lane->stream);
        uct_cuda_leave(&visit);
    }
    lane->patience = lane->unmarked ? 0 : PATIENCE;
    if (!result)
        atomic_store_explicit(&lane->board->passed, lane->issued, memory_order_relaxed);
    else if (result != CUDA_ERROR_NOT_READY && !lane->status)
        lane->status = uct_cuda_fail("finish a GPU copy", result);
}
