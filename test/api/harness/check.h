/* Assertions for ranks, which cannot use Criterion's. A failed check ends the test. */
#pragma once

#include <ucp/api/ucp.h>

#include <stdbool.h>
#include <stdint.h>

enum {
    EXIT_SKIPPED = 77
};

/* Notes the test's line, so that a hang, a crash or a failure in a helper can be placed. It also
 * fails on a thread of the library's, so every callback should reach one. */
#define HERE() check_reached(__FILE__, __LINE__)

#define FAIL(...) check_fail(__FILE__, __LINE__, __VA_ARGS__)

#define CHECK(condition) (HERE(), (condition) ? (void)0 : FAIL("not true: %s", #condition))

#define CHECK_EQ(actual, expected)                                                                 \
    (HERE(), check_equal(__FILE__, __LINE__, #actual, (uint64_t)(actual), (uint64_t)(expected)))

#define CHECK_STATUS(actual, expected)                                                             \
    (HERE(), check_status(__FILE__, __LINE__, #actual, actual, expected))

#define CHECK_OK(actual) CHECK_STATUS(actual, UCS_OK)

#define CHECK_CONTAINS(text, part) (HERE(), check_contains(__FILE__, __LINE__, text, part))

void check_reached(const char *file, int line);
_Noreturn void check_fail(const char *file, int line, const char *format, ...)
    __attribute__((format(printf, 3, 4)));
void check_equal(const char *file, int line, const char *what, uint64_t actual, uint64_t expected);
void check_status(const char *file, int line, const char *what, ucs_status_t actual,
                  ucs_status_t expected);
void check_contains(const char *file, int line, const char *text, const char *part);

_Noreturn void skip(const char *reason);
