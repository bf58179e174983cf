/* Memory from cuMemCreate is mapped in pieces, each exported by a descriptor of its own. A span is
 * the run of pieces that a buffer touches. */
#pragma once

#include "uct/cuda/driver.h"

typedef struct UCS_WIRE {
    uint64_t id; /* never the same for other memory */
    uint64_t base, size;
} uct_cuda_span_t;

/* CUDA_ERROR_NOT_SUPPORTED unless all of the buffer is in pieces that can be exported. */
CUresult uct_cuda_span_of(CUdeviceptr address, size_t length, uct_cuda_span_t *span);

/* Adds the next piece to a span, which begins with its base alone. */
void uct_cuda_span_extend(uct_cuda_span_t *span, const uct_cuda_span_t *piece);

/* The piece at an address, and a descriptor that keeps it alive. */
CUresult uct_cuda_piece_export(CUdeviceptr address, uct_cuda_span_t *piece, int *fd);
