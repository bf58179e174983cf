/* Takes two processes through jobs in step. The leader decides; the follower does as it is told. */
#pragma once

#include "bench.h"

/* In seconds: how long a job warms up, and how long it is timed if it gives no message count. */
#define WARM_UP_SECONDS 0.05
#define TIME_BUDGET     0.3

/* Called between steps with the share of the timed work that is done. */
typedef void progress_fn(const job_t *job, double fraction);

typedef struct {
    bench_t bench;
    progress_fn *progress;
    double fraction;
    uint64_t seed;
    bool passive;           /* the follower now keeps out of the library during each batch */
    uint64_t longest_batch; /* in rounds */
    double round_seconds;   /* in the last batch */
    result_t result;        /* each call below fills in what it learns */
} leader_t;

/* Both sides begin with this. It refuses a peer on the other library, and starts the watchdog. */
void runner_greet(channel_t *channel);

/* A job is opened, timed any number of times, and closed. Both processes sleep between the calls,
 * so that other pairs can have the cores. Its data has been checked only once it is closed. */
void runner_open(leader_t *leader, channel_t *channel, const job_t *job, double warm_up_seconds);
void runner_time(leader_t *leader, double seconds);
void runner_close(leader_t *leader);

/* Follows jobs until the leader has no more. */
void runner_follow(channel_t *channel);

/* A job that ends the list. */
extern const job_t no_more_jobs;
