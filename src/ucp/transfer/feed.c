#include "ucp/transfer/transfer.h"

#define PATIENCE_MIN (20 * UCS_MICROSECOND)

enum {
    DIRECT,
    FED,
    COST_OF_ABSENCE = 1 << 30,
    TRIAL_GAP_MIN = 2, /* bursts from one try of the dearer way to the next */
    TRIAL_GAP_MAX = 256,
};

static bool has_room(uct_link_t *link)
{
    return link->status == UCS_OK && ucs_list_empty(&link->queue) &&
           link->iface->ops.lane.has_room(link, UCP_FEED_CHUNK);
}

/* Choosing. */

/* Feeding takes both cores to move a byte, where writing directly takes one. */
static bool feeding_is_cheaper(const ucp_feed_t *feed)
{
    return feed->cost[FED] && feed->cost[FED] < feed->cost[DIRECT] / 2;
}

static bool choose_for_burst(ucp_feed_t *feed)
{
    if (!feed->trial_gap || feed->prefers != feeding_is_cheaper(feed)) {
        feed->prefers = feeding_is_cheaper(feed);
        feed->bursts_to_trial = feed->trial_gap = TRIAL_GAP_MIN;
    }
    if (feed->bursts_to_trial--)
        return feed->prefers;
    feed->bursts_to_trial = feed->trial_gap = ucs_min(4 * (size_t)feed->trial_gap, TRIAL_GAP_MAX);
    return !feed->prefers;
}

bool ucp_feed_choose(ucp_transfer_t *transfer)
{
    uct_link_t *link = transfer->peer->link;
    ucp_feed_t *feed = &transfer->peer->bulk->feed;
    transfer->timed = transfer->iface == link->iface && link->iface->ops.lane.rivals_copier &&
                      transfer->claim && transfer->length > UCP_FEED_CHUNK;
    if (!transfer->timed)
        return false;
    if (!ucp_transfer_find(transfer->peer, feed->newest)) {
        feed->feeds = choose_for_burst(feed) && has_room(link);
        feed->stalled_since = 0;
    }
    feed->newest = transfer->id;
    return feed->feeds;
}

/* Interruptions only ever add time, so a low figure is believed at once, and a high one slowly. */
static void learn(const ucp_transfer_t *transfer)
{
    uint32_t *cost = &transfer->peer->bulk->feed.cost[transfer->fed];
    if (transfer->fed && transfer->own - transfer->own_directly < transfer->length) {
        *cost = COST_OF_ABSENCE;
    } else if (transfer->own) {
        size_t most =
            *cost && *cost < COST_OF_ABSENCE / 2 ? *cost + *cost / 8 + 1 : COST_OF_ABSENCE;
        *cost = ucs_min(transfer->busy_ns * UCS_KIB / transfer->own + 1, most);
    }
}

void ucp_feed_end(ucp_transfer_t *transfer)
{
    if (!transfer->sending)
        ucp_peer_drop_inbound(transfer->peer, &transfer->fed);
    if (transfer->timed && transfer->status == UCS_OK)
        learn(transfer);
}

/* A fraction of the time that copying it all directly would take. */
static uint64_t patience(const ucp_transfer_t *transfer)
{
    return ucs_min(PATIENCE_MIN + transfer->length / 16, UCP_STAND_BY_TIME);
}

/* Sending. */

/* One at a time, so that the first message is not as late as the last. */
static bool takes_turn(const ucp_transfer_t *transfer)
{
    ucp_feed_t *feed = &transfer->peer->bulk->feed;
    const ucp_transfer_t *holder = ucp_transfer_find(transfer->peer, feed->turn);
    if (!holder || holder->step != ucp_feed_step || !ucs_list_linked(&holder->node))
        feed->turn = transfer->id;
    return feed->turn == transfer->id;
}

static void wait_for_room(ucp_transfer_t *transfer)
{
    ucp_feed_t *feed = &transfer->peer->bulk->feed;
    uint64_t now = ucs_now();
    feed->stalled_since = feed->stalled_since ?: now;
    bool absent = now - feed->stalled_since > patience(transfer);
    ucp_transfer_schedule(transfer, absent ? ucp_direct_step : ucp_feed_step);
}

