#include "targets.h"

#include "cores.h"

#include <stdlib.h>
#include <string.h>

static const char *const only_sm[] = {"UCX_TLS=sm,self", NULL};
static const char *const only_tcp[] = {"UCX_TLS=tcp,self", NULL};
static const char *const quiet_tcp[] = {"UCX_TLS=tcp,self", "UCX_LOG_LEVEL=error", NULL};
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

static const setup_t passive_sm = {"sm", SUITE_PASSIVE, .everyone = only_sm};
static const setup_t passive_tcp = {"tcp", SUITE_PASSIVE, only_tcp,
                                    .rivals = {[1] = {"tuned", tuned_tcp, 0}}};
static const setup_t blocks_sm = {"sm", SUITE_BLOCKS, .everyone = only_sm};
static const setup_t blocks_tcp = {"tcp", SUITE_BLOCKS, only_tcp,
                                   .rivals = {[1] = {"tuned", tuned_tcp, 0}}};
static const setup_t blocks_gpu = {"gpu", SUITE_GPU_BLOCKS, .everyone = NULL};

static const setup_t threads_sm = {"sm", SUITE_BURSTS, .everyone = only_sm};
static const setup_t bursts_sm = {"sm", SUITE_BURSTS, .everyone = only_sm};
static const setup_t bursts_tcp = {"tcp", SUITE_BURSTS, only_tcp,
                                   .rivals = {[1] = {"tuned", tuned_tcp, 0}}};

/* The target of an unpinned row holds on a host with this many cores. */
#define MANY_CORES 16

/* clang-format off */
static const setup_t links_sm = {"sm", SUITE_LINKS, .everyone = only_sm};
static const setup_t links_tcp = {"tcp", SUITE_LINKS, only_tcp,
    .rivals = {[1] = {"tuned", tuned_tcp, 0}}};
static const setup_t loopback = {"tcp-unpinned", SUITE_LINKS, only_tcp,
    .rivals = {[1] = {"tuned", tuned_tcp, 0}}, .unpinned = true};
static const setup_t gigabit = {"1G", SUITE_LINKS, only_tcp, .network = {1, {1000}}};
static const setup_t two_gigabits = {"1G+1G", SUITE_LINKS, only_tcp, .network = {2, {1000, 1000}}};
static const setup_t gigabit_and_slow = {"1G+50M", SUITE_LINKS, only_tcp,
    .network = {2, {1000, 50}}, .alone = true};
static const setup_t slow_and_gigabit = {"50M+1G", SUITE_LINKS, only_tcp,
    .network = {2, {50, 1000}}, .alone = true};
static const setup_t fast = {"max", SUITE_LINKS, only_tcp,
    .network = {1, {UNSHAPED}}, .alone = true};
static const setup_t slow_and_fast = {"50M+max", SUITE_LINKS, only_tcp,
    .network = {2, {50, UNSHAPED}}, .alone = true};
static const setup_t two_fast = {"max+max", SUITE_LINKS, quiet_tcp,
    .network = {2, {UNSHAPED, UNSHAPED}}};
/* clang-format on */

static const char *const eager[] = {"UCX_RNDV_THRESH=inf", NULL};
static const char *const rendezvous[] = {"UCX_RNDV_THRESH=0", NULL};
static const char *const by_get[] = {"UCX_RNDV_THRESH=0", "UCX_RNDV_SCHEME=get_zcopy", NULL};
static const char *const by_put[] = {"UCX_RNDV_THRESH=0", "UCX_RNDV_SCHEME=put_zcopy", NULL};
static const char *const by_copy[] = {"UCX_RNDV_THRESH=0", "UCX_RNDV_SCHEME=copy", NULL};

/* Beyond this, UCX_RNDV_THRESH has no say. */
#define EAGER_LIMIT (4 * MIB)
/* How much worse than its best rival Weft may be, when that rival is Weft. */
#define TOLERANCE            0.1
#define BACKGROUND_TOLERANCE 0.03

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

static const char *const no_background[] = {"WEFT_BACKGROUND=n", NULL};
static const setup_t sm_foreground = {"sm", SUITE_SM, only_sm,
                                      .rivals = {{.settings = no_background}}};
static const setup_t tcp_foreground = {"tcp", SUITE_TCP, only_tcp,
                                       .rivals = {{.settings = no_background}}};

static const setup_t *const beside_itself[][2] = {
    [FORCED_PROTOCOLS] = {&sm_protocols, &tcp_protocols},
    [NO_IDLE_PEERS] = {&sm, &plain_tcp},
    [NO_BACKGROUND] = {&sm_foreground, &tcp_foreground},
};

