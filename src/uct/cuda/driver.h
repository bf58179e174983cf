/* Calling the CUDA driver as a guest: from any thread, and leaving no trace on it. */
#pragma once

#include "ucs/clock.h"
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

/* Whether the current context has no unfinished work. Loading code and unmapping memory wait for
 * all of it, and hold up the other threads' calls meanwhile: if a kernel of the application is
 * waiting for a message, that is for ever.
 *
 * The question spoils the capture of a non-blocking stream, so ask it only with cause. */
bool uct_cuda_context_idle(void);

/* How long to leave a context that was busy, before asking again. */
#define UCT_CUDA_BUSY_DELAY (20 * UCS_MILLISECOND)

/* From now on, every context of the process counts as busy. */
void uct_cuda_never_ask_if_idle(void);

/* Makes cudaMemcpy and cudaMemset in the current context finish before they return. If that is not
 * `lasting`, it has only waited for those so far. */
CUresult uct_cuda_context_sync_memops(bool *lasting);

/* A device's primary context, or null if nobody is using that. */
CUcontext uct_cuda_primary_context(CUdevice device);

/* A context in which to reach memory that belongs to a device but to no context. */
CUresult uct_cuda_device_context(CUdevice device, CUcontext *context);