static void feed_chunk(ucp_transfer_t *transfer, size_t offset)
{
    size_t length = ucs_min(transfer->chunk, transfer->length - offset);
    ucp_data_header_t header = {transfer->far_id, offset};
    uint64_t start = ucs_now();
    uct_link_send(transfer->peer->link, UCP_RECORD_FEED, &header, sizeof(header),
                  (char *)transfer->request->data.buffer + offset, length);
    transfer->busy_ns += ucs_now() - start;
    transfer->moved += length;
    transfer->own += length;
    transfer->peer->bulk->feed.stalled_since = 0;
}

void ucp_feed_step(ucp_transfer_t *transfer)
{
    size_t offset, pause_at = takes_turn(transfer) ? transfer->own + UCP_BYTES_PER_STEP : 0;
    while (transfer->moved < transfer->length) {
        if (transfer->own >= pause_at) {
            ucp_transfer_schedule(transfer, ucp_feed_step);
            return;
        }
        if (!has_room(transfer->peer->link)) {
            wait_for_room(transfer);
            return;
        }
        if (!ucp_claim_chunk(transfer, &offset))
            break;
        feed_chunk(transfer, offset);
    }
    if (transfer->peer->link->status == UCS_OK)
        ucp_transfer_settle(transfer);
}

/* Receiving. */

static void step_in_if_starved(ucp_transfer_t *transfer)
{
    uint64_t arrivals = transfer->peer->bulk->feed.arrivals;
    if (arrivals == transfer->arrivals_seen) {
        ucp_direct_step(transfer);
        return;
    }
    transfer->arrivals_seen = arrivals;
    ucp_transfer_stand_by(transfer, UCP_STAND_BY_TIME, step_in_if_starved);
}

void ucp_feed_await(ucp_transfer_t *transfer)
{
    transfer->arrivals_seen = transfer->peer->bulk->feed.arrivals;
    ucp_transfer_stand_by(transfer, patience(transfer), step_in_if_starved);
}

/* The transfer that a chunk is for, or null if it has ended or has started over. */
static ucp_transfer_t *destination(ucp_peer_t *peer, const uct_arrival_t *record)
{
    const ucp_data_header_t *header = record->header;
    ucp_transfer_t *transfer = ucp_transfer_find(peer, header->transfer);
    if (!transfer || transfer->mode != UCP_TRANSFER_DIRECT)
        return NULL;
    peer->bulk->feed.arrivals++;
    if (transfer->fed && !transfer->sending && header->offset <= transfer->length &&
        record->body_length <= transfer->length - header->offset)
        return transfer;
    uct_link_violation(peer->link, "a chunk that nobody asked for");
    return NULL;
}

static char *place_of(const ucp_transfer_t *transfer, const uct_arrival_t *record)
{
    const ucp_data_header_t *header = record->header;
    return (char *)transfer->request->data.buffer + header->offset;
}

void ucp_feed_arrived(uct_link_t *link, const uct_arrival_t *record)
{
    ucp_transfer_t *transfer = destination(ucp_peer_of(link), record);
    if (!transfer)
        return;
    ucs_copy(place_of(transfer, record), record->body, record->body_length);
    ucp_direct_peer_copied(transfer, record->body_length);
}

static void received_in_place(ucp_peer_t *peer, ucs_status_t status)
{
    ucp_transfer_t *transfer = container_of(peer->inbound.target, ucp_transfer_t, fed);
    if (transfer->mode != UCP_TRANSFER_DIRECT)
        return;
    if (status == UCS_OK)
        ucp_direct_peer_copied(transfer, peer->inbound.length);
    else /* the rest of it is discarded, so the abort that follows need not wait for it */
        transfer->moved += peer->inbound.length;
}

/* The target is not the transfer itself, as an abort drops that, but waits for claimed chunks.
 * Nor does it bypass the cache: the direct copies that follow would be slow, and lose their trial.
 */
void *ucp_feed_place(ucp_peer_t *peer, const uct_arrival_t *record)
{
    ucp_transfer_t *transfer = destination(peer, record);
    if (!transfer)
        return NULL;
    peer->inbound = (ucp_inbound_t){received_in_place, &transfer->fed, record->body_length};
    return place_of(transfer, record);
}
