/* SipHash-2-4 with its 128-bit output (Aumasson and Bernstein): a keyed hash that nobody can work
 * out without the key, and that shows nothing of the key. */
#pragma once

#include "ucs/compiler.h"

#include <stdbool.h>

/* A key, or a hash. */
typedef struct UCS_WIRE {
    uint64_t low, high;
} ucs_siphash_t;

ucs_siphash_t ucs_siphash(ucs_siphash_t key, const void *data, size_t length);

/* It takes the same time wherever the two differ. */
static inline bool ucs_siphash_equal(ucs_siphash_t a, ucs_siphash_t b)
{
    return !((a.low ^ b.low) | (a.high ^ b.high));
}
