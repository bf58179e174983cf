/* The transfer of a put or a get. The origin copies alone where it has a key and a copier. Where
 * staging buffers can serve, the access becomes a rendezvous with the target's region. Otherwise it
 * goes through the link. */
#include "ucp/rma/origin.h"

#include "ucp/rma/turns.h"
#include "ucp/transfer/rendezvous.h"
#include "ucp/transfer/stripe.h"

#include <inttypes.h>
#include <stdlib.h>

/* Lists the far sides of a range of blocks, and returns the size of that. Other data has none. */
static size_t list_blocks(ucp_data_t *data, size_t offset, size_t length, ucp_block_t *blocks)
{
    size_t count = 0;
    for (size_t done = 0; data->layout == UCP_DATA_BLOCKS && done < length;) {
        uct_segment_t piece = ucp_data_piece(data, offset + done, length - done);
        blocks[count++] = (ucp_block_t){piece.far, piece.length};
        done += piece.length;
    }
    return count * sizeof(*blocks);
}

static ucs_status_t label_put(ucp_chunk_t *chunk)
{
    ucp_request_t *request = chunk->transfer->request;
    ucp_access_t *access = &chunk->header.access;
    ucp_data_t *data = &request->data;
    if (data->layout == UCP_DATA_BLOCKS) {
        access = chunk->long_header = malloc(sizeof(*access) + data->count * sizeof(ucp_block_t));
        if (!access)
            return UCS_ERR_NO_MEMORY;
    }
    *access = request->atomic.access;
    access->address += chunk->offset;
    chunk->record.id = UCP_RECORD_PUT;
    chunk->record.header = access;
    chunk->record.header_length =
        sizeof(*access) + list_blocks(data, chunk->offset, chunk->length, (void *)(access + 1));
    return UCS_OK;
}

void ucp_access_tell(ucp_peer_t *peer, ucp_record_id_t id, const void *header, size_t header_length,
                     const ucp_blocks_t *blocks)
{
    size_t count = blocks ? blocks->count : 0, sides = blocks && blocks->paired ? 2 : 1;
    ucp_block_t body[sides * count + 1];
    for (size_t i = 0; i < count; i++) {
        const uct_segment_t *block = &blocks->segments[i];
        body[i] = (ucp_block_t){block->far, block->length};
        if (blocks->paired)
            body[count + i] = (ucp_block_t){(uintptr_t)block->local, block->length};
    }
    uct_link_send(peer->link, id, header, header_length, body, sides * count * sizeof(*body));
}

static ucp_blocks_t *blocks_of(const ucp_transfer_t *transfer)
{
    const ucp_data_t *data = &transfer->request->data;
    return data->layout == UCP_DATA_BLOCKS ? data->buffer : NULL;
}

static void tell_target(ucp_transfer_t *transfer, ucp_record_id_t id, const void *header,
                        size_t header_length)
{
    ucp_access_tell(transfer->peer, id, header, header_length, blocks_of(transfer));
}

static void ask_to_get(ucp_transfer_t *transfer, bool by_rendezvous)
{
    ucp_get_header_t get = {transfer->request->atomic.access, transfer->length, by_rendezvous,
                            ucp_data_takes_any_order(&transfer->request->data)};
    get.access.reply_to = transfer->id;
    tell_target(transfer, UCP_RECORD_GET, &get, sizeof(get));
}

static void announce_put(ucp_transfer_t *transfer)
{
    ucp_put_rts_t header;
    header.access = transfer->request->atomic.access;
    size_t size = ucp_rndv_announce(transfer, &header.rts);
    tell_target(transfer, UCP_RECORD_PUT_RTS, &header, sizeof(header.access) + size);
}

/* A NIC takes a list of any blocks. The kernel pins each one's pages, on one core, so short blocks
 * are quicker through a ring with a core at each end, if the peer has nothing else to do with it.
 */
static bool is_worth_a_copier(const ucp_request_t *request, const uct_iface_t *copier,
                              const uct_link_t *link)
{
    const ucp_data_t *data = &request->data;
    if (data->layout != UCP_DATA_BLOCKS && !ucp_data_suits_copier(data))
        return false;
    if (data->memory != UCS_MEMORY_TYPE_HOST ||
        (request->flags & UCP_REQUEST_HAS_REGION && copier->ops.copier.has_exact_keys))
        return true;
    if (data->layout != UCP_DATA_BLOCKS || !link->peer_presence)
        return data->length >= UCP_DIRECT_HOST_MIN;
    const uct_transport_t *transport = uct_transports[copier->id];
    size_t least = link->peer_presence->away
                       ? UCP_DIRECT_HOST_MIN
                       : ucs_min(transport->direct_from(), transport->eager_max);
    return data->length / data->count >= least;
}

