/* Moving a transfer through the link, in chunks. Host memory goes from and to the callers' own
 * buffers. Anything else is packed or staged a chunk at a time, with the steps overlapping. */
#include "ucp/transfer/transfer.h"

#include <stdlib.h>

#define PACKED_CHUNK (64 * UCS_KIB)

/* A device copy this short is over before an asynchronous one would have been set up. */
#define STAGED_MIN (16 * UCS_KIB)

enum {
    CHUNKS_IN_FLIGHT = 4
};

typedef struct {
    ucs_list_t node; /* in the transfer's list, while the link or the peer has it */
    ucp_transfer_t *transfer;
    uct_iface_t *stager;
    bool pooled; /* the buffer is the stager's, and not from the heap */
    void *buffer;
    uct_record_t record;
    uct_segment_t segment;
    uct_copy_t copy;
    char header[sizeof(ucp_access_t)];
} chunk_t;

void ucp_pipeline_pool_init(ucp_worker_t *worker)
{
    ucs_pool_init(&worker->bulk->chunks, sizeof(chunk_t), NULL, NULL);
}

static chunk_t *chunk_new(ucp_transfer_t *transfer)
{
    chunk_t *chunk = ucs_pool_get(&transfer->peer->worker->bulk->chunks);
    if (chunk) {
        *chunk = (chunk_t){.transfer = transfer};
        ucs_list_init(&chunk->node);
        transfer->chunks_in_flight++;
    }
    return chunk;
}

static void chunk_free(chunk_t *chunk)
{
    if (chunk->pooled)
        chunk->stager->ops.memory.put_buffer(chunk->stager, chunk->buffer, chunk->copy.length);
    else
        free(chunk->buffer);
    ucs_list_remove(&chunk->node);
    chunk->transfer->chunks_in_flight--;
    ucs_pool_put(&chunk->transfer->peer->worker->bulk->chunks, chunk);
}

/* Borrows a buffer for an asynchronous copy of part of the transfer's device memory, if it can. */
static bool borrow(chunk_t *chunk, size_t offset, size_t length,
                   void (*done)(uct_copy_t *, ucs_status_t))
{
    const ucp_transfer_t *transfer = chunk->transfer;
    const ucp_data_t *data = &transfer->request->data;
    if (data->layout != UCP_DATATYPE_CONTIG || length <= STAGED_MIN || length > UCT_STAGE_SIZE)
        return false;
    uct_iface_t *stager = chunk->stager = ucp_stager(transfer->peer->worker, data->memory);
    if (!stager)
        return false;
    /* The heap is slower to copy through, but makes nobody wait for another's transfer. */
    uct_buffer_t buffer = {.length = length};
    chunk->pooled = stager->ops.memory.get_buffer(stager, data->buffer, &buffer) == UCS_OK;
    chunk->buffer = chunk->pooled ? buffer.address : malloc(length);
    chunk->segment =
        (uct_segment_t){(char *)data->buffer + offset, (uintptr_t)chunk->buffer, length};
    chunk->copy = uct_copy_of(&chunk->segment, transfer->sending, done);
    return chunk->buffer;
}

static void send_step(ucp_transfer_t *transfer);

static void chunk_ended(chunk_t *chunk, size_t length, ucs_status_t status)
{
    ucp_transfer_t *transfer = chunk->transfer;
    chunk_free(chunk);
    if (status != UCS_OK || transfer->status != UCS_OK) {
        ucp_transfer_abort(transfer, status);
        return;
    }
    transfer->moved += length;
    if (transfer->sending && transfer->next_offset < transfer->length)
        ucp_transfer_schedule(transfer, send_step);
    ucp_transfer_settle(transfer);
}

void ucp_pipeline_stop(ucp_transfer_t *transfer)
{
    ucp_peer_t *peer = transfer->peer;
    ucp_peer_drop_inbound(peer, transfer);
    ucs_list_for_each (chunk_t, chunk, &transfer->chunks, node) {
        if (transfer->sending)
            uct_link_withdraw(peer->link, &chunk->record);
        else
            ucp_peer_drop_inbound(peer, chunk);
        chunk_free(chunk);
    }
}

/* Sending. */

