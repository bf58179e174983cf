#include "targets.h"

#include <stdlib.h>
#include <string.h>

static const char *const only_sm[] = {"UCX_TLS=sm,self", NULL};
static const char *const only_tcp[] = {"UCX_TLS=tcp,self", NULL};
static const char *const staged_tcp[] = {"UCX_TLS=tcp,cuda_copy,self", NULL};
static const char *const tuned_tcp[] = {"UCX_TCP_TX_SEG_SIZE=1M", "UCX_TCP_RX_SEG_SIZE=1M",
                                        "UCX_RNDV_THRESH=256k", "UCX_RNDV_SCHEME=put_zcopy", NULL};
/* Spares UCX the 0.4 s that it takes to hook libc. */
static const char *const no_hooks[] = {"UCX_MEM_EVENTS=no", NULL};

static const char *const without_cma[] = {"UCX_TLS=^cma", NULL};

static const setup_t sm = {"sm", SUITE_SM, .everyone = only_sm};
static const setup_t local = {"local", SUITE_SM, .everyone = NULL};
static const setup_t launch = {"local", SUITE_SM, .rivals = {{.settings = no_hooks}}};
static const setup_t no_cma = {"no-cma", SUITE_NO_CMA, .everyone = only_sm, .ours = without_cma};
static const setup_t tcp = {"tcp", SUITE_TCP, only_tcp, .rivals = {[1] = {"tuned", tuned_tcp, 0}}};
static const setup_t gpu = {"gpu", SUITE_GPU, .everyone = NULL};
static const setup_t gpu_tcp = {"gpu-tcp", SUITE_GPU, staged_tcp,
                                .rivals = {[1] = {"tuned", tuned_tcp, 0}}};

static const char *const eager[] = {"UCX_RNDV_THRESH=inf", NULL};
static const char *const rendezvous[] = {"UCX_RNDV_THRESH=0", NULL};
static const char *const by_get[] = {"UCX_RNDV_THRESH=0", "UCX_RNDV_SCHEME=get_zcopy", NULL};
static const char *const by_put[] = {"UCX_RNDV_THRESH=0", "UCX_RNDV_SCHEME=put_zcopy", NULL};
static const char *const by_copy[] = {"UCX_RNDV_THRESH=0", "UCX_RNDV_SCHEME=copy", NULL};

/* Beyond this, UCX_RNDV_THRESH has no say. */
#define EAGER_LIMIT (4 * MIB)
/* How much worse than its best rival Weft may be, when that rival is Weft. */
#define TOLERANCE 0.1

static const setup_t sm_protocols = {"sm", SUITE_SM, only_sm,
                                     .rivals = {{"eager", eager, EAGER_LIMIT},
                                                {"rendezvous", rendezvous, EAGER_LIMIT},
                                                {"get_zcopy", by_get, 0},
                                                {"put_zcopy", by_put, 0},
                                                {"copy", by_copy, 0}}};
static const setup_t tcp_protocols = {
    "tcp", SUITE_TCP, only_tcp,
    .rivals = {{"eager", eager, EAGER_LIMIT}, {"rendezvous", rendezvous, EAGER_LIMIT}}};
static const setup_t plain_tcp = {"tcp", SUITE_TCP, .everyone = only_tcp};

