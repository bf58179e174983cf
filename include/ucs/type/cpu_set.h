/* A set of CPUs, laid out like cpu_set_t but usable without _GNU_SOURCE. */
#ifndef WEFT_UCS_TYPE_CPU_SET_H
#define WEFT_UCS_TYPE_CPU_SET_H

#include <stddef.h>
#include <stdint.h>

typedef unsigned long ucs_cpu_mask_t;

#define UCS_CPU_SETSIZE  1024
#define UCS_NCPUBITS     (sizeof(ucs_cpu_mask_t) * 8)
#define UCS_CPUELT(cpu)  ((cpu) / UCS_NCPUBITS)
#define UCS_CPUMASK(cpu) (1UL << (cpu) % UCS_NCPUBITS)

typedef struct {
    ucs_cpu_mask_t ucs_bits[UCS_CPU_SETSIZE / UCS_NCPUBITS];
} ucs_cpu_set_t;

/* A CPU beyond UCS_CPU_SETSIZE is never a member. */
static inline void weft_cpu_set_assign(ucs_cpu_set_t *set, size_t cpu, int member)
{
    if (cpu >= UCS_CPU_SETSIZE)
        return;
    if (member)
        set->ucs_bits[UCS_CPUELT(cpu)] |= UCS_CPUMASK(cpu);
    else
        set->ucs_bits[UCS_CPUELT(cpu)] &= ~UCS_CPUMASK(cpu);
}

#define UCS_CPU_ZERO(set)     ((void)__builtin_memset((set), 0, sizeof(ucs_cpu_set_t)))
#define UCS_CPU_SET(cpu, set) weft_cpu_set_assign((set), (cpu), 1)
#define UCS_CPU_CLR(cpu, set) weft_cpu_set_assign((set), (cpu), 0)

static inline int ucs_cpu_is_set(int cpu, const ucs_cpu_set_t *set)
{
    size_t index = (size_t)cpu;
    return index < UCS_CPU_SETSIZE && (set->ucs_bits[UCS_CPUELT(index)] & UCS_CPUMASK(index));
}

/* The lowest member, or 0 if there is none. */
static inline int ucs_cpu_set_find_lcs(const ucs_cpu_set_t *set)
{
    size_t word;
    for (word = 0; word < UCS_CPUELT(UCS_CPU_SETSIZE); word++) {
        if (set->ucs_bits[word])
            return (int)(word * UCS_NCPUBITS) + __builtin_ctzl(set->ucs_bits[word]);
    }
    return 0;
}

static inline int ucs_cpu_set_is_empty(const ucs_cpu_set_t *set)
{
    return !ucs_cpu_is_set(ucs_cpu_set_find_lcs(set), set);
}

#endif
