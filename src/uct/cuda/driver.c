#include "uct/cuda/driver.h"

#include "ucs/clock.h"
#include "ucs/log.h"

/* Long enough for an idle context to get its turn on a GPU that it shares. */
#define IDLE_PATIENCE (500 * UCS_MICROSECOND)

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

CUresult uct_cuda_enter(CUcontext context, uct_cuda_visit_t *visit)
{
    CUresult result = cuCtxPushCurrent(context);
    visit->capture_mode = CU_STREAM_CAPTURE_MODE_RELAXED;
    if (!result)
        cuThreadExchangeStreamCaptureMode(&visit->capture_mode);
    return result;
}

void uct_cuda_leave(uct_cuda_visit_t *visit)
{
    CUcontext left;
    cuThreadExchangeStreamCaptureMode(&visit->capture_mode);
    cuCtxPopCurrent(&left);
}

bool uct_cuda_context_idle(void)
{
    /* Before CUDA 12.5 there is no asking about non-blocking streams. */
    if (!cuCtxRecordEvent)
        return cuStreamQuery(CU_STREAM_LEGACY) != CUDA_ERROR_NOT_READY;

    CUcontext context;
    CUevent everything;
    if (cuCtxGetCurrent(&context) || cuEventCreate(&everything, CU_EVENT_DISABLE_TIMING))
        return true; /* a context that has failed runs nothing */
    uint64_t deadline = ucs_after(IDLE_PATIENCE);
    CUresult result = cuCtxRecordEvent(context, everything);
    if (!result) {
        do
            result = cuEventQuery(everything);
        while (result == CUDA_ERROR_NOT_READY && ucs_now() < deadline);
    }
    cuEventDestroy(everything);
    return result != CUDA_ERROR_NOT_READY && result != CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED;
}

CUresult uct_cuda_context_sync_memops(bool *lasting)
{
    unsigned flags = 0;
    CUresult result = cuCtxGetFlags(&flags);
    *lasting = flags & CONTEXT_SYNC_MEMOPS;
    if (result || *lasting)
        return result;
    /* The wait covers what was started before the flag, and stands in for it where it is missing.
     */
    result = cuStreamSynchronize(CU_STREAM_LEGACY);
    *lasting = !result && cuCtxSetFlags && !cuCtxSetFlags(flags | CONTEXT_SYNC_MEMOPS);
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
    return cuDevicePrimaryCtxRetain(context, device);
}
