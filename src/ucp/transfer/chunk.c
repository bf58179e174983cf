#include "ucp/transfer/chunk.h"

#include "ucp/transfer/stripe.h"

#include <stdlib.h>

/* A device copy this short is over before an asynchronous one would have been set up. */
#define ASYNCHRONOUS_MIN (16 * UCS_KIB)

/* Buffers with the peer: enough to keep it busy while we copy one ourselves, which is slower. */
enum {
    BACKLOG = 6
};

ucp_chunk_t *ucp_chunk_new(ucp_transfer_t *transfer, size_t offset, size_t length, ucp_move_t move)
{
    ucp_chunk_t *chunk = ucs_pool_get(&transfer->peer->worker->bulk->chunks);
    if (unlikely(!chunk))
        return NULL;
    ucs_pool_fetch_next(&transfer->peer->worker->bulk->chunks, offsetof(ucp_chunk_t, record));
    memset(chunk, 0, offsetof(ucp_chunk_t, copy.uct));
    chunk->transfer = transfer;
    chunk->offset = offset;
    chunk->length = length;
    chunk->move = move;
    ucs_list_append(&transfer->chunks, &chunk->node);
    transfer->chunk_count++;
    return chunk;
}

static ucs_status_t hand_to(ucp_chunk_t *chunk, ucp_chunk_holder_t holder)
{
    chunk->transfer->peer->bulk->staging.backlog +=
        (holder == UCP_HOLDER_PEER) - (chunk->holder == UCP_HOLDER_PEER);
    chunk->holder = holder;
    return UCS_INPROGRESS;
}

void ucp_chunk_free(ucp_chunk_t *chunk)
{
    hand_to(chunk, UCP_HOLDER_COPY);
    if (chunk->staging)
        ucp_staging_put(chunk);
    if (unlikely(chunk->long_header || chunk->copy.list)) {
        free(chunk->long_header);
        free(chunk->copy.list);
    }
    ucs_list_unlink(&chunk->node);
    chunk->transfer->chunk_count--;
    ucs_pool_put(&chunk->transfer->peer->worker->bulk->chunks, chunk);
}

ucp_chunk_t *ucp_chunk_to_fill(ucp_transfer_t *transfer, size_t offset, size_t length)
{
    ucp_chunk_t *chunk = ucp_chunk_new(transfer, offset, length, UCP_MOVE_LINK);
    if (!chunk)
        return NULL;
    if (ucp_staging_get(chunk) != UCS_OK || chunk->length < length) {
        ucp_chunk_free(chunk);
        return NULL;
    }
    chunk->stage = UCP_CHUNK_STAGE_OUT;
    chunk->holder = UCP_HOLDER_LINK;
    return chunk;
}

/* Copying. */

static void copied(uct_copy_t *copy, ucs_status_t status)
{
    ucp_chunk_resume(container_of(copy, ucp_chunk_t, copy.uct), status);
}

/* A memory handle of the caller's stands for the registration that a NIC needs. */
static ucs_status_t copy_directly(const ucp_transfer_t *transfer, uct_iface_t *iface,
                                  const uct_key_t *key, uct_copy_t *copy)
{
    const ucp_request_t *request = transfer->request;
    bool is_list = copy->count > 1;
    if (!(request->flags & UCP_REQUEST_HAS_REGION) || !iface->ops.copier.has_exact_keys ||
        (is_list && !copy->region_length))
        return iface->ops.copier.copy(iface, transfer->peer->link, key, copy);
    ucp_regions_t *regions = &request->worker->context->regions;
    pthread_rwlock_rdlock(&regions->lock);
    copy->region_key =
        ucp_region_key_for(regions, request->region, is_list ? copy->region : copy->segments->local,
                           is_list ? copy->region_length : copy->length, false);
    ucs_status_t status = iface->ops.copier.copy(iface, transfer->peer->link, key, copy);
    pthread_rwlock_unlock(&regions->lock);
    return status;
}

