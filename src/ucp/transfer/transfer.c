/* A transfer's life: its plans, what it tells the peer, and its end. */
#include "ucp/transfer/chunk.h"

static void abort_request(ucp_request_t *request, ucs_status_t status)
{
    ucp_transfer_abort(request->transfer, status);
}

bool ucp_transfer_cancel(ucp_request_t *request)
{
    if (request->kind != UCP_REQUEST_SEND || request->abort != abort_request)
        return false;
    ucp_transfer_t *transfer = request->transfer;
    bool decided_here = transfer->claim.word;
    if (!request->rts || transfer->would_cancel || (decided_here && !ucp_claim_cancel(transfer)))
        return true;
    transfer->would_cancel = true; /* but until the peer agrees, flushes cover it as before */
    ucp_peer_tell(transfer->peer, UCP_RECORD_CANCEL, &transfer->id, sizeof(transfer->id));
    if (decided_here)
        ucp_transfer_abort(transfer, UCS_ERR_CANCELED);
    return true;
}

/* Each round of an exchange begins with transfers that cross nothing yet. */
static void count_in(ucp_transfer_worker_t *bulk, bool sending)
{
    if (sending ? bulk->count > bulk->sending : bulk->sending)
        bulk->exchanging = 2;
    else if (!bulk->count && bulk->exchanging)
        bulk->exchanging--;
    bulk->count++;
    bulk->sending += sending;
}

static ucp_transfer_t *create(ucp_peer_t *peer, ucp_request_t *request, bool sending)
{
    ucp_worker_t *worker = peer->worker;
    ucp_transfer_t *transfer = ucs_pool_get(&worker->bulk->transfers);
    uint64_t id = transfer ? ucs_ids_add(&worker->bulk->ids, transfer) : 0;
    if (!id) {
        if (transfer)
            ucs_pool_put(&worker->bulk->transfers, transfer);
        ucp_request_complete(request, UCS_ERR_NO_MEMORY);
        return NULL;
    }
    ucs_pool_fetch_next(&worker->bulk->transfers, offsetof(ucp_transfer_t, own_key));
    memset(transfer, 0, offsetof(ucp_transfer_t, far_key));
    transfer->peer = ucp_peer_hold(peer);
    transfer->request = request;
    transfer->id = id;
    transfer->length = request->data.length;
    transfer->sending = sending;
    ucs_list_init(&transfer->node);
    ucs_list_init(&transfer->chunks);
    ucs_list_append(&peer->bulk->transfers, &transfer->peer_node);
    peer->bulk->sending += sending;
    count_in(worker->bulk, sending);
    request->transfer = transfer;
    request->abort = abort_request;
    return transfer;
}

ucp_transfer_t *ucp_transfer_new(ucp_peer_t *peer, ucp_request_t *request, bool sending,
                                 const ucp_transfer_kind_t *kind, ucp_protocol_t protocol)
{
    ucp_transfer_t *transfer = create(peer, request, sending);
    if (transfer) {
        transfer->kind = kind;
        transfer->protocol = protocol;
        ucp_transfer_page(transfer);
    }
    return transfer;
}

ucp_transfer_t *ucp_transfer_new_message(ucp_peer_t *peer, ucp_request_t *request, bool sending)
{
    ucp_transfer_t *transfer = create(peer, request, sending);
    if (transfer) {
        transfer->is_message = true;
        transfer->protocol = sending ? UCP_PROTOCOL_RNDV_COPY : UCP_PROTOCOLS;
        ucp_transfer_page(transfer);
    }
    return transfer;
}

ucp_transfer_t *ucp_transfer_find(ucp_peer_t *peer, uint64_t id)
{
    ucp_transfer_t *transfer = ucs_ids_get(&peer->worker->bulk->ids, id);
    return transfer && transfer->peer == peer ? transfer : NULL;
}

void ucp_transfer_plan(ucp_transfer_t *transfer, ucp_plan_t plan, size_t offset)
{
    static const char *const tiers[] = {"directly", "by staging buffers", "through the link"};
    ucp_trace(transfer->request, "moves %zu bytes %s", transfer->length - offset, tiers[plan.tier]);
    ucs_list_remove(&transfer->node);
    transfer->state = transfer->chunk_count ? UCP_TRANSFER_REPLANNED : UCP_TRANSFER_MOVING;
    transfer->status = UCS_OK;
    transfer->plan = plan;
    transfer->moved = transfer->next = offset;
    transfer->unreported = 0;
    ucp_transfer_begin_gently(transfer);
    transfer->trial.by_ring = plan.tier == UCP_TIER_DIRECT && plan.sender == UCP_MOVE_LINK;
}

