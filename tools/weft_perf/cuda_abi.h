/* The part of the CUDA driver's binary interface that allocates memory and runs kernels, for
 * programs that build without the toolkit. Each function is a type, for what dlsym() returns, and
 * gives 0 for success. A device pointer is passed as a host pointer is. */
#pragma once

#include <stddef.h>
#include <stdint.h>

enum {
    CU_MEM_ATTACH_GLOBAL = 1,
    CU_MEM_ALLOCATION_TYPE_PINNED = 1,
    CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR = 1,
    CU_MEM_LOCATION_TYPE_DEVICE = 1,
    CU_MEM_ACCESS_FLAGS_PROT_READWRITE = 3,
    CU_STREAM_NON_BLOCKING = 1,
    CU_EVENT_DISABLE_TIMING = 2,
    CUDA_ERROR_NOT_READY = 600,
};

typedef struct {
    int type, handle_types, location_type, device;
    uint64_t unused[2];
} allocation_properties_t;

typedef struct {
    int location_type, device, flags;
} access_t;

typedef int cuInit(unsigned flags);
typedef int cuGetErrorName(int error, const char **name);
typedef int cuDeviceGet(int *device, int ordinal);
typedef int cuDevicePrimaryCtxRetain(void **context, int device);
typedef int cuCtxSetCurrent(void *context);
typedef int cuCtxSynchronize(void);
typedef int cuStreamCreate(void **stream, unsigned flags);
typedef int cuStreamSynchronize(void *stream);
typedef int cuEventCreate(void **event, unsigned flags);
typedef int cuEventRecord(void *event, void *stream);
typedef int cuEventQuery(void *event);
typedef int cuModuleLoadData(void **module, const void *image);
typedef int cuModuleGetFunction(void **function, void *module, const char *name);
typedef int cuLaunchKernel(void *function, unsigned grid_x, unsigned grid_y, unsigned grid_z,
                           unsigned block_x, unsigned block_y, unsigned block_z,
                           unsigned shared_bytes, void *stream, void **arguments, void **extra);
typedef int cuMemHostAlloc(char **address, size_t length, unsigned flags);
typedef int cuMemFreeHost(void *address);
typedef int cuMemAlloc_v2(char **address, size_t length);
typedef int cuMemAllocManaged(char **address, size_t length, unsigned flags);
typedef int cuMemAllocAsync(char **address, size_t length, void *stream);
typedef int cuMemFree_v2(void *address);
typedef int cuMemFreeAsync(void *address, void *stream);
typedef int cuMemcpyHtoD_v2(void *to, const void *from, size_t length);
typedef int cuMemcpyDtoH_v2(void *to, const void *from, size_t length);
typedef int cuMemGetAllocationGranularity(size_t *bytes, const allocation_properties_t *, int kind);
typedef int cuMemAddressReserve(char **address, size_t length, size_t alignment, void *hint,
                                uint64_t flags);
typedef int cuMemAddressFree(void *address, size_t length);
typedef int cuMemCreate(uint64_t *handle, size_t length, const allocation_properties_t *,
                        uint64_t flags);
typedef int cuMemRelease(uint64_t handle);
typedef int cuMemMap(void *address, size_t length, size_t offset, uint64_t handle, uint64_t flags);
typedef int cuMemUnmap(void *address, size_t length);
typedef int cuMemSetAccess(void *address, size_t length, const access_t *, size_t count);
