/* Taking striped chunks, each once, from however many lanes they come on. */
#include "ucp/transfer/stripe.h"

#include <stdlib.h>

/* The sender may have given some up that we have yet to hear of. */
enum {
    LANES_MAX = 2 * UCT_STRIPES_MAX
};

typedef struct {
    uct_tap_t tap;
    ucs_list_t node;
    uct_link_t *link;
    ucp_stripe_ack_t arriving;
    ucp_chunk_t *chunk; /* that it is filling, if any */
} lane_t;

typedef struct ucp_inbound_stripes {
    ucs_list_t lanes; /* the longest silent first */
    unsigned lane_count;
    uint64_t taken[UCP_STRIPE_SLOTS]; /* the latest number of each */
} stripes_t;

/* Null if memory ran out. */
static stripes_t *stripes_from(ucp_peer_t *peer)
{
    if (!peer->bulk->inbound && (peer->bulk->inbound = calloc(1, sizeof(stripes_t))))
        ucs_list_init(&peer->bulk->inbound->lanes);
    return peer->bulk->inbound;
}

static ucp_chunk_t *stop_filling(lane_t *lane)
{
    ucp_chunk_t *chunk = lane->chunk;
    lane->link->iface->ops.lane.halt(lane->link);
    lane->link->rx_cursor = NULL;
    lane->chunk = NULL;
    return chunk;
}

void ucp_stripes_stop_filling(ucp_chunk_t *chunk)
{
    ucs_list_for_each (lane_t, lane, &chunk->transfer->peer->bulk->inbound->lanes, node)
        if (lane->chunk == chunk)
            stop_filling(lane);
}

/* The transfer goes on waiting for those bytes. */
static void discard_chunk(lane_t *lane)
{
    if (lane->chunk)
        ucp_chunk_free(stop_filling(lane));
}

static bool is_new(const stripes_t *stripes, const ucp_stripe_mark_t *mark)
{
    return mark->number > stripes->taken[mark->slot];
}

/* For a copy that is whole. Every copy is acknowledged, as that tells the sender of its lane. */
static void take(ucp_peer_t *peer, const ucp_stripe_ack_t *ack)
{
    stripes_t *stripes = peer->bulk->inbound;
    stripes->taken[ack->mark.slot] = ucs_max(stripes->taken[ack->mark.slot], ack->mark.number);
    ucs_list_for_each (lane_t, lane, &stripes->lanes, node)
        if (!is_new(stripes, &lane->arriving.mark))
            discard_chunk(lane);
    ucp_peer_tell(peer, UCP_RECORD_STRIPE_ACK, ack, sizeof(*ack));
}

static bool read_header(uct_link_t *link, const uct_arrival_t *record, ucp_stripe_header_t *header)
{
    bool sound = record->header_length == sizeof(*header) && record->body_length <= UCT_STAGE_SIZE;
    if (sound)
        memcpy(header, record->header, sizeof(*header));
    if (sound && header->mark.slot < UCP_STRIPE_SLOTS && record->body_length)
        return true;
    uct_link_violation(link, "a malformed chunk");
    return false;
}

void ucp_stripe_arrived(uct_link_t *link, const uct_arrival_t *record)
{
    ucp_peer_t *peer = ucp_peer_of(link);
    ucp_stripe_header_t header;
    if (!read_header(link, record, &header))
        return;
    if (!stripes_from(peer)) {
        ucp_peer_out_of_memory(peer, sizeof(stripes_t));
        return;
    }
    bool wanted = is_new(peer->bulk->inbound, &header.mark);
    take(peer, &(ucp_stripe_ack_t){header.mark, record->body_length});
    if (wanted)
        ucp_data_arrived(peer->link, record);
}

/* A lane's tap. */

static bool admits(const lane_t *lane, unsigned id)
{
    if (id != UCP_RECORD_STRIPE)
        uct_link_violation(lane->link, "something other than a chunk on a stripe lane");
    return lane->link->status == UCS_OK;
}

static void deliver(uct_tap_t *tap, unsigned id, const uct_arrival_t *record)
{
    lane_t *lane = container_of(tap, lane_t, tap);
    if (admits(lane, id))
        ucp_stripe_arrived(lane->link, record);
}

