/* Two processes, each with a worker and an endpoint to the other. Workers learn each other's
 * addresses by some other means: a job has its launcher, and here a socket stands in for that. */
#pragma once

#include "example.h"

typedef struct {
    int rank; /* 0 in the parent, and 1 in the child */
    int socket;
    ucp_context_h context;
    ucp_worker_h worker;
    ucp_ep_h ep;
} pair_t;

/* Forks, and returns in both processes. */
pair_t pair_start(uint64_t features);

/* Returns when both processes have called it. Meanwhile it serves the other's operations. */
void pair_meet(const pair_t *pair);

/* Releases everything, and returns the exit status. */
int pair_finish(const pair_t *pair);
