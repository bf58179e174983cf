#pragma once

#include <stdbool.h>

/* Whether cache lines are slow to come from another core or from the shared cache. They are on a
 * Xeon, and several times quicker on an EPYC. Other processors have not been measured. */
static inline bool ucs_cpu_shares_slowly(void)
{
#ifdef __x86_64__
    return __builtin_cpu_is("intel");
#else
    return false;
#endif
}
