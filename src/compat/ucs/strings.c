/* String helpers. Their callers cannot be told of a failure, so text that does not fit is cut. */
#include "compat/ucs/strings.h"

#include "ucs/text.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

char *ucs_strncpy_safe(char *buffer, const char *text, size_t capacity)
{
    if (capacity > 0) {
        size_t length = strnlen(text, capacity - 1);
        memmove(buffer, text, length);
        buffer[length] = '\0';
    }
    return buffer;
}

char *ucs_memunits_to_str(size_t size, char *buffer, size_t capacity)
{
    char text[UCS_QUANTITY_TEXT_MAX];
    return ucs_strncpy_safe(buffer, ucs_size_string(size, text), capacity);
}

const char *ucs_memunits_range_str(size_t first, size_t last, char *buffer, size_t capacity)
{
    char from[UCS_QUANTITY_TEXT_MAX];
    char to[UCS_QUANTITY_TEXT_MAX];
    if (first == last)
        return ucs_memunits_to_str(first, buffer, capacity);
    snprintf(buffer, capacity, "%s..%s", ucs_size_string(first, from), ucs_size_string(last, to));
    return buffer;
}

ucs_status_t ucs_str_to_memunits(const char *text, void *size)
{
    return ucs_parse_size(text, size) ? UCS_OK : UCS_ERR_INVALID_PARAM;
}

void ucs_strncpy_zero(char *buffer, const char *text, size_t capacity)
{
    memset(buffer, 0, capacity);
    ucs_strncpy_safe(buffer, text, capacity);
}

void ucs_snprintf_zero(char *buffer, size_t capacity, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(memset(buffer, 0, capacity), capacity, format, arguments);
    va_end(arguments);
}

void ucs_snprintf_safe(char *buffer, size_t capacity, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(buffer, capacity, format, arguments);
    va_end(arguments);
}

/* The names of the bits that are set. `names` ends with null. */
const char *ucs_flags_str(char *buffer, size_t capacity, uint64_t flags, const char **names)
{
    ucs_strncpy_safe(buffer, "", capacity);
    for (unsigned bit = 0; capacity && bit < 64 && names[bit]; bit++)
        if (flags >> bit & 1)
            ucs_append(buffer, capacity, "%s%s", *buffer ? ", " : "", names[bit]);
    return buffer;
}

/* A string that grows, unless its memory is the caller's. Callers initialise it themselves. */
typedef struct {
    char *text;
    size_t length;
    size_t capacity : 63;
    size_t is_fixed : 1;
} string_buffer_t;

void ucs_string_buffer_appendf(string_buffer_t *string, const char *format, ...)
{
    char *added;
    va_list arguments;
    va_start(arguments, format);
    int length = vasprintf(&added, format, arguments);
    va_end(arguments);
    if (length < 0)
        return;

    size_t needed = string->length + length + 1;
    char *grown;
    if (needed > string->capacity && !string->is_fixed &&
        (grown = realloc(string->text, 2 * needed))) {
        string->text = grown;
        string->capacity = 2 * needed;
    }
    if (string->length < string->capacity)
        string->length += strlen(ucs_strncpy_safe(string->text + string->length, added,
                                                  string->capacity - string->length));
    free(added);
}

void ucs_string_buffer_rtrim(string_buffer_t *string, const char *characters)
{
    while (string->length && strchr(characters ?: " \t\n\v\f\r", string->text[string->length - 1]))
        string->text[--string->length] = '\0';
}

const char *ucs_string_buffer_cstr(const string_buffer_t *string)
{
    return string->length ? string->text : "";
}

void ucs_string_buffer_cleanup(string_buffer_t *string)
{
    if (!string->is_fixed)
        free(string->text);
    *string = (string_buffer_t){0};
}
