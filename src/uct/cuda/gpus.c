#include "uct/cuda/gpus.h"

#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>

static uct_cuda_gpus_t visible;
static atomic_bool listed;

static void list_gpus(void)
{
    int count = 0;
    cuDeviceGetCount(&count);
    while (visible.count < count && visible.count < UCT_CUDA_GPUS_MAX &&
           !cuDeviceGetUuid_v2(&visible.uuids[visible.count], visible.count))
        visible.count++;
    atomic_store_explicit(&listed, true, memory_order_release);
}

const uct_cuda_gpus_t *uct_cuda_gpus(void)
{
    static const uct_cuda_gpus_t none;
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    if (unlikely(!atomic_load_explicit(&listed, memory_order_acquire))) {
        int count;
        if (cuDeviceGetCount(&count))
            return &none;
        pthread_once(&once, list_gpus);
    }
    return &visible;
}

CUdevice uct_cuda_gpu_find(const uct_cuda_gpus_t *gpus, const CUuuid *uuid)
{
    for (CUdevice device = 0; device < gpus->count; device++)
        if (memcmp(&gpus->uuids[device], uuid, sizeof(*uuid)) == 0)
            return device;
    return -1;
}

unsigned uct_cuda_devices(const uct_context_t *context, uct_device_t *devices, uct_reason_t why)
{
    CUresult result = cuInit(0);
    unsigned count = ucs_min(uct_cuda_gpus()->count, UCT_DEVICES_MAX);
    if (!count)
        snprintf(why, UCT_REASON_MAX, "the CUDA driver found no GPU (%s)",
                 uct_cuda_error_name(result));

    for (CUdevice device = 0; device < (int)count; device++) {
        char model[64] = "GPU";
        size_t memory = 0;
        cuDeviceGetName(model, sizeof(model), device);
        cuDeviceTotalMem(&memory, device);
        snprintf(devices[device].name, sizeof(devices->name), "cuda%d", device);
        snprintf(devices[device].detail, sizeof(devices->detail), "%s, %zu MiB", model,
                 memory / UCS_MIB);
    }
    return count;
}
