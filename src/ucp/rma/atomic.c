/* Atomics, at the origin. */
#include "ucp/context/atomic.h"
#include "ucp/core/eager.h"
#include "ucp/rma/origin.h"

#include <inttypes.h>

static void book(ucp_peer_t *peer, const ucp_atomic_header_t *atomic)
{
    ucp_traffic_add(&peer->traffic[UCP_PROTOCOL_ATOMIC], atomic->size);
}

/* `result` is empty unless the operation fetches. */
static ucs_status_t apply_mapped(ucp_peer_t *peer, const ucp_rkey_t *rkey,
                                 const ucp_atomic_header_t *atomic, ucp_data_t *result)
{
    uint64_t old = ucp_atomic_apply(ucp_rkey_local(rkey, atomic->access.address), atomic);
    book(peer, atomic);
    return ucp_data_unpack(result, peer->worker, 0, &old, result->length);
}

static void start(ucp_request_t *request)
{
    ucp_peer_t *peer = request->ep->peer;
    ucp_atomic_header_t atomic = request->atomic;
    ucp_trace(request, "does atomic %u at worker %016" PRIx64, atomic.operation, peer->id);
    if (request->rkey->local) {
        ucs_status_t status = ucp_rkey_check(request->rkey, atomic.access.address, 0, 0, "atomic");
        ucp_request_complete(request,
                             status ?: apply_mapped(peer, request->rkey, &atomic, &request->data));
        return;
    }
    book(peer, &atomic);
    if (!atomic.fetch) {
        ucp_ep_note_access(request->ep);
        ucp_eager_send(request, UCP_RECORD_ATOMIC, &atomic, sizeof(atomic));
        return;
    }
    ucp_transfer_t *transfer = ucp_access_await_reply(request);
    if (transfer) {
        atomic.access.reply_to = transfer->id;
        ucp_peer_tell(peer, UCP_RECORD_ATOMIC, &atomic, sizeof(atomic));
    }
}

/* Operands are read inside the call, and like any buffer may be a GPU's. */
static ucs_status_t read_operands(ucp_worker_t *worker, const void *buffer,
                                  const ucp_request_param_t *param, ucp_atomic_header_t *atomic,
                                  ucp_data_t *result)
{
    if (ucp_param_import(param))
        return ucp_invalid("ucp_atomic_op_nbx: operands cannot be in imported memory");
    const ucp_request_param_t bytes = {0};
    uint64_t operand = 0, replacement = 0;
    ucp_data_t data;
    ucs_status_t status = ucp_data_init(&data, worker, buffer, atomic->size, &bytes, true)
                              ?: ucp_data_pack_all(&data, worker, &operand);
    *result = ucp_data_of_host(NULL, 0);
    if (status == UCS_OK && atomic->fetch)
        status = ucp_data_init(result, worker, param->reply_buffer, atomic->size, &bytes, false);
    if (status == UCS_OK && atomic->operation == UCP_ATOMIC_OP_CSWAP)
        status = ucp_data_pack_all(result, worker, &replacement);
    atomic->operand = operand;
    atomic->replacement = replacement;
    return status;
}

static ucs_status_t describe(ucp_ep_t *ep, ucp_atomic_op_t opcode, size_t count, uint64_t address,
                             const ucp_rkey_t *rkey, const ucp_request_param_t *param,
                             ucp_atomic_header_t *atomic)
{
    static const char call[] = "ucp_atomic_op_nbx";
    ucp_datatype_t datatype =
        param->op_attr_mask & UCP_OP_ATTR_FIELD_DATATYPE ? param->datatype : 0;
    if (count != 1 || (datatype != ucp_dt_make_contig(4) && datatype != ucp_dt_make_contig(8)))
        return ucp_invalid("%s takes one element of a contiguous datatype of 4 or 8 bytes", call);
    *atomic =
        (ucp_atomic_header_t){.operation = opcode,
                              .size = datatype >> UCP_DATATYPE_SHIFT,
                              .fetch = (param->op_attr_mask & UCP_OP_ATTR_FIELD_REPLY_BUFFER) != 0};
    if ((unsigned)opcode >= UCP_ATOMIC_OP_LAST)
        return ucp_invalid("%s: %d is not an operation", call, opcode);
    if (!atomic->fetch && (opcode == UCP_ATOMIC_OP_SWAP || opcode == UCP_ATOMIC_OP_CSWAP))
        return ucp_invalid("%s: a swap needs a reply buffer", call);
    if (address % atomic->size)
        return ucp_invalid("%s: %#" PRIx64 " is not aligned to %d bytes", call, address,
                           atomic->size);

    uint64_t feature = atomic->size == 4 ? UCP_FEATURE_AMO32 : UCP_FEATURE_AMO64;
    ucs_status_t status =
        ucp_call_check(ep->worker, param, feature, call)
            ?: ucp_rkey_check(rkey, address, atomic->size, ucp_atomic_protection(atomic), call);
    if (status == UCS_OK)
        atomic->access = ucp_rkey_access(rkey, address, ep, ucp_ep_begin(ep));
    return status;
}

static ucs_status_ptr_t run(ucp_ep_t *ep, ucp_rkey_t *rkey, const ucp_atomic_header_t *atomic,
                            ucp_data_t *result, const ucp_request_param_t *param)
{
    bool is_record = !rkey->local && !atomic->fetch;
    ucs_status_t status = is_record ? UCS_OK : ucp_fence_honour(ep);
    if (unlikely(status != UCS_OK))
        return UCS_STATUS_PTR(status);
    if (ucp_eager_allowed(ep, result, param)) {
        if (rkey->local)
            return UCS_STATUS_PTR(apply_mapped(ep->peer, rkey, atomic, result));
        if (is_record) {
            book(ep->peer, atomic);
            ucp_ep_note_access(ep);
            return ucp_eager_call(ep, UCP_RECORD_ATOMIC, atomic, sizeof(*atomic), result, param);
        }
    }
    ucp_request_t *request = ucp_ep_request(ep, result, param);
    if (request) {
        ucp_fence_note(ep, is_record ? UCP_ORDER_RECORDS : UCP_ORDER_TRANSFERS);
        ucp_request_hold_key(request, rkey);
        request->operation = UCP_OP_ATOMIC;
        request->atomic = *atomic;
    }
    return ucp_ep_run(ep, request, start, param);
}

ucs_status_ptr_t ucp_atomic_op_nbx(ucp_ep_h ep, ucp_atomic_op_t opcode, const void *buffer,
                                   size_t count, uint64_t remote_addr, ucp_rkey_h rkey,
                                   const ucp_request_param_t *param)
{
    if (!ucp_ep_enter(ep, param, UCP_ANY_FEATURE, __func__))
        return UCS_STATUS_PTR(UCS_ERR_INVALID_PARAM);
    ucp_atomic_header_t atomic;
    ucp_data_t result;
    ucs_status_t status = describe(ep, opcode, count, remote_addr, rkey, param, &atomic)
                              ?: read_operands(ep->worker, buffer, param, &atomic, &result);
    ucs_status_ptr_t returned =
        status == UCS_OK ? run(ep, rkey, &atomic, &result, param) : UCS_STATUS_PTR(status);
    ucp_worker_leave(ep->worker);
    return returned;
}
