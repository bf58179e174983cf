#include "process.h"

#include "check.h"

#include <dirent.h>
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

void *shared_memory(size_t size)
{
    void *memory =
        mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    CHECK(memory != MAP_FAILED);
    return memory;
}

pid_t child_start(int log)
{
    fflush(NULL);
    pid_t parent = getpid(), pid = fork();
    CHECK(pid >= 0);
    if (pid)
        return pid;
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    prctl(PR_SET_PTRACER, parent); /* under Yama, siblings may then attach to its memory */
    CHECK(getppid() == parent && dup2(log, STDOUT_FILENO) >= 0 && dup2(log, STDERR_FILENO) >= 0);
    return 0;
}

void child_kill(pid_t pid)
{
    kill(pid, SIGKILL);
    waitpid(pid, NULL, 0);
}

bool child_succeeded(const char *name, int status)
{
    if (WIFSIGNALED(status))
        printf("%s died of signal %d\n", name, WTERMSIG(status));
    else if (status)
        printf("%s exited with %d\n", name, WEXITSTATUS(status));
    return !status;
}

int log_open(void)
{
    int log = memfd_create("log", 0);
    CHECK(log >= 0 && fcntl(log, F_SETFL, O_APPEND) == 0);
    return log;
}

const char *log_read(int log)
{
    static char text[256 * 1024];
    ssize_t length = pread(log, text, sizeof(text) - 1, 0);
    text[length < 0 ? 0 : length] = '\0';
    return text;
}

int count_entries(const char *folder)
{
    DIR *listing = opendir(folder);
    CHECK(listing != NULL);
    int count = 0;
    while (readdir(listing))
        count++;
    closedir(listing);
    return count;
}

double seconds_now(void)
{
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return (double)time.tv_sec + 1e-9 * (double)time.tv_nsec;
}

bool set_up_transports(const char *setup, bool *gpu)
{
    static const char *const setups[][2] = {{"sm", "sm"},
                                            {"sm-no_cma", "^cma,tcp,ib"},
                                            {"tcp", "tcp"},
                                            {"sm-gpu", "sm,cuda"},
                                            {"tcp-gpu", "tcp,cuda_copy"}};
    *gpu = strstr(setup, "gpu");
    setenv("UCX_NET_DEVICES", "lo", 1);
    for (size_t i = 0; i < sizeof(setups) / sizeof(*setups); i++)
        if (!strcmp(setup, setups[i][0]))
            return setenv("UCX_TLS", setups[i][1], 1) == 0;
    return false;
}
