/* How a worker's progress thread is called for. See ucp/core/background.h. */
#pragma once

#include "uct/types.h"

#include <stdatomic.h>

/* What the thread wants of local peers, whose records wake nobody by themselves. A peer that rings
 * sets it back to the first. */
typedef enum {
    UCT_RING_NEVER,      /* the thread is awake or will soon look, or there is none */
    UCT_RING_IF_WAITING, /* the application is probably polling */
    UCT_RING_AT_ONCE,    /* it is away */
} uct_ring_t;

typedef struct {
    _Atomic uint8_t ring; /* uct_ring_t */
    atomic_bool away;     /* the application is, so any work takes a core from it */
    atomic_bool aloof;    /* the thread is not to be woken for messages, but looks in regularly */
    atomic_bool hinted;   /* there has been one since it last did */
} uct_presence_t;

typedef struct {
    atomic_bool alerted;      /* since the thread last woke; always, if there is no thread */
    atomic_bool dozes;        /* so that an alert must set the timer */
    int timer;                /* a timerfd, or -1 */
    uct_presence_t *presence; /* a transport may move it to where peers see it */
    uct_presence_t unseen;
} uct_pager_t;

/* Why the thread woke, as bits. With none, its time was up. */
enum {
    UCT_PAGED_ALERT = 1,
    UCT_PAGED_INPUT = 2,
};

/* On failure errno says why. */
bool uct_pager_open(uct_pager_t *pager, bool has_thread);
void uct_pager_close(uct_pager_t *pager);

/* The thread wakes after this delay, unless it has been set another meanwhile. */
void uct_pager_set(uct_pager_t *pager, uint64_t delay);

void uct_pager_alert_first(uct_pager_t *pager);

/* Says that there is work for progress, which the application may not call. Safe on any thread. */
UCS_HOT_INLINE void uct_pager_alert(uct_pager_t *pager)
{
    if (unlikely(!atomic_load_explicit(&pager->alerted, memory_order_relaxed)))
        uct_pager_alert_first(pager);
}

static inline bool uct_is_aloof(const uct_presence_t *presence)
{
    return atomic_load_explicit(&presence->aloof, memory_order_relaxed);
}

/* For work on a message, which the application usually stays to finish. Returns false if the
 * thread is not aloof, and so must be called as for any other work. */
static inline bool uct_presence_hint(uct_presence_t *presence)
{
    if (!uct_is_aloof(presence))
        return false;
    if (!atomic_load_explicit(&presence->hinted, memory_order_relaxed))
        atomic_store_explicit(&presence->hinted, true, memory_order_relaxed);
    return true;
}

static inline void uct_pager_hint(uct_pager_t *pager)
{
    if (!uct_presence_hint(pager->presence))
        uct_pager_alert(pager);
}

/* For the thread. It waits for `input`, a descriptor, unless `ring` is UCT_RING_NEVER. An alert
 * ends a wait early only if it `dozes`. */
unsigned uct_pager_wait(uct_pager_t *pager, int input, uct_ring_t ring, uint64_t timeout,
                        bool dozes);
