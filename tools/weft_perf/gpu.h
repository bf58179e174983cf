/* The first visible GPU. The driver is loaded on first use, so building needs no CUDA. */
#pragma once

#include "job.h"

typedef struct {
    memory_t type;
    char *address;
    size_t length;
    size_t piece; /* the length of each physical piece, for the VMM types */
} gpu_memory_t;

/* Why no GPU can be used, or NULL if one can. Creates no context. */
const char *gpu_unavailable(void);

/* Makes the GPU's primary context current. Comes before any of the calls below. */
void gpu_open(void);

/* VMM memory is made of pieces of about `piece` bytes. */
gpu_memory_t gpu_allocate(memory_t type, size_t length, size_t piece);
void gpu_free(const gpu_memory_t *memory);

/* Host to GPU, and GPU to host. Both are complete on return. */
void gpu_write(void *to, const void *from, size_t length);
void gpu_read(void *to, const void *from, size_t length);

/* While it is busy, a thread keeps short kernels queued, so that the context is never idle. */
void gpu_set_busy(bool busy);
