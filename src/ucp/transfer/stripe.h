/* Bulk data over further lanes to a peer, beside the session's ordered one. They use every rail,
 * keep small records from waiting behind large ones, and spare the session its copy.
 *
 * A striped chunk stays with its sender until the receiver acknowledges it, on the ordered lane. It
 * may be sent again at any time, on any lane: when its own is lost, or is merely slow. The receiver
 * takes the first copy that is whole, and stops any other before it ends the chunk. */
#pragma once

#include "ucp/transfer/chunk.h"

static inline size_t ucp_striped_from(const ucp_peer_t *peer)
{
    return uct_transports[peer->transport]->striped_from ?: SIZE_MAX;
}

/* stripe_send.c */

/* Notes that a transfer of this length is to go through the link. Once there is enough of that, it
 * has lanes opened. Returns whether any is up. */
bool ucp_stripes_expect(ucp_peer_t *peer, size_t length);

/* How many lanes would carry the transfer's next chunk. */
unsigned ucp_stripes_for(const ucp_transfer_t *transfer);

/* Whether it had better wait, as the first lane is being connected. */
bool ucp_stripes_are_awaited(const ucp_transfer_t *transfer);

/* Takes a chunk that is staged, and resumes it once the peer has it. */
void ucp_stripes_send(ucp_chunk_t *chunk);
void ucp_stripes_withdraw(ucp_chunk_t *chunk);

void ucp_stripes_add_outbound(ucp_peer_t *peer, uct_link_t *link);
void ucp_stripes_lose_outbound(ucp_peer_t *peer, uct_link_t *link);
void ucp_stripes_end_outbound(ucp_peer_t *peer);
void ucp_stripe_acknowledged(uct_link_t *link, const uct_arrival_t *record);

/* stripe_receive.c */

/* Discards the rest of a chunk that is arriving. */
void ucp_stripes_stop_filling(ucp_chunk_t *chunk);

void ucp_stripes_add_inbound(ucp_peer_t *peer, uct_link_t *link);
void ucp_stripes_lose_inbound(ucp_peer_t *peer, uct_link_t *link);
void ucp_stripes_end_inbound(ucp_peer_t *peer);

/* For one that comes on the ordered lane, as no other was left. */
void ucp_stripe_arrived(uct_link_t *link, const uct_arrival_t *record);

/* Closes a stripe lane that nothing here will hear of again. */
static inline void ucp_stripe_close(uct_link_t *link)
{
    link->owner = NULL;
    uct_link_break(link, UCS_ERR_CANCELED);
}