/* With a key by the transport's copier, and without one by its staging. */
static ucs_status_t start_copy(ucp_chunk_t *chunk, ucp_data_t *data, size_t offset,
                               uct_iface_t *iface, const uct_key_t *key, uint64_t far)
{
    const ucp_transfer_t *transfer = chunk->transfer;
    ucp_worker_t *worker = transfer->peer->worker;
    uct_copy_t *copy = &chunk->copy.uct;
    *copy = (uct_copy_t){.length = chunk->length,
                         .outbound = transfer->sending,
                         .done = ucp_data_is_guarded(data) ? NULL : copied};
    ucs_status_t status = ucp_data_list(data, offset, far, &chunk->copy);
    if (status != UCS_OK || (status = ucp_data_enter(data, worker, NULL)) != UCS_OK)
        return status;
    status = key ? copy_directly(transfer, iface, key, copy) : iface->ops.memory.stage(iface, copy);
    ucp_data_leave(data, worker);
    return status;
}

/* Chunks must reach the link in order. So all of a transfer's are waited for, or none, and those of
 * an IOV are, as its entries may be on several devices. */
static bool stages_by_waiting(const ucp_chunk_t *chunk, const ucp_data_t *data)
{
    return chunk->move == UCP_MOVE_LINK &&
           (data->memory == UCS_MEMORY_TYPE_HOST || data->layout == UCP_DATATYPE_IOV ||
            chunk->transfer->length <= ASYNCHRONOUS_MIN);
}

static ucs_status_t stage(ucp_chunk_t *chunk)
{
    ucp_transfer_t *transfer = chunk->transfer;
    ucp_data_t *data = &transfer->request->data;
    ucp_worker_t *worker = transfer->peer->worker;
    if (transfer->sending && ucp_data_is_gathered(data))
        return UCS_OK; /* if need be, when it moves */
    if (!stages_by_waiting(chunk, data)) {
        uct_iface_t *stager = chunk->pool ?: ucp_staging_host_pool(transfer);
        return stager
                   ? start_copy(chunk, data, chunk->offset, stager, NULL, (uintptr_t)chunk->staging)
                   : UCS_ERR_UNSUPPORTED;
    }
    if (!transfer->sending)
        return ucp_data_unpack(data, worker, chunk->offset, chunk->staging, chunk->length);
    ucs_status_t status =
        ucp_data_pack(data, worker, chunk->offset, chunk->staging, &chunk->length);
    transfer->next = chunk->offset + chunk->length; /* a generic datatype may have given less */
    return status;
}

/* Moving. */

static bool key_is_good(ucp_transfer_t *transfer)
{
    ucs_status_t status = transfer->kind->check_key(transfer);
    if (unlikely(status != UCS_OK)) {
        transfer->peer_may_write = false; /* it has let go of its buffer, and of ours */
        ucp_transfer_fail(transfer, status);
    }
    return status == UCS_OK;
}

/* The side that stages helps the other, by copying between its buffer and the peer's host memory.
 */
static ucs_status_t move_staged_by_copier(ucp_chunk_t *chunk, uint64_t far)
{
    ucp_transfer_t *transfer = chunk->transfer;
    ucp_data_t *data = &transfer->request->data;
    uct_iface_t *copier = ucp_peer_direct(transfer->peer, UCS_MEMORY_TYPE_HOST);
    if (!ucp_data_is_paired(data)) {
        ucp_data_t staged = ucp_data_of_host(chunk->staging, chunk->length);
        return start_copy(chunk, &staged, 0, copier, &transfer->far_key, far);
    }
    uct_copy_t *copy = &chunk->copy.uct;
    *copy = (uct_copy_t){.length = chunk->length, .outbound = transfer->sending, .done = copied};
    ucs_status_t status = ucp_data_list_far(data, chunk->offset, chunk->staging, &chunk->copy);
    if (status != UCS_OK)
        return status;
    return copier->ops.copier.copy(copier, transfer->peer->link, &transfer->far_key, copy);
}

static ucs_status_t move_by_copier(ucp_chunk_t *chunk)
{
    ucp_transfer_t *transfer = chunk->transfer;
    if (!key_is_good(transfer))
        return transfer->status;
    uint64_t far = transfer->far_address + chunk->offset;
    if (chunk->staging)
        return move_staged_by_copier(chunk, far);
    if (!ucp_peer_is_in_reach(transfer->peer, transfer->copier))
        return UCS_ERR_UNREACHABLE;
    ucp_data_t *data = &transfer->request->data;
    ucp_trace(transfer->request, "copies %zu bytes directly, by %s", chunk->length,
              uct_transports[transfer->copier->id]->name);
    return start_copy(chunk, data, chunk->offset, transfer->copier, &transfer->far_key,
                      data->layout == UCP_DATA_BLOCKS ? UCP_FAR_OF_BLOCKS : far);
}

