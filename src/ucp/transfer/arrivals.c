/* What the other side of a transfer says: its chunks, its staging buffers, and its end. */
#include "ucp/transfer/chunk.h"

#include "ucp/transfer/rendezvous.h"
#include "ucs/sys/cpu.h"

/* With this much on its way from one peer, none of it would stay in a core's own cache. */
#define BULK_MIN (4 * UCS_MIB)

enum {
    STAGED_ARRIVALS_MAX = 8
};

static bool holds(const ucp_transfer_t *transfer, size_t offset, size_t length)
{
    return offset <= transfer->length && length <= transfer->length - offset;
}

/* DATA. */

ucp_transfer_t *ucp_data_destination(ucp_peer_t *peer, ucp_data_header_t header, size_t length)
{
    ucp_transfer_t *transfer = ucp_transfer_find(peer, header.transfer);
    peer->bulk->ring_copy.arrivals++;
    if (transfer && transfer->plan.tier == UCP_TIER_LINK)
        transfer->peer_may_write = false; /* it is done with any earlier plan */
    if (!transfer || transfer->state == UCP_TRANSFER_FAILED ||
        (!transfer->sending && transfer->plan.sender == UCP_MOVE_LINK &&
         holds(transfer, header.offset, length)))
        return transfer;
    uct_link_violation(peer->link, "data that nobody asked for");
    return NULL;
}

static void received(ucp_transfer_t *transfer, size_t length, ucs_status_t status)
{
    transfer->moved += length;
    if (status != UCS_OK)
        ucp_transfer_fail(transfer, status);
    ucp_transfer_settle(transfer);
}

/* A transfer that has failed only counts what comes. */
static ucs_status_t unpack(ucp_transfer_t *transfer, size_t offset, const void *from, size_t length)
{
    if (transfer->state == UCP_TRANSFER_FAILED)
        return UCS_OK;
    return ucp_data_unpack(&transfer->request->data, transfer->peer->worker, offset, from, length);
}

/* Headers are copied before they are checked, as one in a ring is still the peer's to write. */
void ucp_data_arrived(uct_link_t *link, const uct_arrival_t *record)
{
    const ucp_data_header_t header = *(const ucp_data_header_t *)record->header;
    size_t length = record->body_length;
    ucp_transfer_t *transfer = ucp_data_destination(ucp_peer_of(link), header, length);
    if (transfer)
        received(transfer, length, unpack(transfer, header.offset, record->body, length));
}

static void received_in_place(ucp_peer_t *peer, ucs_status_t status)
{
    received(peer->inbound.target, peer->inbound.length, status);
}

static void scatter(ucp_peer_t *peer, size_t offset, const void *piece, size_t length)
{
    ucp_transfer_t *transfer = peer->inbound.target;
    ucs_status_t status = unpack(transfer, peer->bulk->arriving_at + offset, piece, length);
    if (status != UCS_OK)
        ucp_transfer_fail(transfer, status); /* it is settled when the body ends */
}

static void received_in_staging(ucp_peer_t *peer, ucs_status_t status)
{
    ucp_chunk_resume(peer->inbound.target, status);
}

/* Without a chunk, the body is collected and then unpacked. */
static void *place_in_staging(ucp_transfer_t *transfer, size_t offset, size_t length)
{
    ucp_chunk_t *chunk = transfer->chunk_count < STAGED_ARRIVALS_MAX && length <= UCT_STAGE_SIZE
                             ? ucp_chunk_to_fill(transfer, offset, length)
                             : NULL;
    if (!chunk)
        return NULL;
    transfer->peer->inbound = (ucp_inbound_t){received_in_staging, chunk, .length = length};
    return chunk->staging;
}

void *ucp_data_place(ucp_peer_t *peer, const uct_arrival_t *record)
{
    const ucp_data_header_t header = *(const ucp_data_header_t *)record->header;
    ucp_transfer_t *transfer = ucp_data_destination(peer, header, record->body_length);
    if (!transfer || transfer->state == UCP_TRANSFER_FAILED)
        return NULL;
    const ucp_data_t *data = &transfer->request->data;
    if (ucp_data_is_scattered_on_host(data)) {
        peer->bulk->arriving_at = header.offset;
        peer->inbound =
            (ucp_inbound_t){received_in_place, transfer, record->body_length, .take = scatter};
        return NULL;
    }
    if (!ucp_data_is_plain(data))
        return place_in_staging(transfer, header.offset, record->body_length);
    peer->inbound = (ucp_inbound_t){received_in_place, transfer, .length = record->body_length};
    /* Not for a ring copy: the direct copies that follow would be slow, and lose their trial. */
    peer->link->rx_in_bulk = transfer->plan.tier == UCP_TIER_LINK &&
                             peer->bulk->accepted >= BULK_MIN && ucs_cpu_shares_slowly();
    return (char *)data->buffer + header.offset;
}

/* Staging buffers. */

