/* What a peer needs in order to read or write registered memory. */
#pragma once

#include "uct/ib/domain.h"

typedef struct UCS_WIRE {
    const void *mr; /* for its owner to release */
    uint64_t address, length;
    uint8_t access;
    uint8_t on_gpu;
    uint8_t rails; /* as bits: the owner's that reach the memory */
    uint32_t remote_keys[IB_RAILS_MAX];
} ib_key_t;

ucs_status_t ib_pack_key(const uct_context_t *context, const void *address, size_t length,
                         unsigned access, uct_key_t *key);
void ib_release_key(const uct_context_t *context, const uct_key_t *key);

/* Null if a peer's key is malformed. */
static inline const ib_key_t *ib_key(const uct_key_t *key)
{
    return key->length == sizeof(ib_key_t) ? (const ib_key_t *)key->bytes : NULL;
}
