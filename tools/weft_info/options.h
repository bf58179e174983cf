/* What the command line asks for. */
#pragma once

#include <ucs/memory/memory_type.h>

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum {
    ANY = -1
};

typedef struct {
    /* Reports */
    bool help, doctor, version, build, system, devices, config, explain, context, worker, endpoint,
        markdown, top, requests;

    bool json, prometheus;
    bool as_ucx_info; /* run by that name, so scripts expect its lines */
    bool with_help, comment_defaults;
    const char *filter, *transport; /* or null */
    int peer;                       /* a uct_distance_t, or ANY */
    int from, to;                   /* a ucs_memory_type_t, or ANY */
    uint64_t features;
    bool handles_errors;
    bool strict;
    uint64_t timeout_ns, answer_timeout_ns, interval_ns;
    int pid; /* or zero */
} options_t;

extern const char usage[];

/* By uct_distance_t, ending with null. */
extern const char *const peer_names[];

/* Returns false after saying what is wrong. */
bool options_parse(options_t *options, int argc, char **argv);
