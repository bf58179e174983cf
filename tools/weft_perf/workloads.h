/* The tests, and the loops that are timed. */
#pragma once

#include "bench.h"

typedef enum {
    NANOSECONDS,
    MICROSECONDS,
    MILLISECONDS,
    GIGABYTES_A_SECOND,
    MILLIONS_A_SECOND
} unit_t;

typedef enum {
    TO_FOLLOWER,
    TO_LEADER,
    BOTH_WAYS,
    WITHIN_LEADER
} flow_t;

/* A round is one round trip, or one window with its acknowledgement. */
typedef void loop_fn(bench_t *bench, uint64_t rounds);

typedef struct {
    const char *name;
    const char *summary;
    loop_fn *loop[2]; /* by role */
    unit_t unit;
    flow_t flow;
    uint64_t default_size;
    uint64_t window; /* 0: by size */
    bool one_sided;
    bool can_be_fresh;
    bool scattered;   /* messages go between shuffled places */
    bool times_waits; /* the figure is the longest wait in a round, not the round's time */
} workload_t;

extern const workload_t workloads[TEST_COUNT];
