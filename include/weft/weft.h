/* What Weft offers beyond UCP. A program that must also run on UCX finds these with dlsym(). */
#ifndef WEFT_WEFT_H
#define WEFT_WEFT_H

#include <ucp/api/ucp.h>

BEGIN_C_DECLS

/* Weft's own version. ucp_get_version() gives the version of the UCP API that it implements. */
const char *weft_version(void);

/* The payload that a worker has sent, put or got, by one protocol over one transport.
 *
 * Over "sm", a message of more than 64 KiB is copied directly ("rndv_get", "rndv_put", "rndv_both")
 * or fed through the ring ("rndv_fed"), whichever the sender has found faster. It tries the other
 * now and then, so expect both. "rndv_copy" counts what could not be copied directly. */
typedef struct {
    const char *transport; /* "self", "sm", "tcp", "rc_verbs", "cuda_ipc" */
    const char *protocol;  /* "eager", "rndv_get", "rndv_put", "rndv_both", "rndv_fed", "rndv_copy",
                            * "rndv_relay", "stream", "put", "get", "atomic" */
    uint64_t messages;
    uint64_t bytes;
} weft_traffic_t;

/* Fills up to `capacity` entries, one for each counter that is not zero, and returns how many
 * there are. The side that started an operation counts it. The strings are never freed. */
size_t weft_worker_traffic(ucp_worker_h worker, weft_traffic_t *entries, size_t capacity);

/* What the worker's progress thread has done while the application made no call. */
typedef struct {
    int runs;         /* zero with WEFT_BACKGROUND=n */
    int takes_lock;   /* each call does, as the kernel denies membarrier */
    uint64_t turns;   /* times that it took the worker over and found work */
    uint64_t events;  /* counted as ucp_worker_progress() counts them */
    uint64_t busy_ns; /* the length of those turns */
} weft_background_t;

void weft_worker_background(ucp_worker_h worker, weft_background_t *background);

/* What a worker's connections over one network interface or RDMA port have done. */
typedef struct {
    const char *transport; /* "tcp", "rc_verbs" */
    char device[32];
    uint64_t opened; /* connections, whichever side made them */
    uint64_t lost;   /* times that a peer could no longer be reached this way */
    uint64_t bytes;  /* sent through them, but for RDMA */
    uint64_t resent; /* the part of that which had been sent before */
} weft_lane_t;

/* Fills up to `capacity` entries, one for each device that has had a connection, and returns how
 * many there are. */
size_t weft_worker_lanes(ucp_worker_h worker, weft_lane_t *entries, size_t capacity);

/* Describes every transport: its devices and capabilities, or why this context cannot use it. */
void weft_context_print_transports(ucp_context_h context, FILE *stream);

/* ucp_tag_send_nbx() and ucp_tag_recv_nbx(), but the buffer is not touched until the work that is
 * now on a CUDA stream is over, so the caller need not synchronize. `stream` is a cudaStream_t or a
 * CUstream of the thread's current context. Neither the call nor the stream waits for the transfer:
 * it moves as any other does, and its request says when it is complete.
 *
 * Later operations on the endpoint wait behind the send, and so keep their order. If the stream
 * fails, so does the endpoint. */
ucs_status_ptr_t weft_tag_send_after_nbx(ucp_ep_h ep, const void *buffer, size_t count,
                                         ucp_tag_t tag, const ucp_request_param_t *param,
                                         void *stream);

/* The receive is posted when the stream gets there. Those on one stream keep their order, but any
 * other that is posted meanwhile is matched first. */
ucs_status_ptr_t weft_tag_recv_after_nbx(ucp_worker_h worker, void *buffer, size_t count,
                                         ucp_tag_t tag, ucp_tag_t tag_mask,
                                         const ucp_request_param_t *param, void *stream);

END_C_DECLS

#endif
