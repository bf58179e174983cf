/* What weft_info can print. Each writes to stdout, and returns false after reporting a failure. */
#pragma once

#include <stdbool.h>

bool report_version(void);
bool report_transports(void);
bool report_settings(bool with_help);

/* The text of docs/settings.md. */
bool report_settings_page(void);
