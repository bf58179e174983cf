/* Takes the service thread's descriptors and timers, so that a target decides when they run. */
#include "fuzz.h"
#include "sandbox.h"
#include "ucs/sys/service.h"

#include <sys/epoll.h>

#pragma GCC diagnostic ignored "-Wmissing-prototypes" /* only the linker refers to these */

enum {
    ROUNDS_MAX = 1000
};

static int epoll_fd;
static ucs_list_t timers = UCS_LIST_INIT(timers);

__attribute__((constructor)) static void start(void)
{
    CHECK((epoll_fd = epoll_create1(EPOLL_CLOEXEC)) >= 0);
}

bool __wrap_ucs_service_watch(ucs_watch_t *watch, uint32_t epoll_events)
{
    struct epoll_event event = {.events = epoll_events, .data.ptr = watch};
    return !epoll_ctl(epoll_fd, EPOLL_CTL_MOD, watch->fd, &event) ||
           !epoll_ctl(epoll_fd, EPOLL_CTL_ADD, watch->fd, &event);
}

void __wrap_ucs_service_unwatch(ucs_watch_t *watch)
{
    epoll_ctl(epoll_fd, EPOLL_CTL_DEL, watch->fd, NULL);
}

void __wrap_ucs_service_schedule(ucs_timer_t *timer, uint64_t deadline)
{
    ucs_timers_add(&timers, timer, deadline);
}

void __wrap_ucs_service_cancel(ucs_timer_t *timer)
{
    ucs_timers_remove(&timers, timer);
}

/* A descriptor that stays ready would have the real thread spin. */
void pump_descriptors(void)
{
    struct epoll_event event;
    for (unsigned round = 0; epoll_wait(epoll_fd, &event, 1, 0) == 1; round++) {
        CHECK(round < ROUNDS_MAX);
        ucs_watch_t *watch = event.data.ptr;
        ucs_service_lock();
        watch->ready(watch, event.events);
        ucs_service_unlock();
    }
}

void pump_timers(void)
{
    ucs_timer_t *next = ucs_timers_soonest(&timers);
    if (!next || next->deadline == UINT64_MAX)
        return;
    sandbox_skip_to(next->deadline);
    ucs_service_lock();
    ucs_timers_remove(&timers, next);
    next->expired(next);
    ucs_service_unlock();
}
