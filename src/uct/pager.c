#include "uct/pager.h"

#include "ucs/clock.h"
#include "ucs/sys/fd.h"

#include <poll.h>
#include <sys/timerfd.h>
#include <unistd.h>

/* Most callers who leave work call progress sooner than this. A timer costs them less than waking
 * the thread would. */
#define ALERT_DELAY (50 * UCS_MICROSECOND)

/* How often the thread looks in while it cannot poll, as in a process that may open no file. */
enum {
    BLIND_INTERVAL_US = 10000
};

bool uct_pager_open(uct_pager_t *pager, bool has_thread)
{
    *pager = (uct_pager_t){.alerted = !has_thread, .timer = -1, .presence = &pager->unseen};
    if (has_thread)
        pager->timer = ucs_fd_track(timerfd_create(CLOCK_MONOTONIC, TFD_CLOEXEC | TFD_NONBLOCK));
    return !has_thread || pager->timer >= 0;
}

void uct_pager_close(uct_pager_t *pager)
{
    ucs_fd_close(&pager->timer);
}

void uct_pager_set(uct_pager_t *pager, uint64_t delay)
{
    timerfd_settime(pager->timer, 0, &(struct itimerspec){.it_value = ucs_timespec(delay)}, NULL);
}

/* Each side raises its flag and then looks, so at least one of them sees the other. */
UCS_OUT_OF_LINE void uct_pager_alert_first(uct_pager_t *pager)
{
    if (!atomic_exchange(&pager->alerted, true) && atomic_load(&pager->dozes))
        uct_pager_set(pager, ALERT_DELAY);
}

unsigned uct_pager_wait(uct_pager_t *pager, int input, uct_ring_t ring, uint64_t timeout,
                        bool dozes)
{
    atomic_store(&pager->presence->ring, ring);
    atomic_store(&pager->dozes, dozes);
    if (dozes && atomic_load(&pager->alerted))
        timeout = ALERT_DELAY;
    struct pollfd fds[] = {{pager->timer, POLLIN, 0}, {input, POLLIN, 0}};
    struct timespec limit = ucs_timespec(timeout);
    nfds_t count = ring == UCT_RING_NEVER ? 1 : 2;
    if (ppoll(fds, count, timeout == UINT64_MAX ? NULL : &limit, NULL) < 0)
        usleep(BLIND_INTERVAL_US);

    atomic_store(&pager->dozes, false);
    atomic_store(&pager->presence->ring, UCT_RING_NEVER);
    uint64_t expirations;
    if (fds[0].revents)
        (void)!read(pager->timer, &expirations, sizeof(expirations));
    return (atomic_exchange(&pager->alerted, false) ? UCT_PAGED_ALERT : 0) |
           (fds[1].revents ? UCT_PAGED_INPUT : 0);
}
