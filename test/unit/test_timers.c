#include "ucs/containers/map.h"
#include "ucs/containers/timers.h"

#include <criterion/criterion.h>

Test(timers, the_soonest_is_found_through_moves_and_removals)
{
    enum {
        TIMERS = 200
    };
    static ucs_timer_t timers[TIMERS];
    ucs_list_t heap = UCS_LIST_INIT(heap);
    for (int i = 0; i < TIMERS; i++)
        ucs_timer_init(&timers[i], NULL);

    uint64_t model[TIMERS] = {0}; /* zero if it is not set */
    for (uint64_t step = 0; step < 30000; step++) {
        uint64_t dice = ucs_mix(step), soonest = 0;
        for (int i = 0; i < TIMERS; i++)
            if (model[i] && (!soonest || model[i] < soonest))
                soonest = model[i];
        ucs_timer_t *timer = ucs_timers_soonest(&heap);
        if ((timer ? timer->deadline : 0) != soonest || (timer && model[timer - timers] != soonest))
            cr_assert_fail("step %d found the wrong timer", (int)step);

        if (!timer || dice % 3)
            timer = &timers[(dice >> 8) % TIMERS];
        model[timer - timers] = (dice >> 24) % 3 ? 1 + step + (dice >> 32) % 500 : 0;
        if (model[timer - timers])
            ucs_timers_add(&heap, timer, model[timer - timers]);
        else
            ucs_timers_remove(&heap, timer);
    }
}
