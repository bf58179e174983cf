/* One socket takes a core at each end. So where there are cores to spare, a stripe lane has a
 * thread of its own, its porter. That only makes the system calls for one load of bytes after
 * another; the worker does all else. */
#pragma once

#include "uct/worker.h"

#include <sys/uio.h>

typedef struct tcp_porter tcp_porter_t;

enum {
    TCP_LOAD_PARTS = 2
};

/* How many more porters this process has room for. A peer on this host needs as many. */
unsigned tcp_porters_allowed(const uct_worker_t *worker, const uct_identity_t *peer);

/* Whether a lane that has connected gets one. */
bool tcp_porter_fits(const uct_worker_t *worker, const uct_identity_t *peer);

/* Null if there can be none. */
tcp_porter_t *tcp_porter_start(uct_worker_t *worker, int socket, bool sends);
void tcp_porter_stop(tcp_porter_t *porter);

/* It sends or receives all of the parts, and notifies the worker. With none, it waits for input. */
void tcp_porter_load(tcp_porter_t *porter, const struct iovec *parts, size_t count);

bool tcp_porter_is_busy(const tcp_porter_t *porter);

/* Takes the load back, waiting for no more than one system call. Returns how many bytes have moved.
 * `*error` is zero, an errno, or EPIPE at the end of the input. */
size_t tcp_porter_unload(tcp_porter_t *porter, int *error);
