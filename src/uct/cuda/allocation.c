#include "uct/cuda/allocation.h"

/* Left to itself, the driver returns from some copies and fills while they are still queued. Our
 * streams, and a peer's, are not ordered behind them. */
static CUresult sync_memops(CUdeviceptr address, CUcontext context)
{
    const unsigned on = 1;
    CUresult result = cuPointerSetAttribute(&on, CU_POINTER_ATTRIBUTE_SYNC_MEMOPS, address);
    if (result != CUDA_ERROR_NOT_SUPPORTED)
        return result;

    /* Memory from cuMemCreate has no such attribute. */
    uct_cuda_visit_t visit;
    if ((result = uct_cuda_enter(context, &visit)))
        return result;
    result = uct_cuda_context_sync_memops();
    uct_cuda_leave(&visit);
    return result;
}

CUresult uct_cuda_allocation_of(const void *address, size_t length, uct_cuda_allocation_t *found)
{
    static CUpointer_attribute attributes[] = {
        CU_POINTER_ATTRIBUTE_BUFFER_ID,
        CU_POINTER_ATTRIBUTE_RANGE_START_ADDR,
        CU_POINTER_ATTRIBUTE_RANGE_SIZE,
        CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL,
        CU_POINTER_ATTRIBUTE_CONTEXT,
        CU_POINTER_ATTRIBUTE_SYNC_MEMOPS,
        CU_POINTER_ATTRIBUTE_IS_LEGACY_CUDA_IPC_CAPABLE,
    };
    unsigned synchronous = 0, exportable = 0;
    void *values[] = {&found->id,      &found->base, &found->size, &found->device,
                      &found->context, &synchronous, &exportable};
    *found = (uct_cuda_allocation_t){0};

    CUdeviceptr pointer = (uintptr_t)address;
    CUresult result = cuPointerGetAttributes(countof(attributes), attributes, values, pointer);
    if (unlikely(result))
        return result;
    if (unlikely(!found->id || !uct_cuda_range_holds(found->base, found->size, pointer, length)))
        return CUDA_ERROR_INVALID_VALUE;
    found->exportable = exportable;
    if (!found->context && (result = uct_cuda_device_context(found->device, &found->context)))
        return result;
    if (unlikely(!synchronous) && (result = sync_memops(pointer, found->context)))
        return result;
    return cuCtxGetId(found->context, &found->context_id);
}

unsigned long long uct_cuda_allocation_id(CUdeviceptr address)
{
    CUpointer_attribute attribute = CU_POINTER_ATTRIBUTE_BUFFER_ID;
    unsigned long long id = 0;
    void *value = &id;
    return cuPointerGetAttributes(1, &attribute, &value, address) ? 0 : id;
}
