/* Reaching the bytes of a ucp_data_t: as segments, or by copying them to and from host memory. */
#include "ucp/core/data.h"

#include "ucp/context/import.h"
#include "ucs/memory/bulk_copy.h"

#include <stdlib.h>

/* A list this long is one of a burst that no cache will hold. Its blocks are stored past the cache,
 * unless they are so short that waiting for each one's stores would cost more. */
#define UNCACHED_LIST_MIN  UCS_MIB
#define UNCACHED_PIECE_MIN (16 * UCS_KIB)

static uct_segment_t entry_of(const ucp_data_t *data, size_t index)
{
    if (data->layout == UCP_DATA_BLOCKS)
        return ucp_data_blocks(data)->segments[index];
    const ucp_dt_iov_t *entry = (const ucp_dt_iov_t *)data->buffer + index;
    return (uct_segment_t){.local = entry->buffer, .length = entry->length};
}

uct_segment_t ucp_data_scattered_piece(ucp_data_t *data, size_t offset, size_t length)
{
    while (offset < data->start)
        data->start -= entry_of(data, --data->index).length;
    for (;; data->index++) {
        uct_segment_t entry = entry_of(data, data->index);
        size_t inside = offset - data->start;
        if (inside < entry.length)
            return (uct_segment_t){(char *)entry.local + inside, entry.far + inside,
                                   ucs_min(length, entry.length - inside)};
        data->start += entry.length;
    }
}

static ucs_status_t list_range(ucp_data_t *data, size_t offset, uint64_t far, ucp_copy_t *copy)
{
    uct_copy_t *uct = &copy->uct;
    ucp_data_scattered_piece(data, offset + uct->length - 1, 1);
    size_t last = data->index;
    ucp_data_scattered_piece(data, offset, 1);
    free(copy->list);
    if (!(uct->segments = copy->list = malloc((last - data->index + 1) * sizeof(*copy->list))))
        return UCS_ERR_NO_MEMORY;
    uct->count = 0;
    for (size_t done = 0; done < uct->length; done += copy->list[uct->count++].length) {
        copy->list[uct->count] = ucp_data_scattered_piece(data, offset + done, uct->length - done);
        if (far != UCP_FAR_OF_BLOCKS)
            copy->list[uct->count].far = far + done;
    }
    return UCS_OK;
}

ucs_status_t ucp_data_list_scattered(ucp_data_t *data, size_t offset, uint64_t far,
                                     ucp_copy_t *copy)
{
    uct_copy_t *uct = &copy->uct;
    if (data->layout == UCP_DATA_BLOCKS) {
        const ucp_blocks_t *blocks = ucp_data_blocks(data);
        uct->region = blocks->region;
        uct->region_length = blocks->region_length;
        if (far == UCP_FAR_OF_BLOCKS && uct->length == data->length) {
            uct->segments = blocks->segments;
            uct->count = blocks->count;
            return UCS_OK;
        }
    }
    return list_range(data, offset, far, copy);
}

ucs_status_t ucp_data_list_far(ucp_data_t *data, size_t offset, char *local, ucp_copy_t *copy)
{
    ucs_status_t status = list_range(data, offset, UCP_FAR_OF_BLOCKS, copy);
    for (size_t i = 0; status == UCS_OK && i < copy->uct.count; local += copy->list[i++].length)
        copy->list[i].local = local;
    return status;
}

ucs_status_t ucp_data_enter_region(const ucp_data_t *data, ucp_worker_t *worker,
                                   ucp_import_t **import)
{
    ucp_regions_t *regions = &worker->context->regions;
    pthread_rwlock_rdlock(&regions->lock);
    const ucp_region_t *region = ucp_region_for(regions, &ucp_data_blocks(data)->guard, 0, 0);
    if (!region) {
        pthread_rwlock_unlock(&regions->lock);
        return UCS_ERR_INVALID_ADDR;
    }
    if (import)
        *import = region->import;
    return UCS_OK;
}

static ucs_status_t copy_on_device(ucp_data_t *data, ucp_worker_t *worker, size_t offset,
                                   char *host, size_t length, bool packing)
{
    uct_iface_t *stager = ucp_stager(worker, data->memory);
    if (!stager)
        return UCS_ERR_UNSUPPORTED;
    ucp_copy_t copy = {.uct = {.length = length, .outbound = packing}};
    ucs_status_t status = ucp_data_list(data, offset, (uintptr_t)host, &copy);
    if (status == UCS_OK)
        status = stager->ops.memory.stage(stager, &copy.uct);
    free(copy.list);
    return status;
}

