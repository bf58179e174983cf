/* Put and get, at the origin: by loads and stores where the memory is mapped here, by a direct copy
 * where a transport has one, by a relay between devices, and else through the link. */
#include "ucp/core/eager.h"
#include "ucp/rma/rkey.h"
#include "ucp/transfer/transfer.h"

#include <inttypes.h>

/* A shorter copy of host memory is cheaper through the link than through the kernel. */
#define DIRECT_HOST_MIN (8 * UCS_KIB)

static ucp_protocol_t protocol_of(bool put)
{
    return put ? UCP_PROTOCOL_PUT : UCP_PROTOCOL_GET;
}

static void through_link(ucp_transfer_t *transfer)
{
    ucp_request_t *request = transfer->request;
    ucp_access_t *access = &request->atomic.access;
    transfer->counter = &transfer->peer->traffic[protocol_of(transfer->sending)];
    if (transfer->sending) {
        ucp_ep_note_access(request->ep);
        ucp_pipeline_send(transfer, UCP_RECORD_PUT, access, sizeof(*access));
        return;
    }
    transfer->mode = UCP_TRANSFER_PIPELINED;
    transfer->moved = 0;
    access->reply_to = transfer->id;
    ucp_peer_tell(transfer->peer, UCP_RECORD_GET, &(ucp_get_header_t){*access, transfer->length},
                  sizeof(ucp_get_header_t));
}

static void tell_target_of_loan(const ucp_transfer_t *transfer, const ucp_loan_t *loan)
{
    ucp_access_loan_t header = {transfer->request->atomic.access, transfer->sending, *loan};
    header.loan.transfer = transfer->id;
    ucp_peer_tell(transfer->peer, UCP_RECORD_ACCESS_LOAN, &header,
                  offsetof(ucp_access_loan_t, loan.key) + ucp_key_size(&loan->key));
}

/* We cannot reach the target's memory, but it can reach the buffers that our transport lends. */
static void indirectly(ucp_transfer_t *transfer)
{
    static const ucp_borrower_t target = {tell_target_of_loan, through_link, .trusting = true};
    uct_iface_t *iface = transfer->iface;
    if (iface && iface->ops.memory.has_buffers &&
        transfer->length >=
            ucp_plan_relay_from(ucp_worker_settings(transfer->peer->worker)->rndv_scheme))
        ucp_relay_lend_to(transfer, iface, &target);
    else
        through_link(transfer);
}

static void copy_ended(uct_copy_t *copy, ucs_status_t status)
{
    ucp_transfer_t *transfer = container_of(copy, ucp_transfer_t, copy);
    transfer->copying = false;
    if (status != UCS_OK && transfer->status == UCS_OK) {
        indirectly(transfer);
        return;
    }
    /* What was read while its owner unmapped it may be anything. */
    const ucp_rkey_t *rkey = transfer->request->rkey;
    if (transfer->status == UCS_OK && !transfer->sending && !ucp_rkey_is_live(rkey))
        transfer->status = ucp_rkey_refusal(rkey, copy->segments->far, 0, "get");
    /* Our mapping keeps a dead peer's device memory alive, so the copy proves nothing of the peer.
     */
    ucp_ep_t *ep = transfer->request->ep;
    if (ep && transfer->sending && !uct_transports[transfer->iface->id]->links)
        ep->needs_life = true;
    transfer->moved = transfer->length;
    ucp_transfer_settle(transfer);
}

static uct_iface_t *direct_for(ucp_peer_t *peer, const ucp_data_t *data, const ucp_rkey_t *rkey)
{
    const ucp_packed_key_t *packed = &rkey->packed;
    if (packed->process != peer->link->peer.process || data->layout != UCP_DATATYPE_CONTIG ||
        data->memory != packed->type ||
        (data->memory == UCS_MEMORY_TYPE_HOST && data->length < DIRECT_HOST_MIN))
        return NULL;
    return ucp_peer_direct(peer, data->memory);
}

static void move(ucp_transfer_t *transfer)
{
    ucp_peer_t *peer = transfer->peer;
    const ucp_request_t *request = transfer->request;
    const ucp_data_t *data = &request->data;
    uct_iface_t *iface = transfer->iface = direct_for(peer, data, request->rkey);
    const uct_key_t *key = iface ? ucp_rkey_for(request->rkey, iface->id) : NULL;
    if (!iface || (key && iface->ops.copier.who_copies(iface, peer->link, key, data->buffer,
                                                       data->length) == UCT_COPIER_NONE)) {
        through_link(transfer);
        return;
    }
    transfer->counter = &peer->worker->traffic[iface->id][protocol_of(transfer->sending)];
    if (!key) {
        indirectly(transfer);
        return;
    }
    ucp_trace(request, "copies directly, by %s", uct_transports[iface->id]->name);
    transfer->segment = (uct_segment_t){data->buffer, request->atomic.access.address, data->length};
    transfer->copy = uct_copy_of(&transfer->segment, transfer->sending, copy_ended);
    ucs_status_t status = iface->ops.copier.copy(iface, peer->link, key, &transfer->copy);
    transfer->copying = true;
    if (status != UCS_INPROGRESS)
        copy_ended(&transfer->copy, status);
}

