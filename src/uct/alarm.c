#include "uct/alarm.h"

#include "uct/worker.h"

static void expired(ucs_timer_t *timer)
{
    uct_alarm_t *alarm = container_of(timer, uct_alarm_t, timer);
    if (!ucs_list_linked(&alarm->node))
        ucs_list_append(&alarm->worker->due_alarms, &alarm->node);
    atomic_store(&alarm->worker->has_due_alarms, true);
    uct_worker_notify(alarm->worker);
}

void uct_alarm_init(uct_alarm_t *alarm, uct_worker_t *worker, void (*ring)(uct_alarm_t *))
{
    *alarm = (uct_alarm_t){.worker = worker, .deadline = UINT64_MAX, .ring = ring};
    ucs_timer_init(&alarm->timer, expired);
    ucs_list_init(&alarm->node);
}

void uct_alarm_set(uct_alarm_t *alarm, uint64_t deadline)
{
    if (deadline >= alarm->deadline)
        return;
    alarm->deadline = deadline;
    ucs_service_lock();
    ucs_service_schedule(&alarm->timer, deadline);
    ucs_service_unlock();
}

static void unset(uct_alarm_t *alarm)
{
    alarm->deadline = UINT64_MAX;
    ucs_service_cancel(&alarm->timer);
    ucs_list_remove(&alarm->node);
}

void uct_alarm_cancel(uct_alarm_t *alarm)
{
    if (alarm->deadline == UINT64_MAX)
        return;
    ucs_service_lock();
    unset(alarm);
    ucs_service_unlock();
}

void uct_alarms_ring(uct_worker_t *worker)
{
    ucs_service_lock();
    while (!ucs_list_empty(&worker->due_alarms)) {
        uct_alarm_t *alarm = ucs_list_first(&worker->due_alarms, uct_alarm_t, node);
        unset(alarm);
        ucs_service_unlock();
        alarm->ring(alarm);
        ucs_service_lock();
    }
    atomic_store(&worker->has_due_alarms, false);
    ucs_service_unlock();
}