void ucp_transfer_report(ucp_transfer_t *transfer)
{
    if (!transfer->unreported || !transfer->far_id)
        return;
    ucp_fin_t fin = {transfer->far_id, transfer->unreported, transfer->length, transfer->id};
    transfer->unreported = 0;
    if (transfer->sending) {
        ucp_chunk_send_fin(transfer, &fin, offsetof(ucp_fin_t, confirm_to));
        return;
    }
    bool in_doubt = transfer->plan.tier == UCP_TIER_DIRECT && !transfer->claim.word;
    if (in_doubt)
        transfer->state = UCP_TRANSFER_CONFIRMING;
    ucp_peer_tell(transfer->peer, ucp_transfer_record(transfer, UCP_RECORD_FIN), &fin,
                  in_doubt ? sizeof(fin) : offsetof(ucp_fin_t, confirm_to));
}

/* Ending. */

/* A rendezvous is named after how it went. */
static ucp_protocol_t protocol_of(const ucp_transfer_t *transfer)
{
    if (transfer->protocol != UCP_PROTOCOL_RNDV_COPY || transfer->plan.tier == UCP_TIER_LINK ||
        !transfer->length)
        return transfer->protocol;
    if (transfer->plan.tier == UCP_TIER_STAGED)
        return UCP_PROTOCOL_RNDV_RELAY;
    if (transfer->trial.ring_bytes == transfer->length)
        return UCP_PROTOCOL_RNDV_FED;
    if (transfer->own == transfer->length)
        return UCP_PROTOCOL_RNDV_PUT;
    return transfer->own ? UCP_PROTOCOL_RNDV_BOTH : UCP_PROTOCOL_RNDV_GET;
}

static void book_success(const ucp_transfer_t *transfer)
{
    ucp_peer_t *peer = transfer->peer;
    if (transfer->protocol != UCP_PROTOCOLS) {
        bool by_copier = transfer->copier && transfer->length &&
                         (transfer->plan.tier == UCP_TIER_DIRECT ||
                          transfer->plan.sender == UCP_MOVE_DEVICE_BUFFER);
        ucp_protocol_t protocol = protocol_of(transfer);
        if (by_copier && transfer->copier->id != peer->transport)
            ucp_traffic_add_copied(peer, transfer->copier->id, protocol, transfer->length);
        else
            ucp_traffic_add(&peer->traffic[protocol], transfer->length);
        if (protocol == UCP_PROTOCOL_RNDV_RELAY)
            peer->counts.slow[UCP_SLOW_STAGED]++;
        else if (protocol == UCP_PROTOCOL_RNDV_COPY && transfer->copier && transfer->length)
            peer->counts.slow[UCP_SLOW_COPIED]++;
    }
    if (transfer->trial.timed)
        ucp_ring_copy_learn(transfer);

    /* What went through the link has left, but the peer may not have it yet. */
    ucp_ep_t *ep = transfer->request->ep;
    if (transfer->wrote && ep) {
        bool is_put = transfer->protocol == UCP_PROTOCOL_PUT;
        ucp_ep_note_written(ep, peer->link, is_put ? UCP_RECORD_PUT : UCP_RECORD_DATA);
        ucp_ep_mark_busy(ep);
    } else if (transfer->wrote) {
        peer->sent_until = *peer->link->written;
    }
}

static void complete_request(ucp_transfer_t *transfer)
{
    ucp_request_t *request = transfer->request;
    ucs_status_t status = transfer->status;
    transfer->request = NULL;
    if (transfer->holds_key)
        transfer->copier->ops.copier.release_key(request->worker->uct.context, &transfer->own_key);
    if (unlikely(status != UCS_OK) && status != UCS_ERR_CANCELED &&
        request->flags & UCP_REQUEST_ORPHAN)
        request->worker->orphan_fault = status;
    if (unlikely(request->flags & UCP_REQUEST_TRUNCATED))
        status = status ?: UCS_ERR_MESSAGE_TRUNCATED;
    ucp_request_complete(request, status);
}

