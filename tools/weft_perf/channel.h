/* The socket on which two of our processes agree what to do. It carries no measured data. */
#pragma once

#include "util.h"

#include <stdbool.h>
#include <ucp/api/ucp.h>

typedef struct {
    int fd;
    const char *peer;    /* how errors name the other end */
    double timeout;      /* seconds, for each call */
    bool local;          /* both ends die with the process that started them */
    ucp_worker_h worker; /* if set, progressed while waiting: the peer may depend on it */
    text_t error;        /* why the last call returned false */
} channel_t;

/* Both ends know the length of each message; any other length is an error. */
bool channel_send(channel_t *channel, const void *message, size_t length);
bool channel_receive(channel_t *channel, void *message, size_t length);

/* The same, for a process that cannot go on without its peer. */
void channel_must_send(channel_t *channel, const void *message, size_t length);
void channel_must_receive(channel_t *channel, void *message, size_t length);

/* For data whose length only the sender knows. The caller frees what it receives. */
void channel_must_send_blob(channel_t *channel, const void *blob, uint64_t length);
void *channel_must_receive_blob(channel_t *channel);

/* Sleeps until there is something to receive, with no time limit, if the channel is local. */
void channel_rest(const channel_t *channel);

/* Whether there is something to receive within that time. The worker is left alone. */
bool channel_await(const channel_t *channel, double seconds, bool spin);

/* Returns when both ends have called it. */
void channel_barrier(channel_t *channel);

/* Makes the peer's next receive fail with `reason`. */
void channel_send_failure(channel_t *channel, const text_t *reason);

/* After a hang-up, sets `error` from the reason that the peer left, if it left one. */
void channel_explain_hangup(channel_t *channel);