static void chunk_sent(uct_record_t *record, ucs_status_t status)
{
    chunk_ended(container_of(record, chunk_t, record), record->body_length, status);
}

/* Returns true if the chunk was written at once, and is still the caller's. */
static bool write_chunk(chunk_t *chunk)
{
    const uct_record_t *record = &chunk->record;
    uct_link_t *link = chunk->transfer->peer->link;
    if (uct_link_try(link, record->id | UCT_RECORD_URGENT, record->header, record->header_length,
                     record->body, record->body_length))
        return true;
    ucs_list_append(&chunk->transfer->chunks, &chunk->node);
    uct_link_post(link, &chunk->record);
    return false;
}

static void staged_out(uct_copy_t *copy, ucs_status_t status)
{
    chunk_t *chunk = container_of(copy, chunk_t, copy);
    chunk->transfer->staging--;
    if (status != UCS_OK || chunk->transfer->status != UCS_OK || write_chunk(chunk))
        chunk_ended(chunk, copy->length, status);
}

/* Gives the chunk its body. UCS_INPROGRESS if a device is still copying it, and UCS_ERR_BUSY if it
 * would overtake one that is. */
static ucs_status_t fill(chunk_t *chunk)
{
    ucp_transfer_t *transfer = chunk->transfer;
    ucp_data_t *data = &transfer->request->data;
    uct_record_t *record = &chunk->record;
    size_t offset = transfer->next_offset, left = transfer->length - offset;
    if (ucp_data_is_plain(data)) {
        record->body = (char *)data->buffer + offset;
        record->body_length = ucs_min(left, UCT_STAGE_SIZE);
        return UCS_OK;
    }

    size_t staged = ucs_min(ucs_max(transfer->length / 4, PACKED_CHUNK), UCT_STAGE_SIZE);
    record->body_length = ucs_min(left, staged);
    if (borrow(chunk, offset, record->body_length, staged_out)) {
        record->body = chunk->buffer;
        return chunk->stager->ops.memory.stage(chunk->stager, &chunk->copy);
    }
    if (transfer->staging)
        return UCS_ERR_BUSY;

    record->body_length = ucs_min(left, PACKED_CHUNK);
    if (!(record->body = chunk->buffer = malloc(record->body_length)))
        return UCS_ERR_NO_MEMORY;
    return ucp_data_pack(data, transfer->peer->worker, offset, chunk->buffer, &record->body_length);
}

static ucs_status_t send_chunk(ucp_transfer_t *transfer)
{
    chunk_t *chunk = chunk_new(transfer);
    if (!chunk)
        return UCS_ERR_NO_MEMORY;
    size_t position_at = transfer->header_length - sizeof(uint64_t);
    uint64_t position = ucp_read_word(transfer->header + position_at) + transfer->next_offset;
    memcpy(chunk->header, transfer->header, position_at);
    memcpy(chunk->header + position_at, &position, sizeof(position));
    chunk->record = (uct_record_t){.id = transfer->record,
                                   .header_length = transfer->header_length,
                                   .header = chunk->header,
                                   .sent = chunk_sent};

    ucs_status_t status = fill(chunk);
    if (UCS_STATUS_IS_ERR(status)) {
        chunk_free(chunk);
        return status;
    }
    size_t length = chunk->record.body_length;
    transfer->next_offset += length;
    if (status == UCS_INPROGRESS) {
        transfer->staging++;
    } else if (write_chunk(chunk)) {
        transfer->moved += length;
        chunk_free(chunk);
    }
    if (transfer->meter)
        ucp_meter_spend(transfer->meter, length, transfer->peer, UCP_RECORD_STREAM_ASK,
                        ucp_read_word(transfer->header));
    return UCS_OK;
}