static bool is_being_filled(const ucp_transfer_t *transfer, size_t offset)
{
    ucs_list_for_each (lane_t, lane, &transfer->peer->bulk->inbound->lanes, node)
        if (lane->chunk && lane->chunk->transfer == transfer && lane->chunk->offset == offset)
            return true;
    return false;
}

/* A second copy lands aside, as a lane's thread may be writing the first in place. */
static ucp_chunk_t *chunk_to_fill(ucp_transfer_t *transfer, size_t offset, size_t length)
{
    ucp_chunk_t *chunk = ucp_chunk_to_fill(transfer, offset, length);
    if (!chunk || chunk->staging || !is_being_filled(transfer, offset) ||
        (chunk->staging = malloc(length)))
        return chunk;
    ucp_chunk_free(chunk);
    return NULL;
}

static void *body_begins(uct_tap_t *tap, unsigned id, const uct_arrival_t *record)
{
    lane_t *lane = container_of(tap, lane_t, tap);
    ucp_stripe_header_t header;
    if (!admits(lane, id) || !read_header(lane->link, record, &header))
        return NULL;
    ucp_peer_t *peer = ucp_peer_of(lane->link);
    stripes_t *stripes = peer->bulk->inbound;
    ucs_list_remove(&lane->node);
    ucs_list_append(&stripes->lanes, &lane->node);
    size_t length = record->body_length;
    lane->arriving = (ucp_stripe_ack_t){header.mark, length};
    ucp_transfer_t *transfer =
        is_new(stripes, &header.mark) ? ucp_data_destination(peer, header.data, length) : NULL;
    if (!transfer || transfer->state == UCP_TRANSFER_FAILED)
        return NULL;

    ucp_chunk_t *chunk = chunk_to_fill(transfer, header.data.offset, length);
    if (!chunk) {
        uct_link_lose(lane->link, UCS_ERR_NO_RESOURCE, UCT_OUTAGE_CONNECTION, "memory ran out");
        return NULL;
    }
    chunk->holder = UCP_HOLDER_STRIPES;
    lane->chunk = chunk;
    return chunk->staging ?: (char *)transfer->request->data.buffer + chunk->offset;
}

static void body_ends(uct_tap_t *tap)
{
    lane_t *lane = container_of(tap, lane_t, tap);
    ucp_chunk_t *chunk = lane->chunk;
    lane->chunk = NULL;
    take(ucp_peer_of(lane->link), &lane->arriving);
    if (chunk)
        ucp_chunk_resume(chunk, UCS_OK);
}

/* Lanes. */

static void remove_lane(stripes_t *stripes, lane_t *lane)
{
    discard_chunk(lane);
    ucp_stripe_close(lane->link);
    lane->link->tap = NULL;
    ucs_list_remove(&lane->node);
    stripes->lane_count--;
    free(lane);
}

void ucp_stripes_add_inbound(ucp_peer_t *peer, uct_link_t *link)
{
    stripes_t *stripes = stripes_from(peer);
    lane_t *lane = stripes && !peer->worker->closing ? malloc(sizeof(*lane)) : NULL;
    if (!lane) {
        ucp_stripe_close(link);
        return;
    }
    if (stripes->lane_count++ == LANES_MAX)
        remove_lane(stripes, ucs_list_first(&stripes->lanes, lane_t, node));
    *lane = (lane_t){.tap = {.written = link->written,
                             .deliver = deliver,
                             .body_begins = body_begins,
                             .body_ends = body_ends},
                     .link = link};
    ucs_list_append(&stripes->lanes, &lane->node);
    uct_link_tap(link, &lane->tap);
}

void ucp_stripes_lose_inbound(ucp_peer_t *peer, uct_link_t *link)
{
    remove_lane(peer->bulk->inbound, container_of(link->tap, lane_t, tap));
}

void ucp_stripes_end_inbound(ucp_peer_t *peer)
{
    stripes_t *stripes = peer->bulk->inbound;
    if (!stripes)
        return;
    ucs_list_for_each (lane_t, lane, &stripes->lanes, node)
        remove_lane(stripes, lane);
    free(stripes);
    peer->bulk->inbound = NULL;
}