void ucp_buffer_offered(uct_link_t *link, const uct_arrival_t *record)
{
    ucp_buffer_offer_t offer;
    if (!ucp_take_keyed(link, record, &offer, offsetof(ucp_buffer_offer_t, key),
                        "a malformed staging buffer"))
        return;
    ucp_transfer_t *transfer = ucp_transfer_find(ucp_peer_of(link), offer.transfer);
    if (!transfer)
        return; /* the peer has been told of its end */
    ucp_move_t move = transfer->sending ? transfer->plan.receiver : transfer->plan.sender;
    if (transfer->plan.tier != UCP_TIER_STAGED || !move || !offer.length ||
        !holds(transfer, offer.offset, offer.length)) {
        uct_link_violation(link, "a staging buffer that nobody asked for");
        return;
    }
    ucp_chunk_t *chunk = ucp_chunk_new(transfer, offer.offset, offer.length, move);
    if (!chunk) {
        ucp_peer_out_of_memory(transfer->peer, sizeof(*chunk));
        return;
    }
    chunk->is_peers = true;
    chunk->buffer.far = offer.far;
    chunk->buffer.key = offer.key;
    ucp_chunk_resume(chunk, UCS_OK);
}

void ucp_buffer_returned(uct_link_t *link, const uct_arrival_t *record)
{
    const ucp_verdict_at_t *header = record->header;
    ucp_transfer_t *transfer = ucp_transfer_find(ucp_peer_of(link), header->verdict.subject);
    if (!transfer)
        return;
    ucs_status_t status = ucp_verdict_status(&header->verdict);
    transfer->peer->bulk->staging.unmappable |= status == UCS_ERR_SHMEM_SEGMENT;
    ucs_list_for_each (ucp_chunk_t, chunk, &transfer->chunks, node) {
        if (chunk->holder == UCP_HOLDER_PEER && chunk->offset == header->offset) {
            ucp_chunk_resume(chunk, status);
            return;
        }
    }
}

/* FIN and END. */

static bool expects_fin(const ucp_transfer_t *transfer, size_t bytes)
{
    return transfer->kind == &ucp_rndv_kind && transfer->plan.tier != UCP_TIER_LINK &&
           (transfer->state == UCP_TRANSFER_FAILED || holds(transfer, transfer->moved, bytes));
}

void ucp_fin_arrived(uct_link_t *link, const uct_arrival_t *record)
{
    ucp_peer_t *peer = ucp_peer_of(link);
    ucp_fin_t fin = {.confirm_to = 0};
    memcpy(&fin, record->header, offsetof(ucp_fin_t, confirm_to));
    if (record->header_length >= sizeof(fin))
        fin.confirm_to = ((const ucp_fin_t *)record->header)->confirm_to;
    ucp_transfer_t *transfer = ucp_transfer_find(peer, fin.transfer);
    if (transfer && !expects_fin(transfer, fin.bytes)) {
        uct_link_violation(link, "a FIN that does not fit its transfer");
        return;
    }
    if (fin.confirm_to && transfer && transfer->sending && transfer->state != UCP_TRANSFER_FAILED)
        ucp_chunk_send_fin(transfer, &(ucp_fin_t){.transfer = fin.confirm_to}, sizeof(fin));
    else if (fin.confirm_to)
        ucp_peer_tell_verdict(peer, UCP_RECORD_END, fin.confirm_to, UCS_ERR_CONNECTION_RESET);
    if (!transfer)
        return;

    if (transfer->sending && !transfer->far_id) /* no CTS has said how much is wanted */
        transfer->length = ucs_min(transfer->length, fin.length);
    if (fin.confirm_to && transfer->sending) /* it must hear if our answer is taken back */
        transfer->far_id = transfer->state == UCP_TRANSFER_FAILED ? 0 : fin.confirm_to;
    if (transfer->state == UCP_TRANSFER_CONFIRMING)
        transfer->state = UCP_TRANSFER_MOVING;
    received(transfer, fin.bytes, UCS_OK);
}

void ucp_end_arrived(uct_link_t *link, const uct_arrival_t *record)
{
    const ucp_verdict_t *verdict = record->header;
    ucp_transfer_t *transfer = ucp_transfer_find(ucp_peer_of(link), verdict->subject);
    if (!transfer)
        return;
    ucs_status_t status = ucp_verdict_status(verdict);
    bool unanswered = transfer->sending && !transfer->far_id && !transfer->plan.sender;
    transfer->far_id = 0;
    transfer->peer_may_write = false;
    if (status == UCS_OK && unanswered)
        transfer->length = 0; /* the receiver wants none of it */
    else if (status == UCS_ERR_INVALID_ADDR && transfer->protocol == UCP_PROTOCOL_PUT)
        ucp_transfer_fail(transfer, UCS_OK); /* however a put moves, the flush tells of a refusal */
    else
        ucp_transfer_fail(transfer, status ?: UCS_ERR_IO_ERROR);
    ucp_transfer_settle(transfer);
}
