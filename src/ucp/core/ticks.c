#include "ucp/core/ticks.h"

static void wind(ucp_worker_t *worker)
{
    uint64_t now = ucs_now();
    ucp_ticks_set(worker, now);
    worker->ticker.polls = atomic_load_explicit(&worker->polls, memory_order_relaxed);
    ucs_service_schedule(&worker->ticker.timer, now + UCS_SECOND);
}

static void tick(ucs_timer_t *timer)
{
    ucp_worker_t *worker = container_of(timer, ucp_worker_t, ticker.timer);
    if (worker->ticker.polls != atomic_load_explicit(&worker->polls, memory_order_relaxed))
        wind(worker);
    else
        worker->guards |= UCP_GUARD_NO_TICKS;
}

void ucp_ticks_resume(ucp_worker_t *worker)
{
    worker->guards &= (uint8_t)~UCP_GUARD_NO_TICKS;
    ucs_service_lock();
    wind(worker);
    ucs_service_unlock();
}

void ucp_ticks_init(ucp_worker_t *worker)
{
    ucs_timer_init(&worker->ticker.timer, tick);
    ucp_ticks_set(worker, ucs_now());
    if (!ucp_worker_settings(worker)->background)
        worker->guards |= UCP_GUARD_NO_TICKS;
}

void ucp_ticks_cleanup(ucp_worker_t *worker)
{
    ucs_service_lock();
    ucs_service_cancel(&worker->ticker.timer);
    worker->guards &= (uint8_t)~UCP_GUARD_NO_TICKS;
    ucs_service_unlock();
}
