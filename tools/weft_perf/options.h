/* The command line. */
#pragma once

#include "job.h"
#include "network.h"

#define MAX_JOBS  512
#define MAX_PAIRS 99

typedef enum {
    RUN_LOCAL,
    RUN_COMPARISON,
    RUN_SERVER,
    RUN_CLIENT
} run_mode_t;

typedef enum {
    SUITE_SM,
    SUITE_TCP,
    SUITE_NO_CMA,
    SUITE_GPU,
    SUITE_PASSIVE,
    SUITE_BLOCKS,
    SUITE_GPU_BLOCKS,
    SUITE_LINKS,
    SUITE_BURSTS,
    SUITE_ALL
} suite_t;

/* What a comparison sets our library beside. */
typedef enum {
    NO_RIVAL,
    OTHER_LIBRARY,
    FORCED_PROTOCOLS,
    NO_IDLE_PEERS,
    NO_BACKGROUND,
    TARGETS_ALONE
} rivalry_t;

typedef struct {
    run_mode_t mode;
    job_t jobs[MAX_JOBS];
    size_t job_count;
    bool jobs_chosen; /* false for the short default set */
    int cores[2];     /* by role; -1 if not given */
    bool unpinned;
    network_t network;
    double timeout;

    const char *host; /* the server to connect to, or the address that it listens on */
    unsigned port;

    rivalry_t rivalry;
    const char *baseline_folder; /* of the other library */
    suite_t suite;
    unsigned pairs;
    const char *only;
    bool brief; /* all the pairs of a row are short runs in one context */
    bool json;
} options_t;

extern const char *const suite_names[];

static inline bool is_beside_itself(const options_t *options)
{
    rivalry_t rivalry = options->rivalry;
    return rivalry == FORCED_PROTOCOLS || rivalry == NO_IDLE_PEERS || rivalry == NO_BACKGROUND;
}

static inline text_t options_cores(const options_t *options)
{
    if (options->unpinned)
        return text_format("any core");
    if (options->jobs[0].threads)
        return text_format("half of the cores each");
    return text_format("cores %d and %d", options->cores[LEADER], options->cores[FOLLOWER]);
}

/* Ends the process on -h and on any mistake. */
void options_parse(options_t *options, int argc, char **argv);
