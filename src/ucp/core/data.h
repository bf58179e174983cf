/* A caller's buffer as a run of bytes, whatever its datatype and wherever it lives. */
#pragma once

#include "ucp/core/worker.h"
#include "ucs/memory/memtype.h"

typedef struct {
    ucp_generic_dt_ops_t ops;
    void *context;
} ucp_generic_t;

/* A layout beside the API's. */
enum {
    UCP_DATA_BLOCKS = UCP_DATATYPE_CLASS_MASK + 1
};

/* The blocks of several puts or gets, at their origin or their target. None is empty. */
typedef struct {
    size_t count;
    uct_segment_t *segments;
    const void *region; /* that holds them all, if one is known */
    size_t region_length;
    /* At the target, the region's key. Its owner may unmap it at any time, so the blocks are
     * touched only between ucp_data_enter() and ucp_data_leave(). */
    ucp_access_t guard;

    /* Both sides have both addresses of each block, so either can copy it. The origin may do so
     * only while `live_secret` equals its key's. */
    bool paired;
    const _Atomic uint64_t *live_secret;
    uint64_t secret;
} ucp_blocks_t;

typedef struct {
    void *buffer; /* the bytes, the IOV array, the blocks, or a generic datatype's state */
    size_t length;
    uint8_t layout; /* UCP_DATATYPE_CONTIG, _IOV, _GENERIC or UCP_DATA_BLOCKS */
    uint8_t memory; /* ucs_memory_type_t */
    union {
        struct {
            size_t index, start; /* the entry last used, and its offset in the run */
            size_t count;        /* of entries */
        };
        struct {
            const ucp_generic_dt_ops_t *generic;
            /* What came while the application was away, and is yet to be unpacked. */
            struct ucp_deferred *first_deferred, *last_deferred;
        };
    };
} ucp_data_t;

static inline ucp_data_t ucp_data_of_host(void *buffer, size_t length)
{
    return (ucp_data_t){.buffer = buffer, .length = length};
}

static inline void ucp_data_init_host(ucp_data_t *data, void *buffer, size_t length)
{
    data->buffer = buffer;
    data->length = length;
    data->layout = UCP_DATATYPE_CONTIG;
    data->memory = UCS_MEMORY_TYPE_HOST;
}

/* Whether the CPU can take it as it is. */
static inline bool ucp_data_is_plain(const ucp_data_t *data)
{
    return data->layout == UCP_DATATYPE_CONTIG && data->memory == UCS_MEMORY_TYPE_HOST;
}

/* Imported memory passes for a generic datatype, whose bytes no protocol touches itself. */
typedef struct {
    struct ucp_import *import;
    ucp_data_t far; /* at the exporter's addresses */
} ucp_imported_t;

static inline bool ucp_data_has_callbacks(const ucp_data_t *data)
{
    return data->layout == UCP_DATATYPE_GENERIC && data->generic->packed_size;
}

static inline bool ucp_data_is_scattered_on_host(const ucp_data_t *data)
{
    return data->memory == UCS_MEMORY_TYPE_HOST &&
           (data->layout == UCP_DATATYPE_IOV || data->layout == UCP_DATA_BLOCKS);
}

/* Whether its pieces are long enough for a link to take them one by one. */
static inline bool ucp_data_is_gathered(const ucp_data_t *data)
{
    return ucp_data_is_scattered_on_host(data) && data->length >= data->count * 2 * UCS_KIB;
}

static inline bool ucp_data_takes_any_order(const ucp_data_t *data)
{
    return data->layout != UCP_DATATYPE_GENERIC;
}

static inline const ucp_blocks_t *ucp_data_blocks(const ucp_data_t *data)
{
    return data->buffer;
}

static inline bool ucp_data_is_guarded(const ucp_data_t *data)
{
    return data->layout == UCP_DATA_BLOCKS && ucp_data_blocks(data)->guard.secret;
}

static inline bool ucp_data_is_paired(const ucp_data_t *data)
{
    return data->layout == UCP_DATA_BLOCKS && ucp_data_blocks(data)->paired;
}

/* Whether it can be this side of a direct copy to or from a contiguous buffer. Short pieces of host
 * memory are quicker to pack. */
static inline bool ucp_data_suits_copier(const ucp_data_t *data)
{
    return data->layout == UCP_DATATYPE_CONTIG ||
           (data->layout == UCP_DATATYPE_IOV &&
            (data->memory != UCS_MEMORY_TYPE_HOST || data->length / data->count >= 16 * UCS_KIB));
}

/* What a caller may say of its buffer. One test finds that it says neither. */
#define UCP_MEMORY_HINTS (UCP_OP_ATTR_FIELD_MEMORY_TYPE | UCP_OP_ATTR_FIELD_MEMH)

