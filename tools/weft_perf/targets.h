/* The rows of a comparison: what to run, over which path, and the speed that Weft aims for. */
#ifndef WEFT_PERF_TARGETS_H
#define WEFT_PERF_TARGETS_H

#include "options.h"

/* An environment. Rows that share one run in the same pair of processes. */
typedef struct {
    const char *name;
    suite_t suite;
    const char *const *both;        /* settings for both libraries */
    const char *const *baseline[2]; /* if the second is set, the baseline gets the better of them */
} setup_t;

typedef enum {
    NO_TARGET,
    TIMES_BASELINE,
    TIMES_ROW_ABOVE, /* of Weft's own figure there */
    ABSOLUTE         /* in the test's unit */
} target_kind_t;

/* The goal is an upper limit for a time, and a lower one for a speed. */
typedef struct {
    const setup_t *setup;
    job_t job;
    target_kind_t kind;
    double goal;
} row_t;

text_t row_name(const row_t *row);

/* Fills `rows`, which has room for MAX_JOBS, with what the options ask for; returns how many. */
size_t targets_select(const options_t *options, row_t *rows);

#endif
