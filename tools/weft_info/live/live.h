/* The view of running jobs. Surveys become one JSON report, from which the other formats are made,
 * so that all three say the same. docs/weft_info.md describes its members. */
#pragma once

#include "../reports.h"

#include "ucp/survey.h"

#include <stdio.h>
#include <sys/types.h>

/* One process's answer. */
typedef struct {
    pid_t pid;         /* zero if it is in a PID namespace that we cannot see */
    const char *state; /* "running" if it answered */
    ucp_survey_header_t header;
    char *records;
    size_t length;
} survey_t;

typedef struct {
    survey_t *each; /* by process number */
    size_t count;
} surveys_t;

/* ask.c: asks all of the user's processes in this network namespace at once. */
surveys_t surveys_take(uint64_t timeout_ns);
void surveys_free(surveys_t *surveys);

/* report.c: an array of processes. The earlier surveys give the rates. */
json_t *live_report(const surveys_t *earlier, const surveys_t *now, bool with_requests);

/* tags.c: adds the client's meaning of each tag, and says which message a receive nearly takes. */
void explain_tags(json_t *requests, json_t *unexpected, uint64_t tag_sender_mask);

/* The text shows this many of a worker's requests, and as many messages. */
enum {
    SHOWN_MAX = 100
};

/* text.c */
void print_top(FILE *out, const json_t *processes);
void print_requests(FILE *out, const json_t *processes);

/* prometheus.c */
void print_metrics(const json_t *processes);

#define array_for_each(item, array)                                                                \
    for (size_t item##_index = 0, item##_once = 1; item##_once; item##_once = 0)                   \
        for (json_t * item; (item = json_array_get(array, item##_index)); item##_index++)

static inline const char *text_of(const json_t *object, const char *key)
{
    return json_string_value(json_object_get(object, key)) ?: "";
}

static inline double number_of(const json_t *object, const char *key)
{
    return json_number_value(json_object_get(object, key));
}
