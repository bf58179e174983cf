/* The calls of UCP's earlier generations, each in terms of its successor. */
#include "ucp/core/ep.h"

/* An older callback takes fewer arguments than it is called with, which every ABI we run on allows,
 * and which binaries built for UCX already rely on. */
static ucp_request_param_t with(ucp_datatype_t datatype, void *callback, uint32_t flags,
                                uint32_t more)
{
    return (ucp_request_param_t){.op_attr_mask = UCP_OP_ATTR_FIELD_DATATYPE |
                                                 UCP_OP_ATTR_FIELD_CALLBACK |
                                                 UCP_OP_ATTR_FIELD_FLAGS | more,
                                 .datatype = datatype,
                                 .cb.send = callback,
                                 .flags = flags};
}

static ucp_request_param_t calling(void *callback)
{
    return with(ucp_dt_make_contig(1), callback, 0, 0);
}

static ucp_request_param_t in_request(ucp_datatype_t datatype, void *request, uint32_t more)
{
    ucp_request_param_t param = with(datatype, NULL, 0, UCP_OP_ATTR_FIELD_REQUEST | more);
    param.request = request;
    return param;
}

/* A handler cannot wait, and what it starts must not outlive the caller's buffer. */
static ucp_request_param_t blocking(ucp_ep_h ep, ucp_datatype_t datatype, uint32_t more)
{
    bool must_finish = ucp_ep_worker(ep) && ucp_worker_in_handler(ep->worker);
    return with(datatype, NULL, 0, more | (must_finish ? UCP_OP_ATTR_FLAG_FORCE_IMM_CMPL : 0));
}

/* Lets an operation run on unobserved. */
static ucs_status_t detach(ucs_status_ptr_t request)
{
    if (UCS_PTR_IS_PTR(request))
        ucp_request_free(request);
    return UCS_PTR_STATUS(request);
}

/* Requests. */

/* The interface defines it to give nothing: callers bring their own memory. */
void *ucp_request_alloc(ucp_worker_h worker)
{
    return NULL;
}

int ucp_request_is_completed(void *request)
{
    return ucp_request_check_status(request) != UCS_INPROGRESS;
}

ucs_status_t ucp_request_test(void *request, ucp_tag_recv_info_t *info)
{
    return ucp_tag_recv_request_test(request, info);
}

/* Workers and endpoints. */

ucs_status_t ucp_worker_get_address(ucp_worker_h worker, ucp_address_t **address_p,
                                    size_t *address_length_p)
{
    if (!address_p || !address_length_p)
        return ucp_invalid("ucp_worker_get_address: a result pointer is null");
    ucp_worker_attr_t attr = {.field_mask = UCP_WORKER_ATTR_FIELD_ADDRESS};
    ucs_status_t status = ucp_worker_query(worker, &attr);
    *address_p = attr.address;
    *address_length_p = attr.address_length;
    return status;
}

ucs_status_ptr_t ucp_worker_flush_nb(ucp_worker_h worker, unsigned flags, ucp_send_callback_t cb)
{
    ucp_request_param_t param = calling(cb);
    return ucp_worker_flush_nbx(worker, &param);
}

ucs_status_t ucp_worker_flush(ucp_worker_h worker)
{
    return ucp_worker_finish(worker, ucp_worker_flush_nb(worker, 0, NULL));
}

ucs_status_ptr_t ucp_ep_flush_nb(ucp_ep_h ep, unsigned flags, ucp_send_callback_t cb)
{
    ucp_request_param_t param = calling(cb);
    return ucp_ep_flush_nbx(ep, &param);
}

ucs_status_t ucp_ep_flush(ucp_ep_h ep)
{
    return ucp_worker_finish(ucp_ep_worker(ep), ucp_ep_flush_nb(ep, 0, NULL));
}

ucs_status_ptr_t ucp_ep_close_nb(ucp_ep_h ep, unsigned mode)
{
    ucp_request_param_t param =
        with(0, NULL, mode == UCP_EP_CLOSE_MODE_FORCE ? UCP_EP_CLOSE_FLAG_FORCE : 0, 0);
    return ucp_ep_close_nbx(ep, &param);
}

