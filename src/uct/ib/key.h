/* What a peer needs in order to read or write registered memory. */
#pragma once

#include "uct/ib/mr.h"

/* Only the rails that it has travel. */
typedef struct UCS_WIRE {
    ib_mr_t *mr; /* for its owner */
    uint64_t address, length;
    uint8_t access;
    uint8_t on_gpu;
    uint8_t rail_count;
    struct UCS_WIRE ib_key_rail {
        ib_port_ref_t port;
        uint32_t remote_key;
    } rails[IB_RAILS_MAX]; /* best first */
} ib_key_t;

ucs_status_t ib_pack_key(const uct_context_t *context, const void *address, size_t length,
                         unsigned access, uct_key_t *key);
void ib_release_key(const uct_context_t *context, const uct_key_t *key);

static inline size_t ib_key_size(const ib_key_t *key)
{
    return offsetof(ib_key_t, rails) + key->rail_count * sizeof(*key->rails);
}

/* Null if a peer's key is malformed. */
static inline const ib_key_t *ib_key(const uct_key_t *packed)
{
    const ib_key_t *key = (const ib_key_t *)packed->bytes;
    bool sound = packed->length > offsetof(ib_key_t, rails) && packed->length <= sizeof(*key) &&
                 packed->length == ib_key_size(key);
    return sound ? key : NULL;
}
