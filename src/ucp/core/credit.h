/* Keeps unexpected payload under the budget. Eager sends spend credit that the receiver grants. A
 * sender without any sends only an RTS, so receivers can always drain their links. */
#pragma once

#include "ucp/core/peer.h"

/* What a stored message costs beyond its payload. */
enum {
    UCP_CREDIT_OVERHEAD = 64
};

static inline size_t ucp_credit_cost(size_t length)
{
    return length + UCP_CREDIT_OVERHEAD;
}

/* Whether the worker can store that many more bytes, on top of the credit that it has promised. */
static inline bool ucp_credit_has_room(const ucp_worker_t *worker, size_t length)
{
    size_t committed = worker->unexpected_bytes + worker->promised_bytes;
    size_t budget = ucp_worker_settings(worker)->unexpected_budget;
    return committed <= budget && length <= budget - committed;
}

/* What each peer may send before it hears from us. This much a peer is outside the budget. */
uint32_t ucp_credit_first(const ucs_settings_t *settings);

/* Tops up the peer's credit as far as the budget allows. */
void ucp_credit_renew(ucp_peer_t *peer);

/* Books an eager message that has arrived, unless that would call for renewing. */
UCS_HOT_INLINE bool ucp_credit_try_book(ucp_peer_t *peer, size_t length)
{
    size_t spent = peer->spent + ucp_credit_cost(length);
    if (unlikely(spent > peer->window / 4))
        return false;
    peer->spent = spent;
    return true;
}

UCS_HOT_INLINE void ucp_credit_book(ucp_peer_t *peer, size_t length)
{
    if (likely(ucp_credit_try_book(peer, length)))
        return;
    peer->spent += ucp_credit_cost(length);
    ucp_credit_renew(peer);
}

void ucp_credit_revoke(ucp_peer_t *peer);
void ucp_credit_granted(uct_link_t *link, const uct_arrival_t *record);
