#include "uct/cuda/driver.h"

#include "ucs/log/log.h"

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