ucs_status_ptr_t ucp_disconnect_nb(ucp_ep_h ep)
{
    return ucp_ep_close_nb(ep, UCP_EP_CLOSE_MODE_FLUSH);
}

void ucp_ep_destroy(ucp_ep_h ep)
{
    ucp_worker_t *worker = ucp_ep_worker(ep);
    ucp_worker_finish(worker, ucp_disconnect_nb(ep));
}

/* Tagged messages. */

ucs_status_ptr_t ucp_tag_send_nb(ucp_ep_h ep, const void *buffer, size_t count,
                                 ucp_datatype_t datatype, ucp_tag_t tag, ucp_send_callback_t cb)
{
    ucp_request_param_t param = with(datatype, cb, 0, 0);
    return ucp_tag_send_nbx(ep, buffer, count, tag, &param);
}

ucs_status_t ucp_tag_send_nbr(ucp_ep_h ep, const void *buffer, size_t count,
                              ucp_datatype_t datatype, ucp_tag_t tag, void *req)
{
    ucp_request_param_t param = in_request(datatype, req, 0);
    ucs_status_ptr_t result = ucp_tag_send_nbx(ep, buffer, count, tag, &param);
    return UCS_PTR_STATUS(result);
}

ucs_status_ptr_t ucp_tag_send_sync_nb(ucp_ep_h ep, const void *buffer, size_t count,
                                      ucp_datatype_t datatype, ucp_tag_t tag,
                                      ucp_send_callback_t cb)
{
    ucp_request_param_t param = with(datatype, cb, 0, 0);
    return ucp_tag_send_sync_nbx(ep, buffer, count, tag, &param);
}

ucs_status_ptr_t ucp_tag_recv_nb(ucp_worker_h worker, void *buffer, size_t count,
                                 ucp_datatype_t datatype, ucp_tag_t tag, ucp_tag_t tag_mask,
                                 ucp_tag_recv_callback_t cb)
{
    ucp_request_param_t param = with(datatype, cb, 0, UCP_OP_ATTR_FLAG_NO_IMM_CMPL);
    return ucp_tag_recv_nbx(worker, buffer, count, tag, tag_mask, &param);
}

ucs_status_t ucp_tag_recv_nbr(ucp_worker_h worker, void *buffer, size_t count,
                              ucp_datatype_t datatype, ucp_tag_t tag, ucp_tag_t tag_mask, void *req)
{
    ucp_request_param_t param = in_request(datatype, req, UCP_OP_ATTR_FLAG_NO_IMM_CMPL);
    ucs_status_ptr_t result = ucp_tag_recv_nbx(worker, buffer, count, tag, tag_mask, &param);
    return UCS_PTR_IS_ERR(result) ? UCS_PTR_RAW_STATUS(result) : UCS_OK;
}

ucs_status_ptr_t ucp_tag_msg_recv_nb(ucp_worker_h worker, void *buffer, size_t count,
                                     ucp_datatype_t datatype, ucp_tag_message_h message,
                                     ucp_tag_recv_callback_t cb)
{
    ucp_request_param_t param = with(datatype, cb, 0, UCP_OP_ATTR_FLAG_NO_IMM_CMPL);
    return ucp_tag_msg_recv_nbx(worker, buffer, count, message, &param);
}

/* Active messages and streams. */

/* Handlers of this generation cannot take a rendezvous. */
ucs_status_ptr_t ucp_am_send_nb(ucp_ep_h ep, uint16_t id, const void *buffer, size_t count,
                                ucp_datatype_t datatype, ucp_send_callback_t cb, unsigned flags)
{
    ucp_request_param_t param =
        with(datatype, cb, (flags & UCP_AM_SEND_FLAG_REPLY) | UCP_AM_SEND_FLAG_EAGER, 0);
    return ucp_am_send_nbx(ep, id, NULL, 0, buffer, count, &param);
}

ucs_status_ptr_t ucp_stream_send_nb(ucp_ep_h ep, const void *buffer, size_t count,
                                    ucp_datatype_t datatype, ucp_send_callback_t cb, unsigned flags)
{
    ucp_request_param_t param = with(datatype, cb, flags, 0);
    return ucp_stream_send_nbx(ep, buffer, count, &param);
}

