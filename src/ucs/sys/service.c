#include "ucs/sys/service.h"

#include "ucs/clock.h"
#include "ucs/log/log.h"
#include "ucs/sys/fd.h"
#include "ucs/sys/thread.h"

#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>

enum {
    EVENTS_BEFORE_TIMERS = 4096
};

/* Held while the thread starts or stops, which cannot be done under the service lock. */
static pthread_mutex_t lifecycle_lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static unsigned users;
static pthread_t thread;
static bool stopping;
static int epoll_fd = -1, spare_fd = -1;
static ucs_watch_t nudge = {.fd = -1};
static unsigned watch_changes;
static ucs_list_t timers = UCS_LIST_INIT(timers);
static uint64_t sleeps_until; /* zero while the thread is awake */

void ucs_service_lock(void)
{
    pthread_mutex_lock(&lock);
}

void ucs_service_unlock(void)
{
    pthread_mutex_unlock(&lock);
}

bool ucs_service_watch(ucs_watch_t *watch, uint32_t epoll_events)
{
    struct epoll_event event = {.events = epoll_events, .data.ptr = watch};
    watch_changes++;
    if (epoll_ctl(epoll_fd, EPOLL_CTL_ADD, watch->fd, &event) == 0 ||
        (errno == EEXIST && epoll_ctl(epoll_fd, EPOLL_CTL_MOD, watch->fd, &event) == 0))
        return true;
    if (errno == ENOSPC)
        errno = UCS_EWATCHES;
    return false;
}

void ucs_service_unwatch(ucs_watch_t *watch)
{
    watch_changes++;
    if (watch->fd >= 0)
        epoll_ctl(epoll_fd, EPOLL_CTL_DEL, watch->fd, NULL);
}

void ucs_service_schedule(ucs_timer_t *timer, uint64_t deadline)
{
    ucs_timers_add(&timers, timer, deadline);
    if (deadline < sleeps_until) {
        sleeps_until = 0;
        eventfd_write(nudge.fd, 1);
    }
}

void ucs_service_cancel(ucs_timer_t *timer)
{
    ucs_timers_remove(&timers, timer);
}

void ucs_service_keep_spare(bool keep)
{
    if (!keep)
        ucs_fd_close(&spare_fd);
    else if (spare_fd < 0)
        spare_fd = ucs_fd_track(fcntl(nudge.fd, F_DUPFD_CLOEXEC, 0));
}

/* Returns how many milliseconds the thread may sleep, or -1 for as long as it likes. */
static int plan_sleep(void)
{
    const ucs_timer_t *timer = ucs_timers_soonest(&timers);
    sleeps_until = timer ? timer->deadline : UINT64_MAX;
    if (!timer)
        return -1;
    uint64_t now = ucs_now();
    return sleeps_until <= now
               ? 0
               : (int)ucs_min((sleeps_until - now) / UCS_MILLISECOND + 1, INT32_MAX);
}

static void run_timers(void)
{
    uint64_t now = ucs_now();
    for (ucs_timer_t *timer; (timer = ucs_timers_soonest(&timers)) && timer->deadline <= now;) {
        ucs_service_cancel(timer);
        timer->expired(timer);
    }
}

static void nudged(ucs_watch_t *watch, uint32_t events)
{
    eventfd_t nudges;
    eventfd_read(watch->fd, &nudges);
}

static void *serve(void *unused)
{
    ucs_service_lock();
    for (unsigned turn = 1; !stopping; turn++) {
        int timeout = plan_sleep();
        unsigned changes_seen = watch_changes;
        struct epoll_event event;
        ucs_service_unlock();
        int count = epoll_wait(epoll_fd, &event, 1, timeout);
        ucs_service_lock();
        sleeps_until = 0;

        /* Events are taken singly, and afresh if this one may name a watch that is gone. */
        if (count == 1 && watch_changes != changes_seen)
            count = epoll_wait(epoll_fd, &event, 1, 0);
        if (count == 1) {
            ucs_watch_t *watch = event.data.ptr;
            watch->ready(watch, event.events);
        }
        /* After a stop or on a busy host, what a timer waits for may have come long ago. */
        if (count == 0 || turn % EVENTS_BEFORE_TIMERS == 0)
            run_timers();
    }
    ucs_service_unlock();
    return NULL;
}

static void before_fork(void)
{
    pthread_mutex_lock(&lifecycle_lock);
    ucs_service_lock();
}

static void after_fork(void)
{
    ucs_service_unlock();
    pthread_mutex_unlock(&lifecycle_lock);
}

static void after_fork_in_child(void)
{
    users = 0;
    epoll_fd = nudge.fd = spare_fd = -1;
    sleeps_until = 0;
    while (!ucs_list_empty(&timers))
        ucs_service_cancel(ucs_list_first(&timers, ucs_timer_t, node));
    after_fork();
}

static void register_fork_handlers(void)
{
    ucs_fd_watch_forks();
    pthread_atfork(before_fork, after_fork, after_fork_in_child);
}

static int open_descriptors(void)
{
    nudge.ready = nudged;
    if ((epoll_fd = ucs_fd_track(epoll_create1(EPOLL_CLOEXEC))) < 0 ||
        (nudge.fd = ucs_fd_track(eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK))) < 0 ||
        !ucs_service_watch(&nudge, EPOLLIN))
        return errno;
    ucs_service_keep_spare(true);
    return spare_fd < 0 ? errno : 0;
}

static int start_thread(void)
{
    stopping = false;
    return ucs_thread_start(&thread, "weft-service", serve, NULL);
}

static void close_descriptors(void)
{
    ucs_fd_close(&epoll_fd);
    ucs_fd_close(&nudge.fd);
    ucs_fd_close(&spare_fd);
}

ucs_status_t ucs_service_acquire(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, register_fork_handlers);

    pthread_mutex_lock(&lifecycle_lock);
    int error = users ? 0 : open_descriptors() ?: start_thread();
    if (error) {
        ucs_error("cannot start the service thread: %s", ucs_errno_text(error));
        close_descriptors();
    } else {
        users++;
    }
    pthread_mutex_unlock(&lifecycle_lock);
    return error ? ucs_errno_status(error) : UCS_OK;
}

void ucs_service_release(void)
{
    pthread_mutex_lock(&lifecycle_lock);
    if (--users == 0) {
        ucs_service_lock();
        stopping = true;
        eventfd_write(nudge.fd, 1);
        ucs_service_unlock();
        pthread_join(thread, NULL);
        close_descriptors();
    }
    pthread_mutex_unlock(&lifecycle_lock);
}
