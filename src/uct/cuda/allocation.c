#include "uct/cuda/allocation.h"

#include "uct/cuda/context.h"
#include "uct/cuda/memops.h"

/* See memops.h. */
static CUresult sync_memops(CUdeviceptr address, const uct_cuda_allocation_t *memory, bool pieces)
{
    const unsigned on = 1;
    uct_cuda_visit_t visit;
    CUresult result = uct_cuda_enter(memory->context, &visit);
    if (result)
        return result;
    result = pieces ? CUDA_ERROR_NOT_SUPPORTED
                    : cuPointerSetAttribute(&on, CU_POINTER_ATTRIBUTE_SYNC_MEMOPS, address);
    if (result == CUDA_ERROR_NOT_SUPPORTED)
        result = uct_cuda_memops_finish();
    uct_cuda_leave(&visit);
    return result;
}

/* Sends mostly come from one pool, and the driver tells an id sooner than all the rest. */
static __thread uct_cuda_allocation_t recent;

static CUresult describe(CUdeviceptr pointer, size_t length, uct_cuda_allocation_t *found)
{
    static CUpointer_attribute attributes[] = {
        CU_POINTER_ATTRIBUTE_BUFFER_ID,
        CU_POINTER_ATTRIBUTE_RANGE_START_ADDR,
        CU_POINTER_ATTRIBUTE_RANGE_SIZE,
        CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL,
        CU_POINTER_ATTRIBUTE_CONTEXT,
        CU_POINTER_ATTRIBUTE_SYNC_MEMOPS,
        CU_POINTER_ATTRIBUTE_IS_LEGACY_CUDA_IPC_CAPABLE,
        CU_POINTER_ATTRIBUTE_MEMPOOL_HANDLE,
    };
    unsigned synchronous = 0, exportable = 0;
    CUmemoryPool pool = NULL;
    void *values[] = {&found->id,      &found->base, &found->size, &found->device,
                      &found->context, &synchronous, &exportable,  &pool};
    *found = (uct_cuda_allocation_t){0};

    CUresult result = cuPointerGetAttributes(countof(attributes), attributes, values, pointer);
    if (unlikely(result))
        return result;
    if (unlikely(!found->id || !uct_range_holds(found->base, found->size, pointer, length)))
        return CUDA_ERROR_INVALID_VALUE;
    found->exportable = exportable;
    bool owned = found->context; /* other memory can outlive the context that we find for it */
    if (!owned && (result = uct_cuda_device_context(found->device, &found->context)))
        return result;
    if ((result = cuCtxGetId(found->context, &found->context_id)))
        return result;
    uct_cuda_context_prepare(found->context, found->context_id);
    if (!synchronous)
        return sync_memops(pointer, found, !owned && !pool);
    if (owned)
        recent = *found;
    return CUDA_SUCCESS;
}

CUresult uct_cuda_allocation_of(const void *address, size_t length, uct_cuda_allocation_t *found)
{
    CUdeviceptr pointer = (uintptr_t)address;
    *found = recent;
    if (found->id && uct_range_holds(found->base, found->size, pointer, length) &&
        uct_cuda_allocation_id(pointer) == found->id)
        return CUDA_SUCCESS;
    return describe(pointer, length, found);
}

unsigned long long uct_cuda_allocation_id(CUdeviceptr address)
{
    CUpointer_attribute attribute = CU_POINTER_ATTRIBUTE_BUFFER_ID;
    unsigned long long id = 0;
    void *value = &id;
    return cuPointerGetAttributes(1, &attribute, &value, address) ? 0 : id;
}

void uct_cuda_allocation_free(const uct_cuda_allocation_t *memory)
{
    uct_cuda_visit_t visit;
    if (uct_cuda_allocation_id(memory->base) == memory->id &&
        !uct_cuda_enter(memory->context, &visit)) {
        cuMemFree(memory->base);
        uct_cuda_leave(&visit);
    }
}
