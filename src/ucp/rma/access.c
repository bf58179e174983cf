/* The calls that put and get. Memory that is mapped here is reached by loads and stores, and a
 * short put is one record. The rest is a transfer, alone or in a list. */
#include "ucp/core/eager.h"
#include "ucp/rma/origin.h"

/* A put this short costs less to write than to list. */
#define UNLISTED_PUT_MAX 256

static ucs_status_t copy_mapped(ucp_peer_t *peer, ucp_data_t *data, void *mapped, bool put)
{
    ucp_traffic_add(&peer->traffic[ucp_access_protocol(put)], data->length);
    return put ? ucp_data_pack_all(data, peer->worker, mapped)
               : ucp_data_unpack(data, peer->worker, 0, mapped, data->length);
}

UCS_HOT_INLINE bool joins_list(ucp_peer_t *peer, const ucp_data_t *data, const ucp_rkey_t *rkey,
                               bool more_follow)
{
    return data->layout == UCP_DATATYPE_CONTIG && data->length - 1 < UCP_LISTED_MAX &&
           !rkey->local && ucp_list_is_due(peer, more_follow);
}

static void start(ucp_request_t *request, bool put)
{
    ucp_ep_t *ep = request->ep;
    ucp_data_t *data = &request->data;
    ucp_rkey_t *rkey = request->rkey;
    uint64_t address = request->atomic.access.address;
    if (!data->length) {
        ucp_request_complete(request, UCS_OK);
    } else if (rkey->local) {
        ucs_status_t status = ucp_rkey_check(rkey, address, 0, 0, put ? "put" : "get");
        if (status == UCS_OK)
            status = copy_mapped(ep->peer, data, ucp_rkey_local(rkey, address), put);
        ucp_request_complete(request, status);
    } else if (!(request->flags & UCP_REQUEST_STARTING) &&
               joins_list(ep->peer, data, rkey, false)) {
        /* It was held, or is a part of another. The list takes its place on the endpoint. */
        request->flags &= ~UCP_REQUEST_KEYED;
        request->result = UCS_OK;
        ucp_ep_release(request);
        ucp_list_add(ep, request, rkey, address, request->epoch, &(ucp_request_param_t){0}, put);
        ucp_rkey_destroy(rkey);
    } else {
        ucp_list_send(ep->peer);
        ucp_access_move(request, put, NULL);
    }
}

static void start_put(ucp_request_t *request)
{
    start(request, true);
}

static void start_get(ucp_request_t *request)
{
    start(request, false);
}

static void start_record(ucp_request_t *request)
{
    ucp_access_t access = request->atomic.access;
    ucs_status_t status = ucp_rkey_check(request->rkey, access.address, 0, 0, "put");
    if (status != UCS_OK) {
        ucp_request_complete(request, status);
        return;
    }
    ucp_trace(request, "puts %zu bytes in one record", request->data.length);
    ucp_ep_note_access(request->ep);
    ucp_eager_send(request, UCP_RECORD_PUT, &access, sizeof(access));
}

static ucs_status_t check(const ucp_rkey_t *rkey, uint64_t address, size_t length, bool put)
{
    unsigned protection = ucp_access_protection(put);
    return length ? ucp_rkey_check(rkey, address, length, protection, put ? "put" : "get") : UCS_OK;
}

static void aim(ucp_ep_t *ep, ucp_request_t *request, ucp_rkey_t *rkey, uint64_t address, bool put)
{
    request->operation = put ? UCP_OP_PUT : UCP_OP_GET;
    ucp_request_hold_key(request, rkey);
    if (request->data.length)
        request->atomic.access = ucp_rkey_access(rkey, address, ep, ucp_ep_begin(ep));
}

/* Whoever posts a list may take its flush for the word on every block. */
static UCS_OUT_OF_LINE ucs_status_ptr_t refuse(ucp_ep_t *ep, ucp_data_t *data, ucs_status_t status,
                                               bool more_follow)
{
    if (more_follow || ucp_ep_is_in_burst(ep))
        ucp_ep_blame(ep, ucp_ep_begin(ep), status);
    ucp_data_finish(data);
    return UCS_STATUS_PTR(status);
}

