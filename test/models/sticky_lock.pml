/* The worker's lock: src/ucs/sys/sticky_lock.c. One thread at a time is inside, each that waits gets
 * in, and nothing stays claimed or wanted afterwards.
 *
 * Watching only passes time, so it is a free choice here. Releasing has no fence, so its look at the
 * sleepers may come before its store. The count of visits is left out, which only lets more of the
 * comparisons succeed. */

#define HAS(part) true /* check.sh cuts out each such part in turn, which must fail */

#define USERS  2
#define VISITS 2
#define SELF   (_pid + 1)

bool inside, claimed, has_sleepers;
byte holder, user, waiters, depth, at_work;
bool asleep[USERS];

inline try_visit()
{
    atomic { got = !(inside && HAS(compare_pulse)); inside = true }
}

inline await_release()
{
    do
    :: !inside -> break
    :: inside ->
        has_sleepers = true;
        asleep[_pid] = inside;
        !asleep[_pid] || (!inside && HAS(nap));
        asleep[_pid] = false
    od
}

inline wait_for_turn()
{
    waiters++;
    if
    :: skip /* it came to poll, and another thread is doing that */
    :: do
       :: claimed = true;
          await_release();
          try_visit();
          if
          :: got -> break
          :: else
          fi
       od;
       user = SELF;
       claimed = claimed && !HAS(drop_claim)
    fi;
    waiters--
}

inline acquire()
{
    got = false;
    if
    :: holder == SELF -> depth++; got = true
    :: else ->
        if
        :: user == SELF && !claimed -> try_visit()
        :: else
        fi;
        if
        :: !got -> wait_for_turn()
        :: else
        fi;
        holder = (got -> SELF : holder)
    fi
}

inline release()
{
    if
    :: depth > 0 && HAS(depth) -> depth--
    :: else ->
        holder = (HAS(forget_holder) -> 0 : holder);
        if
        :: inside = false; wakes = has_sleepers
        :: wakes = has_sleepers; inside = false
        fi;
        if
        :: wakes -> has_sleepers = false; d_step { asleep[0] = false; asleep[1] = false }
        :: else
        fi;
        wakes = false
    fi
}

active [USERS] proctype application()
{
    byte visits;
    bool got, wakes;
    do
    :: visits < VISITS ->
        visits++;
        acquire();
        if
        :: got ->
            atomic { at_work++; assert(at_work == 1) };
            if
            :: acquire(); release() /* from a callback */
            :: skip
            fi;
            at_work--;
            release()
        :: else
        fi
    :: break
    od
}

/* It borrows the lock. */
active proctype progress_thread()
{
    bool got, wakes;
    if
    :: waiters == 0 -> try_visit()
    :: skip
    fi;
    if
    :: got ->
        holder = SELF;
        atomic { at_work++; assert(at_work == 1) };
        at_work--;
        release()
    :: else
    fi
}

active proctype audit()
{
    timeout -> assert(!inside && !claimed && waiters == 0 && depth == 0)
}