/* clang-format off */
static const row_t table[] = {
    {&sm,      {TAG_LAT,       .size = 8},                                   TIMES_BASELINE, 0.85},
    {&sm,      {TAG_LAT,       .size = KIB},                                 TIMES_BASELINE, 0.8},
    {&sm,      {TAG_LAT,       .size = 4 * KIB},                             TIMES_BASELINE, 0.95},
    {&sm,      {TAG_LAT,       .size = 8 * KIB},                             TIMES_BASELINE, 0.95},
    {&sm,      {TAG_LAT,       .size = 16 * KIB},                            TIMES_BASELINE, 0.95},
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

    {&passive_sm,  {FETCH_ADD,     .flags = JOB_PASSIVE, 8},                 ABSOLUTE, 200},
    {&passive_sm,  {OVERLAP,       .size = 64 * MIB},                        ABSOLUTE, 50},
    {&passive_sm,  {BLOCKS_GET,    .flags = JOB_PASSIVE, 512},               NO_STALL, 0},
    {&passive_sm,  {BLOCKS_PUT,    .flags = JOB_PASSIVE, 512},               NO_STALL, 0},
    {&passive_sm,  {BLOCKS_GET,    .flags = JOB_PASSIVE, 4 * KIB},           TIMES_BASELINE, 2},
    {&passive_sm,  {BLOCKS_PUT,    .flags = JOB_PASSIVE, 4 * KIB},           TIMES_BASELINE, 2},
    {&passive_sm,  {BLOCKS_GET,    .flags = JOB_PASSIVE, 32 * KIB},          NO_STALL, 0},
    {&passive_sm,  {BLOCKS_PUT,    .flags = JOB_PASSIVE, 32 * KIB},          NO_STALL, 0},
    {&passive_tcp, {FETCH_ADD,     .flags = JOB_PASSIVE, 8},                 ABSOLUTE, 200},
    {&passive_tcp, {OVERLAP,       .size = 64 * MIB},                        ABSOLUTE, 100},

    {&blocks_sm,   {BLOCKS_GET,    .size = 4 * KIB},                         TIMES_BASELINE, 2},
    {&blocks_sm,   {BLOCKS_PUT,    .size = 4 * KIB},                         TIMES_BASELINE, 2},
    {&blocks_sm,   {BLOCKS_MEMCPY, .size = 4 * KIB},                         NO_TARGET, 0},
    {&blocks_sm,   {BLOCKS_GET,    .size = 32 * KIB},                        TIMES_BASELINE, 1.4},
    {&blocks_sm,   {BLOCKS_PUT,    .size = 32 * KIB},                        TIMES_BASELINE, 1.4},
    {&blocks_sm,   {BLOCKS_MEMCPY, .size = 32 * KIB},                        NO_TARGET, 0},
    {&blocks_tcp,  {BLOCKS_GET,    .size = 4 * KIB},                         TIMES_BASELINE, 2},
    {&blocks_tcp,  {BLOCKS_GET,    .flags = JOB_PASSIVE, 4 * KIB},           TIMES_ROW_ABOVE, 0.6},
    {&blocks_tcp,  {BLOCKS_PUT,    .size = 4 * KIB},                         TIMES_BASELINE, 2},
    {&blocks_tcp,  {BLOCKS_PUT,    .flags = JOB_PASSIVE, 4 * KIB},           TIMES_ROW_ABOVE, 0.6},
    {&blocks_tcp,  {BLOCKS_GET,    .size = 32 * KIB},                        TIMES_BASELINE, 1.3},
    {&blocks_tcp,  {BLOCKS_GET,    .flags = JOB_PASSIVE, 32 * KIB},          TIMES_ROW_ABOVE, 0.6},
    {&blocks_tcp,  {BLOCKS_PUT,    .size = 32 * KIB},                        TIMES_BASELINE, 1.3},
    {&blocks_tcp,  {BLOCKS_PUT,    .flags = JOB_PASSIVE, 32 * KIB},          TIMES_ROW_ABOVE, 0.6},

    {&blocks_gpu,  {BLOCKS_GET,    .flags = JOB_PASSIVE, 4 * KIB, {CUDA, CUDA}},
                                                                             ABSOLUTE, 65},
    {&blocks_gpu,  {BLOCKS_GET,    .flags = JOB_PASSIVE, 32 * KIB, {CUDA, CUDA}},
                                                                             ABSOLUTE, 450},
    {&blocks_gpu,  {BLOCKS_GET,    .flags = JOB_PASSIVE | JOB_ORIGIN_BUSY, 32 * KIB, {CUDA, CUDA}},
                                                                             TIMES_ROW_ABOVE, 0.8},
    {&blocks_gpu,  {BLOCKS_GET,    .flags = JOB_PASSIVE | JOB_BOTH_BUSY, 32 * KIB, {CUDA, CUDA}},
                                                                             TIMES_ROW_ABOVE, 0.5},
    {&blocks_gpu,  {BLOCKS_PUT,    .flags = JOB_PASSIVE, 32 * KIB, {CUDA, CUDA}},
                                                                             ABSOLUTE, 450},
    {&blocks_gpu,  {BLOCKS_PUT,    .flags = JOB_PASSIVE | JOB_ORIGIN_BUSY, 32 * KIB, {CUDA, CUDA}},
                                                                             TIMES_ROW_ABOVE, 0.8},
    {&blocks_gpu,  {BLOCKS_PUT,    .flags = JOB_PASSIVE | JOB_BOTH_BUSY, 32 * KIB, {CUDA, CUDA}},
                                                                             TIMES_ROW_ABOVE, 0.5},
    {&blocks_gpu,  {TAG_BW,        .size = 64 * KIB, {CUDA, CUDA}},          NO_TARGET, 0},
    {&blocks_gpu,  {TAG_BW,        .flags = JOB_BOTH_BUSY, 64 * KIB, {CUDA, CUDA}},
                                                                             TIMES_ROW_ABOVE, 0.5},
    {&blocks_gpu,  {BLOCKS_GET,    .size = 32 * KIB, {HOST, CUDA}},          ABSOLUTE, 12},
    {&blocks_gpu,  {BLOCKS_PUT,    .size = 32 * KIB, {HOST, CUDA}},          ABSOLUTE, 12},
    {&blocks_gpu,  {BLOCKS_GET,    .size = 32 * KIB, {CUDA, HOST}},          ABSOLUTE, 12},
    {&blocks_gpu,  {BLOCKS_PUT,    .size = 32 * KIB, {CUDA, HOST}},          ABSOLUTE, 12},
    {&blocks_gpu,  {BLOCKS_GET,    .flags = JOB_PASSIVE, 32 * KIB, {HOST, CUDA}},
                                                                             ABSOLUTE, 8},
    {&blocks_gpu,  {BLOCKS_PUT,    .flags = JOB_PASSIVE, 32 * KIB, {HOST, CUDA}},
                                                                             ABSOLUTE, 8},
    {&blocks_gpu,  {BLOCKS_GET,    .flags = JOB_PASSIVE, 32 * KIB, {CUDA, HOST}},
                                                                             ABSOLUTE, 8},
    {&blocks_gpu,  {BLOCKS_PUT,    .flags = JOB_PASSIVE, 32 * KIB, {CUDA, HOST}},
                                                                             ABSOLUTE, 8},
    {&blocks_gpu,  {OVERLAP,       .size = 64 * MIB, {CUDA, CUDA}},          ABSOLUTE, 20},

    {&two_fast,         {PAUSE_DOWN,   .size = 8},                           ABSOLUTE, 250},
    {&two_fast,         {PAUSE_SILENT, .size = 8},                           ABSOLUTE, 250},
    {&gigabit,          {TAG_BW,       .size = 8 * MIB},                     NO_TARGET, 0},
    {&two_gigabits,     {TAG_BW,       .size = 8 * MIB},                     TIMES_ROW_ABOVE, 1.7},
    {&gigabit_and_slow, {TAG_BW,       .size = 8 * MIB},                     TIMES_ROW_ABOVE, 0.95},
    {&slow_and_gigabit, {TAG_BW,       .size = 8 * MIB},                     TIMES_ROW_ABOVE, 0.95},
    {&fast,             {TAG_BW,       .size = 8 * MIB},                     NO_TARGET, 0},
    {&slow_and_fast,    {TAG_BW,       .size = 8 * MIB},                     TIMES_ROW_ABOVE, 0.95},
    {&loopback,         {TAG_BW,       .size = 4 * MIB},                     ABSOLUTE, 11},
    {&links_sm,         {BEHIND,       .size = 256 * MIB},                   TIMES_BASELINE, 0.5},
    {&links_tcp,        {BEHIND,       .size = 256 * MIB},                   ABSOLUTE, 600},

    {&threads_sm,  {TAG_RATE,    .size = 8, .threads = 2},                   NO_TARGET, 0},
    {&threads_sm,  {TAG_RATE,    .size = 8, .threads = 4},                   TIMES_BASELINE, 2},
    {&threads_sm,  {TAG_RATE,    .size = 8, .threads = 8},                   TIMES_BASELINE, 3},
    {&bursts_sm,   {FLUSH_BURST, .size = 8},                                 TIMES_BASELINE, 1},
    {&bursts_sm,   {FLUSH_BURST, .size = 8, .window = 20000},                TIMES_BASELINE, 1},
    {&bursts_sm,   {FENCE_BURST, .size = 8},                                 NO_TARGET, 0},
    {&bursts_tcp,  {FLUSH_BURST, .size = 8},                                 TIMES_BASELINE, 1},
    {&bursts_tcp,  {FLUSH_BURST, .size = 8, .window = 20000},                TIMES_BASELINE, 1},
    /* Each of these fences costs UCX one of the target's naps, so there are fewer. */
    {&bursts_tcp,  {FENCE_BURST, .size = 8, .window = 200},                  NO_TARGET, 0},
};
/* clang-format on */

