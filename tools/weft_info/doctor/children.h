/* Runs the library in child processes, so that a driver that hangs or crashes is a finding, and not
 * the end of the doctor. Children are siblings, as a job's ranks are. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum {
    CHILDREN_MAX = 2
};

typedef struct {
    char trouble[128]; /* what no child could tell itself, such as a crash; or empty */
    char log[8192];    /* what they wrote to stderr */
} outcome_t;

/* The children share `state`, which is copied back at the end. Returns whether `work` returned
 * true in all. When it fails in one, the rest are ended. */
bool run_children(unsigned count, bool (*work)(void *state, unsigned rank), void *state,
                  size_t size, uint64_t timeout_ns, outcome_t *outcome);

/* Cuts the next line off a log, and returns it without its sender, as in "error: ...". */
const char *next_message(char **log);
