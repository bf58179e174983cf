#include "ucp/context/atomic.h"

#include <stdatomic.h>

uint64_t ucp_atomic_combine(uint64_t old, const ucp_atomic_header_t *atomic)
{
    switch (atomic->operation) {
    case UCP_ATOMIC_OP_ADD:
        return old + atomic->operand;
    case UCP_ATOMIC_OP_SWAP:
        return atomic->operand;
    case UCP_ATOMIC_OP_CSWAP:
        return old == atomic->operand ? atomic->replacement : old;
    case UCP_ATOMIC_OP_AND:
        return old & atomic->operand;
    case UCP_ATOMIC_OP_OR:
        return old | atomic->operand;
    default:
        return old ^ atomic->operand;
    }
}

uint64_t ucp_atomic_apply(void *word, const ucp_atomic_header_t *atomic)
{
    if (atomic->size == sizeof(uint32_t)) {
        _Atomic uint32_t *narrow = word;
        uint32_t old = atomic_load_explicit(narrow, memory_order_relaxed);
        while (
            !atomic_compare_exchange_weak(narrow, &old, (uint32_t)ucp_atomic_combine(old, atomic)))
            ucs_cpu_relax();
        return old;
    }
    _Atomic uint64_t *wide = word;
    uint64_t old = atomic_load_explicit(wide, memory_order_relaxed);
    while (!atomic_compare_exchange_weak(wide, &old, ucp_atomic_combine(old, atomic)))
        ucs_cpu_relax();
    return old;
}
