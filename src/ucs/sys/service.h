/* The process's one service thread. It sleeps until a descriptor or a timer needs it, and runs the
 * handler under the service lock. Handlers are brief, and never call the application. */
#pragma once

#include "ucs/containers/timers.h"

#include <ucs/type/status.h>

typedef struct ucs_watch {
    int fd;
    void (*ready)(struct ucs_watch *watch, uint32_t epoll_events);
} ucs_watch_t;

/* The thread runs while it has users. Call these two without the lock. */
ucs_status_t ucs_service_acquire(void);
void ucs_service_release(void);

void ucs_service_lock(void);
void ucs_service_unlock(void);

/* The rest need the lock. Once a watch or timer is removed, its handler will not run. */

/* Starts watching, or changes the events. On failure errno says why. */
bool ucs_service_watch(ucs_watch_t *watch, uint32_t epoll_events);
void ucs_service_unwatch(ucs_watch_t *watch);

/* The timer fires once. Scheduling it again moves it. */
void ucs_service_schedule(ucs_timer_t *timer, uint64_t deadline);
void ucs_service_cancel(ucs_timer_t *timer);

/* One descriptor is kept spare, so that a process that has run out can still tell a caller so.
 * Give it up for a moment, and then keep one again. */
void ucs_service_keep_spare(bool keep);
