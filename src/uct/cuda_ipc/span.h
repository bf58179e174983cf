/* Memory from cuMemCreate is mapped in pieces, each exported by a descriptor of its own. A span is
 * the run of pieces that a buffer touches. */
#pragma once

#include "uct/cuda/driver.h"

typedef struct UCS_WIRE {
    uint64_t id; /* never the same for other memory */
    uint64_t base, size;
} uct_cuda_span_t;

/* CUDA_ERROR_NOT_SUPPORTED unless the buffer is all in exportable pieces, and no more of them. */
CUresult uct_cuda_span_of(CUdeviceptr address, size_t length, size_t pieces_max,
                          uct_cuda_span_t *span);

/* Whether the same memory is still there. It takes a whole allocation as a span too. */
bool uct_cuda_span_is_alive(const uct_cuda_span_t *span);

/* The piece at an address, and a descriptor that keeps it alive. */
CUresult uct_cuda_piece_export(CUdeviceptr address, uct_cuda_span_t *piece, int *fd);
