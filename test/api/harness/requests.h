/* Parameters for operations, and ways to see them complete. */
#pragma once

#include "check.h"

#define PARAM(...)          (&(ucp_request_param_t){__VA_ARGS__})
#define PLAIN               PARAM(.op_attr_mask = 0)
#define WITH_FLAGS(value)   PARAM(.op_attr_mask = UCP_OP_ATTR_FIELD_FLAGS, .flags = (value))
#define WITH_DATATYPE(type) PARAM(.op_attr_mask = UCP_OP_ATTR_FIELD_DATATYPE, .datatype = (type))

#define BYTES ucp_dt_make_contig(1)

/* Takes whatever an operation returned, waits if it is a request, and frees that. */
ucs_status_t finish(ucs_status_ptr_t operation);

#define AWAIT(operation) CHECK_OK(finish(operation))

/* The error with which a call failed at once, or UCS_OK if it returned a request. */
ucs_status_t refusal(ucs_status_ptr_t operation);

/* Leaves an operation to finish by itself. */
void forget(ucs_status_ptr_t operation);

ucs_status_t flush(void);

bool is_pending(ucs_status_ptr_t operation);

/* Whether this is how an operation may end when its peer has gone. */
bool is_connection_error(ucs_status_t status);

/* What the callbacks of an operation were told. */
typedef struct {
    ucp_request_param_t param;
    int calls;
    void *request;
    ucs_status_t status;
    ucp_tag_t tag;
    size_t length;
} completion_t;

/* Each resets the record and returns parameters that fill it, with further UCP_OP_ATTR flags. */
ucp_request_param_t *record_send(completion_t *completion, uint32_t attributes);
ucp_request_param_t *record_tag_recv(completion_t *completion, uint32_t attributes);
ucp_request_param_t *record_data_recv(completion_t *completion, uint32_t attributes);

/* The older callbacks have no user data, so each call is recorded here. */
extern completion_t old_send;
extern completion_t old_recv;
void old_send_callback(void *request, ucs_status_t status);
void old_tag_recv_callback(void *request, ucs_status_t status, ucp_tag_recv_info_t *info);
void old_stream_recv_callback(void *request, ucs_status_t status, size_t length);

/* Finishes an operation given old_send_callback, which must run once if there is a request. */
#define AWAIT_OLD(operation) (HERE(), old_send.calls = 0, await_old(operation))
void await_old(ucs_status_ptr_t operation);
