/* Staging buffers: ours, which come from a transport's pool or the heap, and the peer's. */
#include "ucp/transfer/chunk.h"

#include "ucs/memory/bulk_copy.h"
#include "ucs/sys/fd.h"
#include "ucs/sys/shmem.h"

#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <sys/mman.h>

/* A longer message would push its own start out of the cache. */
#define CACHED_MAX (8 * UCS_MIB)

/* Enough to keep a link busy. A transfer that has begun may add a window of chunks. */
#define PACKED_MAX (4 * UCS_MIB)

uct_iface_t *ucp_staging_host_pool(const ucp_transfer_t *transfer)
{
    ucs_memory_type_t memory = transfer->request->data.memory;
    return memory == UCS_MEMORY_TYPE_HOST ? NULL : ucp_stager(transfer->peer->worker, memory);
}

static ucs_status_t take_from(ucp_chunk_t *chunk, uct_iface_t *pool)
{
    if (!pool || !pool->ops.memory.has_buffers)
        return UCS_ERR_UNSUPPORTED;
    const void *device_memory =
        ucp_data_piece(&chunk->transfer->request->data, chunk->offset, chunk->length).local;
    chunk->buffer.length = chunk->length;
    chunk->buffer.key.transport = pool->id;
    ucs_status_t status = pool->ops.memory.get_buffer(pool, device_memory, &chunk->buffer);
    if (status == UCS_OK) {
        chunk->pool = pool;
        chunk->staging = chunk->buffer.address;
        chunk->length = chunk->buffer.length;
    }
    return status;
}

ucs_status_t ucp_staging_get(ucp_chunk_t *chunk)
{
    const ucp_transfer_t *transfer = chunk->transfer;
    if (chunk->move == UCP_MOVE_DEVICE_BUFFER)
        return take_from(chunk, transfer->copier);
    if (chunk->move == UCP_MOVE_HOST_BUFFER)
        return take_from(chunk, ucp_staging_host_pool(transfer));
    if (chunk->striped && transfer->request->data.memory == UCS_MEMORY_TYPE_HOST)
        return UCS_OK; /* if it needs one, then only once a lane takes it */
    if (chunk->move == UCP_MOVE_COPIER || ucp_data_is_plain(&transfer->request->data))
        return UCS_OK;
    /* The heap is slower for a device to copy through, but waits for no other peer. */
    if (take_from(chunk, ucp_staging_host_pool(transfer)) != UCS_OK &&
        !(chunk->staging = malloc(chunk->length)))
        return UCS_ERR_NO_MEMORY;
    __auto_type staging = &transfer->peer->bulk->staging;
    chunk->packed = transfer->sending ? chunk->length : 0;
    if ((staging->packed += chunk->packed) >= PACKED_MAX)
        staging->line.opens_at = UCP_LINE_SHUT; /* so that the next keeps its place */
    return UCS_OK;
}

static ucp_line_t *line_for(const ucp_transfer_t *transfer, ucp_move_t move)
{
    ucp_transfer_worker_t *bulk = transfer->peer->worker->bulk;
    return move == UCP_MOVE_DEVICE_BUFFER ? &bulk->for_device_buffers : &bulk->for_host_buffers;
}

void ucp_staging_put(ucp_chunk_t *chunk)
{
    __auto_type staging = &chunk->transfer->peer->bulk->staging;
    if (chunk->packed && (staging->packed -= chunk->packed) < PACKED_MAX)
        ucp_line_open(&staging->line);
    if (!chunk->pool) {
        free(chunk->staging);
        return;
    }
    chunk->pool->ops.memory.put_buffer(chunk->pool, chunk->staging, chunk->buffer.length);
    ucp_line_open(line_for(chunk->transfer, chunk->move));
}

/* Nothing tells us when another worker gives one back. */
void ucp_staging_await_buffer(ucp_transfer_t *transfer)
{
    ucp_line_join(line_for(transfer, ucp_transfer_move(transfer)), transfer,
                  ucs_after(UCP_STAND_BY_TIME));
}

bool ucp_staging_admits(ucp_transfer_t *transfer)
{
    __auto_type staging = &transfer->peer->bulk->staging;
    bool is_full = staging->packed >= PACKED_MAX;
    if (likely(!is_full && !ucp_line_would_be_jumped(&staging->line)) || transfer->chunk_count ||
        ucp_transfer_move(transfer) != UCP_MOVE_LINK || ucp_data_is_plain(&transfer->request->data))
        return true;
    ucp_line_join(&staging->line, transfer, is_full ? UCP_LINE_SHUT : 0);
    return false;
}

static bool map_segment(ucp_peer_t *peer, const uct_key_t *key)
{
    __auto_type staging = &peer->bulk->staging;
    if (staging->segment || staging->unmappable || key->length != sizeof(ucs_shmem_handle_t))
        return staging->segment;
    staging->segment =
        ucs_shmem_attach((const ucs_shmem_handle_t *)key->bytes, UCT_STAGE_SEGMENT_SIZE, true);
    staging->unmappable = !staging->segment;
    if (staging->unmappable)
        ucs_diag("cannot map the staging buffers of worker %016" PRIx64
                 " (%s), so its GPU data goes through the link",
                 peer->id, ucs_errno_text(errno));
    return staging->segment;
}

void ucp_staging_forget(ucp_peer_t *peer)
{
    ucs_list_remove(&peer->bulk->staging.line.node);
    if (peer->bulk->staging.segment)
        munmap(peer->bulk->staging.segment, UCT_STAGE_SEGMENT_SIZE);
}

ucs_status_t ucp_staging_copy_with_peer(ucp_chunk_t *chunk)
{
    const ucp_transfer_t *transfer = chunk->transfer;
    ucp_peer_t *peer = transfer->peer;
    size_t length = chunk->length;
    if (length > UCT_STAGE_SIZE || chunk->buffer.far > UCT_STAGE_SEGMENT_SIZE - length)
        return UCS_ERR_INVALID_PARAM;
    if (!map_segment(peer, &chunk->buffer.key))
        return UCS_ERR_SHMEM_SEGMENT;
    char *buffer = peer->bulk->staging.segment + chunk->buffer.far;
    ucp_data_t *data = &transfer->request->data;
    if (ucp_data_is_plain(data) && transfer->length > CACHED_MAX) {
        char *ours = (char *)data->buffer + chunk->offset;
        ucs_bulk_copy(transfer->sending ? buffer : ours, transfer->sending ? ours : buffer, length);
        return UCS_OK;
    }
    return transfer->sending ? ucp_data_pack(data, peer->worker, chunk->offset, buffer, &length)
                             : ucp_data_unpack(data, peer->worker, chunk->offset, buffer, length);
}
