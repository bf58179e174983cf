#include "standing.h"

#include <math.h>
#include <stdlib.h>

const char *const verdict_names[] = {[UNJUDGED] = "", [MET] = "met", [MISSED] = "MISSED"};

void standing_enter(standing_t *standing, size_t contender)
{
    standing->series[contender].entered = true;
    standing->series[contender].figures = allocate(standing->pairs, sizeof(double));
}

void standing_destroy(standing_t *standing)
{
    for (size_t i = 0; i < MAX_CONTENDERS; i++)
        free(standing->series[i].figures);
}

static int by_value(const void *left, const void *right)
{
    double a = *(const double *)left, b = *(const double *)right;
    return (a > b) - (a < b);
}

/* Of the figures in `over`, each divided by its partner in `under` if that is given. Neighbours in
 * time share the machine's mood, so the division comes before the median. */
static double median(const series_t *over, const series_t *under, unsigned count)
{
    if (!series_is_sound(over) || (under && !series_is_sound(under)))
        return NAN;
    double *values = allocate(count, sizeof(*values));
    bool finite = true;
    for (unsigned i = 0; i < count; i++) {
        values[i] = over->figures[i] / (under ? under->figures[i] : 1);
        finite &= isfinite(values[i]) != 0;
    }
    qsort(values, count, sizeof(*values), by_value);
    double middle = (values[(count - 1) / 2] + values[count / 2]) / 2;
    free(values);
    return finite ? middle : NAN;
}

static bool at_least_as_good(const standing_t *standing, double figure, double other)
{
    return standing->higher_is_better ? figure >= other : figure <= other;
}

const char *standing_relation(const standing_t *standing)
{
    return standing->higher_is_better ? ">=" : "<=";
}

double standing_median(const standing_t *standing, size_t contender)
{
    return median(&standing->series[contender], NULL, standing->pairs);
}

double standing_ratio(const standing_t *standing, const series_t *other)
{
    return median(&standing->series[OURS], other, standing->pairs);
}

size_t standing_best_rival(const standing_t *standing)
{
    const series_t *series = standing->series;
    size_t best = FIRST_RIVAL;
    for (size_t i = FIRST_RIVAL + 1; i < MAX_CONTENDERS; i++) {
        if (!series_is_sound(&series[best]))
            best =
                series[i].entered && (series_is_sound(&series[i]) || !series_stalled(&series[best]))
                    ? i
                    : best;
        else if (series_is_sound(&series[i]) &&
                 !at_least_as_good(standing, median(&series[best], &series[i], standing->pairs), 1))
            best = i;
    }
    return best;
}

const series_t *standing_above(const standing_t *standing)
{
    while (standing->row.kind == TIMES_ROW_ABOVE)
        standing--;
    return &standing->series[OURS];
}

verdict_t standing_verdict(const standing_t *standing)
{
    const row_t *row = &standing->row;
    const series_t *ours = &standing->series[OURS];
    const series_t *rival = &standing->series[standing_best_rival(standing)];
    if (row->kind != NO_TARGET && series_stalled(ours))
        return MISSED;
    if (series_is_sound(ours) &&
        (row->kind == NO_STALL || (row->kind == TIMES_BASELINE && series_stalled(rival))))
        return MET;

    double achieved = NAN;
    if (row->kind == ABSOLUTE)
        achieved = standing_median(standing, OURS);
    else if (row->kind == TIMES_BASELINE)
        achieved = standing_ratio(standing, rival);
    else if (row->kind == TIMES_ROW_ABOVE)
        achieved = standing_ratio(standing, standing_above(standing));
    if (isnan(achieved))
        return UNJUDGED;
    return at_least_as_good(standing, achieved, row->goal) ? MET : MISSED;
}