static ucs_status_t copy_on_host(ucp_data_t *data, ucp_import_t *import, size_t offset, char *host,
                                 size_t length, bool packing)
{
    bool is_uncached = data->layout == UCP_DATA_BLOCKS && data->length >= UNCACHED_LIST_MIN;
    ucs_status_t status = UCS_OK;
    for (size_t done = 0; done < length && status == UCS_OK;) {
        uct_segment_t piece = ucp_data_piece(data, offset + done, length - done);
        if (unlikely(import))
            status = ucp_import_copy(import, (uintptr_t)piece.local, host + done, piece.length,
                                     !packing);
        else if (packing)
            ucs_long_copy(host + done, piece.local, piece.length);
        else if (is_uncached && piece.length >= UNCACHED_PIECE_MIN)
            ucs_bulk_copy(piece.local, host + done, piece.length);
        else
            ucs_long_copy(piece.local, host + done, piece.length);
        done += piece.length;
    }
    return status;
}

static ucs_status_t copy_range(ucp_data_t *data, ucp_worker_t *worker, size_t offset, char *host,
                               size_t length, bool packing)
{
    if (!length)
        return UCS_OK;
    if (data->layout == UCP_DATATYPE_GENERIC) {
        ucp_imported_t *state = data->buffer;
        return copy_on_host(&state->far, state->import, offset, host, length, packing);
    }
    ucp_import_t *import = NULL;
    ucs_status_t status = ucp_data_enter(data, worker, &import);
    if (status != UCS_OK)
        return status;
    status = data->memory == UCS_MEMORY_TYPE_HOST
                 ? copy_on_host(data, import, offset, host, length, packing)
                 : copy_on_device(data, worker, offset, host, length, packing);
    ucp_data_leave(data, worker);
    return status;
}

ucs_status_t ucp_data_pack(ucp_data_t *data, ucp_worker_t *worker, size_t offset, void *to,
                           size_t *length)
{
    if (!ucp_data_has_callbacks(data))
        return copy_range(data, worker, offset, to, *length, true);
    ucs_assert(!ucp_data_must_wait(data, worker));
    size_t packed = data->generic->pack(data->buffer, offset, to, *length);
    if (!packed || packed > *length)
        return ucp_invalid("asked for %zu bytes at offset %zu, a buffer gave %zu", *length, offset,
                           packed);
    *length = packed;
    return UCS_OK;
}

ucs_status_t ucp_data_pack_all(ucp_data_t *data, ucp_worker_t *worker, void *to)
{
    ucs_status_t status = UCS_OK;
    for (size_t offset = 0, length; offset < data->length && status == UCS_OK; offset += length) {
        length = data->length - offset;
        status = ucp_data_pack(data, worker, offset, (char *)to + offset, &length);
    }
    return status;
}

/* Only the application can unpack it. Meanwhile it counts towards stopping the progress thread. */
typedef struct ucp_deferred {
    struct ucp_deferred *next;
    ucp_worker_t *worker;
    size_t offset, length;
    char bytes[];
} deferred_t;

static ucs_status_t defer(ucp_data_t *data, ucp_worker_t *worker, size_t offset, const void *from,
                          size_t length)
{
    deferred_t *piece = malloc(sizeof(*piece) + length);
    if (!piece)
        return UCS_ERR_NO_MEMORY;
    *piece = (deferred_t){.worker = worker, .offset = offset, .length = length};
    memcpy(piece->bytes, from, length);
    worker->background.deferred_bytes += sizeof(*piece) + length;
    *(data->first_deferred ? &data->last_deferred->next : &data->first_deferred) = piece;
    data->last_deferred = piece;
    return UCS_OK;
}

static ucs_status_t unpack_deferred(ucp_data_t *data)
{
    ucs_status_t status = UCS_OK;
    for (deferred_t *piece; (piece = data->first_deferred); free(piece)) {
        data->first_deferred = piece->next;
        piece->worker->background.deferred_bytes -= sizeof(*piece) + piece->length;
        if (status == UCS_OK && !piece->worker->closing)
            status =
                data->generic->unpack(data->buffer, piece->offset, piece->bytes, piece->length);
    }
    return status;
}

ucs_status_t ucp_data_unpack_other(ucp_data_t *data, ucp_worker_t *worker, size_t offset,
                                   const void *from, size_t length)
{
    if (!ucp_data_has_callbacks(data) || !length)
        return copy_range(data, worker, offset, (char *)from, length, false);
    if (ucp_data_must_wait(data, worker))
        return defer(data, worker, offset, from, length);
    ucs_status_t status = unpack_deferred(data);
    return status == UCS_OK ? data->generic->unpack(data->buffer, offset, from, length) : status;
}

ucs_status_t ucp_data_finish_generic(ucp_data_t *data)
{
    ucs_status_t status = unpack_deferred(data);
    data->layout = UCP_DATATYPE_CONTIG;
    data->generic->finish(data->buffer);
    return status;
}
