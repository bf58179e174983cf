/* The log for what clients themselves have to say. Weft's own lines do not pass through their
 * handlers, because any of its threads may write one, and a handler is the application's code. */
#include "ucs/log/log.h"

#include <ucs/debug/log_def.h>

#include <limits.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum {
    HANDLERS_MAX = 32,
    HANDLER_IS_DONE = 0
};

typedef int handler_t(const char *file, unsigned line, const char *function, ucs_log_level_t level,
                      const ucs_log_component_config_t *component, const char *format,
                      va_list arguments);

/* UCX's logging macros read the first member. Every other option is off. */
union {
    ucs_log_component_config_t log_component;
    char size_in_ucx[448];
} ucs_global_opts = {{UCS_LOG_LEVEL_WARN, "UCX", "*"}};

static handler_t *_Atomic handlers[HANDLERS_MAX];
static atomic_uint handler_count; /* counts those that found no room too, so that pops match */

void ucs_log_push_handler(handler_t *handler)
{
    unsigned index = handler_count++;
    if (index < HANDLERS_MAX)
        handlers[index] = handler;
    else
        ucs_error("ucs_log_push_handler: there is room for %d handlers", HANDLERS_MAX);
}

void ucs_log_pop_handler(void)
{
    unsigned count = handler_count;
    while (count && !atomic_compare_exchange_weak(&handler_count, &count, count - 1))
        continue;
    if (count && count <= HANDLERS_MAX)
        handlers[count - 1] = NULL;
}

void ucs_log_dispatch(const char *file, unsigned line, const char *function, ucs_log_level_t level,
                      ucs_log_component_config_t *component, const char *format, ...)
{
    bool always = level == UCS_LOG_LEVEL_PRINT;
    if (!always && (level >= UCS_LOG_LEVEL_LAST || (component && level > component->log_level)))
        return;

    va_list arguments;
    bool done = false;
    for (unsigned i = HANDLERS_MAX; component && !done && i-- > 0;) {
        handler_t *handler = handlers[i];
        va_start(arguments, format);
        done = handler && handler(file, line, function, level, component, format, arguments) ==
                              HANDLER_IS_DONE;
        va_end(arguments);
    }
    if (done)
        return;

    char message[PIPE_BUF];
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

/* A client's own assertion has failed, and it was compiled on the promise that this does not
 * return. */
_Noreturn void ucs_fatal_error_format(const char *file, unsigned line, const char *function,
                                      const char *format, ...)
{
    char message[PIPE_BUF];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(message, sizeof(message), format, arguments);
    va_end(arguments);
    ucs_log_line(UCS_LOG_LEVEL_FATAL, "the program gave up at %s:%u: %s", basename(file), line,
                 message);
    _exit(EXIT_FAILURE);
}
