#include "compare.h"

#include "display.h"
#include "fail.h"
#include "gpu.h"
#include "pair.h"
#include "targets.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define ROW_FORMAT "%-36s  %12s  %12s  %7s  %-15s %-7s %s\n"

typedef enum {
    OURS,
    BASELINE,
    TUNED_BASELINE,
    CONTENDER_COUNT
} contender_t;

/* One row on one contender: a figure from each pair of runs. */
typedef struct {
    double figures[MAX_PAIRS];
    text_t path;
    text_t error;
} series_t;

typedef struct {
    const options_t *options;
    library_t libraries[2]; /* OURS and BASELINE */
    bool has_targets;       /* they hold only for Weft beside UCX */
    row_t rows[MAX_JOBS];
    series_t series[MAX_JOBS][CONTENDER_COUNT];
    size_t row_count;
    unsigned met, missed, failed;
} comparison_t;

static int by_value(const void *left, const void *right)
{
    double a = *(const double *)left, b = *(const double *)right;
    return (a > b) - (a < b);
}

static double median(const double *values, unsigned count)
{
    double sorted[MAX_PAIRS];
    memcpy(sorted, values, count * sizeof(*values));
    qsort(sorted, count, sizeof(*sorted), by_value);
    return (sorted[(count - 1) / 2] + sorted[count / 2]) / 2;
}

/* Neighbours in time share the machine's mood, so divide first and take the median after. */
static double median_ratio(const series_t *over, const series_t *under, unsigned count)
{
    double ratios[MAX_PAIRS];
    for (unsigned i = 0; i < count; i++)
        ratios[i] = over->figures[i] / under->figures[i];
    return median(ratios, count);
}

static bool at_least_as_good(const job_t *job, double figure, double other)
{
    return job_higher_is_better(job) ? figure >= other : figure <= other;
}

static bool has_failed(const series_t *series)
{
    return series->error.text[0] != '\0';
}

/* The loader silently skips what it cannot use, so ask a process what it really got. */
static library_t probe_baseline(const options_t *options)
{
    const char *given = options->baseline_folder;
    char folder[PATH_MAX];
    if (!realpath(given, folder))
        fail("--compare %s: %s", given, strerror(errno));

    pair_t pair = {.options = options, .library_folder = given};
    if (!pair_start(&pair) || !pair_stop(&pair))
        fail("cannot run on the library in %s: %s", given, pair.leader.error.text);
    if (strcmp(pair.library.folder, folder) != 0)
        fail("--compare %s: no libucp.so.0 was loaded from there; give UCX's lib folder", given);
    return pair.library;
}

static void drop_gpu_rows_without_gpu(comparison_t *comparison)
{
    const char *reason = NULL;
    size_t kept = 0;
    for (size_t i = 0; i < comparison->row_count; i++) {
        bool needs_gpu = comparison->rows[i].setup->suite == SUITE_GPU;
        if (needs_gpu && !reason)
            reason = gpu_unavailable();
        if (!needs_gpu || !reason)
            comparison->rows[kept++] = comparison->rows[i];
    }
    if (reason && kept == 0)
        fail("%s", reason);
    if (reason)
        printf("Leaving out the GPU rows: %s\n", reason);
    comparison->row_count = kept;
}

/* Runs rows that share a set-up in one pair of processes. A row that has failed is not retried. */
static void run_rows(comparison_t *comparison, size_t first, size_t end, contender_t contender,
                     unsigned turn)
{
    const options_t *options = comparison->options;
    const setup_t *setup = comparison->rows[first].setup;
    pair_t pair = {.options = options, .settings = {setup->both}};
    if (contender != OURS) {
        pair.library_folder = options->baseline_folder;
        pair.settings[1] = setup->baseline[contender - BASELINE];
    }
    if (contender == TUNED_BASELINE && !pair.settings[1])
        return;

    display_stage(text_format("pair %u of %u, %s: %s ", turn + 1, options->pairs,
                              comparison->libraries[contender != OURS].name, setup->name));
    series_t *last = NULL;
    for (size_t i = first; i < end; i++) {
        const job_t *job = &comparison->rows[i].job;
        result_t result;
        if (has_failed(&comparison->series[i][contender]))
            continue;
        last = &comparison->series[i][contender];
        if (pair_run(&pair, job, &result)) {
            last->figures[turn] = job_figure(job, &result);
            last->path = result.path;
        } else {
            last->error = pair.leader.error;
        }
    }
    if (last && !pair_stop(&pair))
        last->error = pair.leader.error;
}

static contender_t better_baseline(const comparison_t *comparison, size_t index)
{
    const row_t *row = &comparison->rows[index];
    const series_t *plain = &comparison->series[index][BASELINE];
    const series_t *tuned = &comparison->series[index][TUNED_BASELINE];
    unsigned pairs = comparison->options->pairs;
    if (!row->setup->baseline[1] || has_failed(tuned))
        return BASELINE;
    if (has_failed(plain))
        return TUNED_BASELINE;
    return at_least_as_good(&row->job, median(plain->figures, pairs), median(tuned->figures, pairs))
               ? BASELINE
               : TUNED_BASELINE;
}