static void finish(ucp_transfer_t *transfer)
{
    ucp_peer_t *peer = transfer->peer;
    ucp_transfer_worker_t *bulk = peer->worker->bulk;
    ucs_status_t status = transfer->status;
    ucs_assert(!transfer->chunk_count);
    ucp_peer_drop_inbound(peer, transfer);
    ucp_claim_close(transfer);
    if (!transfer->sending)
        peer->bulk->accepted -= transfer->facts.length;
    if (transfer->state != UCP_TRANSFER_FAILED) /* a refused put fails with UCS_OK */
        book_success(transfer);
    ucs_list_unlink(&transfer->node);
    ucs_list_unlink(&transfer->peer_node);
    ucs_ids_remove(&bulk->ids, transfer->id);
    bulk->count--;
    bulk->sending -= transfer->sending;
    peer->bulk->sending -= transfer->sending;

    if (transfer->request)
        complete_request(transfer);
    if (status != UCS_OK && transfer->far_id && peer->status == UCS_OK)
        ucp_peer_tell_verdict(peer, UCP_RECORD_END, transfer->far_id,
                              status == UCS_ERR_CANCELED ? UCS_ERR_CONNECTION_RESET : status);
    ucs_pool_put(&bulk->transfers, transfer);
    ucp_peer_release(peer);
}

/* The buffer stays ours until whatever the sender has claimed is written, or it is dead. Staging
 * buffers that a stalled peer has do not keep it. */
static void settle_failed(ucp_transfer_t *transfer)
{
    if (transfer->peer_may_write && transfer->moved < transfer->length)
        return;
    if (!transfer->chunk_count) {
        finish(transfer);
        return;
    }
    ucs_list_for_each (ucp_chunk_t, chunk, &transfer->chunks, node)
        if (chunk->holder != UCP_HOLDER_PEER)
            return;
    if (transfer->request)
        complete_request(transfer);
}

/* A fetch is not: the application has yet to post its receive. */
static bool is_left_to_us(const ucp_transfer_t *transfer)
{
    const ucp_request_t *request = transfer->request;
    return transfer->is_message && request && !(request->flags & UCP_REQUEST_INTERNAL);
}

void ucp_transfer_settle(ucp_transfer_t *transfer)
{
    ucp_worker_t *worker = transfer->peer->worker;
    if (unlikely(worker->uct.in_background))
        worker->background.has_moved |= is_left_to_us(transfer);
    bool has_all = transfer->moved >= transfer->length;
    if (transfer->state == UCP_TRANSFER_MOVING && !transfer->chunk_count &&
        (has_all || transfer->next >= transfer->length))
        ucp_transfer_report(transfer);

    if (unlikely(transfer->state == UCP_TRANSFER_FAILED)) {
        settle_failed(transfer);
    } else if (transfer->chunk_count) {
        return;
    } else if (likely(transfer->state == UCP_TRANSFER_MOVING)) {
        if (has_all)
            finish(transfer);
    } else if (transfer->state == UCP_TRANSFER_REFUSED) {
        transfer->kind->refused(transfer);
    } else if (transfer->state == UCP_TRANSFER_REPLANNED) {
        transfer->state = UCP_TRANSFER_MOVING;
        ucp_transfer_schedule(transfer);
    }
}

void ucp_transfer_refuse(ucp_transfer_t *transfer, ucs_status_t status)
{
    if (transfer->state != UCP_TRANSFER_MOVING)
        return;
    transfer->state = UCP_TRANSFER_REFUSED;
    transfer->status = status;
    ucs_list_remove(&transfer->node);
    ucp_chunks_recall(transfer);
}

void ucp_transfer_fail(ucp_transfer_t *transfer, ucs_status_t status)
{
    bool peer_is_lost = transfer->peer->status != UCS_OK;
    if (peer_is_lost)
        transfer->peer_may_write = false;
    if (transfer->state != UCP_TRANSFER_FAILED) {
        transfer->state = UCP_TRANSFER_FAILED;
        transfer->status = status;
        if (transfer->peer_may_write && ucp_transfer_is_shared(transfer))
            transfer->length = ucp_claim_rest(transfer);
    }
    ucs_list_remove(&transfer->node);
    ucp_chunks_recall(transfer);
    ucp_claim_close(transfer);
    if (peer_is_lost)
        transfer->claim.word = NULL; /* it is about to be unmapped */
}
