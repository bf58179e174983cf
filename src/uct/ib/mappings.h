/* What the kernel says of this process's address space. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

typedef struct {
    uintptr_t start, end;
} uct_ib_range_t;

/* Widens a range to the whole mappings that it touches. False unless all of it is mapped, private,
 * anonymous and writable. */
bool uct_ib_widen_to_anonymous_mappings(uct_ib_range_t *range);
