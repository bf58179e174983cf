#include "uct/cuda/driver.h"

#include "ucs/log.h"

#include <stdatomic.h>

/* Long enough for an idle context to get its turn on a GPU that it shares. */
#define IDLE_PATIENCE (500 * UCS_MICROSECOND)

/* A program whose capture has failed may try again, and captures come in runs. */
#define CAPTURE_RESPITE (60 * UCS_SECOND)

/* Newer than CUDA 12.0, so older drivers and headers lack them. */
enum {
    CONTEXT_SYNC_MEMOPS = 0x80
};
// NOLINTBEGIN(readability-redundant-declaration)
CUresult cuCtxSetFlags(unsigned flags) __attribute__((weak));
CUresult cuCtxRecordEvent(CUcontext hCtx, CUevent hEvent) __attribute__((weak));
// NOLINTEND(readability-redundant-declaration)

const char *uct_cuda_error_name(CUresult result)
{
    const char *name = NULL;
    cuGetErrorName(result, &name);
    return name ?: "an unknown CUDA error";
}

ucs_status_t uct_cuda_status(CUresult result)
{
    switch (result) {
    case CUDA_SUCCESS:
        return UCS_OK;
    case CUDA_ERROR_OUT_OF_MEMORY:
        return UCS_ERR_NO_MEMORY;
    case CUDA_ERROR_INVALID_VALUE:
        return UCS_ERR_INVALID_ADDR;
    case CUDA_ERROR_NO_DEVICE:
        return UCS_ERR_NO_DEVICE;
    case CUDA_ERROR_NOT_SUPPORTED:
        return UCS_ERR_UNSUPPORTED;
    default:
        return UCS_ERR_IO_ERROR;
    }
}

ucs_status_t uct_cuda_fail(const char *action, CUresult result)
{
    if (result != CUDA_ERROR_DEINITIALIZED)
        ucs_error("cannot %s: %s", action, uct_cuda_error_name(result));
    return uct_cuda_status(result);
}

void uct_cuda_relax(uct_cuda_visit_t *visit)
{
    visit->capture_mode = CU_STREAM_CAPTURE_MODE_RELAXED;
    cuThreadExchangeStreamCaptureMode(&visit->capture_mode);
}

void uct_cuda_restore(uct_cuda_visit_t *visit)
{
    cuThreadExchangeStreamCaptureMode(&visit->capture_mode);
}

CUresult uct_cuda_enter(CUcontext context, uct_cuda_visit_t *visit)
{
    CUresult result = cuCtxPushCurrent(context);
    if (!result)
        uct_cuda_relax(visit);
    return result;
}

void uct_cuda_leave(uct_cuda_visit_t *visit)
{
    CUcontext left;
    uct_cuda_restore(visit);
    cuCtxPopCurrent(&left);
}

/* Then any other use of the legacy stream would spoil the graph. The driver has no such harmless
 * question about non-blocking streams. */
static bool blocking_stream_is_captured(void)
{
    CUstreamCaptureStatus unspecified;
    return cuStreamIsCapturing(CU_STREAM_LEGACY, &unspecified) ==
           CUDA_ERROR_STREAM_CAPTURE_IMPLICIT;
}

static CUresult query_context(void)
{
    /* Before CUDA 12.5 there is no asking about non-blocking streams. */
    if (!cuCtxRecordEvent)
        return cuStreamQuery(CU_STREAM_LEGACY);

    CUcontext context;
    CUevent everything;
    CUresult result =
        cuCtxGetCurrent(&context) ?: cuEventCreate(&everything, CU_EVENT_DISABLE_TIMING);
    if (result)
        return result;
    uint64_t deadline = ucs_after(IDLE_PATIENCE);
    result = cuCtxRecordEvent(context, everything);
    if (!result) {
        do
            result = cuEventQuery(everything);
        while (result == CUDA_ERROR_NOT_READY && ucs_now() < deadline);
    }
    cuEventDestroy(everything);
    return result;
}

static _Atomic uint64_t respite_until;

void uct_cuda_never_ask_if_idle(void)
{
    respite_until = UINT64_MAX;
}

bool uct_cuda_context_idle(void)
{
    if (ucs_now() < respite_until || blocking_stream_is_captured())
        return false;
    CUresult result = query_context();
    if (result != CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED &&
        result != CUDA_ERROR_STREAM_CAPTURE_IMPLICIT)
        return result != CUDA_ERROR_NOT_READY; /* a context that has failed runs nothing */

    respite_until = ucs_after(CAPTURE_RESPITE);
    ucs_warn("asking whether the GPU is idle has spoiled the capture of a CUDA graph; to avoid "
             "that, capture on a blocking stream or set WEFT_CUDA_GRAPH_SAFE=y");
    return false;
}

static CUresult wait_for_legacy_stream(void)
{
    if (!blocking_stream_is_captured())
        return cuStreamSynchronize(CU_STREAM_LEGACY);

    /* Work on another blocking stream follows the legacy stream's, and does not use that. */
    CUstream stream;
    CUevent event;
    CUresult result = cuStreamCreate(&stream, CU_STREAM_DEFAULT);
    if (result)
        return result;
    if (!(result = cuEventCreate(&event, CU_EVENT_DISABLE_TIMING))) {
        result = cuEventRecord(event, stream) ?: cuEventSynchronize(event);
        cuEventDestroy(event);
    }
    cuStreamDestroy(stream);
    return result;
}

/* The manual does not say so, but this waits for all of the context's work, and spoils captures. */
static bool set_context_flags(unsigned flags)
{
    static _Atomic uint64_t next_try;
    if (!cuCtxSetFlags || ucs_now() < next_try)
        return false;
    bool set = uct_cuda_context_idle() && !cuCtxSetFlags(flags);
    if (!set)
        next_try = ucs_after(UCT_CUDA_BUSY_DELAY);
    return set;
}

CUresult uct_cuda_context_sync_memops(bool *lasting)
{
    unsigned flags = 0;
    CUresult result = cuCtxGetFlags(&flags);
    *lasting = flags & CONTEXT_SYNC_MEMOPS;
    if (result || *lasting)
        return result;
    /* The wait covers what was started before the flag, and stands in for it until it is set. */
    result = wait_for_legacy_stream();
    *lasting = !result && set_context_flags(flags | CONTEXT_SYNC_MEMOPS);
    return result;
}

CUcontext uct_cuda_primary_context(CUdevice device)
{
    unsigned flags;
    int active = 0;
    CUcontext context;
    if (cuDevicePrimaryCtxGetState(device, &flags, &active) || !active ||
        cuDevicePrimaryCtxRetain(&context, device))
        return NULL;
    cuDevicePrimaryCtxRelease(device);
    return context;
}

CUresult uct_cuda_device_context(CUdevice device, CUcontext *context)
{
    if ((*context = uct_cuda_primary_context(device)))
        return CUDA_SUCCESS;
    CUdevice current;
    if (!cuCtxGetDevice(&current) && current == device)
        return cuCtxGetCurrent(context);
    /* A primary context that we had to start is kept, since nobody else holds it. */
    uct_cuda_visit_t visit;
    uct_cuda_relax(&visit);
    CUresult result = cuDevicePrimaryCtxRetain(context, device);
    uct_cuda_restore(&visit);
    return result;
}
