/* The program is Criterion's runner. With `--direct [PREFIX...]` it runs the tests whose names
 * begin so, or all, without Criterion, which cannot start under ThreadSanitizer. With `--play` it
 * is one rank. */
#include "harness.h"

#include <criterion/hooks.h>
#include <criterion/internal/ordered-set.h>

#include <sys/wait.h>

extern const test_t *const first_test[] __asm__("__start_tests");
extern const test_t *const end_of_tests[] __asm__("__stop_tests");

static size_t tests_passed;

ReportHook(POST_ALL)(struct criterion_global_stats *stats)
{
    tests_passed = stats->tests_passed;
}

static bool is_in_setup(const test_t *candidate)
{
    bool stands_still = candidate->env && strstr(candidate->env, NO_BACKGROUND);
    return (candidate->on & setup.tests) && !(setup.passive && stands_still);
}

void test_run(const test_t *tested)
{
    static char report[16 * KIB];
    FILE *stream = fmemopen(report, sizeof(report) - 1, "w");
    setup_read();
    verdict_t verdict = test_supervise(tested, stream);
    fclose(stream);

    if (verdict == SKIPPED) {
        cr_skip_test("%s", report);
    }
    cr_assert(verdict == PASSED, "%s", report);
}

static int exit_status(bool any_failed)
{
    if (!any_failed && tests_passed == 0) {
        fprintf(stderr, "Skipped: no test can run here; --verbose gives the reasons\n");
        return EXIT_SKIPPED;
    }
    return any_failed ? EXIT_FAILURE : EXIT_SUCCESS;
}

static verdict_t supervise_in_child(const test_t *supervised)
{
    pid_t child = fork();
    if (child == 0) {
        _exit(test_supervise(supervised, stderr));
    }
    int status;
    bool exited = child > 0 && waitpid(child, &status, 0) == child && WIFEXITED(status);
    return exited && WEXITSTATUS(status) < RUNNING ? WEXITSTATUS(status) : FAILED;
}

static bool is_chosen(const test_t *candidate, char **prefixes)
{
    bool chosen = !*prefixes;
    for (; *prefixes; prefixes++) {
        chosen |= strncmp(candidate->name, *prefixes, strlen(*prefixes)) == 0;
    }
    return chosen;
}

static int run_directly(char **prefixes)
{
    static const char *const words[] = {[PASSED] = "PASS", [FAILED] = "FAIL", [SKIPPED] = "SKIP"};
    bool any_failed = false;
    for (const test_t *const *entry = first_test; entry != end_of_tests; entry++) {
        if (is_in_setup(*entry) && is_chosen(*entry, prefixes)) {
            verdict_t verdict = supervise_in_child(*entry);
            fprintf(stderr, "[%s] %s\n", words[verdict], (*entry)->name);
            tests_passed += verdict == PASSED;
            any_failed |= verdict == FAILED;
        }
    }
    return exit_status(any_failed);
}

static int play(const char *name, const char *rank, const char *stage_fd)
{
    for (const test_t *const *entry = first_test; entry != end_of_tests; entry++) {
        if (strcmp((*entry)->name, name) == 0) {
            return test_play(*entry, (int)strtol(rank, NULL, 10), (int)strtol(stage_fd, NULL, 10));
        }
    }
    return EXIT_FAILURE;
}

static void disable_tests_of_other_setups(struct criterion_test_set *tests)
{
    FOREACH_SET(struct criterion_suite_set * suite, tests->suites)
    {
        FOREACH_SET(struct criterion_test * each, suite->tests)
        {
            each->data->disabled = !is_in_setup(each->data->data);
        }
    }
}

int main(int argc, char **argv)
{
    if (!setup_read()) {
        fprintf(stderr, "%s needs a set-up: start it with test/api/run.sh\n", argv[0]);
        return EXIT_FAILURE;
    }
    if (argc == 5 && strcmp(argv[1], "--play") == 0) {
        return play(argv[2], argv[3], argv[4]);
    }
    if (argc >= 2 && strcmp(argv[1], "--direct") == 0) {
        return run_directly(argv + 2);
    }

    struct criterion_test_set *tests = criterion_initialize();
    disable_tests_of_other_setups(tests);
    int status = EXIT_SUCCESS;
    if (criterion_handle_args(argc, argv, true)) {
        status = exit_status(!criterion_run_all_tests(tests));
    }
    criterion_finalize(tests);
    return status;
}
