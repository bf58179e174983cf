#include "uct/cuda_copy/exposure.h"

#include "uct/cuda/allocation.h"
#include "uct/cuda/gpus.h"

#include <pthread.h>
#include <unistd.h>

static bool visit_owner(const void *address, uct_cuda_visit_t *visit)
{
    uct_cuda_allocation_t memory;
    return !uct_cuda_allocation_of(address, 0, &memory) && !uct_cuda_enter(memory.context, visit);
}

static bool locate(int device, char bus_id[UCT_BUS_ID_SIZE])
{
    return (device != UCT_CURRENT_DEVICE || !cuCtxGetDevice(&device)) &&
           !cuDeviceGetPCIBusId(bus_id, UCT_BUS_ID_SIZE, device);
}

static bool inspect(const void *address, size_t length, uct_allocation_t *allocation)
{
    uct_cuda_allocation_t memory;
    if (uct_cuda_allocation_of(address, length, &memory))
        return false;
    /* Only what cudaMalloc made is one piece for all its life. */
    *allocation = (uct_allocation_t){.base = (char *)(uintptr_t)memory.base,
                                     .size = memory.size,
                                     .id = memory.exportable ? memory.id : 0};
    return !cuDeviceGetPCIBusId(allocation->bus_id, UCT_BUS_ID_SIZE, memory.device);
}

/* The driver exports whole pages of the host's size. */
static int export_range(const void *address, size_t length, uint64_t *offset)
{
    size_t page = sysconf(_SC_PAGESIZE);
    *offset = (uintptr_t)address % page;
    uct_cuda_visit_t visit;
    if (!visit_owner(address, &visit))
        return -1;
    int fd;
    CUresult result = cuMemGetHandleForAddressRange(&fd, (uintptr_t)address - *offset,
                                                    ucs_round_up(*offset + length, page),
                                                    CU_MEM_RANGE_HANDLE_TYPE_DMA_BUF_FD, 0);
    uct_cuda_leave(&visit);
    return result ? -1 : fd;
}

/* The driver makes this free on a GPU that keeps such writes in order by itself. */
static void flush(const void *address)
{
    uct_cuda_visit_t visit;
    if (!visit_owner(address, &visit))
        return;
    cuFlushGPUDirectRDMAWrites(CU_FLUSH_GPU_DIRECT_RDMA_WRITES_TARGET_CURRENT_CTX,
                               CU_FLUSH_GPU_DIRECT_RDMA_WRITES_TO_OWNER);
    uct_cuda_leave(&visit);
}

/* Freeing would wait for the application's kernels, so each GPU keeps the few bytes of one trial
 * for the next. */
static pthread_mutex_t spares_lock = PTHREAD_MUTEX_INITIALIZER;
static uct_cuda_allocation_t spares[UCT_CUDA_GPUS_MAX];

/* Keeps `memory`, and returns in it what was kept before. False if that is gone, or was nothing. */
static bool exchange_spare(CUdevice device, uct_cuda_allocation_t *memory)
{
    pthread_mutex_lock(&spares_lock);
    uct_cuda_allocation_t *spare = &spares[device % countof(spares)], previous = *spare;
    *spare = *memory;
    *memory = previous;
    pthread_mutex_unlock(&spares_lock);
    return memory->id && uct_cuda_allocation_id(memory->base) == memory->id;
}

static void *allocate_beside(const void *address, size_t length)
{
    uct_cuda_allocation_t memory, spare = {0};
    if (uct_cuda_allocation_of(address, 0, &memory))
        return NULL;
    if (exchange_spare(memory.device, &spare)) {
        if (spare.device == memory.device && spare.size >= length)
            return (void *)(uintptr_t)spare.base;
        uct_cuda_allocation_free(&spare);
    }

    uct_cuda_visit_t visit;
    if (uct_cuda_enter(memory.context, &visit))
        return NULL;
    CUdeviceptr pointer;
    CUresult result = cuMemAlloc(&pointer, length);
    uct_cuda_leave(&visit);
    return result ? NULL : (void *)(uintptr_t)pointer;
}

static bool read_back(const void *address, void *host, size_t length)
{
    uct_cuda_visit_t visit;
    if (!visit_owner(address, &visit))
        return false;
    CUstream stream;
    CUresult result = cuStreamCreate(&stream, CU_STREAM_NON_BLOCKING);
    if (!result) {
        result = cuMemcpyDtoHAsync(host, (uintptr_t)address, length, stream)
                     ?: cuStreamSynchronize(stream);
        cuStreamDestroy(stream);
    }
    uct_cuda_leave(&visit);
    return !result;
}

static void release(void *address)
{
    uct_cuda_allocation_t memory;
    if (!uct_cuda_allocation_of(address, 0, &memory) && exchange_spare(memory.device, &memory))
        uct_cuda_allocation_free(&memory); /* two trials ran at once */
}

const uct_exposure_t uct_cuda_exposure = {
    .locate = locate,
    .inspect = inspect,
    .export_range = export_range,
    .flush = flush,
    .allocate_beside = allocate_beside,
    .read = read_back,
    .release = release,
};
