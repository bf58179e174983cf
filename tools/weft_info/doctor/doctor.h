/* weft_info --doctor. Each check adds findings, and docs/troubleshooting.md lists them. */
#pragma once

#include "uct/describe.h"

typedef enum {
    FINE,
    NOTE,    /* worth knowing, and no fault */
    WARNING, /* jobs run, but more slowly or in fewer places than they could */
    FAILURE, /* jobs will fail, or cannot use hardware that is there */
} severity_t;

/* `fix` is null only where there is nothing to do. The texts are copied, and made printable. */
void find(severity_t severity, const char *check, const char *fix, const char *format, ...)
    __attribute__((format(printf, 4, 5)));

/* What the library makes of this host and its settings. */
typedef struct {
    bool settings_valid; /* if not, `settings` holds the defaults */
    ucs_settings_t settings;
    unsigned transport_count; /* none if no context could be made */
    uct_description_t transports[UCT_TRANSPORTS_MAX];
} survey_t;

const uct_description_t *surveyed(const survey_t *survey, const char *transport);

/* Whether it is UCX_TLS that keeps a transport from being used. */
bool ruled_out_by_tls(const survey_t *survey, const char *transport);

/* These run the library, in child processes. */
void take_survey(survey_t *survey, uint64_t timeout_ns);
void try_transports(const survey_t *survey, uint64_t timeout_ns);
void try_background(const survey_t *survey, uint64_t timeout_ns);

/* These only read. */
void check_settings(const survey_t *survey);
void check_process(const survey_t *survey);
void check_rdma(const survey_t *survey);
void check_gpus(const survey_t *survey);
