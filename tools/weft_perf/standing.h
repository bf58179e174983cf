/* The figures of one row of a comparison, and what follows from them. The benchmark's rows are
 * judged here too, through weft_judge. */
#pragma once

#include "targets.h"

#include <string.h>

/* Contenders are numbered: our library on its defaults, and then the set-up's rivals. */
enum {
    OURS,
    FIRST_RIVAL,
    MAX_CONTENDERS = FIRST_RIVAL + MAX_RIVALS
};

/* One row on one contender: a figure from each pair of runs. */
typedef struct {
    bool entered;
    double *figures;
    text_t path;
    text_t error;
} series_t;

typedef struct {
    row_t row;
    bool higher_is_better;
    unsigned pairs;
    series_t series[MAX_CONTENDERS];
} standing_t;

typedef enum {
    UNJUDGED,
    MET,
    MISSED
} verdict_t;

extern const char *const verdict_names[];

/* A stall leaves no figures either, but it is a result. */
static inline bool series_stalled(const series_t *series)
{
    return strcmp(series->error.text, STALLS) == 0;
}

static inline bool series_failed(const series_t *series)
{
    return series->error.text[0] && !series_stalled(series);
}

static inline bool series_is_sound(const series_t *series)
{
    return series->entered && !series->error.text[0];
}

/* Gives the contender room for a figure from each pair. */
void standing_enter(standing_t *standing, size_t contender);
void standing_destroy(standing_t *standing);

/* NaN if the contender has no sound figures. */
double standing_median(const standing_t *standing, size_t contender);

/* Our figure over that of another series, which may belong to another row. NaN if either is not
 * sound, or the other has a figure of zero. */
double standing_ratio(const standing_t *standing, const series_t *other);

/* A rival that has failed is the best only if they all have. */
size_t standing_best_rival(const standing_t *standing);

/* ">=" or "<=": how a result must compare with its goal. */
const char *standing_relation(const standing_t *standing);

/* Our series in the row that a target of TIMES_ROW_ABOVE refers to, earlier in the same array. */
const series_t *standing_above(const standing_t *standing);

verdict_t standing_verdict(const standing_t *standing);
