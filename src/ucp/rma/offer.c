/* Lets a local target copy some of a burst's lists, so that two cores work where one would.
 *
 * A list on offer is a single chunk behind a claim word. The origin claims it at its next progress
 * call if the target has not, so it never waits for a target that is busy elsewhere. Until the
 * target has taken one offer it gets no other, and the origin copies those lists itself. */
#include "ucp/rma/origin.h"

/* A core whose application is computing is not to spare. Offers that a peer leaves unread must not
 * fill its ring. */
static bool may_offer(const ucp_transfer_t *transfer)
{
    ucp_peer_t *peer = transfer->peer;
    uct_link_t *link = peer->link;
    const ucp_data_t *data = &transfer->request->data;
    if (data->memory != UCS_MEMORY_TYPE_HOST || !link->peer_presence || link->peer_presence->away)
        return false;
    const ucp_transfer_t *last = ucp_transfer_find(peer, peer->rma->last_offer);
    return !(last && ucp_claim_is_untouched(&last->claim)) && ucs_list_empty(&link->queue) &&
           link->iface->ops.lane.has_room(link, 0);
}

static void tell_target(const ucp_transfer_t *transfer, ucp_blocks_t *blocks)
{
    uct_link_t *link = transfer->peer->link;
    ucp_list_offer_t offer = {.access = transfer->request->atomic.access,
                              .length = transfer->length,
                              .generation = transfer->claim.generation,
                              .claim = transfer->claim.word - link->own_claims,
                              .put = transfer->sending};
    offer.access.reply_to = transfer->id;
    blocks->paired = true;
    ucp_access_tell(transfer->peer, UCP_RECORD_LIST_OFFER, &offer, sizeof(offer), blocks);
}

bool ucp_list_offer(ucp_transfer_t *transfer, ucp_blocks_t *blocks)
{
    if (may_offer(transfer))
        ucp_claim_open(transfer);
    if (!transfer->claim.word)
        return false;
    ucp_trace(transfer->request, "is offered to the target");
    transfer->plan.sender = transfer->plan.receiver = UCP_MOVE_COPIER;
    transfer->peer_may_write = true; /* or read: either way the buffers are not yet free */
    transfer->peer->rma->last_offer = transfer->id;
    ucp_transfer_schedule(transfer);
    tell_target(transfer, blocks);
    return true;
}

void ucp_list_offer_ended(uct_link_t *link, const uct_arrival_t *record)
{
    const ucp_verdict_t *verdict = record->header;
    ucp_transfer_t *transfer = ucp_transfer_find(ucp_peer_of(link), verdict->subject);
    if (!transfer || transfer->kind != &ucp_access_kind || !transfer->peer_may_write)
        return;
    transfer->peer_may_write = false;
    if (verdict->status == UCS_OK)
        transfer->moved = transfer->length;
    else
        ucp_transfer_refuse(transfer, ucp_verdict_status(verdict));
    ucp_transfer_settle(transfer);
}
