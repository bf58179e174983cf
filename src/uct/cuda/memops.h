/* Left to itself, the driver returns from some calls of cudaMemcpy and cudaMemset while they are
 * still queued. Our streams, and a peer's, are not ordered behind them. Most allocations have an
 * attribute that stops this. Memory from cuMemCreate has none, so its whole context needs a flag.
 *
 * Both functions work on the current context. */
#pragma once

#include "uct/cuda/driver.h"

/* Sets the flag, unless that might spoil the capture of a graph. */
void uct_cuda_memops_flag_context(void);

/* If the context lacks the flag, waits for the copies and fills so far. */
CUresult uct_cuda_memops_finish(void);