UCS_HOT_INLINE ucs_status_ptr_t access_one(ucp_ep_t *ep, void *buffer, size_t count,
                                           uint64_t address, ucp_rkey_t *rkey,
                                           const ucp_request_param_t *param, bool put)
{
    ucs_status_ptr_t result;
    if (ep->worker->rma->open_lists && !(put && count <= UNLISTED_PUT_MAX) &&
        ucp_list_continue(ep, buffer, count, address, rkey, param, put, &result))
        return result;

    ucp_data_t data;
    bool more_follow = param->op_attr_mask & UCP_OP_ATTR_FLAG_MULTI_SEND;
    ucs_status_t status = ucp_data_init(&data, ep->worker, buffer, count, param, put);
    if (unlikely(status != UCS_OK))
        return UCS_STATUS_PTR(status);
    if (unlikely((status = check(rkey, address, data.length, put)) != UCS_OK))
        return refuse(ep, &data, status, more_follow);
    ucp_ep_join_burst(ep);

    /* Among fences, records are better than lists, which must wait for each other. */
    bool fits_record = put && ucp_data_is_plain(&data) &&
                       data.length - 1 < UCP_DIRECT_HOST_MIN - 1 && !rkey->local;
    bool is_record = fits_record && (data.length <= UNLISTED_PUT_MAX ||
                                     (ep->order & UCP_ORDER_FENCED && !more_follow));
    if (!is_record && unlikely((status = ucp_fence_honour(ep)) != UCS_OK))
        return refuse(ep, &data, status, more_follow);

    bool at_once = ucp_eager_allowed(ep, &data, param);
    if (likely(at_once) && !data.length)
        return NULL;
    if (likely(at_once) && rkey->local)
        return UCS_STATUS_PTR(copy_mapped(ep->peer, &data, ucp_rkey_local(rkey, address), put));

    bool listed = !is_record && ep->link &&
                  !(param->op_attr_mask & UCP_OP_ATTR_FLAG_FORCE_IMM_CMPL) &&
                  joins_list(ep->peer, &data, rkey, more_follow);
    if (at_once && fits_record && !listed) {
        ucp_access_t access = ucp_rkey_access(rkey, address, ep, ucp_ep_begin(ep));
        ucp_ep_note_access(ep);
        return ucp_eager_call(ep, UCP_RECORD_PUT, &access, sizeof(access), &data, param);
    }
    ucp_request_t *request = ucp_ep_request(ep, &data, param);
    if (listed && likely(request)) {
        ucp_list_add(ep, request, rkey, address, ucp_ep_begin(ep), param, put);
        return ucp_request_return(request, param);
    }
    if (request)
        aim(ep, request, rkey, address, put);
    ucp_fence_note(ep, is_record ? UCP_ORDER_RECORDS : UCP_ORDER_TRANSFERS);
    return ucp_ep_run(ep, request, is_record ? start_record : put ? start_put : start_get, param);
}

/* Scatter-gather: the elements join lists, once all of them have passed their checks. */

/* An element may be several blocks, a stride apart here and side by side at the target. */
static size_t block_count(const ucp_dt_local_sgl_t *local, size_t i)
{
    return local->field_mask & UCP_DT_LOCAL_SGL_FIELD_COUNTS && local->counts ? local->counts[i]
                                                                              : 1;
}

static size_t stride_of(const ucp_dt_local_sgl_t *local, size_t i)
{
    return local->field_mask & UCP_DT_LOCAL_SGL_FIELD_STRIDES && local->strides ? local->strides[i]
                                                                                : 0;
}

static ucs_status_t check_lists(const ucp_dt_local_sgl_t *local, size_t count,
                                const ucp_request_param_t *param, bool put)
{
    const uint64_t local_fields = UCP_DT_LOCAL_SGL_FIELD_BUFFERS | UCP_DT_LOCAL_SGL_FIELD_LENGTHS;
    const uint64_t remote_fields =
        UCP_DT_REMOTE_SGL_FIELD_REMOTE_ADDRS | UCP_DT_REMOTE_SGL_FIELD_RKEYS;
    const uint32_t attributes = UCP_OP_ATTR_FIELD_REMOTE | UCP_OP_ATTR_FIELD_REMOTE_DATATYPE;
    const ucp_dt_remote_sgl_t *remote = param->remote;
    if ((param->op_attr_mask & attributes) != attributes ||
        param->remote_datatype != ucp_dt_make_sgl() || !local || !remote ||
        (local->field_mask & local_fields) != local_fields ||
        (remote->field_mask & remote_fields) != remote_fields ||
        (count && !(local->buffers && local->lengths && remote->remote_addrs && remote->rkeys)))
        return ucp_invalid("a scatter-gather access needs a local list with buffers and lengths, "
                           "and a remote one with addresses and keys");
    if (param->op_attr_mask & UCP_OP_ATTR_FIELD_REMOTE_COUNT && param->remote_count != count)
        return ucp_invalid("the lists have %zu and %zu elements", count, param->remote_count);

    const size_t *far_lengths = ucp_field(remote, UCP_DT_REMOTE_SGL_FIELD_LENGTHS, lengths, NULL);
    for (size_t i = 0; i < count; i++) {
        size_t length = local->lengths[i], total;
        if (__builtin_mul_overflow(length, block_count(local, i), &total) ||
            (total && !local->buffers[i]) ||
            (far_lengths && far_lengths[i] != length && far_lengths[i] != total))
            return ucp_invalid("element %zu is null, too long, or of two different lengths", i);
        ucs_status_t status = check(remote->rkeys[i], remote->remote_addrs[i], total, put);
        if (status != UCS_OK)
            return status;
    }
    return UCS_OK;
}