UCS_HOT_INLINE ucp_region_t *ucp_param_region(const ucp_request_param_t *param)
{
    return param->op_attr_mask & UCP_OP_ATTR_FIELD_MEMH ? param->memh : NULL;
}

/* Not null if the buffer's address is one in another process. */
UCS_HOT_INLINE struct ucp_import *ucp_param_import(const ucp_request_param_t *param)
{
    const ucp_region_t *region = ucp_param_region(param);
    return region ? region->import : NULL;
}

UCS_HOT_INLINE bool ucp_param_has_type(const ucp_request_param_t *param)
{
    return param->op_attr_mask & UCP_OP_ATTR_FIELD_MEMORY_TYPE &&
           param->memory_type != UCS_MEMORY_TYPE_UNKNOWN;
}

/* UCS_MEMORY_TYPE_UNKNOWN for imported memory. */
UCS_HOT_INLINE ucs_memory_type_t ucp_memory_type(const ucp_worker_t *worker, const void *buffer,
                                                 const ucp_request_param_t *param)
{
    if (param->op_attr_mask & UCP_MEMORY_HINTS) {
        if (unlikely(ucp_param_import(param)))
            return UCS_MEMORY_TYPE_UNKNOWN;
        if (ucp_param_has_type(param))
            return param->memory_type;
        if (worker->may_see_gpu && ucp_param_region(param))
            return param->memh->type;
    }
    if (likely(!worker->may_see_gpu))
        return UCS_MEMORY_TYPE_HOST;
    return ucs_memtype_detect(buffer, ucp_worker_settings(worker)->memtype_cache);
}

/* Whether a call is of the commonest kind, which needs no closer look at its buffer:
 * contiguous, and in host memory. If so, it passes ucp_call_check(), and `length` is set. */
UCS_HOT_INLINE bool ucp_call_is_simple(const ucp_worker_t *worker, uint64_t feature,
                                       const void *buffer, size_t count,
                                       const ucp_request_param_t *param, size_t *length)
{
    if (unlikely(!worker || !param || !(worker->features & feature)))
        return false;
    uint32_t given = param->op_attr_mask;
    *length = count;
    if (given & UCP_OP_ATTR_FIELD_DATATYPE &&
        unlikely((param->datatype & UCP_DATATYPE_CLASS_MASK) != UCP_DATATYPE_CONTIG ||
                 __builtin_mul_overflow(count, param->datatype >> UCP_DATATYPE_SHIFT, length)))
        return false;
    if (unlikely(!buffer))
        return !*length;
    if (unlikely(given & UCP_MEMORY_HINTS)) {
        if (ucp_param_import(param))
            return false;
        if (ucp_param_has_type(param))
            return param->memory_type == UCS_MEMORY_TYPE_HOST;
    }
    return !worker->may_see_gpu;
}

ucs_status_t ucp_data_init_other(ucp_data_t *data, ucp_worker_t *worker, const void *buffer,
                                 size_t count, ucp_datatype_t datatype,
                                 const ucp_request_param_t *param, bool to_send);

/* Completes the data of a buffer that is not in this process's host memory. */
ucs_status_t ucp_data_init_elsewhere(ucp_data_t *data, ucp_worker_t *worker, ucs_memory_type_t type,
                                     const ucp_request_param_t *param, bool to_send);

/* On success, ucp_data_finish() must follow. */
UCS_HOT_INLINE ucs_status_t ucp_data_init(ucp_data_t *data, ucp_worker_t *worker,
                                          const void *buffer, size_t count,
                                          const ucp_request_param_t *param, bool to_send)
{
    ucp_datatype_t datatype =
        param->op_attr_mask & UCP_OP_ATTR_FIELD_DATATYPE ? param->datatype : ucp_dt_make_contig(1);
    if (unlikely((datatype & UCP_DATATYPE_CLASS_MASK) != UCP_DATATYPE_CONTIG ||
                 __builtin_mul_overflow(count, datatype >> UCP_DATATYPE_SHIFT, &data->length) ||
                 (!buffer && data->length)))
        return ucp_data_init_other(data, worker, buffer, count, datatype, param, to_send);

    ucs_memory_type_t memory =
        data->length ? ucp_memory_type(worker, buffer, param) : UCS_MEMORY_TYPE_HOST;
    data->buffer = (void *)buffer;
    data->layout = UCP_DATATYPE_CONTIG;
    data->memory = memory;
    return likely(memory == UCS_MEMORY_TYPE_HOST)
               ? UCS_OK
               : ucp_data_init_elsewhere(data, worker, memory, param, to_send);
}

