/* The figures of one row of a comparison, and what follows from them. */
#ifndef WEFT_PERF_STANDING_H
#define WEFT_PERF_STANDING_H

#include "targets.h"

/* Contenders are numbered: our library on its defaults, and then the set-up's rivals. */
enum {
    OURS,
    FIRST_RIVAL,
    MAX_CONTENDERS = FIRST_RIVAL + MAX_RIVALS
};

/* One row on one contender: a figure from each pair of runs. */
typedef struct {
    bool entered;
    double figures[MAX_PAIRS];
    text_t path;
    text_t error;
} series_t;

typedef struct {
    row_t row;
    unsigned pairs;
    series_t series[MAX_CONTENDERS];
} standing_t;

typedef enum {
    UNJUDGED,
    MET,
    MISSED
} verdict_t;

static inline bool series_failed(const series_t *series)
{
    return series->error.text[0] != '\0';
}

static inline bool series_is_sound(const series_t *series)
{
    return series->entered && !series_failed(series);
}

double standing_median(const standing_t *standing, size_t contender);

/* Our figure over that of another series, which may belong to another row. */
double standing_ratio(const standing_t *standing, const series_t *other);

/* A rival that has failed is the best only if they all have. */
size_t standing_best_rival(const standing_t *standing);

/* For a target that refers to the row above, that row's standing must come before this one. */
verdict_t standing_verdict(const standing_t *standing);

#endif
