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

/* Changes with any change to addresses, greetings, records or keys. All are little-endian. */
enum {
    UCT_WIRE_VERSION = 4
};

enum {
    UCT_TRANSPORTS_MAX = 8,
    UCT_DEVICES_MAX = 16,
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

/* One copy between a local buffer and a far one: a peer's, or for staging, a host buffer. */
typedef struct uct_copy {
    void *local;
    uint64_t far;
    size_t length;
    bool outbound; /* from local to far */
    void (*done)(struct uct_copy *copy, ucs_status_t status);

    /* The transport's, while the copy is in flight. */
    ucs_list_t node;
    uint64_t scratch[2];
} uct_copy_t;
