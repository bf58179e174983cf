/* A worker's coarse clock, from which requests take their time of birth with a plain load.
 *
 * The progress thread sets it whenever it looks in, and so does the first call after that thread
 * has had the worker. Without the thread, a timer sets it each second for as long as the
 * application calls progress. Then the timer stops, and the next call starts it again. */
#pragma once

#include "ucp/core/worker.h"

static inline uint32_t ucp_ticks_at(uint64_t time)
{
    return time / (UCS_SECOND / UCP_TICKS_PER_SECOND);
}

UCS_HOT_INLINE uint32_t ucp_ticks(const ucp_worker_t *worker)
{
    return atomic_load_explicit(&worker->ticks, memory_order_relaxed);
}

/* It seldom writes, as that takes a line from the application's cache. */
static inline void ucp_ticks_set(ucp_worker_t *worker, uint64_t now)
{
    if (ucp_ticks(worker) != ucp_ticks_at(now))
        atomic_store_explicit(&worker->ticks, ucp_ticks_at(now), memory_order_relaxed);
}

void ucp_ticks_init(ucp_worker_t *worker);
void ucp_ticks_cleanup(ucp_worker_t *worker);

/* For a call that finds UCP_GUARD_NO_TICKS. */
void ucp_ticks_resume(ucp_worker_t *worker);
