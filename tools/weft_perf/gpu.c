#include "gpu.h"

#include "cores.h"
#include "cuda_abi.h"
#include "fail.h"
#include "spin_kernel.h"

#include <dlfcn.h>
#include <stdatomic.h>
#include <unistd.h>

/* No driver call of ours is timed, so each is looked up when it is made. */
#define DRIVER(function)    ((function *)find(#function))
#define CALL(function, ...) check(#function, DRIVER(function)(__VA_ARGS__))

static void *driver;
static void *context;
static int device;

enum {
    KERNELS_QUEUED = 16,
    KERNEL_BLOCKS = 32,
    KERNEL_THREADS = 32,
    KERNEL_NANOSECONDS = 200000
};

static struct {
    void *kernel, *stream, *finished[KERNELS_QUEUED];
    char *never_set; /* the word that would end a kernel early */
    atomic_bool running;
    pthread_t thread;
} load;

static void *find(const char *name)
{
    void *function = dlsym(driver, name);
    if (!function)
        fail("the CUDA driver lacks %s", name);
    return function;
}

static const char *error_name(int error)
{
    const char *name = NULL;
    DRIVER(cuGetErrorName)(error, &name);
    return name ? name : "an unknown error";
}

static void check(const char *call, int error)
{
    if (error)
        fail("%s failed with %s", call, error_name(error));
}

const char *gpu_unavailable(void)
{
    static text_t reason;
    if (!driver)
        driver = dlopen("libcuda.so.1", RTLD_NOW);
    if (!driver) {
        reason = text_format("no CUDA driver (%s)", dlerror());
        return reason.text;
    }
    int error = DRIVER(cuInit)(0);
    if (!error)
        return NULL;
    reason = text_format("no usable GPU (cuInit failed with %s)", error_name(error));
    return reason.text;
}

void gpu_open(void)
{
    if (context)
        return;
    const char *reason = gpu_unavailable();
    if (reason)
        fail("%s", reason);
    CALL(cuDeviceGet, &device, 0);
    CALL(cuDevicePrimaryCtxRetain, &context, device);
    CALL(cuCtxSetCurrent, context);
}

static void map_pieces(gpu_memory_t *memory)
{
    allocation_properties_t properties = {
        .type = CU_MEM_ALLOCATION_TYPE_PINNED,
        .handle_types = memory->type == CUDA_VMM ? CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR : 0,
        .location_type = CU_MEM_LOCATION_TYPE_DEVICE,
        .device = device,
    };
    size_t granularity;
    CALL(cuMemGetAllocationGranularity, &granularity, &properties, 0);
    memory->piece = round_up(memory->piece, granularity);
    memory->length = round_up(memory->length, memory->piece);

    CALL(cuMemAddressReserve, &memory->address, memory->length, 0, NULL, 0);
    for (size_t offset = 0; offset < memory->length; offset += memory->piece) {
        uint64_t handle;
        CALL(cuMemCreate, &handle, memory->piece, &properties, 0);
        CALL(cuMemMap, memory->address + offset, memory->piece, 0, handle, 0);
        CALL(cuMemRelease, handle); /* the mapping keeps the piece alive */
    }
    access_t access = {CU_MEM_LOCATION_TYPE_DEVICE, device, CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
    CALL(cuMemSetAccess, memory->address, memory->length, &access, 1);
}

gpu_memory_t gpu_allocate(memory_t type, size_t length, size_t piece)
{
    gpu_memory_t memory = {.type = type, .length = length, .piece = piece};
    if (type == CUDA)
        CALL(cuMemAlloc_v2, &memory.address, length);
    else if (type == CUDA_MANAGED)
        CALL(cuMemAllocManaged, &memory.address, length, CU_MEM_ATTACH_GLOBAL);
    else if (type == CUDA_ASYNC)
        CALL(cuMemAllocAsync, &memory.address, length, NULL);
    else
        map_pieces(&memory);
    CALL(cuCtxSynchronize);
    return memory;
}

void gpu_free(const gpu_memory_t *memory)
{
    if (memory->type == CUDA || memory->type == CUDA_MANAGED) {
        CALL(cuMemFree_v2, memory->address);
    } else if (memory->type == CUDA_ASYNC) {
        CALL(cuMemFreeAsync, memory->address, NULL);
    } else {
        for (size_t offset = 0; offset < memory->length; offset += memory->piece)
            CALL(cuMemUnmap, memory->address + offset, memory->piece);
        CALL(cuMemAddressFree, memory->address, memory->length);
    }
    CALL(cuCtxSynchronize);
}

void gpu_write(void *to, const void *from, size_t length)
{
    CALL(cuMemcpyHtoD_v2, to, from, length);
    CALL(cuCtxSynchronize); /* a copy from pageable memory returns once it is staged */
}

void gpu_read(void *to, const void *from, size_t length)
{
    CALL(cuMemcpyDtoH_v2, to, from, length);
}

static void prepare_load(void)
{
    void *module;
    CALL(cuModuleLoadData, &module, SPIN_KERNEL_PTX);
    CALL(cuModuleGetFunction, &load.kernel, module, SPIN_KERNEL_NAME);
    CALL(cuStreamCreate, &load.stream, CU_STREAM_NON_BLOCKING);
    for (size_t i = 0; i < KERNELS_QUEUED; i++)
        CALL(cuEventCreate, &load.finished[i], CU_EVENT_DISABLE_TIMING);
    /* On the device, as a real kernel's data is. Polling the host would fill the bus. */
    CALL(cuMemAlloc_v2, &load.never_set, sizeof(uint32_t));
    gpu_write(load.never_set, &(uint32_t){0}, sizeof(uint32_t));
}

static void queue_kernel(void *finished)
{
    uint64_t nanoseconds = KERNEL_NANOSECONDS;
    void *arguments[] = {&load.never_set, &nanoseconds};
    CALL(cuLaunchKernel, load.kernel, KERNEL_BLOCKS, 1, 1, KERNEL_THREADS, 1, 1, 0, load.stream,
         arguments, NULL);
    CALL(cuEventRecord, finished, load.stream);
}

/* A blocking wait would have the driver's own thread, which shares the measured loop's core, woken
 * for each kernel. */
static void nap_until(void *finished)
{
    int error;
    while ((error = DRIVER(cuEventQuery)(finished)) == CUDA_ERROR_NOT_READY)
        usleep(KERNEL_NANOSECONDS / 1000);
    check("cuEventQuery", error);
}

static void *replace_finished_kernels(void *unused)
{
    cores_unpin(); /* or it would take its time from the loop that is measured */
    CALL(cuCtxSetCurrent, context);
    for (size_t i = 0; load.running; i = (i + 1) % KERNELS_QUEUED) {
        nap_until(load.finished[i]);
        queue_kernel(load.finished[i]);
    }
    CALL(cuStreamSynchronize, load.stream);
    return NULL;
}

void gpu_set_busy(bool busy)
{
    if (atomic_exchange(&load.running, busy) == busy)
        return;
    if (!busy) {
        pthread_join(load.thread, NULL);
        return;
    }
    if (!load.kernel)
        prepare_load();
    for (size_t i = 0; i < KERNELS_QUEUED; i++)
        queue_kernel(load.finished[i]);
    load.thread = start_thread(replace_finished_kernels, NULL);
}
