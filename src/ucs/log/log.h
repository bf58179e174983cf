/* Diagnostics, steered by UCX_LOG_LEVEL and UCX_LOG_FILE. A healthy run prints nothing. */
#pragma once

#include <ucs/config/types.h>

#include <stdarg.h>
#include <stdbool.h>

enum {
    UCS_LOG_FILE_MAX = 512
};

extern const char *ucs_log_level_names[];

/* Gives the level and the file that the log starts with, without logging. It is defined in
 * ucs/config, which includes this header, so that the two folders do not include each other. */
ucs_log_level_t ucs_log_read_environment(char file[static UCS_LOG_FILE_MAX]);

bool ucs_log_enabled(ucs_log_level_t level);

/* Overrides UCX_LOG_LEVEL for the whole process. */
void ucs_log_set_level(ucs_log_level_t level);

/* Overrides UCX_LOG_FILE likewise. False if memory ran out. */
bool ucs_log_set_file(const char *setting);

/* Writes one line. Control characters are escaped, so text from callers and peers is safe here.
 * UCS_LOG_LEVEL_PRINT is for output that the user asked for, and is never filtered. */
void ucs_log_line(ucs_log_level_t level, const char *format, ...)
    __attribute__((cold, format(printf, 2, 3)));

#define ucs_error(...) ucs_log_line(UCS_LOG_LEVEL_ERROR, __VA_ARGS__)
#define ucs_warn(...)  ucs_log_line(UCS_LOG_LEVEL_WARN, __VA_ARGS__)
#define ucs_diag(...)  ucs_log_line(UCS_LOG_LEVEL_DIAG, __VA_ARGS__)
#define ucs_debug(...) ucs_log_line(UCS_LOG_LEVEL_DEBUG, __VA_ARGS__)
