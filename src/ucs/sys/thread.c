#include "ucs/sys/thread.h"

#include "ucs/clock.h"
#include "ucs/sys/fd.h"

#include <errno.h>
#include <signal.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

int ucs_thread_start(pthread_t *thread, const char *name, void *(*run)(void *), void *argument)
{
    sigset_t all, previous;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &previous);
    int error = pthread_create(thread, NULL, run, argument);
    pthread_sigmask(SIG_SETMASK, &previous, NULL);
    if (!error)
        pthread_setname_np(*thread, name);
    return error == EAGAIN ? UCS_ETHREADS : error;
}

/* The kernel's struct sched_attr, whose header clashes with libc's. */
typedef struct {
    uint32_t size, policy;
    uint64_t flags;
    int32_t nice;
    uint32_t priority;
    uint64_t runtime, deadline, period;
} schedule_t;

/* From Linux 6.12 on, a thread with a shorter slice preempts one with a longer. */
void ucs_thread_be_prompt(void)
{
    prctl(PR_SET_TIMERSLACK, UCS_MICROSECOND);
    schedule_t schedule;
    if (!syscall(SYS_sched_getattr, 0, &schedule, sizeof(schedule), 0) &&
        schedule.policy == SCHED_OTHER) {
        schedule.runtime = 100 * UCS_MICROSECOND;
        syscall(SYS_sched_setattr, 0, &schedule, 0);
    }
}

void ucs_thread_lead(ucs_leader_t *leader)
{
    *leader = (ucs_leader_t){.id = syscall(SYS_gettid)};
    sched_getaffinity(0, sizeof(leader->cpus), &leader->cpus);
}

void ucs_thread_follow(ucs_leader_t *leader)
{
    cpu_set_t cpus;
    if (!sched_getaffinity(leader->id, sizeof(cpus), &cpus) && CPU_EQUAL(&cpus, &leader->cpus))
        return;
    /* The number of a thread that has ended may be another process's by now. */
    if (syscall(SYS_tgkill, getpid(), leader->id, 0))
        leader->id = getpid();
    if (sched_getaffinity(leader->id, sizeof(cpus), &cpus))
        return;
    leader->cpus = cpus;
    sched_setaffinity(0, sizeof(cpus), &cpus);
}
