/* What a process tells its peers so that they can map one of its allocations. */
#pragma once

#include "uct/cuda/driver.h"
#include "uct/transport.h"

typedef struct UCS_WIRE {
    uint64_t process;
    uint64_t allocation; /* with `process`, it names the memory for all time */
    uint64_t base, size;
    CUuuid gpu;
    CUipcMemHandle handle;
} uct_cuda_key_t;

_Static_assert(sizeof(uct_cuda_key_t) <= UCT_KEY_MAX, "the key must fit");

ucs_status_t uct_cuda_key_pack(const uct_context_t *context, const void *address, size_t length,
                               uct_key_t *key);
