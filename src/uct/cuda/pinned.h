/* Host memory that GPUs reach directly. The pages are ours and only registered with the driver, so
 * they stay valid when the application resets the device or the driver shuts down. */
#pragma once

#include "uct/cuda/driver.h"

typedef struct {
    void *host;
    size_t size;
    CUdeviceptr device; /* the same bytes, as `context` sees them */
    CUcontext context;
    unsigned long long id;
} uct_cuda_pinned_t;

/* The memory is zeroed. */
CUresult uct_cuda_pinned_create(uct_cuda_pinned_t *pinned, CUcontext context, size_t size);

/* As above, but takes over mapped pages if it succeeds. */
CUresult uct_cuda_pinned_adopt(uct_cuda_pinned_t *pinned, CUcontext context, void *host,
                               size_t size);
void uct_cuda_pinned_destroy(uct_cuda_pinned_t *pinned);

/* Enters the memory's context unless that has been destroyed, when its handle is unsafe. */
CUresult uct_cuda_pinned_enter(const uct_cuda_pinned_t *pinned, uct_cuda_visit_t *visit);
