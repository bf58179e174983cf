#include "watchdog.h"

#include "fail.h"

#include <poll.h>

/* After a hang-up, the main thread gets this long to read the reason itself. */
#define GRACE_MS 200

#define LOOKS_PER_TIMEOUT 16

atomic_bool watchdog_asking;
void (*watchdog_answered)(void);

static channel_t watched;
static _Atomic double deadline; /* 0 while disarmed */

static void *watch(void *unused)
{
    struct pollfd hangup = {.fd = watched.fd, .events = POLLRDHUP};
    int interval_ms = (int)(watched.timeout * 1e3 / LOOKS_PER_TIMEOUT);
    do {
        double due = deadline;
        double left = due > 0 ? due - now() : watched.timeout;
        if (left <= 0)
            fail("timed out: no progress in %g s", watched.timeout);
        watchdog_asking = left < watched.timeout / 2;
    } while (poll(&hangup, 1, interval_ms) <= 0);

    poll(NULL, 0, GRACE_MS);
    if (deadline > 0) {
        channel_explain_hangup(&watched);
        fail("%s", watched.error.text);
    }
    return NULL;
}

void watchdog_start(const channel_t *channel)
{
    watched = *channel;
    pthread_detach(start_thread(watch, NULL));
}

void watchdog_arm(void)
{
    deadline = now() + watched.timeout;
}

void watchdog_answer(void)
{
    static pthread_mutex_t answering = PTHREAD_MUTEX_INITIALIZER;
    pthread_mutex_lock(&answering);
    watchdog_arm();
    watchdog_asking = false;
    if (watchdog_answered)
        watchdog_answered();
    pthread_mutex_unlock(&answering);
}

void watchdog_disarm(void)
{
    deadline = 0;
}
