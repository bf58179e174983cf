/* Starts a test's ranks and judges how they end. */
#include "harness.h"

#include <fcntl.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>

enum {
    DEFAULT_TIMEOUT_S = 60,
    FULL_RUN_TIMEOUT_S = 500
};

typedef struct {
    const test_t *test;
    int processes;
    pid_t pids[MAX_RANKS];
    int statuses[MAX_RANKS];
    int stage_fd;
    int output_fd;
} run_t;

static void require(bool condition, const char *complaint)
{
    if (!condition) {
        perror(complaint);
        abort();
    }
}

static void apply_environment(const char *assignments)
{
    char *copy = strdup(assignments ? assignments : "");
    char *rest = copy;
    for (char *value; (value = strtok_r(rest, " ", &rest));) {
        const char *name = strsep(&value, "=");
        setenv(name, value, 1);
    }
    free(copy);
}

/* A rank is a new program rather than a mere fork: Criterion's threads would switch
 * ThreadSanitizer off, and equal address spaces would hide a pointer used in the wrong one. */
static pid_t start_rank(const run_t *run, int rank)
{
    char rank_text[16];
    char stage_text[16];
    snprintf(rank_text, sizeof(rank_text), "%d", rank);
    snprintf(stage_text, sizeof(stage_text), "%d", run->stage_fd);

    stage->log_fd[rank] = memfd_create("log", 0);
    if (run->test->logs) {
        char path[32];
        snprintf(path, sizeof(path), "/proc/self/fd/%d", stage->log_fd[rank]);
        setenv("UCX_LOG_FILE", path, 1);
    }

    pid_t pid = fork();
    if (pid == 0) {
        prctl(PR_SET_PDEATHSIG, SIGKILL);
        dup2(run->output_fd, STDOUT_FILENO);
        dup2(run->output_fd, STDERR_FILENO);
        execl("/proc/self/exe", "weft_api_tests", "--play", run->test->name, rank_text, stage_text,
              NULL);
        _exit(EXIT_FAILURE);
    }
    require(pid > 0, "cannot start a rank");
    return pid;
}

static verdict_t judge_rank(run_t *run, int rank)
{
    int *status = &run->statuses[rank];
    if (!is_gone(rank) && waitpid(run->pids[rank], status, WNOHANG) <= 0) {
        return RUNNING;
    }
    stage->ranks[rank].gone = true;
    if (WIFSIGNALED(*status)) {
        return stage->ranks[rank].suicidal ? PASSED : FAILED;
    }
    if (WEXITSTATUS(*status) == EXIT_SKIPPED) {
        return SKIPPED;
    }
    return WEXITSTATUS(*status) == EXIT_SUCCESS ? PASSED : FAILED;
}

static verdict_t await_verdict(run_t *run)
{
    const char *timeout = getenv("TEST_TIMEOUT");
    double usual = is_full_run() ? FULL_RUN_TIMEOUT_S : DEFAULT_TIMEOUT_S;
    double deadline = now() + (timeout ? strtod(timeout, NULL) : usual);
    /* In an emulated machine, waking a thousand times a second starves the ranks. */
    useconds_t pause = getenv("TEST_IN_GUEST") ? 25000 : 1000;

    while (now() < deadline) {
        int passed = 0;
        for (int rank = 0; rank < run->processes; rank++) {
            verdict_t verdict = judge_rank(run, rank);
            if (verdict == SKIPPED || verdict == FAILED) {
                return stage->skipped ? SKIPPED : verdict;
            }
            passed += verdict == PASSED;
        }
        if (passed == run->processes) {
            return PASSED;
        }
        usleep(pause);
    }
    return FAILED;
}

static void describe_ranks(const run_t *run, FILE *report)
{
    for (int rank = 0; rank < test_ranks(run->test); rank++) {
        int process = rank % run->processes;
        int status = run->statuses[process];
        fprintf(report, "%s:%d: rank %d ", run->test->file, stage->ranks[rank].line, rank);
        if (!is_gone(process)) {
            fprintf(report, "was still here\n");
        } else if (WIFSIGNALED(status)) {
            fprintf(report, "died after this line: %s\n", strsignal(WTERMSIG(status)));
        } else {
            fprintf(report, "exited with %d after this line\n", WEXITSTATUS(status));
        }
        if (rank == process) {
            fputs(file_text(stage->log_fd[rank]), report);
        }
    }
}

static void kill_survivors(const run_t *run)
{
    for (int rank = 0; rank < run->processes; rank++) {
        if (!is_gone(rank)) {
            kill(run->pids[rank], SIGKILL);
            waitpid(run->pids[rank], NULL, 0);
        }
    }
}

static verdict_t write_report(const run_t *run, verdict_t verdict, FILE *report)
{
    const char *output = file_text(run->output_fd);
    if (verdict == PASSED && *output && on_weft()) {
        fprintf(report, "A healthy run printed:\n%s", output);
        return FAILED;
    }
    fputs(output, report);
    if (verdict == FAILED) {
        describe_ranks(run, report);
    }
    return verdict;
}

verdict_t test_supervise(const test_t *supervised, FILE *report)
{
    /* UCX handles no errors over shared memory. */
    bool beyond_ucx = supervised->weft_only || setup.passive ||
                      (supervised->handles_errors && setup.tests == ON_SM);
    if (beyond_ucx && !on_weft()) {
        fputs("only Weft promises this\n", report);
        return SKIPPED;
    }

    run_t run = {.test = supervised,
                 .processes = setup.tests == ON_SELF ? 1 : test_ranks(supervised),
                 .stage_fd = memfd_create("stage", 0),
                 .output_fd = memfd_create("output", MFD_CLOEXEC)};
    require(fcntl(run.output_fd, F_SETFL, O_APPEND) == 0, "cannot collect the output");
    require(ftruncate(run.stage_fd, sizeof(*stage)) == 0, "cannot make the stage");
    stage = mmap(NULL, sizeof(*stage), PROT_READ | PROT_WRITE, MAP_SHARED, run.stage_fd, 0);
    require(stage != MAP_FAILED, "cannot map the stage");

    unsetenv("BXFI_MAP"); /* Criterion's mark on its own test processes */
    apply_environment(supervised->env);
    if (supervised->unaided && !setup.passive) {
        apply_environment(NO_BACKGROUND);
    }
    for (int rank = 0; rank < run.processes; rank++) {
        run.pids[rank] = start_rank(&run, rank);
    }
    verdict_t verdict = await_verdict(&run);
    kill_survivors(&run);
    return write_report(&run, verdict, report);
}