static void sent(uct_record_t *record, ucs_status_t status)
{
    ucp_chunk_resume(container_of(record, ucp_chunk_t, record), status);
}

static ucs_status_t write_record(ucp_chunk_t *chunk, unsigned hints)
{
    uct_record_t *record = &chunk->record;
    uct_link_t *link = chunk->transfer->peer->link;
    chunk->transfer->wrote = true;
    if (uct_link_try(link, ucp_transfer_record(chunk->transfer, record->id | hints), record->header,
                     record->header_length, record->body, record->body_length))
        return UCS_OK;
    record->sent = sent;
    uct_link_post(link, record);
    return hand_to(chunk, UCP_HOLDER_LINK);
}

ucs_status_t ucp_chunk_label_data(ucp_chunk_t *chunk)
{
    chunk->header.data = (ucp_data_header_t){chunk->transfer->far_id, chunk->offset};
    chunk->record.id = UCP_RECORD_DATA;
    chunk->record.header_length = sizeof(chunk->header.data);
    return UCS_OK;
}

/* Returns whether the link took it all. Otherwise it is packed, as only a contiguous body can be
 * queued. That cannot fail, which matters once the record has begun. */
static bool try_gathered(ucp_chunk_t *chunk, uct_link_t *link)
{
    const uct_copy_t *body = &chunk->copy.uct;
    if (link->iface->ops.lane.write_gathered(link, &chunk->record, body))
        return true;
    char *to = chunk->staging;
    for (size_t i = 0; i < body->count; i++)
        to = mempcpy(to, body->segments[i].local, body->segments[i].length);
    return false;
}

ucs_status_t ucp_chunk_gather(ucp_chunk_t *chunk, uct_link_t *link, bool *written)
{
    ucp_worker_t *worker = chunk->transfer->peer->worker;
    ucp_data_t *data = &chunk->transfer->request->data;
    if (ucp_data_is_gathered(data) && uct_link_may_gather(link)) {
        struct ucp_import *import = NULL;
        chunk->copy.uct = (uct_copy_t){.length = chunk->length};
        ucs_status_t status = ucp_data_list(data, chunk->offset, 0, &chunk->copy);
        if (status != UCS_OK || (status = ucp_data_enter(data, worker, &import)) != UCS_OK)
            return status;
        /* The memory of an imported region is not in this process. */
        *written = !import && try_gathered(chunk, link);
        ucp_data_leave(data, worker);
        if (!import)
            return UCS_OK;
    }
    return ucp_data_pack(data, worker, chunk->offset, chunk->staging, &chunk->length);
}

static ucs_status_t move_by_link(ucp_chunk_t *chunk)
{
    if (chunk->striped) {
        chunk->transfer->wrote = true; /* an acknowledgement does not say that a put is applied */
        ucp_stripes_send(chunk);
        return hand_to(chunk, UCP_HOLDER_STRIPES);
    }
    ucp_transfer_t *transfer = chunk->transfer;
    ucp_data_t *data = &transfer->request->data;
    chunk->record = (uct_record_t){.header = &chunk->header,
                                   .body = chunk->staging ?: (char *)data->buffer + chunk->offset,
                                   .body_length = chunk->length};
    ucs_status_t status = transfer->kind->label(chunk);
    if (status != UCS_OK)
        return status;
    bool written = false;
    if (ucp_data_is_gathered(data))
        status = ucp_chunk_gather(chunk, transfer->peer->link, &written);
    transfer->wrote |= written;
    return status == UCS_OK && !written ? write_record(chunk, UCT_RECORD_URGENT) : status;
}