static ucs_status_t copy_mapped(ucp_peer_t *peer, ucp_data_t *data, void *mapped, bool put)
{
    ucp_traffic_add(&peer->traffic[protocol_of(put)], data->length);
    return put ? ucp_data_pack_all(data, peer->worker, mapped)
               : ucp_data_unpack(data, peer->worker, 0, mapped, data->length);
}

static void start(ucp_request_t *request, bool put)
{
    ucp_peer_t *peer = request->ep->peer;
    ucp_data_t *data = &request->data;
    const ucp_rkey_t *rkey = request->rkey;
    uint64_t address = request->atomic.access.address;
    ucp_trace(request, "%s %zu bytes, with worker %016" PRIx64, put ? "puts" : "gets", data->length,
              peer->id);
    /* It may have been held for a while since the call checked it. */
    ucs_status_t status =
        data->length ? ucp_rkey_check(rkey, address, 0, 0, put ? "put" : "get") : UCS_OK;
    if (status != UCS_OK || !data->length) {
        ucp_request_complete(request, status);
        return;
    }
    if (rkey->local) {
        ucp_request_complete(request, copy_mapped(peer, data, ucp_rkey_local(rkey, address), put));
        return;
    }

    ucp_transfer_t *transfer = ucp_transfer_new(peer, request, put);
    if (transfer)
        move(transfer);
}

static void start_put(ucp_request_t *request)
{
    start(request, true);
}

static void start_get(ucp_request_t *request)
{
    start(request, false);
}

static ucs_status_t check(const ucp_rkey_t *rkey, uint64_t address, size_t length, bool put)
{
    unsigned protection = ucp_access_protection(put);
    return length ? ucp_rkey_check(rkey, address, length, protection, put ? "put" : "get") : UCS_OK;
}

static void aim(ucp_ep_t *ep, ucp_request_t *request, ucp_rkey_t *rkey, uint64_t address)
{
    ep->rma_unfenced = true;
    ucp_request_hold_key(request, rkey);
    if (request->data.length)
        request->atomic.access = ucp_rkey_access(rkey, address, ep);
}

UCS_HOT_INLINE ucs_status_ptr_t access_one(ucp_ep_t *ep, void *buffer, size_t count,
                                           uint64_t address, ucp_rkey_t *rkey,
                                           const ucp_request_param_t *param, bool put)
{
    ucp_data_t data;
    ucs_status_t status = ucp_data_init(&data, ep->worker, buffer, count, param, put);
    if (unlikely(status != UCS_OK))
        return UCS_STATUS_PTR(status);
    if (unlikely((status = check(rkey, address, data.length, put)) != UCS_OK)) {
        ucp_data_finish(&data);
        return UCS_STATUS_PTR(status);
    }

    if (likely(ucp_eager_allowed(ep, &data, param))) {
        if (!data.length)
            return NULL;
        if (rkey->local)
            return UCS_STATUS_PTR(copy_mapped(ep->peer, &data, ucp_rkey_local(rkey, address), put));
        if (put && data.length < DIRECT_HOST_MIN) {
            ucp_access_t access = ucp_rkey_access(rkey, address, ep);
            ucp_ep_note_access(ep);
            return ucp_eager_call(ep, UCP_RECORD_PUT, &access, sizeof(access), &data, param);
        }
    }
    ucp_request_t *request = ucp_ep_request(ep, &data, param);
    if (request)
        aim(ep, request, rkey, address);
    return ucp_ep_run(ep, request, put ? start_put : start_get, param);
}

/* Scatter-gather: element by element, once all of them have passed their checks. */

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
    ucs_status_t status = check_lists(local, count, param, put);
    ucp_request_t *compound = status == UCS_OK ? ucp_compound_new(ep->worker, param) : NULL;
    if (!compound)
        return UCS_STATUS_PTR(status ?: UCS_ERR_NO_MEMORY);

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
                aim(ep, part, remote->rkeys[i], remote->remote_addrs[i] + block * length);
                ucp_ep_submit(ep, part, put ? start_put : start_get);
            } else if (status == UCS_OK) {
                ucp_data_finish(&data);
            }
        }
    }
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