/* clang-format off */
static const row_t table[] = {
    {&sm,      {TAG_LAT,       .size = 8},                                   TIMES_BASELINE, 0.85},
    {&sm,      {TAG_LAT,       .size = KIB},                                 TIMES_BASELINE, 0.8},
    {&sm,      {TAG_LAT,       .size = 64 * KIB},                            TIMES_BASELINE, 0.9},
    {&sm,      {TAG_RATE,      .size = 8},                                   TIMES_BASELINE, 1.5},
    {&sm,      {TAG_BW,        .size = 64 * KIB},                            TIMES_BASELINE, 1.3},
    {&sm,      {TAG_BW,        .size = MIB},                                 TIMES_BASELINE, 1.7},
    {&sm,      {TAG_BW,        .size = 64 * MIB},                            TIMES_BASELINE, 1.7},
    {&sm,      {PUT_BW,        .size = MIB},                                 TIMES_BASELINE, 1},
    {&sm,      {TAG_LAT,       .size = 8, .flags = JOB_SLEEP},               TIMES_BASELINE, 1},
    {&sm,      {QUEUE_FULL,    .size = 8},                                   TIMES_BASELINE, 0.7},
    {&sm,      {QUEUE_PARTIAL, .size = 8},                                   TIMES_BASELINE, 0.01},
    {&local,   {TAG_LAT,       .size = 8, .flags = JOB_PEER_ERRORS},         TIMES_BASELINE, 0.06},
    {&launch,  {STARTUP,       .size = 8},                                   TIMES_BASELINE, 0.5},

    {&tcp,     {TAG_LAT,       .size = 8},                                   TIMES_BASELINE, 0.85},
    {&tcp,     {TAG_LAT,       .size = 64 * KIB},                            TIMES_BASELINE, 0.9},
    {&tcp,     {TAG_RATE,      .size = 8},                                   TIMES_BASELINE, 5},
    {&tcp,     {TAG_BW,        .size = 64 * KIB},                            TIMES_BASELINE, 1.3},
    {&tcp,     {TAG_BW,        .size = MIB},                                 TIMES_BASELINE, 0.95},
    {&tcp,     {TAG_BW,        .size = 64 * MIB},                            TIMES_BASELINE, 0.95},

    {&no_cma,  {TAG_BW,        .size = MIB},                                 TIMES_BASELINE, 1.4},
    {&no_cma,  {TAG_BW,        .size = 64 * MIB},                            TIMES_BASELINE, 1.4},

    {&gpu,     {TAG_LAT,       .size = 8, {CUDA, CUDA}},                     TIMES_BASELINE, 0.13},
    {&gpu,     {TAG_LAT,       .size = 4 * KIB, {CUDA, CUDA}},               TIMES_BASELINE, 0.13},
    {&gpu,     {TAG_LAT,       .size = 64 * KIB, {CUDA, CUDA}},              TIMES_BASELINE, 0.13},
    {&gpu,     {TAG_LAT,       .size = MIB, {CUDA, CUDA}},                   TIMES_BASELINE, 0.13},
    {&gpu,     {TAG_LAT,       .size = 16 * MIB, {CUDA, CUDA}},              TIMES_BASELINE, 0.18},
    {&gpu,     {TAG_LAT,       .flags = JOB_SLEEP, MIB, {CUDA, CUDA}},       TIMES_BASELINE, 0.25},
    {&gpu,     {TAG_RATE,      .size = 8, {CUDA, CUDA}},                     TIMES_BASELINE, 15},
    {&gpu,     {TAG_BW,        .size = 64 * KIB, {CUDA, CUDA}},              TIMES_BASELINE, 10},
    {&gpu,     {TAG_BW,        .size = MIB, {CUDA, CUDA}},                   TIMES_BASELINE, 2.5},
    {&gpu,     {TAG_BW,        .size = 64 * MIB, {CUDA, CUDA}},              TIMES_BASELINE, 0.97},
    {&gpu,     {PUT_BW,        .size = 64 * MIB, {CUDA, CUDA}},              TIMES_BASELINE, 0.97},
    {&gpu,     {TAG_BW,        .size = 256 * MIB, {CUDA_VMM, CUDA_VMM}},     ABSOLUTE, 1000},
    {&gpu,     {TAG_BW,        .size = 256 * MIB, {CUDA_VMM_PRIVATE, CUDA_VMM_PRIVATE}},
                                                                             ABSOLUTE, 300},
    {&gpu,     {TAG_BW,        .size = 256 * MIB, {CUDA_ASYNC, CUDA_ASYNC}}, ABSOLUTE, 300},
    {&gpu,     {TAG_LAT,       .size = 8, {HOST, CUDA}},                     TIMES_BASELINE, 1},
    {&gpu,     {TAG_LAT,       .size = 8, {CUDA, HOST}},                     TIMES_BASELINE, 1},
    {&gpu,     {TAG_BW,        .size = 64 * MIB, {HOST, CUDA}},              TIMES_BASELINE, 1.2},
    {&gpu,     {TAG_BW,        .size = 64 * MIB, {CUDA, HOST}},              TIMES_BASELINE, 1.2},
    {&gpu,     {TAG_LAT,       .size = 8, .flags = JOB_BESIDE_CUDA},         TIMES_BASELINE, 1.1},
    {&gpu_tcp, {TAG_BW,        .size = 16 * MIB},                            NO_TARGET, 0},
    {&gpu_tcp, {TAG_BW,        .size = 16 * MIB, {CUDA, CUDA}},              TIMES_ROW_ABOVE, 0.8},
};
/* clang-format on */