void ucp_chunk_send_fin(ucp_transfer_t *transfer, const ucp_fin_t *fin, size_t length)
{
    ucp_chunk_t *chunk = ucp_chunk_new(transfer, transfer->length, 0, UCP_MOVE_LINK);
    if (unlikely(!chunk)) {
        ucp_transfer_fail(transfer, UCS_ERR_NO_MEMORY);
        return;
    }
    chunk->stage = UCP_CHUNK_DONE;
    chunk->header.fin = *fin;
    chunk->record =
        (uct_record_t){.id = UCP_RECORD_FIN, .header_length = length, .header = &chunk->header};
    if (write_record(chunk, UCT_RECORD_URGENT | UCT_RECORD_LAST_WORD) == UCS_OK)
        ucp_chunk_free(chunk);
}

/* When the peer has plenty of buffers, we copy one ourselves. That takes a while, so the engine
 * does it one at a time, and looks in between for buffers that have come back. */
static ucs_status_t move_by_peer(ucp_chunk_t *chunk)
{
    ucp_transfer_t *transfer = chunk->transfer;
    if (transfer->far_address && transfer->peer->bulk->staging.backlog >= BACKLOG) {
        chunk->stage = UCP_CHUNK_MOVE;
        ucp_transfer_schedule(transfer);
        return hand_to(chunk, UCP_HOLDER_ENGINE);
    }
    ucp_buffer_offer_t offer = {transfer->far_id, chunk->offset, chunk->length, chunk->buffer.far,
                                chunk->buffer.key};
    ucp_peer_tell(transfer->peer, UCP_RECORD_BUFFER, &offer,
                  offsetof(ucp_buffer_offer_t, key) + ucp_key_size(&offer.key));
    return hand_to(chunk, UCP_HOLDER_PEER);
}

bool ucp_chunk_help_peer(ucp_chunk_t *chunk)
{
    bool helps = chunk->transfer->peer->bulk->staging.backlog >= BACKLOG;
    if (helps)
        chunk->move = UCP_MOVE_COPIER;
    hand_to(chunk, UCP_HOLDER_COPY);
    ucp_chunk_advance(chunk, UCS_OK);
    return helps;
}

static ucs_status_t move_with_peers_buffer(ucp_chunk_t *chunk)
{
    if (chunk->move == UCP_MOVE_HOST_BUFFER)
        return ucp_staging_copy_with_peer(chunk);
    const ucp_transfer_t *transfer = chunk->transfer;
    ucp_data_t *data = &transfer->request->data;
    uct_segment_t first = ucp_data_piece(data, chunk->offset, chunk->length);
    uct_iface_t *copier = transfer->copier;
    if (ucp_peer_who_copies(transfer->peer, copier, &chunk->buffer.key, first) == UCT_COPIER_NONE)
        return UCS_ERR_UNREACHABLE;
    return start_copy(chunk, data, chunk->offset, copier, &chunk->buffer.key, chunk->buffer.far);
}

static ucs_status_t move(ucp_chunk_t *chunk)
{
    if (chunk->is_peers)
        return move_with_peers_buffer(chunk);
    if (chunk->move == UCP_MOVE_COPIER)
        return move_by_copier(chunk);
    return chunk->move == UCP_MOVE_LINK ? move_by_link(chunk) : move_by_peer(chunk);
}

/* Ending. */

static void book(const ucp_chunk_t *chunk)
{
    ucp_transfer_t *transfer = chunk->transfer;
    transfer->moved += chunk->length;
    if (chunk->move != UCP_MOVE_LINK)
        transfer->unreported += chunk->length;
    else if (transfer->sending)
        transfer->trial.ring_bytes += chunk->length;
    transfer->own += chunk->length;
}

/* The peer counts the chunks that it began, and decides what follows a failure. */
static void end_peers(ucp_chunk_t *chunk, ucs_status_t status)
{
    if (status == UCS_OK && chunk->stage != UCP_CHUNK_DONE)
        status = UCS_ERR_CANCELED;
    ucp_verdict_at_t done = {{chunk->transfer->far_id, status}, chunk->offset};
    ucp_peer_tell(chunk->transfer->peer, UCP_RECORD_BUFFER_DONE, &done, sizeof(done));
    ucp_chunk_free(chunk);
}