static void send_step(ucp_transfer_t *transfer)
{
    /* A direct copy that is still in flight schedules this again when it ends, as does credit. */
    size_t pause_at = transfer->next_offset + UCP_BYTES_PER_STEP;
    ucs_status_t status = UCS_OK;
    while (status == UCS_OK && transfer->next_offset < transfer->length && !transfer->copying &&
           transfer->chunks_in_flight < CHUNKS_IN_FLIGHT &&
           (!transfer->meter || ucp_meter_admits(transfer->meter, transfer->request))) {
        if (transfer->next_offset >= pause_at) {
            ucp_transfer_schedule(transfer, send_step);
            return;
        }
        status = send_chunk(transfer);
    }
    if (status != UCS_OK && !(status == UCS_ERR_BUSY && transfer->staging))
        ucp_transfer_abort(transfer, status);
    else
        ucp_transfer_settle(transfer);
}

void ucp_pipeline_send(ucp_transfer_t *transfer, ucp_record_id_t id, const void *header,
                       size_t header_length)
{
    ucs_list_remove(&transfer->node);
    transfer->mode = UCP_TRANSFER_PIPELINED;
    ucp_trace(transfer->request, "sends %zu bytes through the link", transfer->length);
    transfer->step = send_step;
    transfer->moved = transfer->next_offset = 0;
    transfer->record = id;
    transfer->header_length = header_length;
    memcpy(transfer->header, header, header_length);
    send_step(transfer);
}

/* Receiving. */

/* The transfer that some data is for, or null if it has ended or the data does not fit it. */
static ucp_transfer_t *destination(ucp_peer_t *peer, const uct_arrival_t *record)
{
    const ucp_data_header_t *header = record->header;
    ucp_transfer_t *transfer = ucp_transfer_find(peer, header->transfer);
    if (!transfer || transfer->status != UCS_OK)
        return NULL;
    if (!transfer->sending && transfer->mode == UCP_TRANSFER_PIPELINED &&
        header->offset <= transfer->length &&
        record->body_length <= transfer->length - header->offset)
        return transfer;
    uct_link_violation(peer->link, "data that nobody asked for");
    return NULL;
}

static void received(ucp_transfer_t *transfer, size_t length, ucs_status_t status)
{
    transfer->moved += length;
    if (status == UCS_OK)
        ucp_transfer_settle(transfer);
    else
        ucp_transfer_abort(transfer, status);
}

void ucp_data_arrived(uct_link_t *link, const uct_arrival_t *record)
{
    ucp_peer_t *peer = ucp_peer_of(link);
    const ucp_data_header_t *header = record->header;
    ucp_transfer_t *transfer = destination(peer, record);
    if (transfer)
        received(transfer, record->body_length,
                 ucp_data_unpack(&transfer->request->data, peer->worker, header->offset,
                                 record->body, record->body_length));
}

static void received_in_place(ucp_peer_t *peer, ucs_status_t status)
{
    received(peer->inbound.target, peer->inbound.length, status);
}

static void staged_in(uct_copy_t *copy, ucs_status_t status)
{
    chunk_ended(container_of(copy, chunk_t, copy), copy->length, status);
}

static void received_for_device(ucp_peer_t *peer, ucs_status_t status)
{
    chunk_t *chunk = peer->inbound.target;
    ucs_list_remove(&chunk->node);
    status = status ?: chunk->stager->ops.memory.stage(chunk->stager, &chunk->copy);
    if (status != UCS_INPROGRESS)
        staged_in(&chunk->copy, status);
}

void *ucp_data_place(ucp_peer_t *peer, const uct_arrival_t *record)
{
    const ucp_data_header_t *header = record->header;
    ucp_transfer_t *transfer = destination(peer, record);
    if (!transfer)
        return NULL;
    const ucp_data_t *data = &transfer->request->data;
    if (ucp_data_is_plain(data)) {
        peer->inbound = (ucp_inbound_t){received_in_place, transfer, record->body_length};
        peer->link->rx_in_bulk = transfer->in_bulk;
        return (char *)data->buffer + header->offset;
    }

    chunk_t *chunk = transfer->chunks_in_flight < 2 * CHUNKS_IN_FLIGHT ? chunk_new(transfer) : NULL;
    if (chunk && borrow(chunk, header->offset, record->body_length, staged_in)) {
        ucs_list_append(&transfer->chunks, &chunk->node);
        peer->inbound = (ucp_inbound_t){received_for_device, chunk, record->body_length};
        return chunk->buffer;
    }
    if (chunk)
        chunk_free(chunk);
    return NULL;
}