ucs_status_ptr_t ucp_stream_recv_nb(ucp_ep_h ep, void *buffer, size_t count,
                                    ucp_datatype_t datatype, ucp_stream_recv_callback_t cb,
                                    size_t *length, unsigned flags)
{
    ucp_request_param_t param = with(datatype, cb, flags, 0);
    return ucp_stream_recv_nbx(ep, buffer, count, length, &param);
}

/* Remote memory. */

ucs_status_t ucp_rkey_pack(ucp_context_h context, ucp_mem_h memh, void **rkey_buffer_p,
                           size_t *size_p)
{
    return ucp_memh_pack(memh, &(ucp_memh_pack_params_t){0}, rkey_buffer_p, size_p);
}

void ucp_rkey_buffer_release(void *rkey_buffer)
{
    ucp_memh_buffer_release(rkey_buffer, NULL);
}

ucs_status_ptr_t ucp_put_nb(ucp_ep_h ep, const void *buffer, size_t length, uint64_t remote_addr,
                            ucp_rkey_h rkey, ucp_send_callback_t cb)
{
    ucp_request_param_t param = calling(cb);
    return ucp_put_nbx(ep, buffer, length, remote_addr, rkey, &param);
}

ucs_status_t ucp_put_nbi(ucp_ep_h ep, const void *buffer, size_t length, uint64_t remote_addr,
                         ucp_rkey_h rkey)
{
    return detach(ucp_put_nb(ep, buffer, length, remote_addr, rkey, NULL));
}

ucs_status_t ucp_put(ucp_ep_h ep, const void *buffer, size_t length, uint64_t remote_addr,
                     ucp_rkey_h rkey)
{
    ucp_request_param_t param = blocking(ep, ucp_dt_make_contig(1), 0);
    return ucp_worker_finish(ucp_ep_worker(ep),
                             ucp_put_nbx(ep, buffer, length, remote_addr, rkey, &param));
}

ucs_status_ptr_t ucp_get_nb(ucp_ep_h ep, void *buffer, size_t length, uint64_t remote_addr,
                            ucp_rkey_h rkey, ucp_send_callback_t cb)
{
    ucp_request_param_t param = calling(cb);
    return ucp_get_nbx(ep, buffer, length, remote_addr, rkey, &param);
}

ucs_status_t ucp_get_nbi(ucp_ep_h ep, void *buffer, size_t length, uint64_t remote_addr,
                         ucp_rkey_h rkey)
{
    return detach(ucp_get_nb(ep, buffer, length, remote_addr, rkey, NULL));
}

ucs_status_t ucp_get(ucp_ep_h ep, void *buffer, size_t length, uint64_t remote_addr,
                     ucp_rkey_h rkey)
{
    ucp_request_param_t param = blocking(ep, ucp_dt_make_contig(1), 0);
    return ucp_worker_finish(ucp_ep_worker(ep),
                             ucp_get_nbx(ep, buffer, length, remote_addr, rkey, &param));
}

/* Atomics. On a little-endian machine, a 32-bit operand is the start of a 64-bit one. */

ucs_status_t ucp_atomic_post(ucp_ep_h ep, ucp_atomic_post_op_t opcode, uint64_t value,
                             size_t op_size, uint64_t remote_addr, ucp_rkey_h rkey)
{
    static const ucp_atomic_op_t operations[] = {
        [UCP_ATOMIC_POST_OP_ADD] = UCP_ATOMIC_OP_ADD,
        [UCP_ATOMIC_POST_OP_AND] = UCP_ATOMIC_OP_AND,
        [UCP_ATOMIC_POST_OP_OR] = UCP_ATOMIC_OP_OR,
        [UCP_ATOMIC_POST_OP_XOR] = UCP_ATOMIC_OP_XOR,
    };
    if ((unsigned)opcode >= countof(operations))
        return ucp_invalid("ucp_atomic_post: %d is not an operation", opcode);
    ucp_request_param_t param = with(ucp_dt_make_contig(op_size), NULL, 0, 0);
    ucs_status_t status =
        detach(ucp_atomic_op_nbx(ep, operations[opcode], &value, 1, remote_addr, rkey, &param));
    return status == UCS_INPROGRESS ? UCS_OK : status;
}

