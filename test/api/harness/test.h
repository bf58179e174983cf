/* Every rank runs the body of an API test, each in a process of its own:
 *
 *     TEST(tag, a_message_arrives, .on = ON_ANY_PATH)
 *     {
 *         if (me.rank == 0) {
 *             SEND(SMALL, 7);
 *         } else {
 *             RECEIVE(SMALL, 7);
 *         }
 *     }
 *
 * By default there are two ranks, each with a worker and an endpoint to the other, and the harness
 * releases whatever is left of those and of the buffers. A test fails if a rank fails a check,
 * crashes, hangs or prints anything. In the `self` set-up the two ranks are threads that take turns
 * on one worker and its endpoint to itself, so tests that run there keep no state in globals. */
#pragma once

#include <criterion/criterion.h>

#include <stdbool.h>
#include <stdio.h>

/* The set-ups in which a test runs; run.sh defines them. */
enum {
    ON_DEFAULTS = 1 << 0, /* once, with no setting made */
    ON_SELF = 1 << 1,
    ON_SM = 1 << 2,
    ON_TCP = 1 << 3,
    ON_RNDV = 1 << 4, /* with a rendezvous scheme forced, and a low threshold */
    ON_GPU = 1 << 5,
    ON_HUGE = 1 << 6,

    ON_PEERS = ON_SM | ON_TCP,
    ON_ANY_PATH = ON_SELF | ON_PEERS,
    ON_ANY_PROTOCOL = ON_ANY_PATH | ON_RNDV,
    ON_ANY_MEMORY = ON_ANY_PROTOCOL | ON_GPU,
};

/* For `env`, in a test that holds only if a rank stands still while it makes no call. Passive
 * set-ups leave it out. */
#define NO_BACKGROUND "WEFT_BACKGROUND=n"

typedef enum {
    GIVEN_ENDPOINTS,
    GIVEN_WORKER,
    GIVEN_NOTHING,
} test_given_t;

typedef struct {
    const char *name;
    const char *file;
    void (*body)(void);

    unsigned on;
    int ranks; /* two unless said */
    test_given_t given;
    const char *env; /* "NAME=value NAME=value", on top of the set-up's */
    bool handles_errors;
    bool wakes_up;
    bool threaded;

    /* The application's code must run while a rank waits at a barrier: a handler, a callback or a
     * generic datatype. So it calls progress there in passive set-ups too. */
    bool needs_calls;

    /* It shows that something is done without the help of a rank that makes no call. That rank's
     * progress thread would hide a fault, so it runs only in passive set-ups. */
    bool unaided;

    bool logs;      /* the library may log; log_text() has the lines */
    bool weft_only; /* a promise that UCX does not make */
} test_t;

/* The test that this rank is playing. */
extern const test_t *test;

#define TEST(suite, title, ...)                                                                    \
    static void suite##_##title(void);                                                             \
    static test_t suite##_##title##_test = {                                                       \
        .name = #suite "/" #title, .file = __FILE__, .body = suite##_##title, __VA_ARGS__};        \
    static const test_t *const suite##_##title##_entry __attribute__((used, section("tests"))) =   \
        &suite##_##title##_test;                                                                   \
    Test(suite, title, .data = &suite##_##title##_test)                                            \
    {                                                                                              \
        test_run(&suite##_##title##_test);                                                         \
    }                                                                                              \
    static void suite##_##title(void)

static inline int test_ranks(const test_t *of)
{
    return of->ranks ? of->ranks : 2;
}

typedef enum {
    PASSED,
    FAILED,
    SKIPPED,
    RUNNING,
} verdict_t;

/* Starts the ranks and waits for them. It changes the environment, so call it once a process. */
verdict_t test_supervise(const test_t *supervised, FILE *report);

/* The same as the body of a Criterion test. */
void test_run(const test_t *tested);

/* The main function of a rank's process. */
int test_play(const test_t *played, int rank, int stage_fd);
