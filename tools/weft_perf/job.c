#include "job.h"

#include "fail.h"
#include "workloads.h"

#include <inttypes.h>

const char *const memory_names[MEMORY_COUNT] = {
    [HOST] = "host",
    [CUDA] = "cuda",
    [CUDA_MANAGED] = "cuda-managed",
    [CUDA_ASYNC] = "cuda-async",
    [CUDA_VMM] = "cuda-vmm",
    [CUDA_VMM_PRIVATE] = "cuda-vmm-private",
};

/* In the order of their bits. */
static const char *const flag_names[] = {"sleep",     "peer-errors", "beside-cuda", "passive",
                                         "computing", "origin-busy", "both-busy",   "fresh"};

static const struct {
    const char *name;
    double scale;
} units[] = {
    [NANOSECONDS] = {"ns", 1e9},         [MICROSECONDS] = {"us", 1e6},
    [MILLISECONDS] = {"ms", 1e3},        [GIGABYTES_A_SECOND] = {"GB/s", 1e-9},
    [MILLIONS_A_SECOND] = {"M/s", 1e-6},
};

static void check_limit(const char *what, uint64_t value, uint64_t limit)
{
    if (value > limit)
        fail("%s %" PRIu64 " is out of range: the most is %" PRIu64, what, value, limit);
}

void job_validate(const job_t *job)
{
    check_limit("test number", job->test, TEST_COUNT - 1);
    check_limit("flag word", job->flags, JOB_ALL_FLAGS);
    check_limit("message size", job->size, MAX_SIZE);
    check_limit("memory type", job->memory[LEADER], MEMORY_COUNT - 1);
    check_limit("memory type", job->memory[FOLLOWER], MEMORY_COUNT - 1);
    check_limit("window", job->window, MAX_WINDOW);
    check_limit("message count", job->messages, MAX_MESSAGES);
    check_limit("warm-up count", job->warm_up, MAX_MESSAGES);
    check_limit("idle peer count", job->idle_peers, MAX_IDLE_PEERS);
    check_limit("absence", job->absence_ms, MAX_ABSENCE_MS);
    check_limit("thread count", job->threads, MAX_THREADS);

    const workload_t *workload = &workloads[job->test];
    if (workload->window == 1 && job->window > 1)
        fail("-O does not apply to %s, which has one message in flight", workload->name);
    /* The target of a put or get has no request whose completion would wake it. */
    if (workload->one_sided && (job->flags & JOB_SLEEP))
        fail("-E sleep does not apply to %s", workload->name);
    if (job_is_passive(job) && !workload->one_sided && job->test != OVERLAP)
        fail("--target does not apply to %s, in which both sides take part", workload->name);
    if (job_is_passive(job) && job_is_burst(job))
        fail("--target does not apply to %s, whose target polls each millisecond", workload->name);
    if (job->flags & (JOB_ORIGIN_BUSY | JOB_BOTH_BUSY) && !job_uses_gpu(job))
        fail("--busy keeps a GPU busy, so it needs GPU memory; give -m");
    if ((job->test == FETCH_ADD || job->test == BLOCKS_MEMCPY) && job_uses_gpu(job))
        fail("%s takes only host memory", workload->name);
    if (job->test == FETCH_ADD && job->size != sizeof(uint64_t))
        fail("%s takes only the size 8", workload->name);
    if (job->flags & JOB_FRESH && !workload->can_be_fresh)
        fail("--fresh applies to the tag_ tests, not to %s", workload->name);
    if (job->flags & JOB_FRESH && job_uses_gpu(job))
        fail("--fresh takes only host memory");
    if (job->threads && job->test != TAG_RATE && job->test != TAG_BW)
        fail("--threads applies to tag_rate and tag_bw, not to %s", workload->name);
    /* One thread's progress may complete another's request just before that one goes to sleep. */
    if (job->threads && job->flags & JOB_SLEEP)
        fail("-E sleep does not apply with --threads");
    if (job->threads && job_uses_gpu(job))
        fail("--threads takes only host memory");
}

bool job_uses_gpu(const job_t *job)
{
    return job->memory[LEADER] != HOST || job->memory[FOLLOWER] != HOST ||
           job->flags & JOB_BESIDE_CUDA;
}

bool job_keeps_gpu_busy(const job_t *job, role_t role)
{
    return job->flags & JOB_BOTH_BUSY || (role == LEADER && job->flags & JOB_ORIGIN_BUSY);
}

bool job_is_passive(const job_t *job)
{
    return job->flags & (JOB_PASSIVE | JOB_COMPUTING) || job->test == OVERLAP;
}

bool job_breaks_links(const job_t *job)
{
    return job->test == PAUSE_DOWN || job->test == PAUSE_SILENT;
}

bool job_is_burst(const job_t *job)
{
    return job->test == FLUSH_BURST || job->test == FENCE_BURST;
}

uint64_t job_window(const job_t *job)
{
    if (job->window)
        return job->window;
    if (workloads[job->test].window)
        return workloads[job->test].window;
    if (job->size <= 64 * KIB)
        return 64;
    return job->size <= 4 * MIB ? 16 : 4;
}

text_t job_name(const job_t *job)
{
    text_t name = text_format("%s %s", workloads[job->test].name, text_size(job->size).text);
    if (job_uses_gpu(job))
        text_append(&name, " %s", memory_names[job->memory[LEADER]]);
    if (job->memory[LEADER] != job->memory[FOLLOWER])
        text_append(&name, ",%s", memory_names[job->memory[FOLLOWER]]);
    if (job->window)
        text_append(&name, " window %" PRIu64, job->window);
    for (size_t bit = 0; bit < countof(flag_names); bit++)
        if (job->flags & 1U << bit)
            text_append(&name, " %s", flag_names[bit]);
    if (job->idle_peers)
        text_append(&name, " idle %" PRIu64, job->idle_peers);
    if (job->threads)
        text_append(&name, " threads %" PRIu64, job->threads);
    return name;
}

bool unit_is_speed(const char *unit)
{
    return strstr(unit, "/s");
}

bool job_higher_is_better(const job_t *job)
{
    return unit_is_speed(job_unit(job));
}

double job_figure(const job_t *job, const result_t *result)
{
    unit_t unit = workloads[job->test].unit;
    double total = workloads[job->test].times_waits ? result->waited : result->elapsed;
    double seconds = total / (double)result->messages;
    if (workloads[job->test].flow == BOTH_WAYS && job->test != STARTUP && job->test != TAG_EXCHANGE)
        seconds /= 2;
    if (job_is_burst(job))
        seconds *= (double)job_window(job);
    if (!job_higher_is_better(job))
        return seconds * units[unit].scale;
    double amount = unit == GIGABYTES_A_SECOND ? (double)job->size : 1;
    return amount / seconds * units[unit].scale;
}

const char *job_unit(const job_t *job)
{
    return units[workloads[job->test].unit].name;
}

text_t job_format_figure(const job_t *job, double figure)
{
    int decimals = (figure < 1000) + (figure < 100) + (figure < 10) + (figure < 0.1);
    return text_format("%.*f %-4s", decimals, figure, job_unit(job));
}
