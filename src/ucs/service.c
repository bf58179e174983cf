#include "ucs/service.h"

#include "ucs/clock.h"
#include "ucs/fd.h"
#include "ucs/log.h"

#include <errno.h>
#include <poll.h>
#include <pthread.h>
#include <signal.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>

/* Held while the thread starts or stops, which cannot be done under the service lock. */
static pthread_mutex_t lifecycle_lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static unsigned users;
static pthread_t thread;
static bool stopping;
static int epoll_fd = -1, nudge_fd = -1;
static ucs_list_t timers = UCS_LIST_INIT(timers); /* soonest first */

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
    return epoll_ctl(epoll_fd, EPOLL_CTL_ADD, watch->fd, &event) == 0 ||
           (errno == EEXIST && epoll_ctl(epoll_fd, EPOLL_CTL_MOD, watch->fd, &event) == 0);
}

void ucs_service_unwatch(ucs_watch_t *watch)
{
    if (watch->fd >= 0)
        epoll_ctl(epoll_fd, EPOLL_CTL_DEL, watch->fd, NULL);
}

void ucs_service_schedule(ucs_timer_t *timer, uint64_t deadline)
{
    ucs_list_remove(&timer->node);
    timer->deadline = deadline;
    ucs_list_t *before = timers.prev;
    while (before != &timers && container_of(before, ucs_timer_t, node)->deadline > deadline)
        before = before->prev;
    ucs_list_append(before->next, &timer->node);
    if (before == &timers)
        eventfd_write(nudge_fd, 1);
}

void ucs_service_cancel(ucs_timer_t *timer)
{
    ucs_list_remove(&timer->node);
}

/* Returns how many milliseconds the thread may sleep, or -1 for as long as it likes. */
static int run_timers(void)
{
    while (!ucs_list_empty(&timers)) {
        ucs_timer_t *timer = ucs_list_first(&timers, ucs_timer_t, node);
        uint64_t now = ucs_now();
        if (timer->deadline > now)
            return (int)ucs_min((timer->deadline - now) / UCS_MILLISECOND + 1, INT32_MAX);
        ucs_list_remove(&timer->node);
        timer->expired(timer);
    }
    return -1;
}

static void *serve(void *unused)
{
    ucs_service_lock();
    while (!stopping) {
        int timeout = run_timers();
        struct pollfd fds[] = {{epoll_fd, POLLIN, 0}, {nudge_fd, POLLIN, 0}};
        ucs_service_unlock();
        poll(fds, countof(fds), timeout);
        eventfd_t nudges;
        if (fds[1].revents)
            eventfd_read(fds[1].fd, &nudges);
        ucs_service_lock();

        /* Events are taken singly and under the lock, so none can name a watch that is gone. */
        struct epoll_event event;
        if (fds[0].revents && epoll_wait(epoll_fd, &event, 1, 0) == 1) {
            ucs_watch_t *watch = event.data.ptr;
            watch->ready(watch, event.events);
        }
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
    epoll_fd = nudge_fd = -1;
    while (!ucs_list_empty(&timers))
        ucs_list_pop(&timers);
    after_fork();
}

static void register_fork_handlers(void)
{
    ucs_fd_watch_forks();
    pthread_atfork(before_fork, after_fork, after_fork_in_child);
}

static int start_thread(void)
{
    if ((epoll_fd = ucs_fd_track(epoll_create1(EPOLL_CLOEXEC))) < 0 ||
        (nudge_fd = ucs_fd_track(eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK))) < 0)
        return errno;

    sigset_t all, previous;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &previous);
    stopping = false;
    int error = pthread_create(&thread, NULL, serve, NULL);
    pthread_sigmask(SIG_SETMASK, &previous, NULL);
    if (!error)
        pthread_setname_np(thread, "weft-service");
    return error;
}

static void close_descriptors(void)
{
    ucs_fd_close(&epoll_fd);
    ucs_fd_close(&nudge_fd);
}

ucs_status_t ucs_service_acquire(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, register_fork_handlers);

    pthread_mutex_lock(&lifecycle_lock);
    int error = users ? 0 : start_thread();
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
        eventfd_write(nudge_fd, 1);
        ucs_service_unlock();
        pthread_join(thread, NULL);
        close_descriptors();
    }
    pthread_mutex_unlock(&lifecycle_lock);
}
