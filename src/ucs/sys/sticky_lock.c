#include "ucs/sys/sticky_lock.h"

#include "ucs/clock.h"
#include "ucs/compiler.h"
#include "ucs/containers/map.h"

#include <limits.h>
#include <linux/futex.h>
#include <sched.h>
#include <sys/syscall.h>
#include <unistd.h>

/* Several times what it costs to move a worker to another core, and to move a window of its
 * requests too. */
#define SLICE      (10 * UCS_MICROSECOND)
#define LONG_SLICE (100 * UCS_MICROSECOND)
enum {
    HEAVY_CALLS = 16
};

/* Each look costs the user a cache miss, so the gaps between them grow. A user that makes no visit
 * for a whole gap has paused. A poller starts later, as it has less to lose. */
#define FIRST_GAP        UINT64_C(150)
#define FIRST_POLLER_GAP UINT64_C(400)
#define GAP_MAX          (16 * UCS_MICROSECOND)
enum {
    LOOKS_PER_SLICE = 16
};

/* Most visits are over long before a thread could sleep and be woken. */
#define SPIN (10 * UCS_MICROSECOND)

/* Releasing has no fence, so it can miss a thread that is just falling asleep. */
#define NAP UCS_MILLISECOND

/* The pulse. */
enum {
    INSIDE = 1,
    POLLING = 2,
    IN_VAIN = 4,
    VISIT = 8,
};

#define PEEK(field)        atomic_load_explicit(&(field), memory_order_relaxed)
#define POKE(field, value) atomic_store_explicit(&(field), value, memory_order_relaxed)

static uint64_t pause_until(uint64_t time)
{
    uint64_t now;
    while ((now = ucs_now()) < time)
        ucs_cpu_relax();
    return now;
}

/* Returns whether our turn has come. The more threads wait, the longer each does, so that together
 * they disturb the user no more than one. */
static bool watch(ucs_sticky_lock_t *lock, bool to_poll, uint64_t patience)
{
    uint64_t now = ucs_now(), deadline = now + patience;
    uint64_t gap = to_poll ? FIRST_POLLER_GAP : FIRST_GAP;
    uint32_t pulse = PEEK(lock->pulse);
    for (; now < deadline; gap = ucs_min(2 * gap, ucs_min(patience / LOOKS_PER_SLICE, GAP_MAX))) {
        if (!to_poll && pulse & IN_VAIN && !PEEK(lock->claimed))
            return true;
        uint32_t before = pulse;
        now = pause_until(now + gap);
        pulse = PEEK(lock->pulse);
        if (pulse == before && !(pulse & INSIDE) && !PEEK(lock->claimed))
            return true;
        if (to_poll && pulse & POLLING && (pulse != before || pulse & INSIDE)) {
            if (pulse == before)
                sched_yield(); /* it may be waiting for this core */
            return false;
        }
    }
    return true;
}

UCS_HOT_INLINE bool try_visit(ucs_sticky_lock_t *lock, bool to_poll)
{
    uint32_t pulse = PEEK(lock->pulse) & ~INSIDE, next = pulse + VISIT + INSIDE;
    return atomic_compare_exchange_strong_explicit(
        &lock->pulse, &pulse, to_poll ? next | POLLING : next & ~(POLLING | IN_VAIN),
        memory_order_acquire, memory_order_relaxed);
}

static void await_release(ucs_sticky_lock_t *lock, uint64_t spin_until)
{
    for (uint32_t pulse; (pulse = PEEK(lock->pulse)) & INSIDE; ucs_cpu_relax()) {
        if (ucs_now() < spin_until)
            continue;
        struct timespec nap = ucs_timespec(NAP);
        lock->has_sleepers = true;
        syscall(SYS_futex, &lock->pulse, FUTEX_WAIT_PRIVATE, pulse, &nap);
    }
}

static UCS_OUT_OF_LINE void wake_sleepers(ucs_sticky_lock_t *lock)
{
    lock->has_sleepers = false;
    syscall(SYS_futex, &lock->pulse, FUTEX_WAKE_PRIVATE, INT_MAX);
}

static uint64_t bit_of(pthread_t thread)
{
    return UCS_BIT(ucs_mix(thread) % 64);
}

static void change_user(ucs_sticky_lock_t *lock, pthread_t user)
{
    uint64_t last = bit_of(PEEK(lock->user)), others = PEEK(lock->heavy) & ~last;
    if (lock->calls)
        POKE(lock->heavy, lock->calls >= HEAVY_CALLS ? others | last : others);
    lock->calls = 0;
    POKE(lock->user, user);
}

static UCS_OUT_OF_LINE bool wait_for_turn(ucs_sticky_lock_t *lock, bool to_poll, pthread_t self)
{
    unsigned waiters = ++lock->waiters;
    pthread_t user = PEEK(lock->user) ?: self;
    uint64_t slice = PEEK(lock->heavy) & bit_of(self) ? LONG_SLICE : SLICE;
    bool has_turn = (user == self && !PEEK(lock->claimed)) || watch(lock, to_poll, waiters * slice);
    if (has_turn) {
        uint64_t spin_until = ucs_after(SPIN);
        do {
            POKE(lock->claimed, true);
            await_release(lock, spin_until);
        } while (!try_visit(lock, to_poll));
        if (PEEK(lock->user) != self)
            change_user(lock, self);
        POKE(lock->claimed, false);
    }
    lock->waiters--;
    return has_turn;
}

bool ucs_sticky_lock_acquire(ucs_sticky_lock_t *lock, bool to_poll)
{
    pthread_t self = pthread_self();
    if (PEEK(lock->holder) == self) {
        lock->depth++;
        return true;
    }
    bool is_ours = PEEK(lock->user) == self && !PEEK(lock->claimed) && try_visit(lock, to_poll);
    if (unlikely(!is_ours) && !wait_for_turn(lock, to_poll, self))
        return false;
    POKE(lock->holder, self);
    lock->calls += !to_poll;
    return true;
}

bool ucs_sticky_lock_borrow(ucs_sticky_lock_t *lock)
{
    if (ucs_sticky_lock_is_wanted(lock) || !try_visit(lock, false))
        return false;
    POKE(lock->holder, pthread_self());
    return true;
}

void ucs_sticky_lock_release(ucs_sticky_lock_t *lock, bool found_nothing)
{
    if (lock->depth) {
        lock->depth--;
        return;
    }
    uint32_t pulse = PEEK(lock->pulse) & ~(INSIDE | IN_VAIN);
    POKE(lock->holder, 0);
    atomic_store_explicit(&lock->pulse, pulse & POLLING && found_nothing ? pulse | IN_VAIN : pulse,
                          memory_order_release);
    if (unlikely(PEEK(lock->has_sleepers)))
        wake_sleepers(lock);
}
