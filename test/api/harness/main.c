/* The program is Criterion's runner. With `--direct PREFIX` it runs the stories whose names begin
 * so without Criterion, which cannot start under ThreadSanitizer. With `--play` it is one rank. */
#include "harness.h"

#include <criterion/hooks.h>
#include <criterion/internal/ordered-set.h>

#include <sys/wait.h>

extern const story_t *const first_story[] __asm__("__start_stories");
extern const story_t *const end_of_stories[] __asm__("__stop_stories");

static size_t stories_passed;

ReportHook(POST_ALL)(struct criterion_global_stats *stats)
{
    stories_passed = stats->tests_passed;
}

void story_test(const story_t *tested)
{
    static char report[16 * KIB];
    FILE *stream = fmemopen(report, sizeof(report) - 1, "w");
    setup_read();
    verdict_t verdict = story_supervise(tested, stream);
    fclose(stream);

    if (verdict == SKIPPED) {
        cr_skip_test("%s", report);
    }
    cr_assert(verdict == PASSED, "%s", report);
}

static int exit_status(bool any_failed)
{
    if (!any_failed && stories_passed == 0) {
        fprintf(stderr, "Skipped: no story can run here; --verbose gives the reasons\n");
        return EXIT_SKIPPED;
    }
    return any_failed ? EXIT_FAILURE : EXIT_SUCCESS;
}

static verdict_t supervise_in_child(const story_t *supervised)
{
    pid_t child = fork();
    if (child == 0) {
        _exit(story_supervise(supervised, stderr));
    }
    int status;
    bool exited = child > 0 && waitpid(child, &status, 0) == child && WIFEXITED(status);
    return exited && WEXITSTATUS(status) < RUNNING ? WEXITSTATUS(status) : FAILED;
}

static int run_directly(const char *prefix)
{
    static const char *const words[] = {[PASSED] = "PASS", [FAILED] = "FAIL", [SKIPPED] = "SKIP"};
    bool any_failed = false;
    for (const story_t *const *entry = first_story; entry != end_of_stories; entry++) {
        if (((*entry)->on & setup.stories) &&
            strncmp((*entry)->name, prefix, strlen(prefix)) == 0) {
            verdict_t verdict = supervise_in_child(*entry);
            fprintf(stderr, "[%s] %s\n", words[verdict], (*entry)->name);
            stories_passed += verdict == PASSED;
            any_failed |= verdict == FAILED;
        }
    }
    return exit_status(any_failed);
}

static int play(const char *name, const char *rank, const char *stage_fd)
{
    for (const story_t *const *entry = first_story; entry != end_of_stories; entry++) {
        if (strcmp((*entry)->name, name) == 0) {
            return story_play(*entry, (int)strtol(rank, NULL, 10), (int)strtol(stage_fd, NULL, 10));
        }
    }
    return EXIT_FAILURE;
}

static void disable_stories_of_other_setups(struct criterion_test_set *tests)
{
    FOREACH_SET(struct criterion_suite_set * suite, tests->suites)
    {
        FOREACH_SET(struct criterion_test * test, suite->tests)
        {
            const story_t *candidate = test->data->data;
            test->data->disabled = !(candidate->on & setup.stories);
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
    if (argc == 3 && strcmp(argv[1], "--direct") == 0) {
        return run_directly(argv[2]);
    }

    struct criterion_test_set *tests = criterion_initialize();
    disable_stories_of_other_setups(tests);
    int status = EXIT_SUCCESS;
    if (criterion_handle_args(argc, argv, true)) {
        status = exit_status(!criterion_run_all_tests(tests));
    }
    criterion_finalize(tests);
    return status;
}
