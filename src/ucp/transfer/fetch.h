/* Fetching an RTS's payload into the heap, so that its send can end before any receive wants it.
 * The payload counts against the budget until it is received or dropped. */
#pragma once

#include "ucp/core/peer.h"

#define UCP_FETCH_MAX (1024 * UCS_MIB)

typedef struct ucp_fetch ucp_fetch_t;

static inline bool ucp_fetch_is_possible(const ucp_peer_t *peer, const ucp_rts_t *rts)
{
    return rts->length <= UCP_FETCH_MAX && peer->link && !peer->worker->closing;
}

/* The RTS must be taken up. If memory ran out, breaks the link and returns null. */
ucp_fetch_t *ucp_fetch_start(ucp_peer_t *peer, const ucp_rts_t *rts);

/* Either ends the fetch, as soon as its payload is here. */
void ucp_fetch_receive(ucp_fetch_t *fetch, ucp_request_t *receive);
void ucp_fetch_drop(ucp_fetch_t *fetch);