static text_t describe_target(const row_t *row)
{
    const char *relation = job_higher_is_better(&row->job) ? ">=" : "<=";
    if (row->kind == ABSOLUTE)
        return text_format("%s %s", relation, job_format_figure(&row->job, row->goal).text);
    return text_format("%s %gx%s", relation, row->goal,
                       row->kind == TIMES_ROW_ABOVE ? " above" : "");
}

static const char *judge(comparison_t *comparison, size_t index, const series_t *baseline)
{
    const row_t *row = &comparison->rows[index];
    const series_t *ours = &comparison->series[index][OURS];
    unsigned pairs = comparison->options->pairs;
    double achieved = median(ours->figures, pairs);
    if (row->kind != ABSOLUTE) {
        const series_t *reference =
            row->kind == TIMES_ROW_ABOVE ? &comparison->series[index - 1][OURS] : baseline;
        if (has_failed(reference))
            return "";
        achieved = median_ratio(ours, reference, pairs);
    }
    bool met = at_least_as_good(&row->job, achieved, row->goal);
    comparison->met += met;
    comparison->missed += !met;
    return met ? "met" : "MISSED";
}

static text_t describe_median(const job_t *job, const series_t *series, unsigned pairs)
{
    if (has_failed(series))
        return text_format("FAILED     ");
    return job_format_figure(job, median(series->figures, pairs));
}

static void print_row(comparison_t *comparison, size_t index)
{
    const row_t *row = &comparison->rows[index];
    const series_t *series = comparison->series[index];
    contender_t rival = better_baseline(comparison, index);
    unsigned pairs = comparison->options->pairs;

    text_t ratio = {0}, target = {0};
    const char *verdict = "";
    if (!has_failed(&series[OURS]) && !has_failed(&series[rival]))
        ratio = text_format("%#.3gx", median_ratio(&series[OURS], &series[rival], pairs));
    if (comparison->has_targets && row->kind != NO_TARGET) {
        target = describe_target(row);
        if (!has_failed(&series[OURS]))
            verdict = judge(comparison, index, &series[rival]);
    }
    text_t paths = text_format("%s | %s%s", series[OURS].path.text, series[rival].path.text,
                               rival == TUNED_BASELINE ? ", tuned" : "");
    printf(ROW_FORMAT, row_name(row).text, describe_median(&row->job, &series[OURS], pairs).text,
           describe_median(&row->job, &series[rival], pairs).text, ratio.text, target.text, verdict,
           paths.text);

    for (contender_t contender = OURS; contender < CONTENDER_COUNT; contender++)
        if (has_failed(&series[contender]))
            printf("    on %s%s: %s\n", comparison->libraries[contender != OURS].name,
                   contender == TUNED_BASELINE ? ", tuned" : "", series[contender].error.text);
    comparison->failed += has_failed(&series[OURS]) || has_failed(&series[rival]);
}

static void run_group(comparison_t *comparison, size_t first, size_t end)
{
    /* The order alternates, so that a drift in the machine's speed favours neither side. */
    for (unsigned turn = 0; turn < comparison->options->pairs; turn++)
        for (unsigned i = 0; i < CONTENDER_COUNT; i++)
            run_rows(comparison, first, end, turn % 2 ? CONTENDER_COUNT - 1 - i : i, turn);
    display_clear_progress();
    for (size_t i = first; i < end; i++)
        print_row(comparison, i);
}

static void print_heading(const comparison_t *comparison)
{
    const library_t *libraries = comparison->libraries;
    display_library(&libraries[OURS]);
    printf("beside ");
    display_library(&libraries[BASELINE]);
    printf("Medians of %u pair(s) of runs on cores %d and %d%s\n\n", comparison->options->pairs,
           comparison->options->cores[LEADER], comparison->options->cores[FOLLOWER],
           comparison->has_targets ? "" : "; targets apply only to Weft beside UCX");
    printf(ROW_FORMAT, "row", text_format("%s     ", libraries[OURS].name).text,
           text_format("%s     ", libraries[BASELINE].name).text, "ratio", "target", "", "paths");
}

bool compare_libraries(const options_t *options)
{
    comparison_t *comparison = allocate(1, sizeof(*comparison));
    comparison->options = options;
    comparison->row_count = targets_select(options, comparison->rows);
    if (comparison->row_count == 0)
        fail("no row's name contains '%s'; names are like 'sm tag_lat 8 B'", options->only);
    drop_gpu_rows_without_gpu(comparison);

    comparison->libraries[OURS] = library_loaded();
    comparison->libraries[BASELINE] = probe_baseline(options);
    comparison->has_targets = strcmp(comparison->libraries[OURS].name, "Weft") == 0 &&
                              strcmp(comparison->libraries[BASELINE].name, "UCX") == 0;
    print_heading(comparison);

    const row_t *rows = comparison->rows;
    for (size_t first = 0, end = 0; first < comparison->row_count; first = end) {
        while (end < comparison->row_count && rows[end].setup == rows[first].setup)
            end++;
        run_group(comparison, first, end);
    }
    printf("\n%u met, %u missed, %u failed\n", comparison->met, comparison->missed,
           comparison->failed);

    bool all_ran = comparison->failed == 0;
    free(comparison);
    return all_ran;
}
