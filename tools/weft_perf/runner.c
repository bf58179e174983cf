#include "runner.h"

#include "library.h"
#include "watchdog.h"
#include "workloads.h"

#include <string.h>

#define WARM_UP_SECONDS 0.05
/* Long enough to hide the cost of agreeing on a batch, short enough to keep to the budget. */
#define BATCH_SECONDS 0.05

typedef enum {
    FILL,  /* give the outgoing buffers the contents of seed `argument` */
    RUN,   /* run `argument` rounds */
    CHECK, /* check the incoming buffers against seed `argument` */
    FINISH
} action_t;

typedef struct {
    uint64_t action;
    uint64_t argument;
} step_t;

typedef struct {
    bench_t bench;
    progress_fn *progress;
    double fraction;
    uint64_t seed;
    uint64_t batch; /* rounds that take about BATCH_SECONDS */
} leader_t;

typedef struct {
    uint64_t rounds;
    double seconds;
} tally_t;

const job_t no_more_jobs = {.test = UINT32_MAX};

void runner_greet(channel_t *channel)
{
    library_t ours = library_loaded();
    char theirs[sizeof(ours.name) + 1] = {0};
    channel_must_send(channel, ours.name, sizeof(ours.name));
    channel_must_receive(channel, theirs, sizeof(ours.name));
    if (strcmp(ours.name, theirs) != 0)
        fail("%s runs on %s and this side on %s; both need the same library", channel->peer, theirs,
             ours.name);
    watchdog_start(channel);
}

/* Returns the seconds that the step took. */
static double perform(const bench_t *bench, step_t step)
{
    watchdog_arm();
    /* The two directions carry different contents, so that an echo does not pass. */
    if (step.action == FILL)
        buffers_fill(&bench->out, 2 * step.argument + (bench->role == LEADER));
    if (step.action == CHECK)
        buffers_check(&bench->in, 2 * step.argument + (bench->role != LEADER));
    if (step.action != RUN)
        return 0;

    loop_fn *loop = workloads[bench->job.test].loop[bench->role];
    double start = now();
    loop(bench, step.argument);
    return now() - start;
}

static void close_job(bench_t *bench)
{
    bench_close(bench);
    /* Neither side may leave while the other's watchdog would take that for a crash. */
    watchdog_disarm();
    channel_barrier(bench->channel);
}

/* The follower's answer says that it has finished the step before, and is starting this one. */
static double lead_step(leader_t *leader, action_t action, uint64_t argument)
{
    step_t step = {action, argument};
    leader->progress(&leader->bench.job, leader->fraction);
    channel_must_send(leader->bench.channel, &step, sizeof(step));
    channel_must_receive(leader->bench.channel, NULL, 0);
    return perform(&leader->bench, step);
}

/* Runs up to a batch of rounds, and sizes the next batch from how long they took. */
static void run_batch(leader_t *leader, uint64_t most_rounds, tally_t *tally)
{
    uint64_t rounds = smaller(leader->batch, most_rounds);
    double seconds = lead_step(leader, RUN, rounds);
    tally->rounds += rounds;
    tally->seconds += seconds;

    /* Growth is capped: a few lucky rounds say little about the next million. */
    double fitting = (double)rounds * BATCH_SECONDS / (seconds + 1e-9);
    leader->batch = smaller((uint64_t)fitting + 1, 8 * rounds);
}

/* One round of new contents: each of its messages must arrive, since no later one can cover up. */
static double run_checked_round(leader_t *leader)
{
    lead_step(leader, FILL, ++leader->seed);
    lead_step(leader, RUN, 1);
    double delivered = now();
    lead_step(leader, CHECK, leader->seed);
    return delivered;
}

static void warm_up(leader_t *leader)
{
    uint64_t rounds = divide_up(leader->bench.job.warm_up, leader->bench.window);
    tally_t tally = {0};
    while (tally.seconds < WARM_UP_SECONDS || tally.rounds < rounds)
        run_batch(leader, UINT64_MAX, &tally);
}

static tally_t measure(leader_t *leader)
{
    uint64_t rounds = divide_up(leader->bench.job.messages, leader->bench.window);
    tally_t tally = {0};
    lead_step(leader, FILL, ++leader->seed);
    while (rounds ? tally.rounds < rounds : tally.seconds < TIME_BUDGET) {
        run_batch(leader, rounds ? rounds - tally.rounds : UINT64_MAX, &tally);
        leader->fraction =
            rounds ? (double)tally.rounds / (double)rounds : tally.seconds / TIME_BUDGET;
    }
    lead_step(leader, CHECK, leader->seed);
    return tally;
}

result_t runner_lead(channel_t *channel, const job_t *job, progress_fn *progress)
{
    leader_t leader = {.progress = progress, .batch = 1};
    channel_must_send(channel, job, sizeof(*job));
    watchdog_arm();
    bench_open(&leader.bench, job, LEADER, channel);

    result_t result = {.first_delivery = run_checked_round(&leader)};
    if (job->test != STARTUP) {
        warm_up(&leader);
        tally_t tally = measure(&leader);
        run_checked_round(&leader);
        result.messages = tally.rounds * leader.bench.window;
        result.seconds = tally.seconds / (double)result.messages;
        if (workloads[job->test].flow == BOTH_WAYS)
            result.seconds /= 2;
    }
    lead_step(&leader, FINISH, 0);
    result.path = library_path_taken(leader.bench.worker, leader.bench.ep);
    close_job(&leader.bench);
    return result;
}

bool runner_receive_job(channel_t *channel, job_t *job)
{
    channel_must_receive(channel, job, sizeof(*job));
    if (job->test == no_more_jobs.test)
        return false;
    job_validate(job);
    return true;
}

static void follow_job(channel_t *channel, const job_t *job)
{
    bench_t bench;
    watchdog_arm();
    bench_open(&bench, job, FOLLOWER, channel);
    step_t step;
    do {
        channel_must_receive(channel, &step, sizeof(step));
        if (step.action > FINISH || (step.action == RUN && step.argument == 0))
            fail("%s asked for an impossible step", channel->peer);
        channel_must_send(channel, NULL, 0);
        perform(&bench, step);
    } while (step.action != FINISH);
    close_job(&bench);
}

void runner_follow(channel_t *channel)
{
    job_t job;
    while (runner_receive_job(channel, &job))
        follow_job(channel, &job);
}
