#include "uct/cuda/sweeper.h"

#include "ucs/clock.h"

#define INTERVAL (250 * UCS_MILLISECOND)

/* Needs the service lock. */
static void keep_sweeping(uct_cuda_sweeper_t *sweeper)
{
    if (!sweeper->needed())
        ucs_service_cancel(&sweeper->timer);
    else if (!ucs_list_linked(&sweeper->timer.node))
        ucs_service_schedule(&sweeper->timer, ucs_after(INTERVAL));
}

static void expired(ucs_timer_t *timer)
{
    uct_cuda_sweeper_t *sweeper = container_of(timer, uct_cuda_sweeper_t, timer);
    /* Workers must not queue for the service lock behind the driver. */
    ucs_service_unlock();
    sweeper->sweep();
    ucs_service_lock();
    keep_sweeping(sweeper);
}

void uct_cuda_sweeper_update(uct_cuda_sweeper_t *sweeper)
{
    ucs_service_lock();
    if (!sweeper->timer.expired)
        ucs_timer_init(&sweeper->timer, expired);
    keep_sweeping(sweeper);
    ucs_service_unlock();
}
