/* Keys to a peer's regions. */
#pragma once

#include "ucp/core/ep.h"
#include "uct/preamble.h"

/* The key's unused bytes are not packed. The region's checked key, if it has one, follows it. */
typedef struct UCS_WIRE {
    uct_preamble_t preamble;
    uint64_t host, process;
    uint64_t region, secret;
    uint64_t address, length;
    uint16_t protection;
    uint8_t type;
    uint8_t keyed; /* `key` is good for copying directly */
    ucs_shmem_handle_t key_table, memory;
    uct_key_t key;
} ucp_packed_key_t;

/* Our mapping of a local peer's key table. Keys may outlive the peer, and die on any thread. */
typedef struct ucp_key_table {
    atomic_uint references;
    uint64_t inode;
    _Atomic uint64_t *secrets;
} ucp_key_table_t;

typedef struct ucp_rma_worker {
    ucp_poller_t poller;
    ucs_list_t active_peers; /* that have had an access since the last progress call */
    unsigned open_lists;

    ucp_poller_t turn_poller;
    ucs_list_t backlogged_peers; /* for which transfers wait their turn */
} ucp_rma_worker_t;

typedef struct ucp_rma_peer {
    ucs_list_t node;
    ucp_peer_t *peer;
    struct ucp_list *list; /* that is open; see origin.h */
    unsigned last_list_length;
    bool has_put;        /* through the link, since the last progress call */
    uint64_t last_offer; /* a transfer; see offer.c */

    /* See turns.h. */
    ucs_list_t backlog_node, waiting;
    uint64_t turn; /* the transfer that has it, unless that has ended */

    ucp_data_t arriving_put; /* whose body is coming in pieces */
    ucs_status_t arriving_status;
    ucp_key_table_t *key_table; /* the last that one of its keys named */
    bool told_keys_are_hidden;
} ucp_rma_peer_t;

extern const ucp_protocol_ops_t ucp_rma_ops;

typedef struct ucp_rkey {
    /* Equals the key's secret while the region is mapped. Without it, nothing is done directly. */
    const _Atomic uint64_t *live_secret;
    char *local; /* the region in our own address space, if it can be had there */
    bool attached;
    atomic_uint references; /* the application's, and one for each request */
    unsigned fork_generation;
    ucp_key_table_t *table;
    ucp_packed_key_t packed;
    bool checked; /* it has a checked key */
    uct_key_t checked_key;
} ucp_rkey_t;

void ucp_key_table_release(ucp_key_table_t *table);

ucs_status_t ucp_rkey_refusal(const ucp_rkey_t *rkey, uint64_t address, size_t length,
                              const char *call);

/* The key with which a transport may copy directly, or null. */
static inline const uct_key_t *ucp_rkey_for(const ucp_rkey_t *rkey, uct_transport_id_t transport)
{
    if (rkey->checked && rkey->checked_key.transport == transport)
        return &rkey->checked_key;
    bool usable = rkey->packed.keyed && rkey->live_secret;
    return usable && rkey->packed.key.transport == transport ? &rkey->packed.key : NULL;
}

static inline bool ucp_rkey_is_live(const ucp_rkey_t *rkey)
{
    return !rkey->live_secret ||
           atomic_load_explicit(rkey->live_secret, memory_order_acquire) == rkey->packed.secret;
}

/* Checks an access as far as the origin can. The target checks what comes through the link. */
UCS_HOT_INLINE ucs_status_t ucp_rkey_check(const ucp_rkey_t *rkey, uint64_t address, size_t length,
                                           unsigned protection, const char *call)
{
    if (likely(rkey &&
               ucp_range_within(address, length, rkey->packed.address, rkey->packed.length) &&
               (rkey->packed.protection & protection) == protection && ucp_rkey_is_live(rkey)))
        return UCS_OK;
    return ucp_rkey_refusal(rkey, address, length, call) ?: UCS_ERR_INVALID_ADDR;
}

static inline ucp_access_t ucp_rkey_access(const ucp_rkey_t *rkey, uint64_t address,
                                           const ucp_ep_t *ep, uint32_t epoch)
{
    return (ucp_access_t){.region = rkey->packed.region,
                          .secret = rkey->packed.secret,
                          .reply_to = ep->channel,
                          .epoch = epoch,
                          .address = address};
}

static inline void *ucp_rkey_local(const ucp_rkey_t *rkey, uint64_t address)
{
    return rkey->local + (address - rkey->packed.address);
}

/* Clients destroy a key while an access that they think has started is still held. */
static inline void ucp_request_hold_key(ucp_request_t *request, ucp_rkey_t *rkey)
{
    request->rkey = rkey;
    request->flags |= UCP_REQUEST_KEYED;
    if (rkey)
        rkey->references++;
}

/* Notes that an access is on its way through the link, so that flush and fence wait for it. */
static inline void ucp_ep_note_access(ucp_ep_t *ep)
{
    ep->needs_answer = true;
    ucp_fence_note(ep, UCP_ORDER_RECORDS);
}
