/* The threads that tidy the cache of mappings. The sweeper waits for peers, and its helpers for the
 * application's kernels, which neither a worker nor the service thread can afford. */
#pragma once

#include "uct/cuda_ipc/mapping.h"

#include <stdatomic.h>

/* A sweep is `regular` if it was scheduled. */
typedef void (*uct_cuda_sweep_t)(bool regular);

/* Set when exit() is about to shut the driver down. No sweep begins after that. */
extern atomic_bool uct_cuda_sweeper_exiting;

/* Starts the thread on first need. False if there can be none. The caller must keep the service
 * thread running until it has stopped the sweeper. */
bool uct_cuda_sweeper_start(uct_cuda_sweep_t sweep);

/* Sees that a regular sweep comes within a delay. */
void uct_cuda_sweeper_schedule(uint64_t delay);

/* Asks for a sweep between the regular ones. */
void uct_cuda_sweeper_wake(void);

/* For a sweep: runs `task` with a copy of `mapping`, on a thread of its own. False if there can be
 * none. */
bool uct_cuda_sweeper_delegate(void (*task)(const uct_cuda_mapping_t *),
                               const uct_cuda_mapping_t *mapping);

/* Waits for all the threads to end. No other call may come meanwhile. */
void uct_cuda_sweeper_stop(void);
