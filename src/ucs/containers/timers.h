/* Timers in order of their deadlines: a pairing heap, so that none of this allocates, and ten
 * thousand distant timers do not slow a near one down. */
#pragma once

#include "ucs/containers/list.h"

typedef struct ucs_timer {
    ucs_list_t node;  /* linked while the timer is set */
    ucs_list_t later; /* timers that are known to be due no sooner */
    uint64_t deadline;
    void (*expired)(struct ucs_timer *timer);
} ucs_timer_t;

static inline void ucs_timer_init(ucs_timer_t *timer, void (*expired)(ucs_timer_t *))
{
    ucs_list_init(&timer->node);
    ucs_list_init(&timer->later);
    timer->expired = expired;
}

/* `heap` starts as an empty list. A timer that is in it already is moved. */
void ucs_timers_add(ucs_list_t *heap, ucs_timer_t *timer, uint64_t deadline);
void ucs_timers_remove(ucs_list_t *heap, ucs_timer_t *timer);

/* Null if there is none. */
ucs_timer_t *ucs_timers_soonest(ucs_list_t *heap);
