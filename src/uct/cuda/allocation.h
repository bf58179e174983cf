/* What the driver knows of the memory behind a pointer. It is asked every time, if only for the id,
 * so no answer can outlive a cudaFree or a cudaDeviceReset. */
#pragma once

#include "uct/cuda/driver.h"
#include "uct/types.h"

typedef struct {
    unsigned long long id; /* never reused in a process, unlike the address */
    CUdeviceptr base;
    size_t size;
    CUdevice device;
    bool exportable; /* by an IPC handle */
    CUcontext context;
    unsigned long long context_id; /* never reused, unlike the handle */
} uct_cuda_allocation_t;

/* Finds the allocation that holds all of a buffer, or fails with CUDA_ERROR_INVALID_VALUE. Its
 * context is then prepared, and a cudaMemcpy or cudaMemset of it that has returned has finished. */
CUresult uct_cuda_allocation_of(const void *address, size_t length, uct_cuda_allocation_t *found);

/* Zero if the driver does not know the address, or has shut down. */
unsigned long long uct_cuda_allocation_id(CUdeviceptr address);

/* Does nothing if it has gone with its context. */
void uct_cuda_allocation_free(const uct_cuda_allocation_t *memory);
