/* The driver's life, and the simulated GPUs. */

#include "stand_in.h"

#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static _Atomic CUresult state = CUDA_ERROR_NOT_INITIALIZED;
static int visible[GPUS_MAX], visible_count;

__thread bool in_callback;

void lock(void)
{
    pthread_mutex_lock(&mutex);
}

void unlock(void)
{
    pthread_mutex_unlock(&mutex);
}

void unlock_at_exit(const int *held)
{
    unlock();
}

void wait_for(pthread_cond_t *condition)
{
    pthread_cond_wait(condition, &mutex);
}

unsigned long setting(const char *name, unsigned long fallback)
{
    const char *text = getenv(name);
    return text ? strtoul(text, NULL, 10) : fallback;
}

CUresult check_driver(void)
{
    return in_callback ? CUDA_ERROR_NOT_PERMITTED : state;
}

CUresult check_device(CUdevice device)
{
    bool known = device >= 0 && device < visible_count;
    return check_driver() ?: (known ? CUDA_SUCCESS : CUDA_ERROR_INVALID_DEVICE);
}

int gpu_number(CUdevice device)
{
    return visible[device];
}

bool gpus_are_peers(int one, int other)
{
    size_t island = ucs_max(setting("CUDA_STAND_IN_ISLAND", GPUS_MAX), 1);
    return one / island == other / island;
}

/* As with the real driver, the list ends at the first entry that names no GPU. */
static void list_visible(void)
{
    long count = (long)ucs_min(setting("CUDA_STAND_IN_GPUS", 1), GPUS_MAX);
    const char *list = getenv("CUDA_VISIBLE_DEVICES");
    while (visible_count < count) {
        long number = visible_count;
        if (list) {
            char *end;
            number = strtol(list, &end, 10);
            if (end == list || number < 0 || number >= count)
                return;
            list = end + (*end == ',');
        }
        visible[visible_count++] = (int)number;
    }
}

static void shut_down(void)
{
    state = CUDA_ERROR_DEINITIALIZED;
}

static void after_fork_in_child(void)
{
    state = CUDA_ERROR_NOT_INITIALIZED;
    backing_forsake();
    unlock();
}

static void start(void)
{
    list_visible();
    if (!visible_count || !backing_start())
        return;
    pthread_atfork(lock, unlock, after_fork_in_child);
    atexit(shut_down);
    state = CUDA_SUCCESS;
}

CUresult cuInit(unsigned flags)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    if (flags)
        return CUDA_ERROR_INVALID_VALUE;
    pthread_once(&once, start);
    return visible_count ? check_driver() : CUDA_ERROR_NO_DEVICE;
}

CUresult cuDriverGetVersion(int *version)
{
    *version = CUDA_VERSION;
    return CUDA_SUCCESS;
}

CUresult cuDeviceGetCount(int *count)
{
    CUresult result = check_driver();
    if (!result)
        *count = visible_count;
    return result;
}

CUresult cuDeviceGet(CUdevice *device, int ordinal)
{
    *device = ordinal;
    return check_device(ordinal);
}

CUresult cuDeviceGetName(char *name, int length, CUdevice device)
{
    snprintf(name, length, "Stand-in GPU");
    return check_device(device);
}

CUresult cuDeviceTotalMem(size_t *bytes, CUdevice device)
{
    *bytes = GPU_MEMORY;
    return check_device(device);
}

CUresult cuDeviceGetUuid_v2(CUuuid *uuid, CUdevice device)
{
    CUresult result = check_device(device);
    if (!result) {
        *uuid = (CUuuid){"stand-in GPU"};
        uuid->bytes[sizeof(uuid->bytes) - 1] = (char)gpu_number(device);
    }
    return result;
}

CUresult cuDeviceCanAccessPeer(int *can, CUdevice device, CUdevice peer)
{
    CUresult result = check_device(device) ?: check_device(peer);
    if (!result)
        *can = device != peer && gpus_are_peers(gpu_number(device), gpu_number(peer));
    return result;
}

CUresult cuDeviceGetP2PAttribute(int *value, CUdevice_P2PAttribute attribute, CUdevice device,
                                 CUdevice peer)
{
    if (attribute != CU_DEVICE_P2P_ATTRIBUTE_NATIVE_ATOMIC_SUPPORTED)
        return CUDA_ERROR_NOT_SUPPORTED;
    CUresult result = cuDeviceCanAccessPeer(value, device, peer);
    if (!result)
        *value = *value && gpu_number(device) / 2 == gpu_number(peer) / 2;
    return result;
}

#define NAMED(error)                                                                               \
    {                                                                                              \
        error, #error                                                                              \
    }

CUresult cuGetErrorName(CUresult error, const char **name)
{
    static const struct {
        CUresult error;
        const char *name;
    } names[] = {
        NAMED(CUDA_SUCCESS),
        NAMED(CUDA_ERROR_INVALID_VALUE),
        NAMED(CUDA_ERROR_OUT_OF_MEMORY),
        NAMED(CUDA_ERROR_NOT_INITIALIZED),
        NAMED(CUDA_ERROR_DEINITIALIZED),
        NAMED(CUDA_ERROR_NO_DEVICE),
        NAMED(CUDA_ERROR_INVALID_DEVICE),
        NAMED(CUDA_ERROR_INVALID_CONTEXT),
        NAMED(CUDA_ERROR_MAP_FAILED),
        NAMED(CUDA_ERROR_ALREADY_MAPPED),
        NAMED(CUDA_ERROR_PEER_ACCESS_UNSUPPORTED),
        NAMED(CUDA_ERROR_INVALID_PTX),
        NAMED(CUDA_ERROR_INVALID_HANDLE),
        NAMED(CUDA_ERROR_NOT_FOUND),
        NAMED(CUDA_ERROR_NOT_READY),
        NAMED(CUDA_ERROR_ILLEGAL_ADDRESS),
        NAMED(CUDA_ERROR_CONTEXT_IS_DESTROYED),
        NAMED(CUDA_ERROR_HOST_MEMORY_ALREADY_REGISTERED),
        NAMED(CUDA_ERROR_NOT_PERMITTED),
        NAMED(CUDA_ERROR_NOT_SUPPORTED),
        NAMED(CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED),
        NAMED(CUDA_ERROR_STREAM_CAPTURE_IMPLICIT),
    };
    *name = NULL;
    for (size_t i = 0; i < countof(names); i++)
        if (names[i].error == error)
            *name = names[i].name;
    return *name ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

CUresult cuGetErrorString(CUresult error, const char **text)
{
    return cuGetErrorName(error, text);
}
