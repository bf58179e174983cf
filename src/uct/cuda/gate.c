#include "uct/cuda/gate.h"

#include "ucs/clock.h"

#include <unistd.h>

#define PATIENCE (200 * UCS_MILLISECOND)
#define AT_ONCE  UCS_MILLISECOND

enum {
    SETTLE_US = 5000, /* for a loop of kernels and transfers to come to rest at the gate */
    POLL_US = 100,
    DRAINS_MAX = 3,
    EAGER_TRIES = 3
};

void uct_cuda_gate_restock(uct_cuda_gate_t *gate)
{
    static const char empty[] = ".version 6.0\n.target sm_50\n.address_size 64\n";
    while (gate->spare_count < countof(gate->spares) &&
           !cuModuleLoadData(&gate->spares[gate->spare_count], empty))
        gate->spare_count++;
}

void uct_cuda_gate_wait(uct_cuda_gate_t *gate)
{
    for (uint64_t until; (until = gate->shut_until); usleep(POLL_US))
        if (ucs_now() >= until && atomic_compare_exchange_strong(&gate->shut_until, &until, 0))
            return;
}

/* A failure delays a copy, and uses up spares that only a success can replace. So after a few, the
 * next try waits for a pause in our copies, and for a longer one each time. */
static bool is_worth_trying(uct_cuda_gate_t *gate)
{
    if (!gate->spare_count || gate->failures < EAGER_TRIES)
        return gate->spare_count;
    uint64_t now = ucs_now(), unused_since = 0;
    uint64_t pause = UCS_SECOND / 4 << 2 * (gate->failures - EAGER_TRIES);
    return !atomic_compare_exchange_strong(&gate->shut_until, &unused_since, now) &&
           now >= unused_since + pause;
}

bool uct_cuda_gate_claim(uct_cuda_gate_t *gate)
{
    if (atomic_exchange(&gate->claimed, true))
        return false;
    bool worthwhile = is_worth_trying(gate);
    gate->claimed = worthwhile;
    return worthwhile;
}

void uct_cuda_gate_release(uct_cuda_gate_t *gate)
{
    gate->shut_until = 0;
    gate->claimed = false;
}

/* The application may have reset the context, whose modules went with it. */
static bool may_go_on(const uct_cuda_gate_t *gate, const atomic_bool *cancelled)
{
    unsigned long long id;
    return !*cancelled && !cuCtxGetId(NULL, &id) && id == gate->context_id;
}

/* False if a copy has passed since it was shut. */
static bool keep_shut(uct_cuda_gate_t *gate)
{
    uint64_t until = gate->shut_until;
    return until && atomic_compare_exchange_strong(&gate->shut_until, &until, ucs_after(PATIENCE));
}

/* Unloading a module is the one call that waits for all of a context's streams, and yet neither
 * holds up other threads nor spoils a capture. It misses the kernels that are launched meanwhile,
 * so if it had to wait it is repeated, though not for ever: some contexts are never idle. */
bool uct_cuda_gate_rehearse(uct_cuda_gate_t *gate, const atomic_bool *cancelled)
{
    gate->shut_until = ucs_after(PATIENCE);
    for (unsigned drains = 1; gate->spare_count; drains++) {
        usleep(SETTLE_US);
        if (!may_go_on(gate, cancelled))
            return false;
        uint64_t start = ucs_now();
        cuModuleUnload(gate->spares[--gate->spare_count]);
        bool at_once = ucs_now() - start < AT_ONCE;
        if (!may_go_on(gate, cancelled) || !keep_shut(gate))
            break;
        if (at_once || drains == DRAINS_MAX || !gate->spare_count) {
            gate->failures = 0;
            uct_cuda_gate_restock(gate);
            return true;
        }
    }
    gate->failures++;
    return false;
}
