#include "standing.h"

#include <stdlib.h>
#include <string.h>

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

static bool at_least_as_good(const job_t *job, double figure, double other)
{
    return job_higher_is_better(job) ? figure >= other : figure <= other;
}

/* Neighbours in time share the machine's mood, so divide first and take the median after. */
static double median_ratio(const series_t *over, const series_t *under, unsigned count)
{
    double ratios[MAX_PAIRS];
    for (unsigned i = 0; i < count; i++)
        ratios[i] = over->figures[i] / under->figures[i];
    return median(ratios, count);
}

double standing_median(const standing_t *standing, size_t contender)
{
    return median(standing->series[contender].figures, standing->pairs);
}

double standing_ratio(const standing_t *standing, const series_t *other)
{
    return median_ratio(&standing->series[OURS], other, standing->pairs);
}

size_t standing_best_rival(const standing_t *standing)
{
    const series_t *series = standing->series;
    size_t best = FIRST_RIVAL;
    for (size_t i = FIRST_RIVAL + 1; i < MAX_CONTENDERS; i++) {
        if (!series_is_sound(&series[best]))
            best = series[i].entered ? i : best;
        else if (series_is_sound(&series[i]) &&
                 !at_least_as_good(&standing->row.job,
                                   median_ratio(&series[best], &series[i], standing->pairs), 1))
            best = i;
    }
    return best;
}

verdict_t standing_verdict(const standing_t *standing)
{
    const row_t *row = &standing->row;
    if (row->kind == NO_TARGET || series_failed(&standing->series[OURS]))
        return UNJUDGED;

    double achieved = standing_median(standing, OURS);
    if (row->kind != ABSOLUTE) {
        const series_t *reference = row->kind == TIMES_ROW_ABOVE
                                        ? &standing[-1].series[OURS]
                                        : &standing->series[standing_best_rival(standing)];
        if (series_failed(reference))
            return UNJUDGED;
        achieved = standing_ratio(standing, reference);
    }
    return at_least_as_good(&row->job, achieved, row->goal) ? MET : MISSED;
}
