/* What a process tells its peers so that they can map one of its allocations. */
#pragma once

#include "uct/copier.h"
#include "uct/cuda_ipc/fd_server.h"

typedef struct UCS_WIRE {
    uint64_t process;
    CUuuid gpu;
    uint64_t allocation; /* with `process`, it names the memory for all time */
    uint64_t base, size;
    uint8_t in_pieces; /* then the three above are a span's */
    uct_cuda_pass_t pass;
    CUipcMemHandle handle; /* unless it is in pieces */
} uct_cuda_key_t;

_Static_assert(sizeof(uct_cuda_key_t) <= UCT_KEY_MAX, "the key must fit");

static inline uct_cuda_span_t uct_cuda_key_span(const uct_cuda_key_t *key)
{
    return (uct_cuda_span_t){key->allocation, key->base, key->size};
}

ucs_status_t uct_cuda_key_pack(const uct_context_t *context, const void *address, size_t length,
                               unsigned access, uct_key_t *key);
