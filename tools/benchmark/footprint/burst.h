/* What a burst of small operations costs in memory, while it lasts and afterwards. */
#pragma once

#include "team.h"

/* The bytes that a process has gained since before the burst. */
typedef struct {
    int64_t absent; /* all is posted, and the other side has made no call */
    int64_t polled; /* the other side has taken in what it can, with nothing of its own posted */
    int64_t kept;   /* all is complete and freed, and both have gone on calling progress */
} growth_t;

typedef struct {
    growth_t sender, receiver;
} burst_t;

/* One side posts `count` operations of 8 bytes, each with a tag of its own, and holds their
 * requests. Only then does the other side match them. Both go on for `linger` seconds more. */
burst_t burst_of_sends(size_t count, double linger);
burst_t burst_of_receives(size_t count, double linger);

/* What ucp_context_query() says. */
size_t request_size(void);
