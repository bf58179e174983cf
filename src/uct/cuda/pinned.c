#include "uct/cuda/pinned.h"

#include "uct/cuda/allocation.h"

#include <sys/mman.h>

CUresult uct_cuda_pinned_adopt(uct_cuda_pinned_t *pinned, CUcontext context, void *host,
                               size_t size)
{
    *pinned = (uct_cuda_pinned_t){.host = host, .size = size, .context = context};
    uct_cuda_visit_t visit;
    CUresult result = uct_cuda_enter(context, &visit);
    if (result)
        return result;
    result =
        cuMemHostRegister(host, size, CU_MEMHOSTREGISTER_PORTABLE | CU_MEMHOSTREGISTER_DEVICEMAP);
    if (!result && (result = cuMemHostGetDevicePointer(&pinned->device, host, 0)))
        cuMemHostUnregister(host);
    uct_cuda_leave(&visit);
    pinned->id = uct_cuda_allocation_id((uintptr_t)host);
    return result;
}

CUresult uct_cuda_pinned_create(uct_cuda_pinned_t *pinned, CUcontext context, size_t size)
{
    void *host = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (host == MAP_FAILED)
        return CUDA_ERROR_OUT_OF_MEMORY;
    /* After a fork, copy-on-write could part our pages from those that the GPU writes. */
    madvise(host, size, MADV_DONTFORK);

    CUresult result = uct_cuda_pinned_adopt(pinned, context, host, size);
    if (result)
        munmap(host, size);
    return result;
}

CUresult uct_cuda_pinned_enter(const uct_cuda_pinned_t *pinned, uct_cuda_visit_t *visit)
{
    /* A context takes its registrations with it. Without an id there is no telling. */
    if (likely(!pinned->id || uct_cuda_allocation_id((uintptr_t)pinned->host) == pinned->id))
        return uct_cuda_enter(pinned->context, visit);
    int gpus;
    return cuDeviceGetCount(&gpus) ?: CUDA_ERROR_CONTEXT_IS_DESTROYED;
}

void uct_cuda_pinned_destroy(uct_cuda_pinned_t *pinned)
{
    uct_cuda_visit_t visit;
    if (!uct_cuda_pinned_enter(pinned, &visit)) {
        cuMemHostUnregister(pinned->host);
        uct_cuda_leave(&visit);
    }
    munmap(pinned->host, pinned->size);
}
