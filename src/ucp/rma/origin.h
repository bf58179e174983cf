/* Puts and gets at their origin, once the call has checked them. */
#pragma once

#include "ucp/rma/rkey.h"
#include "ucp/transfer/transfer.h"

/* A shorter copy of host memory is cheaper through the link than through the kernel. */
#define UCP_DIRECT_HOST_MIN (8 * UCS_KIB)

static inline ucp_protocol_t ucp_access_protocol(bool put)
{
    return put ? UCP_PROTOCOL_PUT : UCP_PROTOCOL_GET;
}

/* origin.c */

extern const ucp_transfer_kind_t ucp_access_kind;

/* Moves the data of a started request as one transfer. The blocks of a list that others will follow
 * may be offered to the target. */
void ucp_access_move(ucp_request_t *request, bool put, ucp_blocks_t *to_offer);
void ucp_get_rts_arrived(uct_link_t *link, const uct_arrival_t *record);

/* Sends a record whose body lists the blocks, which may be null. */
void ucp_access_tell(ucp_peer_t *peer, ucp_record_id_t id, const void *header, size_t header_length,
                     const ucp_blocks_t *blocks);

/* A transfer that only waits for the target's DATA. */
ucp_transfer_t *ucp_access_await_reply(ucp_request_t *request);

/* list.c: accesses that arrive together become one transfer.
 *
 * The first after a progress call leaves at once, unless its caller says that more will follow.
 * The others join their peer's open list, if they are for the same endpoint, key, direction and
 * memory. The list is one operation of that endpoint's. It leaves when it is full, when one cannot
 * join it, and at the next progress call, unless another thread is still filling it. */

/* Longer accesses gain nothing by a list. */
#define UCP_LISTED_MAX UCS_MIB

/* A list is full with this much. The CPU copies host memory, and the peer's should start soon. A
 * device wants few launches. */
#define UCP_HOST_LIST_BYTES   UCS_MIB
#define UCP_DEVICE_LIST_BYTES (32 * UCS_MIB)

typedef struct ucp_list {
    ucp_blocks_t blocks;
    ucp_request_t *request;
    const ucp_region_t *memh;
    bool put;
    uint32_t attributes; /* of its last member's call */
    pthread_t poster;
    unsigned seen; /* members, when another thread's progress last left it open */
    size_t bytes_max;
    unsigned member_count, capacity;
    ucp_request_t **members; /* null where the application has freed one */
} ucp_list_t;

/* Whether an access should join a list. If not, the next will. */
bool ucp_list_is_due(ucp_peer_t *peer, bool more_follow);

/* Takes over a request of contiguous data, which began in that epoch and is in no queue. */
void ucp_list_add(ucp_ep_t *ep, ucp_request_t *request, ucp_rkey_t *rkey, uint64_t address,
                  uint32_t epoch, const ucp_request_param_t *param, bool put);

/* Posts a block whose call differs from the open list's last only in addresses and length, and so
 * needs few checks. Returns false for any other. The result is what the call returns. */
bool ucp_list_continue(ucp_ep_t *ep, void *buffer, size_t length, uint64_t address,
                       const ucp_rkey_t *rkey, const ucp_request_param_t *param, bool put,
                       ucs_status_ptr_t *result);

/* Sends the peer's open list, if it has one. */
void ucp_list_send(ucp_peer_t *peer);
unsigned ucp_lists_progress(ucp_worker_t *worker);

/* offer.c */

/* For a transfer that is to copy directly, and has not run. Returns false if the caller must run
 * it.
 */
bool ucp_list_offer(ucp_transfer_t *transfer, ucp_blocks_t *blocks);
void ucp_list_offer_ended(uct_link_t *link, const uct_arrival_t *record);
