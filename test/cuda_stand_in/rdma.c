/* GPUDirect RDMA. */

#include "rdma.h"

#include "stand_in.h"

#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

static const region_t *device_region_at(CUdeviceptr address)
{
    const region_t *region = region_at(address);
    return region && region->kind <= VIRTUAL ? region : NULL;
}

void *cuda_stand_in_bytes(uint64_t address)
{
    HOLD_LOCK;
    const region_t *region = device_region_at(address);
    return region ? region->bytes + (address - region->base) : NULL;
}

/* No host has the default buses, so those GPUs are at an unknown distance from everything. */
CUresult cuDeviceGetPCIBusId(char *text, int size, CUdevice device)
{
    CUresult result = check_device(device);
    if (result)
        return result;
    const char *id = getenv("CUDA_STAND_IN_BUS_IDS");
    for (int skipped = 0; id && skipped < gpu_number(device); skipped++)
        id = strchr(id, ',') ? strchr(id, ',') + 1 : NULL;
    if (id)
        snprintf(text, size, "%.*s", (int)strcspn(id, ","), id);
    else
        snprintf(text, size, "FFFF:%02X:00.0", gpu_number(device));
    return CUDA_SUCCESS;
}

CUresult cuMemGetHandleForAddressRange(void *handle, CUdeviceptr address, size_t size,
                                       CUmemRangeHandleType type, unsigned long long flags)
{
    HOLD_LOCK;
    CUresult result = check_current();
    if (result || (address | size) % sysconf(_SC_PAGESIZE) || !region_overlapping(address, size))
        return result ?: CUDA_ERROR_INVALID_VALUE;
    stand_in_dma_buf_t range = {address, size};
    int fd = *(int *)handle = memfd_create("dma-buf", MFD_CLOEXEC);
    return write(fd, &range, sizeof(range)) == sizeof(range) ? CUDA_SUCCESS
                                                             : CUDA_ERROR_OPERATING_SYSTEM;
}

CUresult cuFlushGPUDirectRDMAWrites(CUflushGPUDirectRDMAWritesTarget target,
                                    CUflushGPUDirectRDMAWritesScope scope)
{
    HOLD_LOCK;
    return check_current();
}