text_t row_name(const row_t *row)
{
    return text_format("%s %s", row->setup->name, job_name(&row->job).text);
}

bool row_has_rival(const row_t *row, size_t index)
{
    const rival_t *rival = &row->setup->rivals[index];
    return (index == 0 || rival->name) && (!rival->largest || row->job.size <= rival->largest);
}

static bool passes_filter(const options_t *options, const row_t *row)
{
    return !options->only || strstr(row_name(row).text, options->only);
}

static size_t select_from_table(const options_t *options, row_t *rows)
{
    size_t count = 0;
    for (const row_t *row = table; row < table + countof(table); row++) {
        bool next_needs_it = row + 1 < table + countof(table) && row[1].kind == TIMES_ROW_ABOVE &&
                             passes_filter(options, &row[1]);
        if (options->suite != SUITE_ALL && options->suite != row->setup->suite)
            continue;
        if (!passes_filter(options, row) && !next_needs_it)
            continue;
        rows[count] = *row;
        /* -n and -w are the same in every job. */
        rows[count].job.messages = options->jobs[0].messages;
        rows[count++].job.warm_up = options->jobs[0].warm_up;
    }
    return count;
}

static const setup_t *setup_for(const job_t *job, suite_t suite)
{
    if (suite == SUITE_TCP)
        return job_uses_gpu(job) ? &gpu_tcp : &tcp;
    if (suite == SUITE_NO_CMA)
        return &no_cma;
    if (job_uses_gpu(job))
        return &gpu;
    if (job->test == STARTUP)
        return &launch;
    bool caller_chose_path = suite != SUITE_SM && getenv("UCX_TLS");
    return caller_chose_path || (job->flags & JOB_PEER_ERRORS) ? &local : &sm;
}

/* A job from the command line has a target if the table has the same row. */
static row_t row_for(const job_t *job, suite_t suite)
{
    row_t row = {.setup = setup_for(job, suite), .job = *job};
    for (const row_t *known = table; known < table + countof(table); known++) {
        if (known->kind != TIMES_ROW_ABOVE &&
            strcmp(row_name(known).text, row_name(&row).text) == 0) {
            row.kind = known->kind;
            row.goal = known->goal;
        }
    }
    return row;
}

static size_t add_rows_beside_itself(const options_t *options, const setup_t *setup, row_t *rows)
{
    if (options->suite != SUITE_ALL && options->suite != setup->suite)
        return 0;
    size_t count = 0;
    for (const job_t *job = options->jobs; job < options->jobs + options->job_count; job++) {
        double goal = job_higher_is_better(job) ? 1 - TOLERANCE : 1 + TOLERANCE;
        rows[count] = (row_t){setup, *job, TIMES_BASELINE, goal};
        bool has_rival = false;
        for (size_t i = 0; i < MAX_RIVALS; i++)
            has_rival |= row_has_rival(&rows[count], i);
        count += has_rival && passes_filter(options, &rows[count]);
    }
    return count;
}

size_t targets_select(const options_t *options, row_t *rows)
{
    if (options->rivalry != OTHER_LIBRARY) {
        bool forced = options->rivalry == FORCED_PROTOCOLS;
        size_t count = add_rows_beside_itself(options, forced ? &sm_protocols : &sm, rows);
        return count +
               add_rows_beside_itself(options, forced ? &tcp_protocols : &plain_tcp, rows + count);
    }
    if (!options->jobs_chosen)
        return select_from_table(options, rows);

    size_t count = 0;
    for (size_t i = 0; i < options->job_count; i++) {
        rows[count] = row_for(&options->jobs[i], options->suite);
        count += passes_filter(options, &rows[count]);
    }
    return count;
}
