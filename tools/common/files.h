/* Reading what the kernel tells through /proc and /sys. */
#pragma once

#include <glob.h>
#include <stdbool.h>

typedef char line_t[256];

/* The first line of a file, trimmed. It is empty if the file cannot be read. */
const char *first_line(line_t line, const char *format, ...)
    __attribute__((format(printf, 2, 3), nonnull(1)));

/* The value in the first "key: value" line that has this key, or `otherwise`. */
const char *keyed_line(line_t line, const char *path, const char *key, const char *otherwise);

/* The paths that match, in order. Free them with globfree(). */
glob_t matching_paths(const char *format, ...) __attribute__((format(printf, 1, 2)));

bool exists(const char *pattern);
