#include "child.h"

#include "harness.h"

#include <signal.h>
#include <sys/prctl.h>
#include <sys/wait.h>

pid_t start_child(void (*body)(void))
{
    pid_t child = fork();
    CHECK(child >= 0);
    if (child > 0) {
        return child;
    }
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    body();
#ifdef __SANITIZE_ADDRESS__
    _exit(EXIT_SUCCESS); /* The leak checker cannot see the threads that the fork dropped. */
#else
    exit(EXIT_SUCCESS);
#endif
}

void run_in_child(void (*body)(void))
{
    pid_t child = start_child(body);
    int status = -1;
    PROGRESS_UNTIL(waitpid(child, &status, WNOHANG) != 0);
    CHECK_EQ(status, 0);
}

void kill_child(pid_t child)
{
    int status;
    kill(child, SIGKILL);
    CHECK_EQ(waitpid(child, &status, 0), child);
    CHECK(WIFSIGNALED(status) && WTERMSIG(status) == SIGKILL);
}
