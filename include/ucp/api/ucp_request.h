/* What every non-blocking call takes, and what to do with the request that it may return. */
#ifndef WEFT_UCP_REQUEST_H
#define WEFT_UCP_REQUEST_H

#include <ucp/api/ucp_def.h>

BEGIN_C_DECLS

typedef enum {
    UCP_OP_ATTR_FIELD_REQUEST = UCS_BIT(0),
    UCP_OP_ATTR_FIELD_CALLBACK = UCS_BIT(1),
    UCP_OP_ATTR_FIELD_USER_DATA = UCS_BIT(2),
    UCP_OP_ATTR_FIELD_DATATYPE = UCS_BIT(3),
    UCP_OP_ATTR_FIELD_FLAGS = UCS_BIT(4),
    UCP_OP_ATTR_FIELD_REPLY_BUFFER = UCS_BIT(5),
    UCP_OP_ATTR_FIELD_MEMORY_TYPE = UCS_BIT(6),
    UCP_OP_ATTR_FIELD_RECV_INFO = UCS_BIT(7),
    UCP_OP_ATTR_FIELD_MEMH = UCS_BIT(8),
    UCP_OP_ATTR_FIELD_REMOTE_DATATYPE = UCS_BIT(9),
    UCP_OP_ATTR_FIELD_REMOTE = UCS_BIT(10),
    UCP_OP_ATTR_FIELD_REMOTE_COUNT = UCS_BIT(11),

    UCP_OP_ATTR_FLAG_NO_IMM_CMPL = UCS_BIT(16),    /* return a request even if already done */
    UCP_OP_ATTR_FLAG_FAST_CMPL = UCS_BIT(17),      /* hint: free the buffer early */
    UCP_OP_ATTR_FLAG_FORCE_IMM_CMPL = UCS_BIT(18), /* finish in the call, or fail */
    UCP_OP_ATTR_FLAG_MULTI_SEND = UCS_BIT(19)      /* hint: more sends follow */
} ucp_op_attr_t;

typedef struct {
    uint32_t op_attr_mask; /* ucp_op_attr_t */
    uint32_t flags;        /* their meaning depends on the call */
    void *request;         /* the caller's storage; see ucp_context_attr_t's request_size */
    union {
        ucp_send_nbx_callback_t send;
        ucp_tag_recv_nbx_callback_t recv;
        ucp_stream_recv_nbx_callback_t recv_stream;
        ucp_am_recv_data_nbx_callback_t recv_am;
    } cb;
    ucp_datatype_t datatype; /* bytes, unless given */
    void *user_data;         /* for the callback */
    void *reply_buffer;      /* where an atomic puts the old value */
    ucs_memory_type_t memory_type;
    union {
        size_t *length;
        ucp_tag_recv_info_t *tag_info;
    } recv_info;    /* filled by a receive that finishes in the call */
    ucp_mem_h memh; /* a mapping that covers the buffer */
    ucp_datatype_t remote_datatype;
    const void *remote; /* the far side of a scatter-gather access */
    size_t remote_count;
} ucp_request_param_t;

/* UCS_INPROGRESS until the operation ends, then its outcome. */
ucs_status_t ucp_request_check_status(void *request);

/* The request still ends exactly once: as UCS_ERR_CANCELED, or as it would have anyway. */
void ucp_request_cancel(ucp_worker_h worker, void *request);

/* An unfinished operation carries on, but its callback is not called. */
void ucp_request_free(void *request);

typedef enum {
    UCP_REQUEST_ATTR_FIELD_INFO_STRING = UCS_BIT(0),
    UCP_REQUEST_ATTR_FIELD_INFO_STRING_SIZE = UCS_BIT(1),
    UCP_REQUEST_ATTR_FIELD_STATUS = UCS_BIT(2),
    UCP_REQUEST_ATTR_FIELD_MEM_TYPE = UCS_BIT(3)
} ucp_req_attr_field;

typedef struct {
    uint64_t field_mask;
    char *debug_string; /* the caller's buffer */
    size_t debug_string_size;
    ucs_status_t status;
    ucs_memory_type_t mem_type;
} ucp_request_attr_t;

ucs_status_t ucp_request_query(void *request, ucp_request_attr_t *attr);

END_C_DECLS

#endif
