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

    /* Unless it is in pieces. */
    CUipcMemHandle handle;
    uint32_t pid_namespace;
} uct_cuda_key_t;

_Static_assert(sizeof(uct_cuda_key_t) <= UCT_KEY_MAX, "the key must fit");

static inline uct_cuda_span_t uct_cuda_key_span(const uct_cuda_key_t *key)
{
    return (uct_cuda_span_t){key->allocation, key->base, key->size};
}

ucs_status_t uct_cuda_key_pack(const uct_context_t *context, const void *address, size_t length,
                               unsigned access, uct_key_t *key);

/* For a piece of our own. No copy of the application's touches it, so this waits for none. */
CUresult uct_cuda_key_pack_piece(const uct_context_t *context, CUdevice device, CUdeviceptr base,
                                 uct_key_t *key);
