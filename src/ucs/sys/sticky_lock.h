/* A recursive lock that stays with a thread for as long as that keeps using it, up to a time slice.
 *
 * Threads that take turns call by call spend most of their time moving the cache lines of whatever
 * the lock guards. So a thread that was not the last user first watches, and takes over when the
 * user pauses, polls in vain, or has had its slice. A thread that made many calls in its own last
 * turn grants a longer one. That is only manners: one bit of the pulse excludes. Zeroed, the lock
 * is free. */
#pragma once

#include <pthread.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>

typedef struct {
    _Atomic uint32_t pulse;   /* counts the visits, and says what the last one was */
    unsigned depth;           /* beyond the first */
    _Atomic pthread_t holder; /* zero while it is free */
    _Atomic pthread_t user;   /* the last to acquire it */
    _Atomic uint64_t heavy;   /* a bit, by hash, for each thread that made many calls */
    unsigned calls;           /* in this turn, other than polls */
    atomic_uint waiters;
    atomic_bool claimed; /* one of them has done with watching */
    atomic_bool has_sleepers;
} ucs_sticky_lock_t;

/* One that comes to poll gets false, and not the lock, if another thread is polling already. */
bool ucs_sticky_lock_acquire(ucs_sticky_lock_t *lock, bool to_poll);

/* Takes it only if nobody holds or wants it, and leaves it with its user. */
bool ucs_sticky_lock_borrow(ucs_sticky_lock_t *lock);

/* `found_nothing` matters only after a poll. */
void ucs_sticky_lock_release(ucs_sticky_lock_t *lock, bool found_nothing);

static inline bool ucs_sticky_lock_is_wanted(const ucs_sticky_lock_t *lock)
{
    return atomic_load_explicit(&lock->waiters, memory_order_relaxed);
}