static ucs_status_ptr_t access_many(ucp_ep_t *ep, const ucp_dt_local_sgl_t *local, size_t count,
                                    const ucp_request_param_t *param, bool put)
{
    ucs_status_t status = check_lists(local, count, param, put) ?: ucp_fence_honour(ep);
    ucp_request_t *compound = status == UCS_OK ? ucp_compound_new(ep->worker, param) : NULL;
    if (!compound)
        return UCS_STATUS_PTR(status ?: UCS_ERR_NO_MEMORY);

    ucp_fence_note(ep, UCP_ORDER_TRANSFERS);
    const ucp_dt_remote_sgl_t *remote = param->remote;
    ucp_request_param_t bytes = {.op_attr_mask =
                                     (param->op_attr_mask & UCP_OP_ATTR_FIELD_MEMORY_TYPE) |
                                     UCP_OP_ATTR_FIELD_MEMH,
                                 .memory_type = param->memory_type};
    const ucp_mem_h *memhs = ucp_field(local, UCP_DT_LOCAL_SGL_FIELD_MEMHS, memhs, NULL);
    for (size_t i = 0; i < count; i++) {
        size_t length = local->lengths[i];
        bytes.memh = memhs ? memhs[i] : ucp_param_region(param);
        for (size_t block = 0; length && block < block_count(local, i) && status == UCS_OK;
             block++) {
            ucp_data_t data;
            char *buffer = (char *)local->buffers[i] + block * stride_of(local, i);
            status = ucp_data_init(&data, ep->worker, buffer, length, &bytes, put);
            ucp_request_t *part = status == UCS_OK ? ucp_compound_add(compound) : NULL;
            if (part) {
                part->data = data;
                ucp_request_note_region(part, bytes.memh);
                aim(ep, part, remote->rkeys[i], remote->remote_addrs[i] + block * length, put);
                ucp_ep_submit(ep, part, put ? start_put : start_get);
            } else if (status == UCS_OK) {
                ucp_data_finish(&data);
            }
        }
    }
    if (ep->link)
        ucp_list_send(ep->peer);
    ucp_compound_seal(compound, status);
    return ucp_request_return(compound, param);
}

UCS_HOT_INLINE ucs_status_ptr_t access_call(ucp_ep_t *ep, void *buffer, size_t count,
                                            uint64_t address, ucp_rkey_t *rkey,
                                            const ucp_request_param_t *param, bool put,
                                            const char *call)
{
    ucp_worker_t *worker = ucp_ep_enter(ep, param, UCP_FEATURE_RMA, call);
    if (unlikely(!worker))
        return UCS_STATUS_PTR(UCS_ERR_INVALID_PARAM);
    bool lists =
        param->op_attr_mask & UCP_OP_ATTR_FIELD_DATATYPE && param->datatype == ucp_dt_make_sgl();
    ucs_status_ptr_t result = unlikely(lists)
                                  ? access_many(ep, buffer, count, param, put)
                                  : access_one(ep, buffer, count, address, rkey, param, put);
    ucp_worker_leave(worker);
    return result;
}

ucs_status_ptr_t ucp_put_nbx(ucp_ep_h ep, const void *buffer, size_t count, uint64_t remote_addr,
                             ucp_rkey_h rkey, const ucp_request_param_t *param)
{
    return access_call(ep, (void *)buffer, count, remote_addr, rkey, param, true, __func__);
}

ucs_status_ptr_t ucp_get_nbx(ucp_ep_h ep, void *buffer, size_t count, uint64_t remote_addr,
                             ucp_rkey_h rkey, const ucp_request_param_t *param)
{
    return access_call(ep, buffer, count, remote_addr, rkey, param, false, __func__);
}