static ucp_facts_t gather_facts(ucp_transfer_t *transfer)
{
    ucp_peer_t *peer = transfer->peer;
    ucp_data_t *data = &transfer->request->data;
    const ucp_rkey_t *rkey = transfer->request->rkey;
    bool put = transfer->sending, own_on_device = data->memory != UCS_MEMORY_TYPE_HOST,
         far_on_device = rkey->packed.type != UCS_MEMORY_TYPE_HOST;
    ucs_rndv_scheme_t scheme = ucp_worker_settings(peer->worker)->rndv_scheme;
    ucp_facts_t facts = {.length = data->length,
                         .scheme = UCS_RNDV_AUTO,
                         .from_device = put ? own_on_device : far_on_device,
                         .to_device = put ? far_on_device : own_on_device};
    if (rkey->packed.process != peer->link->peer.process || data->layout == UCP_DATATYPE_GENERIC)
        return facts;
    facts.stageable = data->length >= ucp_plan_staged_from(scheme);
    if (facts.stageable && own_on_device != far_on_device)
        facts.host_buffers = ucp_rndv_has_host_buffers(transfer);

    uct_iface_t *copier = transfer->copier =
        data->memory == rkey->packed.type ? ucp_peer_direct(peer, data->memory) : NULL;
    if (!copier || !is_worth_a_copier(transfer->request, copier, peer->link))
        return facts;
    facts.device_buffers = copier->ops.memory.has_buffers;
    const uct_key_t *key = ucp_rkey_for(rkey, copier->id);
    if (!key)
        return facts;
    bool reaches = ucp_peer_who_copies(peer, copier, key, ucp_data_piece(data, 0, data->length)) !=
                   UCT_COPIER_NONE;
    facts.has_key = !put || !reaches;
    facts.copier = reaches ? UCT_COPIER_LOCAL : UCT_COPIER_NONE;
    facts.sender_can_put = put && reaches;
    transfer->far_address = transfer->request->atomic.access.address;
    ucp_key_copy(&transfer->far_key, key);
    return facts;
}

/* Only DATA is striped, and the target must expect that. As that takes a call of progress, the
 * first list of a burst goes without it. */
static bool is_put_to_stripe(ucp_transfer_t *transfer)
{
    const ucp_data_t *data = &transfer->request->data;
    return transfer->sending && ucp_data_takes_any_order(data) &&
           ucp_stripes_expect(transfer->peer, transfer->length) &&
           (data->layout != UCP_DATA_BLOCKS || transfer->peer->rma->has_put);
}

static void take_plan(ucp_transfer_t *transfer, ucp_tier_t first, ucp_blocks_t *to_offer)
{
    ucp_facts_t facts = gather_facts(transfer);
    ucp_plan_t plan = ucp_plan(&facts, first);
    bool by_rendezvous =
        plan.tier == UCP_TIER_STAGED || (plan.tier == UCP_TIER_LINK && is_put_to_stripe(transfer));
    ucp_transfer_plan(transfer, by_rendezvous ? (ucp_plan_t){0} : plan, 0);
    ucp_blocks_t *blocks = blocks_of(transfer);
    if (blocks) /* so that the side with the device can help the other */
        blocks->paired = by_rendezvous && facts.host_buffers && blocks->live_secret;
    if (plan.tier == UCP_TIER_DIRECT) {
        if (!to_offer || !ucp_list_offer(transfer, to_offer))
            ucp_transfer_run(transfer);
    } else if (!transfer->sending) {
        ask_to_get(transfer, by_rendezvous);
    } else if (by_rendezvous) {
        announce_put(transfer);
    } else {
        ucp_ep_note_access(transfer->request->ep);
        transfer->peer->rma->has_put = true;
        ucp_turn_take(transfer);
    }
}

static void refused(ucp_transfer_t *transfer)
{
    /* If it was on offer, the side that claimed it has done with it. */
    transfer->peer_may_write = false;
    ucp_claim_close(transfer);
    take_plan(transfer, UCP_TIER_STAGED, NULL);
}

static ucs_status_t check_key(ucp_transfer_t *transfer)
{
    const ucp_request_t *request = transfer->request;
    if (!transfer->sending)
        return ucp_rkey_check(request->rkey, transfer->far_address, 0, 0, "get");
    /* Our mapping keeps a dead peer's device memory alive, so the copy proves nothing of the peer.
     */
    if (request->ep && !uct_transports[transfer->copier->id]->links)
        request->ep->needs_life = true;
    return UCS_OK;
}

const ucp_transfer_kind_t ucp_access_kind = {label_put, check_key, refused};

void ucp_access_move(ucp_request_t *request, bool put, ucp_blocks_t *to_offer)
{
    ucp_peer_t *peer = request->ep->peer;
    ucp_trace(request, "%s %zu bytes, with worker %016" PRIx64, put ? "puts" : "gets",
              request->data.length, peer->id);
    /* It may have waited for a while since the call checked it. */
    ucs_status_t status =
        ucp_rkey_check(request->rkey, request->atomic.access.address, 0, 0, put ? "put" : "get");
    if (status != UCS_OK) {
        ucp_request_complete(request, status);
        return;
    }
    ucp_transfer_t *transfer =
        ucp_transfer_new(peer, request, put, &ucp_access_kind, ucp_access_protocol(put));
    if (transfer)
        take_plan(transfer, UCP_TIER_DIRECT, to_offer);
}

ucp_transfer_t *ucp_access_await_reply(ucp_request_t *request)
{
    ucp_transfer_t *transfer =
        ucp_transfer_new(request->ep->peer, request, false, &ucp_access_kind, UCP_PROTOCOLS);
    if (transfer)
        transfer->plan = UCP_PLAN_LINK;
    return transfer;
}

void ucp_get_rts_arrived(uct_link_t *link, const uct_arrival_t *record)
{
    ucp_peer_t *peer = ucp_peer_of(link);
    ucp_get_rts_t header;
    if (!ucp_take_keyed(link, record, &header, offsetof(ucp_get_rts_t, rts.key), "a malformed RTS"))
        return;
    ucp_transfer_t *transfer = ucp_transfer_find(peer, header.reply_to);
    if (!transfer || transfer->state == UCP_TRANSFER_FAILED)
        ucp_peer_tell_verdict(peer, UCP_RECORD_END, header.rts.transfer, UCS_ERR_CONNECTION_RESET);
    else if (transfer->kind != &ucp_access_kind || transfer->sending || transfer->plan.sender ||
             transfer->plan.receiver || header.rts.length != transfer->length)
        uct_link_violation(link, "an RTS for no get");
    else
        ucp_rndv_receive(transfer, &header.rts);
}
