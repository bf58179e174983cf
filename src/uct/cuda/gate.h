/* Finding a moment at which a context can be stalled (see context.h) with no kernel waiting for us.
 *
 * A stall cannot be called off, so it is rehearsed first. Our own copies are held at a gate, as the
 * stall would hold them, while we wait for the queued kernels in a way that holds up nothing else.
 * If they end, they did not need us. If a copy runs out of patience it goes through, and there is
 * no stall this time. */
#pragma once

#include "uct/cuda/driver.h"

#include <stdatomic.h>

/* One for each context. */
typedef struct {
    _Atomic uint64_t shut_until; /* a time, which the first copy to pass after it zeroes */
    atomic_bool claimed;

    /* The rest is the claimant's. */
    unsigned long long context_id;
    unsigned failures; /* in a row */
    unsigned spare_count;
    CUmodule spares[12]; /* empty modules, which are there to be unloaded */
} uct_cuda_gate_t;

/* Loads the spares that are missing. This stalls the gate's context, which must be current. */
void uct_cuda_gate_restock(uct_cuda_gate_t *gate);

void uct_cuda_gate_wait(uct_cuda_gate_t *gate);

/* Comes before each copy of ours is started. */
static inline void uct_cuda_gate_pass(uct_cuda_gate_t *gate)
{
    if (unlikely(atomic_load_explicit(&gate->shut_until, memory_order_relaxed)))
        uct_cuda_gate_wait(gate);
}

/* False if it is claimed already, or if a rehearsal is not worth trying now. */
bool uct_cuda_gate_claim(uct_cuda_gate_t *gate);
void uct_cuda_gate_release(uct_cuda_gate_t *gate);

/* For the claimant, in the gate's context. It lasts as long as the kernels do, and returns whether
 * the context may be stalled right now. It calls the driver no more once `cancelled` is set. */
bool uct_cuda_gate_rehearse(uct_cuda_gate_t *gate, const atomic_bool *cancelled);
