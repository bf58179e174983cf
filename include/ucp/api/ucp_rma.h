/* Reading, writing and updating a peer's mapped memory. */
#ifndef WEFT_UCP_RMA_H
#define WEFT_UCP_RMA_H

#include <ucp/api/ucp_request.h>

BEGIN_C_DECLS

/* A completed put frees the buffer. Only a flush says that the data has arrived. */
ucs_status_ptr_t ucp_put_nbx(ucp_ep_h ep, const void *buffer, size_t count, uint64_t remote_addr,
                             ucp_rkey_h rkey, const ucp_request_param_t *param);
ucs_status_ptr_t ucp_get_nbx(ucp_ep_h ep, void *buffer, size_t count, uint64_t remote_addr,
                             ucp_rkey_h rkey, const ucp_request_param_t *param);

typedef enum {
    UCP_ATOMIC_OP_ADD,
    UCP_ATOMIC_OP_SWAP,
    UCP_ATOMIC_OP_CSWAP, /* compares with `buffer`, and stores what the reply buffer holds */
    UCP_ATOMIC_OP_AND,
    UCP_ATOMIC_OP_OR,
    UCP_ATOMIC_OP_XOR,
    UCP_ATOMIC_OP_LAST
} ucp_atomic_op_t;

/* `buffer` holds one operand, of a 4- or 8-byte contiguous datatype. A reply buffer in `param`
 * receives the old value. */
ucs_status_ptr_t ucp_atomic_op_nbx(ucp_ep_h ep, ucp_atomic_op_t op, const void *buffer,
                                   size_t count, uint64_t remote_addr, ucp_rkey_h rkey,
                                   const ucp_request_param_t *param);

END_C_DECLS

#endif
