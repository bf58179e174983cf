/* GPU memory from whichever libcuda.so.1 the loader finds: NVIDIA's, or the stand-in. The first
 * allocation starts CUDA, and skips the test where there is no driver or no device. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

/* The driver's functions are declared at each call, so that the suite builds without the toolkit.
 * They return 0 for success, and a device pointer is passed as a host pointer is. */
#define DRIVER(name, ...) ((int (*)(__VA_ARGS__))gpu_function(#name))
void *gpu_function(const char *name);

bool gpu_is_stand_in(void);

/* Skips the test unless this set-up has GPU memory on both sides of shared memory. */
void require_two_gpu_ranks_of_one_host(void);

void gpu_start(void);
void *gpu_alloc(size_t size);
void gpu_free(void *device);
void gpu_read(void *host, const void *device, size_t size);
void gpu_write(void *device, const void *host, size_t size);

/* The CUDA context of the calling thread, or NULL. Starts nothing. */
void *gpu_current_context(void);
