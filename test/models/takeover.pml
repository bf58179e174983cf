/* The progress thread and the application take turns at a worker: src/ucp/core/background.c,
 * worker.h and src/uct/pager.c. They are never both at work, and no work is left undone because the
 * application has gone and the thread sleeps with no time limit.
 *
 * The application's marks wait in a store buffer until a read-modify-write, or the thread's
 * membarrier. A wait with a time limit may end at any moment. Work comes from the application's own
 * calls, from the service thread, and from a local peer that rings once and then sleeps. An aloof
 * thread may be told of none but the service thread's. */

#define HAS(part) true /* check.sh cuts out each such part in turn, which must fail */

#define CALLS 2

mtype = { NEVER, IF_WAITING, AT_ONCE };

chan marks = [2] of { bool };
bool in_call, taken, locked;
byte at_work;

bool aloof, alerted, dozes, timer, socket;
mtype ring = NEVER;
bool chore, mail, record;

inline fence() { empty(marks) }

inline lock() { atomic { empty(marks) && !locked -> locked = true } }

inline uct_pager_alert()
{
    atomic { first = !alerted; alerted = true };
    if
    :: first && dozes && HAS(timer_in_alert) -> timer = true
    :: else
    fi;
    first = false
}

inline settle_aloofness()
{
    if
    :: aloof = true
    :: aloof = false
    fi
}

inline dispatch()
{
    socket = false;
    record = false;
    mail = false;
    chore = false
}

active proctype store_buffer()
{
end:
    do
    :: marks ? in_call
    od
}

inline take_back()
{
    taken = false;
    atomic { ring = (ring == AT_ONCE -> IF_WAITING : ring) };
    settle_aloofness();
    if
    :: HAS(timer_in_take_back) -> timer = true
    :: else
    fi
}

/* A call may leave work of which it says nothing, as progress does in the middle of a transfer. */
active proctype application()
{
    byte calls;
    bool first;
    do
    :: calls < CALLS ->
        calls++;
        marks ! true;
        if
        :: taken && HAS(look_at_guards) ->
            lock();
            if
            :: taken -> take_back()
            :: else
            fi;
            locked = false
        :: else
        fi;
        atomic { at_work++; assert(at_work == 1) };
        if
        :: dispatch()
        :: chore = true
        :: aloof -> chore = true
        :: chore = true; fence(); uct_pager_alert()
        fi;
        at_work--;
        marks ! false
    :: break
    od
}

active proctype service_thread()
{
    bool first;
    if
    :: mail = true; uct_pager_alert()
    :: skip
    fi
}

active proctype peer()
{
    if
    :: record = true;
        if
        :: aloof
        :: ring != NEVER -> atomic { socket = (ring != NEVER); ring = NEVER }
        :: ring == NEVER
        fi
    :: skip
    fi
}

inline uct_pager_wait()
{
    ring = wanted;
    dozes = true;
    if
    :: unlimited && !(alerted && HAS(look_at_alerts)) ->
end_asleep:
        timer || socket
    :: else
    fi;
    dozes = false;
    ring = NEVER;
    timer = false;
    alerted = false
}

inline ucp_background_take()
{
    if
    :: atomic { !locked -> locked = true };
        atomic { has_it = taken; taken = true };
        if
        :: !has_it ->
            if
            :: HAS(membarrier) -> fence()
            :: else
            fi;
            if
            :: in_call && HAS(look_at_mark) -> taken = false; locked = false
            :: else -> has_it = true
            fi
        :: else
        fi
    :: else
    fi
}

inline take_turn()
{
    atomic { at_work++; assert(at_work == 1) };
    dispatch();
    was_aloof = aloof;
    if
    :: aloof = false
    :: skip
    fi;
    alerted = false;
    atomic { wanted = AT_ONCE; ring = (HAS(ask_before_looking) -> AT_ONCE : ring) };
    unlimited = !(mail && HAS(look_at_mail)) && !(record && HAS(look_at_rings)) &&
                !(was_aloof && HAS(look_again_if_aloof));
    was_aloof = false;
    at_work--
}

active proctype progress_thread()
{
    bool unlimited, has_it, was_aloof;
    mtype wanted = IF_WAITING;
    do
    :: uct_pager_wait();
        if
        :: ucp_background_take()
        :: skip /* the application seems to be there */
        fi;
        if
        :: has_it -> take_turn(); has_it = false; locked = false
        :: else -> unlimited = false; wanted = IF_WAITING; settle_aloofness()
        fi
    od
}

active proctype audit()
{
    timeout -> assert(!chore && !mail && !record)
}
