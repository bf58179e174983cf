/* What weft_info can print. Each writes to stdout, as text or as members of the open JSON object,
 * and returns false after reporting a failure. */
#pragma once

#include "options.h"

void report_version(const options_t *options);
void report_build(const options_t *options);
void report_system(const options_t *options);
bool report_health(const options_t *options);
bool report_transports(const options_t *options);
bool report_settings(const options_t *options);
bool report_paths(const options_t *options);

/* A context, a worker and an endpoint. */
bool report_objects(const options_t *options);

/* The text of docs/settings.md. */
bool report_settings_page(void);