text_t row_name(const row_t *row)
{
    return text_format("%s %s", row->setup->name, job_name(&row->job).text);
}

bool row_has_rival(const row_t *row, size_t index, const options_t *options)
{
    /* The table sets a busy GPU beside an idle one, and memcpy is the same under any library. */
    bool busy_beside_idle = row->kind == TIMES_ROW_ABOVE && job_keeps_gpu_busy(&row->job, LEADER);
    if (options->rivalry == TARGETS_ALONE || row->setup->alone || busy_beside_idle ||
        row->job.test == BLOCKS_MEMCPY)
        return false;
    const rival_t *rival = &row->setup->rivals[index];
    return (index == 0 || rival->name) && (!rival->largest || row->job.size <= rival->largest);
}

bool row_needs_gpu(const row_t *row)
{
    return row->setup->suite == SUITE_GPU || row->setup->suite == SUITE_GPU_BLOCKS;
}

bool row_needs_network(const row_t *row)
{
    return row->setup->network.count;
}

bool row_is_bulky(const row_t *row)
{
    suite_t suite = row->setup->suite;
    return suite == SUITE_PASSIVE || suite == SUITE_BLOCKS || suite == SUITE_GPU_BLOCKS ||
           suite == SUITE_LINKS || job_is_burst(&row->job);
}

