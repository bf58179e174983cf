/* Streams: ordered bytes between two endpoints, with no message boundaries. */
#ifndef WEFT_UCP_STREAM_H
#define WEFT_UCP_STREAM_H

#include <ucp/api/ucp_request.h>

#include <sys/types.h>

BEGIN_C_DECLS

ucs_status_ptr_t ucp_stream_send_nbx(ucp_ep_h ep, const void *buffer, size_t count,
                                     const ucp_request_param_t *param);

typedef enum {
    UCP_STREAM_RECV_FLAG_WAITALL = UCS_BIT(0) /* complete only when the buffer is full */
} ucp_stream_recv_flags_t;

/* Sets `*length` if it finishes in the call. */
ucs_status_ptr_t ucp_stream_recv_nbx(ucp_ep_h ep, void *buffer, size_t count, size_t *length,
                                     const ucp_request_param_t *param);

/* Like ucp_request_check_status(), and sets `*length` once the receive has ended. */
ucs_status_t ucp_stream_recv_request_test(void *request, size_t *length);

/* Lends the next bytes where they lie, until they are released. NULL if there are none. */
ucs_status_ptr_t ucp_stream_recv_data_nb(ucp_ep_h ep, size_t *length);
void ucp_stream_data_release(ucp_ep_h ep, void *data);

typedef struct ucp_stream_poll_ep {
    ucp_ep_h ep;
    void *user_data; /* the endpoint's */
    unsigned flags;
    uint8_t reserved[16];
} ucp_stream_poll_ep_t;

/* Lists endpoints that have bytes waiting. Returns how many, or an error. */
ssize_t ucp_stream_worker_poll(ucp_worker_h worker, ucp_stream_poll_ep_t *poll_eps, size_t max_eps,
                               unsigned flags);

END_C_DECLS

#endif
