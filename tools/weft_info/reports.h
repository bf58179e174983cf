/* What weft_info can print. Each prints text or, with --json, calls add_report(). It returns false
 * after reporting a failure. */
#pragma once

#include "options.h"

#include "common/json.h"

/* Takes over `report`, as a member of the object that is printed at the end. */
void add_report(const char *key, json_t *report);

/* Adds an empty report for the caller to fill. Without --json, it returns null. */
json_t *begin_report(const char *key);

/* The names of the memory types in a mask. */
json_t *json_memory_types(uint64_t types);

void report_version(const options_t *options);
void report_build(const options_t *options);
void report_system(const options_t *options);
bool report_health(const options_t *options);
bool report_transports(const options_t *options);
bool report_settings(const options_t *options);
bool report_paths(const options_t *options);

/* The user's running processes. On a terminal, --top goes on until it is interrupted. */
bool report_live(const options_t *options);

/* A context, a worker and an endpoint. */
bool report_objects(const options_t *options);

/* The text of docs/settings.md. */
bool report_settings_page(void);