static void end_own(ucp_chunk_t *chunk, ucs_status_t status)
{
    ucp_transfer_t *transfer = chunk->transfer;
    bool has_next_plan = chunk->move != UCP_MOVE_LINK;
    if (transfer->state == UCP_TRANSFER_FAILED)
        transfer->moved += chunk->length; /* it waits for no more than the others */
    else if (transfer->state == UCP_TRANSFER_REPLANNED)
        status = UCS_OK;
    else if (status == UCS_OK && chunk->stage == UCP_CHUNK_DONE)
        book(chunk);
    else
        transfer->next = ucs_min(transfer->next, chunk->offset);
    ucp_chunk_free(chunk);

    if (likely(status == UCS_OK))
        return;
    if (has_next_plan)
        ucp_transfer_refuse(transfer, status);
    else
        ucp_transfer_fail(transfer, status);
}

/* Only the sender stages in, and only the receiver out. */
static bool skips_stage(const ucp_chunk_t *chunk)
{
    bool sending = chunk->transfer->sending;
    return (chunk->stage == UCP_CHUNK_STAGE_IN && !(chunk->staging && sending)) ||
           (chunk->stage == UCP_CHUNK_STAGE_OUT && !(chunk->staging && !sending));
}

void ucp_chunk_advance(ucp_chunk_t *chunk, ucs_status_t status)
{
    ucp_transfer_t *transfer = chunk->transfer;
    while (status != UCS_INPROGRESS) {
        /* What was read while its owner let go of it may be anything. */
        if (chunk->stage == UCP_CHUNK_STAGE_OUT && transfer->state == UCP_TRANSFER_MOVING &&
            chunk->move == UCP_MOVE_COPIER)
            key_is_good(transfer);
        chunk->stage += skips_stage(chunk);
        if (status != UCS_OK || chunk->stage == UCP_CHUNK_DONE ||
            transfer->state != UCP_TRANSFER_MOVING) {
            chunk->is_peers ? end_peers(chunk, status) : end_own(chunk, status);
            return;
        }
        status = chunk->stage++ == UCP_CHUNK_MOVE ? move(chunk) : stage(chunk);
    }
}

void ucp_chunk_resume(ucp_chunk_t *chunk, ucs_status_t status)
{
    ucp_transfer_t *transfer = chunk->transfer;
    hand_to(chunk, UCP_HOLDER_COPY);
    ucp_chunk_advance(chunk, status);
    if (transfer->state == UCP_TRANSFER_MOVING && ucp_transfer_move(transfer) &&
        transfer->next < transfer->length)
        ucp_transfer_schedule(transfer);
    ucp_transfer_settle(transfer);
}

/* A peer that only reads a buffer, and will not believe it, does no harm to its next user. But a
 * put's target applies each chunk at once. */
static bool may_recall_from_peer(const ucp_transfer_t *transfer)
{
    return transfer->peer->status != UCS_OK || !transfer->far_id ||
           (transfer->sending && transfer->state == UCP_TRANSFER_FAILED &&
            transfer->protocol != UCP_PROTOCOL_PUT);
}

void ucp_chunks_recall(ucp_transfer_t *transfer)
{
    ucp_peer_t *peer = transfer->peer;
    /* A target that we have given up waiting for may still wake up, and read its buffers. */
    bool forfeits = transfer->protocol == UCP_PROTOCOL_PUT && peer->worker->closing &&
                    peer->status == UCS_ERR_CANCELED;
    ucs_list_for_each (ucp_chunk_t, chunk, &transfer->chunks, node) {
        bool is_on_a_lane = chunk->holder == UCP_HOLDER_LINK || chunk->holder == UCP_HOLDER_STRIPES;
        if (chunk->holder == UCP_HOLDER_COPY ||
            (chunk->holder == UCP_HOLDER_PEER && !may_recall_from_peer(transfer)) ||
            (is_on_a_lane && transfer->state != UCP_TRANSFER_FAILED))
            continue;
        if (chunk->holder == UCP_HOLDER_STRIPES)
            transfer->sending ? ucp_stripes_withdraw(chunk) : ucp_stripes_stop_filling(chunk);
        else if (chunk->holder == UCP_HOLDER_LINK && transfer->sending)
            uct_link_withdraw(peer->link, &chunk->record);
        else if (chunk->holder == UCP_HOLDER_LINK)
            ucp_peer_drop_inbound(peer, chunk);
        else if (chunk->holder == UCP_HOLDER_PEER && forfeits)
            chunk->staging = NULL;
        transfer->next = ucs_min(transfer->next, chunk->offset);
        ucp_chunk_free(chunk);
    }
}
