#include "runner.h"

#include "crew.h"
#include "library.h"
#include "watchdog.h"
#include "workloads.h"

#include <string.h>

/* Long enough to hide the cost of agreeing on a batch, short enough to keep to the budget. */
#define BATCH_SECONDS 0.05
/* After a rest, this share of the time to be measured goes first to refilling the caches. */
#define REWARM_SHARE 0.2
/* A passive follower allows a batch this many times its expected length, and the job's absence. */
#define SLOWNESS_ALLOWED 2

typedef enum {
    FILL,  /* give the outgoing buffers the contents of seed `argument` */
    RUN,   /* run `argument` rounds */
    CHECK, /* check the incoming buffers against seed `argument` */
    REST,  /* sleep until the next step */
    FINISH
} action_t;

typedef struct {
    uint64_t action;
    uint64_t argument;
    uint64_t absence_ms; /* for RUN with a passive follower; 0 has it poll after all */
} step_t;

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
        fail("%s runs on %s and this side on %s; both need the same library", channel->peer,
             text_printable(theirs).text, ours.name);
    watchdog_start(channel);
}

/* Kernels run only beside batches: they would slow the checks, and other pairs' turns. */
static void prepare(const bench_t *bench, step_t step)
{
    gpu_set_busy(step.action == RUN && job_keeps_gpu_busy(&bench->job, bench->role));
}

static bool may_stall(const bench_t *bench, step_t step)
{
    return step.action == RUN && job_is_passive(&bench->job);
}

