/* The values that pass between protocols and transports. */
#pragma once

#include "ucs/containers/list.h"

#include <ucs/memory/memory_type.h>
#include <ucs/type/status.h>

typedef struct uct_context uct_context_t;
typedef struct uct_worker uct_worker_t;
typedef struct uct_transport uct_transport_t;
typedef struct uct_iface uct_iface_t;
typedef struct uct_link uct_link_t;

/* Changes with any change to addresses, handshakes, records or keys. All are little-endian. */
enum {
    UCT_WIRE_VERSION = 5
};

enum {
    UCT_TRANSPORTS_MAX = 8,
    UCT_DEVICES_MAX = 16,
    UCT_DEVICE_NAME_MAX = 32,
    UCT_KEY_MAX = 160,
    UCT_REASON_MAX = 256
};

/* A transport's place in the registry, which is also its number on the wire. */
typedef uint8_t uct_transport_id_t;
typedef uint8_t uct_transport_set_t;

/* Why something cannot be done, in words for the user. */
typedef char uct_reason_t[UCT_REASON_MAX];

/* Who a worker is and where it lives. See ucs/sys/host.h. */
typedef struct UCS_WIRE {
    uint64_t worker;
    uint64_t host;
    uint64_t network;
    uint64_t process;
    uint32_t first_credit;          /* bytes of payload that a new peer may send unasked */
    uct_transport_set_t transports; /* those that it may use */
} uct_identity_t;

/* What a peer needs in order to copy to or from a buffer. Only `length` bytes travel. */
typedef struct UCS_WIRE {
    uct_transport_id_t transport;
    uint8_t length;
    uint8_t bytes[UCT_KEY_MAX];
} uct_key_t;

/* A local buffer and a far one: a peer's, or for staging, a staging buffer or host memory. */
typedef struct {
    void *local;
    uint64_t far;
    size_t length;
} uct_segment_t;

/* A list of segments to be copied, in any order. */
typedef struct uct_copy {
    const uct_segment_t *segments; /* at least one, none empty; valid until the copy ends */
    size_t count;
    size_t length; /* of them all */
    bool outbound; /* from local to far */

    /* One mapped range that holds every local side, so that one look-up serves them all. Its length
     * is zero if none is known. */
    const void *region;
    size_t region_length;

    /* Null, or this copier's key to such a range, which allows local reads and writes. It spares
     * even that look-up, and is read only during the call. */
    const uct_key_t *region_key;

    void (*done)(struct uct_copy *copy, ucs_status_t status);

    /* The transport's, while the copy is in flight. */
    ucs_list_t node;
    uint64_t scratch[3];
} uct_copy_t;

static inline uct_copy_t uct_copy_of(const uct_segment_t *segment, bool outbound,
                                     void (*done)(uct_copy_t *, ucs_status_t))
{
    return (uct_copy_t){segment, 1, segment->length, outbound, .done = done};
}

static inline bool uct_range_holds(uint64_t base, size_t size, uint64_t address, size_t length)
{
    return length <= size && address - base <= size - length;
}

static inline bool uct_copy_far_within(const uct_copy_t *copy, uint64_t base, size_t size)
{
    for (size_t i = 0; i < copy->count; i++)
        if (!uct_range_holds(base, size, copy->segments[i].far, copy->segments[i].length))
            return false;
    return true;
}
