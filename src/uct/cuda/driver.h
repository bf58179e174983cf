/* Calling the CUDA driver as a guest: from any thread, and leaving no trace on it. */
#pragma once

#include "ucs/compiler.h"

#include <ucs/type/status.h>

#include <cuda.h>
#include <stdbool.h>

const char *uct_cuda_error_name(CUresult result);
ucs_status_t uct_cuda_status(CUresult result);

/* Logs "cannot `action`", unless the process is exiting and the driver has gone first. */
ucs_status_t uct_cuda_fail(const char *action, CUresult result);

/* What is restored after a visit to the driver. */
typedef struct {
    CUstreamCaptureMode capture_mode;
} uct_cuda_visit_t;

/* While any thread captures a graph, a call that allocates, frees or waits would spoil it. Calls
 * between these two do not, unless they take in the captured stream. */
void uct_cuda_relax(uct_cuda_visit_t *visit);
void uct_cuda_restore(uct_cuda_visit_t *visit);

/* As above, with a context made current. */
CUresult uct_cuda_enter(CUcontext context, uct_cuda_visit_t *visit);
void uct_cuda_leave(uct_cuda_visit_t *visit);
