/* What this process has asked of the allocator so far, on any thread. */
#pragma once

#include <stdint.h>

typedef struct {
    uint64_t bytes;
    uint64_t bytes_of_this_thread;
} ledger_t;

ledger_t ledger(void);
