/* The signatures are those of UCX's ucs/sys/string.h. */
#pragma once

#include <ucs/type/status.h>

#include <stddef.h>

/* Each truncates to `capacity`, terminates, and returns `buffer`. */
char *ucs_strncpy_safe(char *buffer, const char *text, size_t capacity);
char *ucs_memunits_to_str(size_t size, char *buffer, size_t capacity);
const char *ucs_memunits_range_str(size_t first, size_t last, char *buffer, size_t capacity);

/* `size` points to a size_t. */
ucs_status_t ucs_str_to_memunits(const char *text, void *size);