/* Whether touching it would run the application's code on a thread that is not its own. */
static inline bool ucp_data_must_wait(const ucp_data_t *data, const ucp_worker_t *worker)
{
    return unlikely(worker->uct.in_background) && ucp_data_has_callbacks(data);
}

ucs_status_t ucp_data_finish_generic(ucp_data_t *data);

/* It fails only if what was deferred cannot be unpacked. */
UCS_HOT_INLINE ucs_status_t ucp_data_finish(ucp_data_t *data)
{
    return unlikely(data->layout == UCP_DATATYPE_GENERIC) ? ucp_data_finish_generic(data) : UCS_OK;
}

/* The transport that stages a memory type. If this worker has none, logs why and returns null. */
uct_iface_t *ucp_stager(ucp_worker_t *worker, ucs_memory_type_t type);

/* pack.c */

uct_segment_t ucp_data_scattered_piece(ucp_data_t *data, size_t offset, size_t length);

/* The contiguous bytes at an offset, up to `length`. Not for a generic datatype. */
static inline uct_segment_t ucp_data_piece(ucp_data_t *data, size_t offset, size_t length)
{
    return data->layout == UCP_DATATYPE_CONTIG
               ? (uct_segment_t){.local = (char *)data->buffer + offset, .length = length}
               : ucp_data_scattered_piece(data, offset, length);
}

/* A copy, and the room for its segments. */
typedef struct {
    uct_segment_t *list; /* null at first, and the owner's to free */
    uct_copy_t uct;
    uct_segment_t only;
} ucp_copy_t;

/* In place of a far address: each block keeps its own. */
#define UCP_FAR_OF_BLOCKS UINT64_MAX

ucs_status_t ucp_data_list_scattered(ucp_data_t *data, size_t offset, uint64_t far,
                                     ucp_copy_t *copy);

/* Gives a copy that has a length its segments, whose far sides lie end to end from `far` on. */
static inline ucs_status_t ucp_data_list(ucp_data_t *data, size_t offset, uint64_t far,
                                         ucp_copy_t *copy)
{
    if (data->layout != UCP_DATATYPE_CONTIG)
        return ucp_data_list_scattered(data, offset, far, copy);
    copy->only = (uct_segment_t){(char *)data->buffer + offset, far, copy->uct.length};
    copy->uct.segments = &copy->only;
    copy->uct.count = 1;
    return UCS_OK;
}

/* The same for a copy between contiguous `local` memory and the far sides of paired blocks. */
ucs_status_t ucp_data_list_far(ucp_data_t *data, size_t offset, char *local, ucp_copy_t *copy);

ucs_status_t ucp_data_enter_region(const ucp_data_t *data, ucp_worker_t *worker,
                                   struct ucp_import **import);

/* Keeps guarded data mapped until ucp_data_leave(), or fails. Sets `*import`, if that is given. */
static inline ucs_status_t ucp_data_enter(const ucp_data_t *data, ucp_worker_t *worker,
                                          struct ucp_import **import)
{
    return ucp_data_is_guarded(data) ? ucp_data_enter_region(data, worker, import) : UCS_OK;
}

static inline void ucp_data_leave(const ucp_data_t *data, ucp_worker_t *worker)
{
    if (ucp_data_is_guarded(data))
        pthread_rwlock_unlock(&worker->context->regions.lock);
}

/* Copies bytes out to host memory, and waits for them. A generic datatype may stop early, at an
 * element's end, and then lowers `length`. */
ucs_status_t ucp_data_pack(ucp_data_t *data, ucp_worker_t *worker, size_t offset, void *to,
                           size_t *length);
ucs_status_t ucp_data_pack_all(ucp_data_t *data, ucp_worker_t *worker, void *to);

ucs_status_t ucp_data_unpack_other(ucp_data_t *data, ucp_worker_t *worker, size_t offset,
                                   const void *from, size_t length);

/* Copies bytes in from host memory, and waits for them. They must fit. */
UCS_HOT_INLINE ucs_status_t ucp_data_unpack(ucp_data_t *data, ucp_worker_t *worker, size_t offset,
                                            const void *from, size_t length)
{
    if (unlikely(!ucp_data_is_plain(data)))
        return ucp_data_unpack_other(data, worker, offset, from, length);
    if (length)
        ucs_copy((char *)data->buffer + offset, from, length);
    return UCS_OK;
}

/* Copies in as much of a whole message as fits. */
UCS_HOT_INLINE ucs_status_t ucp_data_unpack_message(ucp_data_t *data, ucp_worker_t *worker,
                                                    const void *from, size_t length)
{
    ucs_status_t status = ucp_data_unpack(data, worker, 0, from, ucs_min(length, data->length));
    return unlikely(length > data->length) ? UCS_ERR_MESSAGE_TRUNCATED : status;
}
