#include "children.h"

#include "ucs/clock.h"
#include "ucs/sys/fd.h"
#include "ucs/text.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

enum {
    PAUSE_US = 1000
};

static void become_child(int log_fd)
{
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    dup2(log_fd, STDERR_FILENO);
    dup2(log_fd, STDOUT_FILENO); /* what a driver prints must not get into the report */
    if (log_fd > STDERR_FILENO)
        close(log_fd);
    setenv("UCX_LOG_FILE", "stderr", true);
}

/* Returns whether the child has ended, and then forgets it. */
static bool reap(pid_t *child, int *status)
{
    if (*child <= 0 || waitpid(*child, status, WNOHANG) != *child)
        return false;
    *child = 0;
    return true;
}

static void note_crash(int status, outcome_t *outcome)
{
    if (WIFSIGNALED(status))
        snprintf(outcome->trouble, sizeof(outcome->trouble), "it died of signal %d (%s)",
                 WTERMSIG(status), strsignal(WTERMSIG(status)));
}

static bool await_success(pid_t *children, unsigned count, uint64_t timeout_ns, outcome_t *outcome)
{
    uint64_t deadline = ucs_after(timeout_ns);
    for (unsigned left = count; left; usleep(PAUSE_US)) {
        for (unsigned rank = 0; rank < count; rank++) {
            int status;
            if (!reap(&children[rank], &status))
                continue;
            note_crash(status, outcome);
            if (status)
                return false;
            left--;
        }
        if (left && ucs_now() > deadline) {
            char time[UCS_QUANTITY_TEXT_MAX];
            snprintf(outcome->trouble, sizeof(outcome->trouble), "it did not end within %s",
                     ucs_time_string(timeout_ns, time));
            return false;
        }
    }
    return true;
}

/* One that is stuck in a driver may outlast even SIGKILL, and is left behind. */
static void end_child(pid_t child, outcome_t *outcome)
{
    if (child <= 0)
        return;
    kill(child, SIGKILL);
    int status = 0;
    for (uint64_t deadline = ucs_after(UCS_SECOND); !reap(&child, &status) && ucs_now() < deadline;)
        usleep(PAUSE_US);
    if (WTERMSIG(status) != SIGKILL) /* its peer noticed before we did */
        note_crash(status, outcome);
}

bool run_children(unsigned count, bool (*work)(void *state, unsigned rank), void *state,
                  size_t size, uint64_t timeout_ns, outcome_t *outcome)
{
    *outcome = (outcome_t){0};
    signal(SIGCHLD, SIG_DFL); /* if it came ignored, there would be no status to wait for */
    fflush(stdout);
    pid_t children[CHILDREN_MAX] = {0};
    void *shared = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    int log_fd = shared == MAP_FAILED ? -1 : memfd_create("log", MFD_CLOEXEC);
    bool started = log_fd >= 0 && !fcntl(log_fd, F_SETFL, O_APPEND);
    if (shared != MAP_FAILED)
        memcpy(shared, state, size);
    for (unsigned rank = 0; started && rank < count; rank++) {
        if (!(children[rank] = fork())) {
            become_child(log_fd);
            _exit(work(shared, rank) ? EXIT_SUCCESS : EXIT_FAILURE);
        }
        started = children[rank] > 0;
    }
    if (!started)
        snprintf(outcome->trouble, sizeof(outcome->trouble), "no process could be started: %s",
                 ucs_errno_text(errno));

    bool passed = started && await_success(children, count, timeout_ns, outcome);
    for (unsigned rank = 0; rank < count; rank++)
        end_child(children[rank], outcome);
    if (log_fd >= 0) {
        if (pread(log_fd, outcome->log, sizeof(outcome->log) - 1, 0) < 0)
            outcome->log[0] = '\0';
        close(log_fd);
    }
    if (shared != MAP_FAILED) {
        memcpy(state, shared, size);
        munmap(shared, size);
    }
    return passed;
}

const char *next_message(char **log)
{
    const char *line = strsep(log, "\n");
    const char *sender_end = line && !strncmp(line, "weft[", 5) ? strstr(line, "] ") : NULL;
    return sender_end ? sender_end + 2 : line;
}
