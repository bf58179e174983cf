/* Whether the workers of different threads have anything in common that messages write to. Taking
 * a lock is a write, as is counting, so where there is no such page there is no shared lock. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

typedef struct {
    size_t written; /* by the thread that wrote fewer */
    size_t shared;
} pages_t;

/* Two threads of one context each send messages between two workers of their own. `with_lock` adds
 * a lock of ours that they share, to show that one would be seen. */
pages_t pages_written_by_threads(size_t size, bool with_lock);