static bool lacks_cores(const row_t *row)
{
    return cores_count() < (row->setup->unpinned ? MANY_CORES : 2 * row->job.threads);
}

static bool passes_filter(const options_t *options, const row_t *row)
{
    return !options->only || strstr(row_name(row).text, options->only);
}

/* A row is wanted for its own sake, or because a wanted row's target refers to it. */
static bool is_wanted(const options_t *options, const row_t *row)
{
    bool wanted = passes_filter(options, row);
    if (row->kind != TIMES_ROW_ABOVE)
        while (++row < table + countof(table) && row->kind == TIMES_ROW_ABOVE)
            wanted |= passes_filter(options, row);
    return wanted;
}

static size_t select_from_table(const options_t *options, row_t *rows)
{
    size_t count = 0;
    for (const row_t *row = table; row < table + countof(table); row++) {
        if (options->suite != SUITE_ALL && options->suite != row->setup->suite)
            continue;
        if (!is_wanted(options, row))
            continue;
        rows[count] = *row;
        if (lacks_cores(row))
            rows[count].kind = NO_TARGET;
        /* -n, -w and --absence are the same in every job. */
        rows[count].job.absence_ms = options->jobs[0].absence_ms;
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
        if (known->kind != TIMES_ROW_ABOVE && known->kind != NO_TARGET && !lacks_cores(known) &&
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
        double tolerance = options->rivalry == NO_BACKGROUND ? BACKGROUND_TOLERANCE : TOLERANCE;
        double goal = job_higher_is_better(job) ? 1 - tolerance : 1 + tolerance;
        rows[count] = (row_t){setup, *job, TIMES_BASELINE, goal};
        bool has_rival = false;
        for (size_t i = 0; i < MAX_RIVALS; i++)
            has_rival |= row_has_rival(&rows[count], i, options);
        count += has_rival && passes_filter(options, &rows[count]);
    }
    return count;
}

size_t targets_select(const options_t *options, row_t *rows)
{
    if (is_beside_itself(options)) {
        const setup_t *const *setups = beside_itself[options->rivalry];
        size_t count = add_rows_beside_itself(options, setups[0], rows);
        return count + add_rows_beside_itself(options, setups[1], rows + count);
    }
    if (!options->jobs_chosen)
        return select_from_table(options, rows);

    size_t count = 0;
    for (size_t i = 0; i < options->job_count; i++) {
        rows[count] =
            row_for(&options->jobs[i], options->network.count ? SUITE_TCP : options->suite);
        if (options->network.count)
            rows[count].kind = NO_TARGET;
        count += passes_filter(options, &rows[count]);
    }
    return count;
}
