#include "harness.h"

#include <inttypes.h>
#include <stdarg.h>
#include <sys/prctl.h>

/* The progress thread gets its chance between any two steps, as it does on a loaded machine. */
static void pause_once_at(int line)
{
    static atomic_bool reached[4096];
    if (!atomic_exchange_explicit(&reached[line % COUNT_OF(reached)], true, memory_order_relaxed)) {
        usleep(setup.pause_us);
    }
}

static void check_thread_is_the_tests(const char *file, int line)
{
    static _Thread_local char name[16];
    if (!*name && prctl(PR_GET_NAME, name) == 0 && strncmp(name, "weft-", strlen("weft-")) == 0) {
        check_fail(file, line, "the library runs the application's code on its thread %s", name);
    }
}

void check_reached(const char *file, int line)
{
    check_thread_is_the_tests(file, line);
    if (strcmp(file, test->file) != 0) {
        return;
    }
    atomic_store_explicit(&stage->ranks[me.rank].line, line, memory_order_relaxed);
    if (setup.passive) {
        pause_once_at(line);
    }
}

void check_fail(const char *file, int line, const char *format, ...)
{
    char message[8192];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(message, sizeof(message), format, arguments);
    va_end(arguments);

    fprintf(stderr, "%s:%d: rank %d: %s\n", file, line, me.rank, message);
    _exit(EXIT_FAILURE);
}

void check_equal(const char *file, int line, const char *what, uint64_t actual, uint64_t expected)
{
    if (actual != expected) {
        check_fail(file, line, "%s is %" PRId64 ", not %" PRId64, what, (int64_t)actual,
                   (int64_t)expected);
    }
}

void check_status(const char *file, int line, const char *what, ucs_status_t actual,
                  ucs_status_t expected)
{
    if (actual != expected) {
        check_fail(file, line, "%s gave \"%s\", not \"%s\"", what, ucs_status_string(actual),
                   ucs_status_string(expected));
    }
}

void check_contains(const char *file, int line, const char *text, const char *part)
{
    if (!strstr(text, part)) {
        check_fail(file, line, "\"%s\" is not in:\n%s", part, text);
    }
}

void skip(const char *reason)
{
    fprintf(stderr, "%s\n", reason);
    stage->skipped = true;
    _exit(EXIT_SKIPPED);
}
