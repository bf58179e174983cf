/* The thread that tidies the cache of mappings. Closing one waits for the application's kernels,
 * which neither a worker nor the service thread can afford. */
#pragma once

#include <stdbool.h>

/* A sweep is `regular` if it was scheduled. */
typedef void (*uct_cuda_sweep_t)(bool regular);

/* Starts the thread on first need. False if there can be none. The caller must keep the service
 * thread running until it has stopped the sweeper. */
bool uct_cuda_sweeper_start(uct_cuda_sweep_t sweep);

/* Sees that a regular sweep comes within half a second. */
void uct_cuda_sweeper_schedule(void);

/* Asks for a sweep between the regular ones. */
void uct_cuda_sweeper_wake(void);

/* Waits for the thread to end. No other call may come meanwhile. */
void uct_cuda_sweeper_stop(void);