ucs_status_ptr_t ucp_atomic_fetch_nb(ucp_ep_h ep, ucp_atomic_fetch_op_t opcode, uint64_t value,
                                     void *result, size_t op_size, uint64_t remote_addr,
                                     ucp_rkey_h rkey, ucp_send_callback_t cb)
{
    /* The two lists of operations are in the same order. */
    ucp_request_param_t param =
        with(ucp_dt_make_contig(op_size), cb, 0, UCP_OP_ATTR_FIELD_REPLY_BUFFER);
    param.reply_buffer = result;
    return ucp_atomic_op_nbx(ep, (ucp_atomic_op_t)opcode, &value, 1, remote_addr, rkey, &param);
}

static ucs_status_t fetch(ucp_ep_h ep, ucp_atomic_op_t opcode, uint64_t value, void *result,
                          size_t size, uint64_t remote_addr, ucp_rkey_h rkey)
{
    ucp_request_param_t param =
        blocking(ep, ucp_dt_make_contig(size), UCP_OP_ATTR_FIELD_REPLY_BUFFER);
    param.reply_buffer = result;
    return ucp_worker_finish(ucp_ep_worker(ep),
                             ucp_atomic_op_nbx(ep, opcode, &value, 1, remote_addr, rkey, &param));
}

ucs_status_t ucp_atomic_add32(ucp_ep_h ep, uint32_t add, uint64_t remote_addr, ucp_rkey_h rkey)
{
    return ucp_atomic_post(ep, UCP_ATOMIC_POST_OP_ADD, add, sizeof(add), remote_addr, rkey);
}

ucs_status_t ucp_atomic_add64(ucp_ep_h ep, uint64_t add, uint64_t remote_addr, ucp_rkey_h rkey)
{
    return ucp_atomic_post(ep, UCP_ATOMIC_POST_OP_ADD, add, sizeof(add), remote_addr, rkey);
}

ucs_status_t ucp_atomic_fadd32(ucp_ep_h ep, uint32_t add, uint64_t remote_addr, ucp_rkey_h rkey,
                               uint32_t *result)
{
    return fetch(ep, UCP_ATOMIC_OP_ADD, add, result, sizeof(add), remote_addr, rkey);
}

ucs_status_t ucp_atomic_fadd64(ucp_ep_h ep, uint64_t add, uint64_t remote_addr, ucp_rkey_h rkey,
                               uint64_t *result)
{
    return fetch(ep, UCP_ATOMIC_OP_ADD, add, result, sizeof(add), remote_addr, rkey);
}

ucs_status_t ucp_atomic_swap32(ucp_ep_h ep, uint32_t swap, uint64_t remote_addr, ucp_rkey_h rkey,
                               uint32_t *result)
{
    return fetch(ep, UCP_ATOMIC_OP_SWAP, swap, result, sizeof(swap), remote_addr, rkey);
}

ucs_status_t ucp_atomic_swap64(ucp_ep_h ep, uint64_t swap, uint64_t remote_addr, ucp_rkey_h rkey,
                               uint64_t *result)
{
    return fetch(ep, UCP_ATOMIC_OP_SWAP, swap, result, sizeof(swap), remote_addr, rkey);
}

ucs_status_t ucp_atomic_cswap32(ucp_ep_h ep, uint32_t compare, uint32_t swap, uint64_t remote_addr,
                                ucp_rkey_h rkey, uint32_t *result)
{
    if (result)
        *result = swap;
    return fetch(ep, UCP_ATOMIC_OP_CSWAP, compare, result, sizeof(swap), remote_addr, rkey);
}

ucs_status_t ucp_atomic_cswap64(ucp_ep_h ep, uint64_t compare, uint64_t swap, uint64_t remote_addr,
                                ucp_rkey_h rkey, uint64_t *result)
{
    if (result)
        *result = swap;
    return fetch(ep, UCP_ATOMIC_OP_CSWAP, compare, result, sizeof(swap), remote_addr, rkey);
}
