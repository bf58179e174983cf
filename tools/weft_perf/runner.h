/* Takes two processes through jobs in step. The leader decides; the follower does as it is told. */
#ifndef WEFT_PERF_RUNNER_H
#define WEFT_PERF_RUNNER_H

#include "channel.h"
#include "job.h"

/* How long a job is timed for when it gives no message count, in seconds. */
#define TIME_BUDGET 0.3

/* Called between steps with the share of the timed work that is done. */
typedef void progress_fn(const job_t *job, double fraction);

/* Both sides begin with this. It refuses a peer on the other library, and starts the watchdog. */
void runner_greet(channel_t *channel);

result_t runner_lead(channel_t *channel, const job_t *job, progress_fn *progress);

/* Follows jobs until the leader has no more. */
void runner_follow(channel_t *channel);

/* A job that ends the list. runner_receive_job() returns false for it, and validates any other. */
extern const job_t no_more_jobs;
bool runner_receive_job(channel_t *channel, job_t *job);

#endif
