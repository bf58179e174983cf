/* The names that the protocol layer's parts know each other by. */
#pragma once

#include "ucs/log/assert.h"
#include "ucs/log/log.h"

#include <ucp/api/ucp.h>

typedef struct ucp_context ucp_context_t;
typedef struct ucp_worker ucp_worker_t;
typedef struct ucp_ep ucp_ep_t;
typedef struct ucp_peer ucp_peer_t;
typedef struct ucp_request ucp_request_t;
typedef struct ucp_transfer ucp_transfer_t;
typedef struct ucp_recv_desc ucp_message_t;

/* Host, CUDA and CUDA managed: the memory types that Weft can move. */
enum {
    UCP_MEMORY_TYPES = UCS_MEMORY_TYPE_CUDA_MANAGED + 1
};

/* Logs what is wrong with a call's arguments, and yields the status for it. */
#define ucp_invalid(...) (ucs_error(__VA_ARGS__), UCS_ERR_INVALID_PARAM)

/* A field of a parameter structure, or `otherwise` if the structure's mask does not name it. */
#define ucp_field(params, bit, field, otherwise)                                                   \
    ((params)->field_mask & (bit) ? (params)->field : (otherwise))
