/* Work for progress at a set time. The service thread keeps the time, and wakes the worker. */
#pragma once

#include "ucs/containers/timers.h"
#include "uct/types.h"

typedef struct uct_alarm {
    ucs_timer_t timer;
    ucs_list_t node; /* among those that are due, under the service lock */
    uct_worker_t *worker;
    uint64_t deadline; /* UINT64_MAX while it is not set */
    void (*ring)(struct uct_alarm *alarm);
} uct_alarm_t;

void uct_alarm_init(uct_alarm_t *alarm, uct_worker_t *worker, void (*ring)(uct_alarm_t *));

/* It rings once, from progress. If it is set already, the earlier time holds. */
void uct_alarm_set(uct_alarm_t *alarm, uint64_t deadline);
void uct_alarm_cancel(uct_alarm_t *alarm);

/* For progress. */
void uct_alarms_ring(uct_worker_t *worker);
