/* The rows of a comparison: what to run, over which path, and the speed that Weft aims for. */
#pragma once

#include "options.h"

#define MAX_ROWS   (2 * MAX_JOBS)
#define MAX_RIVALS 5

/* Settings are lists of NAME=value that end with NULL. */
typedef struct {
    const char *name;
    const char *const *settings;
    uint64_t largest; /* if not 0, it is left out for larger messages */
} rival_t;

/* An environment. Rows that share one run in the same processes. */
typedef struct {
    const char *name;
    suite_t suite;
    const char *const *everyone, *const *ours;
    rival_t rivals[MAX_RIVALS]; /* the best of them counts; each but the first has a name */
    network_t network;
    bool unpinned;
    bool alone; /* it has no rivals */
} setup_t;

typedef enum {
    NO_TARGET,
    TIMES_BASELINE,
    TIMES_ROW_ABOVE, /* of Weft's own figure, in the nearest row above that is of another kind */
    ABSOLUTE,        /* in the test's unit */
    NO_STALL
} target_kind_t;

/* The goal is an upper limit for a time, and a lower one for a speed. */
typedef struct {
    const setup_t *setup;
    job_t job;
    target_kind_t kind;
    double goal;
} row_t;

text_t row_name(const row_t *row);
bool row_has_rival(const row_t *row, size_t index, const options_t *options);
bool row_needs_gpu(const row_t *row);
bool row_needs_network(const row_t *row);

/* Whether its untimed rounds and checks take so long that all its pairs run in one context. */
bool row_is_bulky(const row_t *row);

/* Fills `rows`, which has room for MAX_ROWS, with what the options ask for; returns how many. */
size_t targets_select(const options_t *options, row_t *rows);
