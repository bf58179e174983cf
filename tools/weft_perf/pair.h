/* Two local processes that run jobs for this one. They are new executions of this program, so
 * they can have another library and other settings, and their failure costs one row. */
#pragma once

#include "channel.h"
#include "library.h"
#include "options.h"

#include <sys/types.h>

/* The first argument of a process that is a member of a pair. */
#define PAIR_MEMBER_FLAG "--pair-member"

typedef struct {
    const options_t *options;
    const char *library_folder;     /* searched first, if set */
    const char *const *settings[2]; /* lists of NAME=value that end with NULL, if set */
    network_t network;
    bool unpinned;

    library_t library; /* what the processes loaded */
    job_t job;         /* the last to be opened */
    result_t result;   /* of that job, so far */
    pid_t members[2];  /* by role; 0 while stopped */
    channel_t leader;  /* its `error` says why a call below returned false */
} pair_t;

bool pair_start(pair_t *pair);

/* These are the runner's calls of the same names. Opening starts the pair if it is stopped, and
 * any failure leaves it stopped. */
bool pair_open(pair_t *pair, const job_t *job, double warm_up_seconds);
bool pair_time(pair_t *pair, double seconds);
bool pair_close(pair_t *pair);

/* All three, for the usual times. Only this can run a job that times starts. */
bool pair_run(pair_t *pair, const job_t *job);

/* Returns false if a member did not exit cleanly. */
bool pair_stop(pair_t *pair);

/* main() of a member. */
int pair_member_main(int argc, char **argv);
