/* What the library would ask of the world outside: the time, random bytes and connections. */
#include "network.h"
#include "ucs/clock.h"
#include "uct/wireup/address.h"

#include <unistd.h>

#pragma GCC diagnostic ignored "-Wmissing-prototypes" /* only the linker refers to these */

/* A run takes a fraction of this. */
#define TIME_LIMIT (600 * UCS_SECOND)

int clock_gettime(clockid_t clock, struct timespec *time)
{
    uint64_t now = world.now;
    *time = (struct timespec){(time_t)(now / UCS_SECOND), (long)(now % UCS_SECOND)};
    return 0;
}

/* A worker that is being destroyed waits for its peers. */
int usleep(useconds_t duration)
{
    CHECK(world.now < TIME_LIMIT, "ucp_worker_destroy hangs");
    nodes_run_freely();
    return 0;
}

static ucs_list_t timers = UCS_LIST_INIT(timers);

void __wrap_ucs_service_schedule(ucs_timer_t *timer, uint64_t deadline)
{
    ucs_timers_add(&timers, timer, deadline);
}

void __wrap_ucs_service_cancel(ucs_timer_t *timer)
{
    ucs_timers_remove(&timers, timer);
}

void time_passes(uint64_t time)
{
    world.now += time;
    for (ucs_timer_t *due; (due = ucs_timers_soonest(&timers)) && due->deadline <= world.now;) {
        ucs_timers_remove(&timers, due);
        due->expired(due);
    }
}

bool __wrap_ucs_random(void *bytes, size_t length)
{
    for (size_t i = 0; i < length; i++)
        ((uint8_t *)bytes)[i] = 1 + below(UINT8_MAX);
    return true;
}

uint64_t __wrap_ucs_process_id(void)
{
    return 1 + world.starting->id;
}

ucs_status_t __wrap_uct_connect(uct_worker_t *worker, const uct_address_t *address,
                                const uct_route_t *shortcut)
{
    const node_t *node = node_with(worker->identity.worker);
    const node_t *peer = node_with(address->identity.worker);
    wire_t *wire = wire_between(node, peer);
    if (wire->cut)
        return UCS_ERR_UNREACHABLE;
    wire_dial(wire);
    return UCS_OK;
}
