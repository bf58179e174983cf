/* What libucs has beyond src/ucs: a log for clients, a few string helpers whose callers cannot be
 * told of a failure, and data that UCC's tables point at. */
#include "compat/libucs.h"

#include "ucs/log/log.h"
#include "ucs/text.h"

#include <limits.h>
#include <stdio.h>
#include <string.h>

/* Only unsupported functions would look inside the first two, so only their sizes matter. */
void *void_class[5];
void *ucs_config_array_string[8];
const char *ucs_profile_mode_names[] = {"accum", "log", NULL};

void ucs_log_dispatch(const char *file, unsigned line, const char *function, ucs_log_level_t level,
                      ucs_log_component_config_t *component, const char *format, ...)
{
    bool always = level == UCS_LOG_LEVEL_PRINT;
    if (!always && (level >= UCS_LOG_LEVEL_LAST || (component && level > component->log_level)))
        return;

    char message[PIPE_BUF];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(message, sizeof(message), format, arguments);
    va_end(arguments);

    if (component)
        ucs_log_line(UCS_LOG_LEVEL_PRINT, "%.*s %s %s:%u: %s", (int)sizeof(component->name),
                     component->name, ucs_log_level_names[level], file ? basename(file) : "", line,
                     message);
    else
        ucs_log_line(level, "%s", message);
}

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
