/* Runs a row on all its contenders. Each has a pair of processes, and they take turns on the two
 * cores every few milliseconds: a machine's speed drifts, and on a virtual one it jumps. */
#pragma once

#include "pair.h"
#include "standing.h"

typedef struct {
    const options_t *options;
    pair_t pairs[MAX_CONTENDERS];
} contest_t;

/* The processes start when they are first needed. */
void contest_prepare(contest_t *contest, const options_t *options, const setup_t *setup);

/* Measures the figures from `first` to before `end`, all in one new context for each contender.
 * A contender that has failed on this row is not tried again. */
void contest_run(contest_t *contest, standing_t *standing, unsigned first, unsigned end);

/* Ends the processes. Any that does not exit cleanly fails the row that ran last. */
void contest_stop(contest_t *contest, standing_t *last);
