/* One side's UCP objects and buffers. Each job gets new ones, so no row depends on another. */
#pragma once

#include "buffers.h"
#include "channel.h"
#include "fail.h"

#include "common/request.h"

#include <sched.h>

typedef struct {
    job_t job;
    role_t role;
    channel_t *channel;

    ucp_context_h context;
    ucp_worker_h worker;
    ucp_ep_h ep;

    struct crowd *crowd; /* the other side's idle peers, if the job has any */

    struct crew *crew; /* if the job has threads; each works on a copy of this structure */
    unsigned thread;   /* in such a copy, its number, which is part of its tags */
    bool yields;       /* it shares its core with another */

    size_t window;     /* of all the threads together, and in a copy that thread's own */
    buffers_t out, in; /* empty on a side that has no use for them */
    ucs_status_ptr_t *requests;

    /* For fresh buffers: the messages so far, by the role of their sender. */
    uint64_t sequence[2];

    /* For one-sided tests: this side's mapping, and the leader's way into the follower's. */
    ucp_mem_h mapping;
    ucp_rkey_h remote_key;
    uint64_t remote_base;

    /* For blocks: the incoming buffers in the order of posting, and the source of each. */
    uint32_t *order, *sources;

    /* For a passive follower, in this step: how long it may keep out of the library. */
    double absence;
    bool stalled; /* it was waited for all that time, or a broken link was */

    double waited; /* for tests that time waits: the sum of each round's longest */
} bench_t;

/* Both sides call these together. */
void bench_open(bench_t *bench, const job_t *job, role_t role, channel_t *channel);
void bench_close(bench_t *bench);

/* The leader ends a passive follower's absence. If it is late, the follower comes back to help. */
void bench_keep_away(bench_t *bench);
void bench_call_back(const bench_t *bench);

/* Shorthands that end the process on failure. */
ucp_context_h must_init(uint64_t features);
ucp_worker_h must_create_worker(ucp_context_h context);
ucp_ep_h must_create_ep(ucp_worker_h worker, const ucp_address_t *address);

/* Parameters that ask for nothing: no callback, and no hint of the memory type. */
extern const ucp_request_param_t no_parameters;

/* Waits for what a non-blocking call returned. The watchdog bounds the wait. */
static inline ucs_status_t bench_wait(const bench_t *bench, ucs_status_ptr_t request)
{
    if (!UCS_PTR_IS_PTR(request))
        return UCS_PTR_STATUS(request);

    ucp_worker_h worker = bench->worker;
    bool spins = !(bench->job.flags & JOB_SLEEP) && !bench->yields;
    ucs_status_t status;
    while ((status = ucp_request_check_status(request)) == UCS_INPROGRESS) {
        /* Progress may complete a request and still report no event, so look before sleeping. */
        if (ucp_worker_progress(worker) || spins ||
            ucp_request_check_status(request) != UCS_INPROGRESS)
            continue;
        if (bench->yields)
            sched_yield();
        else
            ucp_worker_wait(worker);
    }
    ucp_request_free(request);
    return status;
}

static inline void must_succeed(ucs_status_t status, const char *what)
{
    if (status != UCS_OK)
        fail("%s failed: %s", what, ucs_status_string(status));
}
