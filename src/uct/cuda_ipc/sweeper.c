#include "uct/cuda_ipc/sweeper.h"

#include "ucs/clock.h"
#include "ucs/sys/service.h"

#include <pthread.h>
#include <signal.h>

#define INTERVAL (500 * UCS_MILLISECOND)

/* Guards what follows. It is taken after the service lock. */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t changed = PTHREAD_COND_INITIALIZER;
static bool running, stopping, woken, due;
static pthread_t thread;

/* The service lock guards this. */
static ucs_timer_t timer;

static void raise_flag(bool *flag)
{
    pthread_mutex_lock(&lock);
    *flag = true;
    pthread_cond_signal(&changed);
    pthread_mutex_unlock(&lock);
}

static void expired(ucs_timer_t *unused)
{
    raise_flag(&due);
}

void uct_cuda_sweeper_schedule(void)
{
    ucs_service_lock();
    if (!timer.expired)
        ucs_timer_init(&timer, expired);
    if (!ucs_list_linked(&timer.node))
        ucs_service_schedule(&timer, ucs_after(INTERVAL));
    ucs_service_unlock();
}

/* Returns false when it is time to stop. */
static bool await_turn(bool *regular)
{
    pthread_mutex_lock(&lock);
    while (!stopping && !woken && !due)
        pthread_cond_wait(&changed, &lock);
    bool go_on = !stopping;
    *regular = due;
    stopping = woken = due = false;
    pthread_mutex_unlock(&lock);
    return go_on;
}

static void *keep_sweeping(void *function)
{
    uct_cuda_sweep_t sweep = (uct_cuda_sweep_t)function;
    for (bool regular; await_turn(&regular);)
        sweep(regular);
    return NULL;
}

static bool start_thread(uct_cuda_sweep_t sweep)
{
    sigset_t all, previous;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &previous);
    bool started = pthread_create(&thread, NULL, keep_sweeping, (void *)sweep) == 0;
    pthread_sigmask(SIG_SETMASK, &previous, NULL);
    if (started)
        pthread_setname_np(thread, "weft-cuda");
    return started;
}

bool uct_cuda_sweeper_start(uct_cuda_sweep_t sweep)
{
    pthread_mutex_lock(&lock);
    bool started = running = running || start_thread(sweep);
    pthread_mutex_unlock(&lock);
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
    pthread_join(thread, NULL);
    running = false;
    ucs_service_lock();
    if (timer.expired)
        ucs_service_cancel(&timer);
    ucs_service_unlock();
}
