#include "ucs/containers/timers.h"

void ucs_timers_add(ucs_list_t *heap, ucs_timer_t *timer, uint64_t deadline)
{
    ucs_timers_remove(heap, timer);
    timer->deadline = deadline;
    ucs_list_append(heap, &timer->node);
}

void ucs_timers_remove(ucs_list_t *heap, ucs_timer_t *timer)
{
    if (!ucs_list_linked(&timer->node))
        return;
    ucs_list_remove(&timer->node);
    while (!ucs_list_empty(&timer->later))
        ucs_list_append(heap, ucs_list_pop(&timer->later));
}

/* Compares roots in pairs until one is left. The later of a pair becomes a child of the sooner, so
 * the next search need not compare them again. */
ucs_timer_t *ucs_timers_soonest(ucs_list_t *heap)
{
    while (heap->next != heap->prev) {
        ucs_timer_t *one = container_of(ucs_list_pop(heap), ucs_timer_t, node);
        ucs_timer_t *other = container_of(ucs_list_pop(heap), ucs_timer_t, node);
        ucs_timer_t *sooner = other->deadline < one->deadline ? other : one;
        ucs_list_append(&sooner->later, sooner == one ? &other->node : &one->node);
        ucs_list_append(heap, &sooner->node);
    }
    return ucs_list_empty(heap) ? NULL : ucs_list_first(heap, ucs_timer_t, node);
}