/* Returns the seconds that the step took. */
static double perform(bench_t *bench, step_t step)
{
    if (step.action == REST) {
        watchdog_disarm();
        return 0;
    }
    watchdog_arm();
    /* Fresh messages get their contents, and their check, in the loop. */
    if (bench->job.flags & JOB_FRESH && step.action != RUN)
        return 0;
    /* The two directions carry different contents, so that an echo does not pass. */
    if (step.action == FILL)
        buffers_fill(&bench->out, 2 * step.argument + (bench->role == LEADER));
    bool from_leader = bench->role != LEADER || workloads[bench->job.test].flow == WITHIN_LEADER;
    if (step.action == CHECK)
        buffers_check(&bench->in, 2 * step.argument + from_leader);
    if (step.action != RUN)
        return 0;

    loop_fn *loop = workloads[bench->job.test].loop[bench->role];
    bench->absence = (double)ucs_min(step.absence_ms, MAX_ABSENCE_MS) / 1e3;
    double start = now();
    if (bench->crew)
        crew_run(bench->crew, step.argument);
    else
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

static uint64_t absence_ms(const leader_t *leader, uint64_t rounds)
{
    if (!leader->passive || leader->result.stalled)
        return 0;
    double expected_ms = (double)rounds * leader->round_seconds * 1e3;
    return leader->bench.job.absence_ms + (uint64_t)(SLOWNESS_ALLOWED * expected_ms);
}

/* The follower's answer says that it has finished the step before, and is starting this one. */
static double lead_step(leader_t *leader, action_t action, uint64_t argument)
{
    bench_t *bench = &leader->bench;
    step_t step = {action, argument, action == RUN ? absence_ms(leader, argument) : 0};
    leader->progress(&bench->job, leader->fraction);
    prepare(bench, step);
    channel_must_send(bench->channel, &step, sizeof(step));
    channel_must_receive(bench->channel, NULL, 0);
    double took = perform(bench, step);

    uint8_t stalled = false;
    if (may_stall(bench, step))
        channel_must_receive(bench->channel, &stalled, sizeof(stalled));
    leader->result.stalled |= stalled || bench->stalled;
    return took;
}

static void run_batch(leader_t *leader, double seconds, uint64_t most_rounds, tally_t *tally)
{
    if (leader->bench.job.test == OVERLAP)
        most_rounds = 1;
    /* Growth is capped: a few lucky rounds say little about the next million. */
    uint64_t rounds = ucs_min((uint64_t)(seconds / leader->round_seconds) + 1,
                              ucs_min(8 * leader->longest_batch, most_rounds));
    double took = lead_step(leader, RUN, rounds);
    tally->rounds += rounds;
    tally->seconds += took;
    leader->round_seconds = (took + 1e-9) / (double)rounds;
    if (rounds > leader->longest_batch)
        leader->longest_batch = rounds;
}

static tally_t run_for(leader_t *leader, double seconds)
{
    double batch = seconds < BATCH_SECONDS ? seconds : BATCH_SECONDS;
    tally_t tally = {0};
    while (tally.seconds < seconds - batch / 2 && !leader->result.stalled) {
        run_batch(leader, batch, UINT64_MAX, &tally);
        leader->fraction = tally.seconds / seconds;
    }
    return tally;
}

static tally_t run_messages(leader_t *leader, uint64_t messages)
{
    uint64_t rounds = divide_up(messages, leader->bench.window);
    tally_t tally = {0};
    while (tally.rounds < rounds && !leader->result.stalled) {
        run_batch(leader, BATCH_SECONDS, rounds - tally.rounds, &tally);
        leader->fraction = (double)tally.rounds / (double)rounds;
    }
    return tally;
}

/* One round of new contents: each of its messages must arrive, since no later one can cover up. */
static double run_checked_round(leader_t *leader)
{
    lead_step(leader, FILL, ++leader->seed);
    run_batch(leader, 0, 1, &(tally_t){0});
    double delivered = now();
    lead_step(leader, CHECK, leader->seed);
    return delivered;
}

void runner_open(leader_t *leader, channel_t *channel, const job_t *job, double warm_up_seconds)
{
    *leader = (leader_t){.progress = leader->progress, .longest_batch = 1, .round_seconds = 1};
    channel_must_send(channel, job, sizeof(*job));
    watchdog_arm();
    bench_open(&leader->bench, job, LEADER, channel);

    leader->result.first_delivery = run_checked_round(leader);
    if (job_is_passive(job)) {
        /* The first round has made the connection. A second shows how long one should take. */
        run_batch(leader, 0, 1, &(tally_t){0});
        leader->passive = true;
        run_checked_round(leader);
    }
    if (job->test != STARTUP) {
        run_messages(leader, job->warm_up);
        run_for(leader, warm_up_seconds);
        lead_step(leader, FILL, ++leader->seed);
    }
    lead_step(leader, REST, 0);
}

void runner_time(leader_t *leader, double seconds)
{
    const job_t *job = &leader->bench.job;
    if (leader->round_seconds < BATCH_SECONDS / 2) /* no cache holds a longer round's data */
        run_for(leader, seconds * REWARM_SHARE);
    leader->bench.waited = 0;
    tally_t tally = job->messages ? run_messages(leader, job->messages) : run_for(leader, seconds);
    lead_step(leader, REST, 0);

    result_t *result = &leader->result;
    result->messages = tally.rounds * leader->bench.window;
    result->elapsed = tally.seconds;
    result->waited = leader->bench.waited;
}

void runner_close(leader_t *leader)
{
    if (leader->result.messages) {
        lead_step(leader, CHECK, leader->seed);
        run_checked_round(leader);
    }
    lead_step(leader, FINISH, 0);
    leader->result.path = library_path_taken(leader->bench.worker, leader->bench.ep);
    if (leader->bench.job.test == BLOCKS_MEMCPY)
        leader->result.path = text_format("memcpy");
    close_job(&leader->bench);
}

static bool receive_job(channel_t *channel, job_t *job)
{
    channel_rest(channel);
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
        prepare(&bench, step);
        channel_must_send(channel, NULL, 0);
        perform(&bench, step);
        if (may_stall(&bench, step)) {
            channel_must_send(channel, &bench.stalled, sizeof(bench.stalled));
            /* Waiting in the library for the next step would tidy up after each batch. */
            channel_await(channel, channel->timeout, job->flags & JOB_COMPUTING);
        }
        if (step.action == REST)
            channel_rest(channel);
    } while (step.action != FINISH);
    close_job(&bench);
}

void runner_follow(channel_t *channel)
{
    job_t job;
    while (receive_job(channel, &job))
        follow_job(channel, &job);
}
