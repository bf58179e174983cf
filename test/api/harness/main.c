/* The program is Criterion's runner and, started again with --play, one rank of a story. */
#include "harness.h"

#include <criterion/hooks.h>
#include <criterion/internal/ordered-set.h>

extern const story_t *const first_story[] __asm__("__start_stories");
extern const story_t *const end_of_stories[] __asm__("__stop_stories");

static size_t stories_passed;

ReportHook(POST_ALL)(struct criterion_global_stats *stats)
{
    stories_passed = stats->tests_passed;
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

    struct criterion_test_set *tests = criterion_initialize();
    disable_stories_of_other_setups(tests);
    int status = EXIT_SUCCESS;
    if (criterion_handle_args(argc, argv, true)) {
        if (!criterion_run_all_tests(tests)) {
            status = EXIT_FAILURE;
        } else if (stories_passed == 0) {
            fprintf(stderr, "Skipped: no story can run here; --verbose gives the reasons\n");
            status = EXIT_SKIPPED;
        }
    }
    criterion_finalize(tests);
    return status;
}
