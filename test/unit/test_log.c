#include "capture.h"
#include "ucs/compiler.h"
#include "ucs/log.h"

#include <criterion/criterion.h>
#include <errno.h>
#include <limits.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

TestSuite(log, .init = capture_start);

static void host_name(char name[static HOST_NAME_MAX + 1])
{
    cr_assert_eq(gethostname(name, HOST_NAME_MAX + 1), 0);
    name[strcspn(name, ".")] = '\0';
}

Test(log, by_default_warnings_and_worse_go_to_stderr)
{
    ucs_error("e%d", 1);
    ucs_diag("hidden");
    ucs_warn("w");

    char host[HOST_NAME_MAX + 1];
    char expected[256];
    host_name(host);
    snprintf(expected, sizeof(expected), "weft[%s:%d] error: e1\nweft[%s:%d] warning: w\n", host,
             getpid(), host, getpid());
    cr_expect_str_eq(capture_take(), expected);
}

Test(log, requested_output_is_never_filtered)
{
    setenv("UCX_LOG_LEVEL", " 'Fatal'", 1);
    ucs_error("hidden");
    cr_expect_str_empty(capture_take());
    ucs_log_line(UCS_LOG_LEVEL_PRINT, "asked for");
    capture_expect("] asked for\n");
}

Test(log, a_bad_level_leaves_the_default)
{
    setenv("UCX_LOG_LEVEL", "loud", 1);
    cr_expect(ucs_log_enabled(UCS_LOG_LEVEL_WARN));
    cr_expect_not(ucs_log_enabled(UCS_LOG_LEVEL_DIAG));
}

Test(log, can_go_to_stdout)
{
    setenv("UCX_LOG_FILE", "stdout", 1);
    capture_descriptor(STDOUT_FILENO);
    ucs_error("out");
    capture_expect("error: out\n");
}

Test(log, any_text_stays_one_bounded_line)
{
    ucs_error("a\nb\033[2J");
    capture_expect("a\\nb\\x1b[2J\n");
    ucs_error("%*s", 3 * PIPE_BUF, "");
    const char *line = capture_take();
    cr_assert_eq(strlen(line), PIPE_BUF);
    cr_expect_str_eq(line + PIPE_BUF - 4, "...\n");
}

Test(log, an_unusable_file_is_reported_once_and_errno_survives)
{
    setenv("UCX_LOG_FILE", "/dev/null/log", 1);
    errno = EPIPE;
    ucs_error("first: %m");
    cr_expect_eq(errno, EPIPE);
    const char *output = capture_take();
    cr_expect(strstr(output, "cannot open UCX_LOG_FILE=/dev/null/log"));
    cr_expect(strstr(output, "first: Broken pipe\n"));
    ucs_error("second");
    output = capture_take();
    cr_expect(strstr(output, "second") && !strstr(output, "cannot open"));
}

static void expect_log_file(const char *directory, pid_t pid, const char *ending)
{
    char host[HOST_NAME_MAX + 1];
    char path[PATH_MAX];
    char text[256] = "";
    host_name(host);
    snprintf(path, sizeof(path), "%s/%s-%d-%%p%%", directory, host, pid);
    FILE *file = fopen(path, "r");
    cr_assert_not_null(file, "%s", path);
    cr_expect_gt(fread(text, 1, sizeof(text) - 1, file), 0);
    cr_expect_str_eq(strchr(text, ' '), ending);
    fclose(file);
    unlink(path);
}

Test(log, a_forked_child_that_moves_gets_its_own_file_in_the_same_place)
{
    char directory[] = "/tmp/weft-log-XXXXXX";
    cr_assert(mkdtemp(directory) && chdir(directory) == 0);
    setenv("UCX_LOG_FILE", "%h-%p-%%p%", 1);
    ucs_error("parent");

    pid_t child = fork();
    if (child == 0) {
        int moved = chdir("..");
        ucs_error("child");
        _exit(moved);
    }
    int status;
    cr_assert(waitpid(child, &status, 0) == child && status == 0);
    expect_log_file(directory, getpid(), " error: parent\n");
    expect_log_file(directory, child, " error: child\n");
    cr_expect_eq(rmdir(directory), 0);
    cr_expect_str_empty(capture_take());
}

enum {
    LINES_A_THREAD = 100
};

static void *log_lines(void *unused)
{
    for (int i = 0; i < LINES_A_THREAD; i++)
        ucs_warn("one %s", "line");
    return NULL;
}

Test(log, lines_from_threads_do_not_mix)
{
    pthread_t threads[4];
    for (size_t i = 0; i < countof(threads); i++)
        cr_assert_eq(pthread_create(&threads[i], NULL, log_lines, NULL), 0);
    for (size_t i = 0; i < countof(threads); i++)
        pthread_join(threads[i], NULL);

    const char *output = capture_take();
    size_t length = strcspn(output, "\n") + 1;
    cr_assert_eq(strlen(output), length * LINES_A_THREAD * countof(threads));
    cr_expect_eq(strncmp(output, output + length, strlen(output + length)), 0);
}
