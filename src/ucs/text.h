/* Quantities and names as people write them. Nothing here depends on the locale. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define UCS_SIZE_INF  SIZE_MAX
#define UCS_SIZE_AUTO (SIZE_MAX - 1)
#define UCS_TIME_INF  UINT64_MAX

enum {
    UCS_QUANTITY_TEXT_MAX = 24
};

/* For ASCII's letters only. Those of libc follow the locale, and in Turkish "I" is not "i". */
void ucs_lower_case(char *text);
void ucs_upper_case(char *text);
bool ucs_is_word(const char *text, const char *word);
bool ucs_begins_with_word(const char *text, const char *word);

/* Each parser takes the whole of `text`, in either case, and writes its result only on success. */

/* "inf", "infinity", or "-1", which UCX reads as the largest number. */
bool ucs_is_infinity(const char *text);

/* "106", "+106" or "0x6a", up to `max`. */
bool ucs_parse_number(const char *text, uint64_t max, uint64_t *number);

/* "8192", "8k", "8 KB", "8KiB", "1.5M", "1e6", "inf" or "auto". Units are powers of 1024. */
bool ucs_parse_size(const char *text, size_t *size);

/* "20s", "1.5 ms", "2min" or "inf". A bare number is in seconds. */
bool ucs_parse_time(const char *text, uint64_t *ns);

/* These use the largest unit that loses nothing ("8K", "8193", "1500ms"), and return `buffer`. */
const char *ucs_size_string(size_t size, char buffer[static UCS_QUANTITY_TEXT_MAX]);
const char *ucs_time_string(uint64_t ns, char buffer[static UCS_QUANTITY_TEXT_MAX]);

/* Adds to the string in `buffer` as much as fits. */
void ucs_append(char *buffer, size_t capacity, const char *format, ...)
    __attribute__((format(printf, 3, 4)));

/* Strips, in place, the white space and the paired quotes around `text`. */
char *ucs_trim(char *text);

/* Copies `text`, writing every byte that is not printable ASCII as \n, \t or \xNN. What does not
 * fit in `capacity`, which is at least 4, becomes "...". Returns the length of the result. */
size_t ucs_escape(const char *text, char *buffer, size_t capacity);

/* The name that `typed` is most likely a typo for, ignoring case, or NULL if none is close. */
const char *ucs_nearest_name(const char *typed, const char *const *names, size_t count);
