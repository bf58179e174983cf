/* The descriptor server: a socket at which the service thread answers peers about our GPU memory.
 * It hands out the descriptors of pieces, and says whether mapped memory is still allocated.
 *
 * Descriptors are made on request and closed at once, since each would keep its memory from being
 * freed. Unlike pidfd_getfd(), this needs neither the right to trace us nor our PID namespace. */
#pragma once

#include "uct/cuda_ipc/span.h"

/* Lets its holder ask about one span, and no other. Anyone can list the names of sockets. */
typedef struct UCS_WIRE {
    uint64_t server; /* its name */
    uint64_t proof;
} uct_cuda_pass_t;

/* The server may be open only while it is held. A holder keeps the service thread running. */
void uct_cuda_fd_server_hold(void);
void uct_cuda_fd_server_release(void);

/* Opens the server on first need. If it cannot be opened, the pass is all zeros. */
uct_cuda_pass_t uct_cuda_fd_server_grant(const uct_cuda_span_t *span);

/* Zero while it is closed. Each opening has a new name, and honours no older pass. */
uint64_t uct_cuda_fd_server_name(void);
