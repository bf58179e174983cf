/* Counts of the payload that a worker has sent, by transport and protocol. */
#pragma once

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

/* With WEFT_STATS, a worker's counts are logged at its end, or else when the process exits. */
void ucp_traffic_start(ucp_worker_t *worker);
void ucp_traffic_end(ucp_worker_t *worker);
