/* What Weft offers beyond UCP. A program that must also run on UCX finds these with dlsym(). */
#ifndef WEFT_WEFT_H
#define WEFT_WEFT_H

#include <ucp/api/ucp.h>

BEGIN_C_DECLS

/* Weft's own version. ucp_get_version() gives the version of the UCP API that it implements. */
const char *weft_version(void);

/* The payload that a worker has sent, put or got, by one protocol over one transport. */
typedef struct {
    const char *transport; /* "self", "sm", "tcp", "cuda_ipc" */
    const char *protocol;  /* "eager", "rndv_get", "rndv_put", "rndv_both", "rndv_copy",
                            * "rndv_relay", "stream", "put", "get", "atomic" */
    uint64_t messages;
    uint64_t bytes;
} weft_traffic_t;

/* Fills up to `capacity` entries, one for each counter that is not zero, and returns how many
 * there are. The side that started an operation counts it. The strings are never freed. */
size_t weft_worker_traffic(ucp_worker_h worker, weft_traffic_t *entries, size_t capacity);

/* Describes every transport: its devices and capabilities, or why this context cannot use it. */
void weft_context_print_transports(ucp_context_h context, FILE *stream);

END_C_DECLS

#endif
