/* What is set up once in each of the application's contexts, and lasts as long as that does.
 *
 * Loading code, setting a flag, freeing memory and closing an IPC handle each wait for the work
 * that is queued in the context, and meanwhile hold up every thread's copies and launches there. If
 * a kernel of the application is waiting for a message, that is for ever. Asking first whether the
 * context is idle would spoil graph captures. So these calls are made early, or rarely.
 *
 * Any thread may call these. */
#pragma once

#include "uct/cuda/gate.h"

/* Loads the copy kernel and sets the context's flags, unless that has been done. */
void uct_cuda_context_prepare(CUcontext context, unsigned long long id);

/* The same for the calling thread's context, if it has one. */
void uct_cuda_context_prepare_current(void);

/* A context in which to reach memory that belongs to a device but to no context. It is one of the
 * application's, unless none is known. */
CUresult uct_cuda_device_context(CUdevice device, CUcontext *context);

/* The copy kernel of a prepared context, or null. */
CUfunction uct_cuda_context_kernel(unsigned long long id);

/* Never null. That of a context which is not prepared cannot be claimed. */
uct_cuda_gate_t *uct_cuda_context_gate(unsigned long long id);
