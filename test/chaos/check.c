#include "check.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

char check_name[32];

void check_reached(const char *file, int line)
{
}

void check_fail(const char *file, int line, const char *format, ...)
{
    char message[1024];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(message, sizeof(message), format, arguments);
    va_end(arguments);
    fprintf(stderr, "%s:%d: %s: %s\n", file, line, check_name, message);
    _exit(EXIT_FAILURE);
}

void check_equal(const char *file, int line, const char *what, uint64_t actual, uint64_t expected)
{
    if (actual != expected)
        check_fail(file, line, "%s is %lld, not %lld", what, (long long)actual,
                   (long long)expected);
}

void check_status(const char *file, int line, const char *what, ucs_status_t actual,
                  ucs_status_t expected)
{
    if (actual != expected)
        check_fail(file, line, "%s gave \"%s\", not \"%s\"", what, ucs_status_string(actual),
                   ucs_status_string(expected));
}

void skip(const char *reason)
{
    fprintf(stderr, "Skipped: %s\n", reason);
    _exit(EXIT_SKIPPED);
}
