/* Counts of the payload that a worker has sent, by transport and protocol. */
#pragma once

#include "ucp/survey.h"
#include "ucp/types.h"

typedef enum {
    UCP_PROTOCOL_EAGER,
    UCP_PROTOCOL_RNDV_GET,
    UCP_PROTOCOL_RNDV_PUT,
    UCP_PROTOCOL_RNDV_BOTH,
    UCP_PROTOCOL_RNDV_FED,
    UCP_PROTOCOL_RNDV_COPY,
    UCP_PROTOCOL_RNDV_RELAY,
    UCP_PROTOCOL_STREAM,
    UCP_PROTOCOL_PUT,
    UCP_PROTOCOL_GET,
    UCP_PROTOCOL_ATOMIC,
    UCP_PROTOCOLS,
} ucp_protocol_t;

typedef struct {
    uint64_t messages, bytes;
} ucp_traffic_t;

static inline void ucp_traffic_add(ucp_traffic_t *counter, size_t bytes)
{
    counter->messages++;
    counter->bytes += bytes;
}

/* A send counts only in its peer's `traffic`. That joins the worker's counts when the peer's
 * transport changes or the peer goes. */
typedef struct {
    ucs_list_t node;         /* among the worker's `all_peers` */
    ucp_traffic_t in_worker; /* what has been sent to it, but is in the worker's counts */
    uint64_t healed, slow[UCP_SLOW_CAUSES];
    uct_transport_set_t copiers; /* other than its link's transport, that have carried payload */
    bool healing;
} ucp_peer_counts_t;

void ucp_traffic_add_peer(ucp_peer_t *peer);
void ucp_traffic_remove_peer(ucp_peer_t *peer);
void ucp_traffic_hand_over(ucp_peer_t *peer);
void ucp_traffic_add_copied(ucp_peer_t *peer, uct_transport_id_t copier, ucp_protocol_t protocol,
                            size_t bytes);

/* All that has been sent to a peer. */
ucp_traffic_t ucp_traffic_of(const ucp_peer_t *peer);

/* With WEFT_STATS, a worker's counts are logged at its end, or else when the process exits. */
void ucp_traffic_start(ucp_worker_t *worker);
void ucp_traffic_end(ucp_worker_t *worker);
