#include "capture.h"
#include "stand_ins.h"
#include "ucs/compiler.h"
#include "ucs/log/log.h"

#include <criterion/criterion.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/stat.h>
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

static volatile sig_atomic_t signals;

static void count_signal(int number)
{
    signals++;
}

static void check_logging_leaves_alone(int number)
{
    sigset_t set;
    sigemptyset(&set);
    sigaddset(&set, number);
    signal(number, count_signal);
    pthread_sigmask(SIG_UNBLOCK, &set, NULL);
    ucs_error("lost");
    cr_expect_eq(signals, 0);
    raise(number);
    cr_expect_eq(signals, 1);

    pthread_sigmask(SIG_BLOCK, &set, NULL);
    raise(number);
    ucs_error("lost");
    cr_expect_eq(signals, 1);
    pthread_sigmask(SIG_UNBLOCK, &set, NULL);
    cr_expect_eq(signals, 2);
}

static int pipe_stderr(int flags)
{
    int ends[2];
    cr_assert_eq(pipe2(ends, flags), 0);
    cr_assert_eq(dup2(ends[1], STDERR_FILENO), STDERR_FILENO);
    return ends[0];
}

Test(log, a_pipe_whose_reader_has_gone_raises_no_signal)
{
    close(pipe_stderr(0));
    check_logging_leaves_alone(SIGPIPE);
}

Test(log, a_file_at_its_size_limit_raises_no_signal)
{
    const off_t size = 1 << 30; /* which leaves room for a profiler's files */
    cr_assert_eq(ftruncate(STDERR_FILENO, size), 0);
    cr_assert_eq(setrlimit(RLIMIT_FSIZE, &(struct rlimit){size, size}), 0);
    check_logging_leaves_alone(SIGXFSZ);
}

static int reader;

static void fill_stderr(void)
{
    reader = pipe_stderr(O_NONBLOCK);
    static const char page[PIPE_BUF];
    while (write(STDERR_FILENO, page, sizeof(page)) > 0)
        continue;
}

static int read_while_polled(struct pollfd *fds, nfds_t count, int timeout)
{
    char page[PIPE_BUF];
    while (read(reader, page, sizeof(page)) > 0)
        continue;
    return 1;
}

Test(log, a_line_waits_for_room_in_a_stream_that_does_not_block)
{
    fill_stderr();
    stand_in_for_poll = read_while_polled;
    ucs_error("late");
    stand_in_for_poll = NULL;
    char line[256] = "";
    cr_assert_gt(read(reader, line, sizeof(line) - 1), 0);
    cr_expect(strstr(line, "error: late\n"));
}

Test(log, a_line_is_dropped_if_no_room_comes)
{
    alarm(60);
    fill_stderr();
    ucs_error("lost");
}

Test(log, a_named_pipe_is_not_waited_for_once_its_reader_has_gone)
{
    alarm(60);
    char directory[] = "/tmp/weft-log-XXXXXX", line[256] = "";
    cr_assert(mkdtemp(directory) && chdir(directory) == 0 && mkfifo("pipe", 0600) == 0);
    setenv("UCX_LOG_FILE", "pipe", 1);
    reader = open("pipe", O_RDONLY | O_NONBLOCK);
    ucs_error("first");
    cr_expect(read(reader, line, sizeof(line) - 1) > 0 && strstr(line, "error: first\n"));
    close(reader);
    ucs_error("second");
    capture_expect("error: second\n");
    cr_expect(unlink("pipe") == 0 && rmdir(directory) == 0);
}

static unsigned long run_set_user_id(unsigned long type)
{
    return type == AT_SECURE ? 1 : __real_getauxval(type);
}

Test(log, the_caller_of_a_set_user_id_program_cannot_choose_its_file)
{
    stand_in_for_getauxval = run_set_user_id;
    setenv("UCX_LOG_FILE", "/dev/null", 1);
    ucs_error("here");
    capture_expect("error: here\n");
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
