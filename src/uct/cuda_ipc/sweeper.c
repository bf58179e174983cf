#include "uct/cuda_ipc/sweeper.h"

#include "ucs/clock.h"
#include "ucs/sys/fd.h"
#include "ucs/sys/service.h"
#include "ucs/sys/thread.h"

#include <pthread.h>
#include <stdlib.h>

typedef struct {
    void (*task)(const uct_cuda_mapping_t *);
    uct_cuda_mapping_t mapping;
} errand_t;

atomic_bool uct_cuda_sweeper_exiting;
static unsigned fork_generation;

/* Guards what follows. It is taken after the service lock. */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t changed = PTHREAD_COND_INITIALIZER;
static bool running, stopping, woken, due;
static unsigned busy; /* sweeps and errands under way */
static pthread_t sweeper;

/* The service lock guards these. */
static ucs_timer_t timer;
static uint64_t scheduled_for;

static void raise_flag(bool *flag)
{
    pthread_mutex_lock(&lock);
    *flag = true;
    pthread_cond_broadcast(&changed);
    pthread_mutex_unlock(&lock);
}

static void expired(ucs_timer_t *unused)
{
    raise_flag(&due);
}

void uct_cuda_sweeper_schedule(uint64_t delay)
{
    uint64_t deadline = ucs_after(delay);
    ucs_service_lock();
    if (!timer.expired)
        ucs_timer_init(&timer, expired);
    if (!ucs_list_linked(&timer.node) || deadline < scheduled_for) {
        scheduled_for = deadline;
        ucs_service_schedule(&timer, deadline);
    }
    ucs_service_unlock();
}

static void end_turn(void)
{
    pthread_mutex_lock(&lock);
    busy--;
    pthread_cond_broadcast(&changed);
    pthread_mutex_unlock(&lock);
}

/* Returns false when it is time to stop. */
static bool await_turn(bool *regular)
{
    pthread_mutex_lock(&lock);
    while (!stopping && (uct_cuda_sweeper_exiting || (!woken && !due)))
        pthread_cond_wait(&changed, &lock);
    bool go_on = !stopping;
    busy += go_on;
    *regular = due;
    stopping = woken = due = false;
    pthread_mutex_unlock(&lock);
    return go_on;
}

static void *keep_sweeping(void *function)
{
    uct_cuda_sweep_t sweep = (uct_cuda_sweep_t)function;
    for (bool regular; await_turn(&regular); end_turn())
        sweep(regular);
    return NULL;
}

/* The wait is bounded, since a helper may be behind a kernel that never ends. */
static void leave_driver(void)
{
    if (fork_generation != ucs_fork_generation())
        return;
    struct timespec deadline;
    clock_gettime(CLOCK_REALTIME, &deadline);
    deadline.tv_sec++;
    pthread_mutex_lock(&lock);
    uct_cuda_sweeper_exiting = true;
    while (busy && !pthread_cond_timedwait(&changed, &lock, &deadline))
        continue;
    pthread_mutex_unlock(&lock);
}

/* The driver has started by now, so its own exit handlers run after this one. */
static void watch_exit(void)
{
    fork_generation = ucs_fork_generation();
    atexit(leave_driver);
}

bool uct_cuda_sweeper_start(uct_cuda_sweep_t sweep)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, watch_exit);
    pthread_mutex_lock(&lock);
    bool started = running =
        running || !ucs_thread_start(&sweeper, "weft-cuda", keep_sweeping, (void *)sweep);
    pthread_mutex_unlock(&lock);
    return started;
}

static void *run_errand(void *argument)
{
    errand_t *errand = argument;
    errand->task(&errand->mapping);
    free(errand);
    end_turn();
    return NULL;
}

bool uct_cuda_sweeper_delegate(void (*task)(const uct_cuda_mapping_t *),
                               const uct_cuda_mapping_t *mapping)
{
    errand_t *errand = malloc(sizeof(*errand));
    if (!errand)
        return false;
    *errand = (errand_t){task, *mapping};
    pthread_t helper;
    pthread_mutex_lock(&lock);
    bool started =
        !uct_cuda_sweeper_exiting && !ucs_thread_start(&helper, "weft-cuda", run_errand, errand);
    busy += started;
    pthread_mutex_unlock(&lock);
    if (started)
        pthread_detach(helper);
    else
        free(errand);
    return started;
}

void uct_cuda_sweeper_wake(void)
{
    raise_flag(&woken);
}

void uct_cuda_sweeper_stop(void)
{
    if (!running)
        return;
    raise_flag(&stopping);
    pthread_join(sweeper, NULL);
    pthread_mutex_lock(&lock);
    while (busy)
        pthread_cond_wait(&changed, &lock);
    running = false;
    pthread_mutex_unlock(&lock);
    ucs_service_lock();
    if (timer.expired)
        ucs_service_cancel(&timer);
    ucs_service_unlock();
}
