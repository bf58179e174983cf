/* The GPUs that this process can see. Ordinals differ between processes; UUIDs do not. */
#pragma once

#include "uct/cuda/driver.h"
#include "uct/transport.h"

enum {
    UCT_CUDA_GPUS_MAX = 64
};

typedef struct {
    int count;
    CUuuid uuids[UCT_CUDA_GPUS_MAX];
} uct_cuda_gpus_t;

/* Empty until somebody initialises the driver. */
const uct_cuda_gpus_t *uct_cuda_gpus(void);

/* The ordinal of a GPU, or -1 if it is hidden from this process. */
CUdevice uct_cuda_gpu_find(const uct_cuda_gpus_t *gpus, const CUuuid *uuid);

/* The devices() operation of both transports. It initialises the driver, but makes no context. */
unsigned uct_cuda_devices(const uct_context_t *context, uct_device_t *devices, uct_reason_t why);
