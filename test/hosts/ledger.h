/* What this process has asked of the allocator so far, on any thread. */
#pragma once

#include <stdint.h>

uint64_t bytes_allocated(void);
