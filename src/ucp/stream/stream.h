/* Streams: the bytes sent on an endpoint, in order and without boundaries. */
#pragma once

#include "ucp/core/ep.h"

/* What arrives on an endpoint. */
typedef struct ucp_stream {
    ucp_ep_t *ep;
    ucs_list_t segments, receives;
    size_t available;
    ucp_allowance_t allowance;
    ucs_list_t ready_node; /* among those that ucp_stream_worker_poll() has yet to name */
} ucp_stream_t;

typedef struct ucp_stream_worker {
    ucs_list_t held;  /* segments that the application holds */
    ucs_list_t ready; /* streams with data for ucp_stream_worker_poll() */
} ucp_stream_worker_t;

extern const ucp_protocol_ops_t ucp_stream_ops;

void ucp_stream_arrived(uct_link_t *link, const uct_arrival_t *record);
void *ucp_stream_place(ucp_peer_t *peer, const uct_arrival_t *record);

void ucp_stream_asked(uct_link_t *link, const uct_arrival_t *record);
void ucp_stream_granted(uct_link_t *link, const uct_arrival_t *record);

/* Starts the writes that have credit by now, and grants the credit that the peer waits for. */
void ucp_stream_resume_writing(ucp_ep_t *ep);
void ucp_stream_resume_reading(ucp_ep_t *ep);

/* Ends a failed endpoint's receives. What has arrived can still be read until it is destroyed. */
void ucp_stream_abort(ucp_ep_t *ep);
void ucp_stream_destroy(ucp_ep_t *ep);

/* Returns whether the request is a read. One that has taken bytes runs to its end. */
bool ucp_stream_cancel(ucp_request_t *request);

/* Frees a list of segments. */
void ucp_stream_discard_data(ucs_list_t *segments);
