/* Sleeping and waking on a pair's rings: src/uct/sm/send.c and receive.c, under uct_worker_arm().
 * No record may be left unread, and no writer left waiting, because the other side sleeps.
 *
 * Each worker's stores wait in a buffer, in order, until a fence or a read-modify-write; even the
 * sequentially consistent ones, as C11 allows before an acquire load. No worker loads a word that
 * it stores, so loads go straight to memory. Records have one size, and the rings do not grow. */

#define HAS(part) true /* check.sh cuts out each such part in turn, which must fail */

#define CAPACITY 2
#define BATCH    2 /* room goes back this many records at a time */
#ifdef FULL
#define TO_SEND(side) (side == 0 -> 4 : 1)
#else
#define TO_SEND(side) (side == 0 -> 3 : 0)
#endif

/* Each side's words. All but the last two are of the ring that it writes. */
#define PUBLISHED(side)    (side)
#define CONSUMED(side)     (2 + side)
#define PARKED_BIT(side)   (4 + side)
#define WRITER_WAITS(side) (6 + side)
#define ASLEEP(side)       (8 + side)
#define RUNG(side)         (10 + side)

#define peer       (1 - me)
#define has_record (memory[PUBLISHED(peer)] > read)

mtype = { POLLED, DOZING, PARKED };

byte memory[12];
chan buffer[2] = [2] of { byte, byte };
bool socket[2]; /* has a byte to read */
bool may_sleep[2];

inline store(word, value) { buffer[me] ! word, value }
inline fence() { empty(buffer[me]) }

#define fence_if(condition) if :: condition -> fence() :: else fi

/* atomic_load(flag) && atomic_exchange(flag, false) */
inline take_flag(flag)
{
    if
    :: memory[flag] -> atomic { fence(); taken = memory[flag]; memory[flag] = false }
    :: else -> taken = false
    fi
}

inline sm_wake_peer()
{
    take_flag(ASLEEP(peer));
    atomic { socket[peer] = socket[peer] || taken; taken = false }
}

inline ring_bell()
{
    fence_if(may_sleep[peer] && HAS(fence_in_ring_bell));
    if
    :: memory[PARKED_BIT(me)] && HAS(doorbell) -> atomic { fence(); memory[RUNG(peer)] = true }
    :: else
    fi;
    if
    :: may_sleep[peer] -> sm_wake_peer()
    :: else
    fi
}

inline sm_learn_room()
{
    d_step {
        tx_full = tx_full && memory[CONSUMED(me)] + CAPACITY <= tx_limit;
        tx_limit = memory[CONSUMED(me)] + CAPACITY
    }
}

inline sm_write()
{
    if
    :: written == tx_limit -> sm_learn_room()
    :: else
    fi;
    if
    :: atomic { written < tx_limit -> written++ }; store(PUBLISHED(me), written); ring_bell()
    :: else -> tx_full = true
    fi
}

inline report_consumed()
{
    store(CONSUMED(peer), read);
    if
    :: may_sleep[peer] ->
        fence_if(HAS(fence_in_report_consumed));
        take_flag(WRITER_WAITS(peer));
        if
        :: taken -> sm_wake_peer()
        :: else
        fi
    :: else
    fi
}

inline read_ring()
{
    if
    :: atomic { has_record -> read++ };
        if
        :: read % BATCH == 0 -> report_consumed()
        :: else
        fi
    :: else
    fi
}

inline sm_poll_link()
{
    if
    :: state != POLLED -> atomic { store(PARKED_BIT(peer), false); state = POLLED }
    :: else
    fi
}

inline unpark_ready()
{
    if
    :: state == PARKED && has_record -> sm_poll_link(); read_ring()
    :: else
    fi
}

/* Any sweep may find the ring quiet. The tens of thousands of polls between two sweeps outlast the
 * sweeper's own store, but nothing is assumed of the writer's. */
inline sweep()
{
    if
    :: state == PARKED -> if :: HAS(look_at_parked_rings) -> unpark_ready() :: else fi
    :: state != PARKED && (written < posted || has_record) -> sm_poll_link()
    :: else ->
        if
        :: state == POLLED ->
            store(PARKED_BIT(peer), true);
            if
            :: HAS(dozing) -> state = DOZING; fence()
            :: else -> state = PARKED
            fi
        :: else -> state = PARKED
        fi
    fi
}

inline progress()
{
    if
    :: state != PARKED ->
        read_ring();
        if
        :: written < posted -> sm_write()
        :: else
        fi
    :: else
    fi;
    if
    :: memory[RUNG(me)] -> atomic { fence(); memory[RUNG(me)] = false }; unpark_ready()
    :: else
    fi
}

inline post()
{
    posted++;
    if
    :: written + 1 == posted -> sm_write()
    :: else
    fi;
    if
    :: written < posted && HAS(poll_on_backlog) -> sm_poll_link()
    :: else
    fi
}

/* Bytes in the socket refuse the arm, and progress then drops them. */
inline arm_and_sleep()
{
    if
    :: socket[me] -> socket[me] = false; goto awake
    :: else
    fi;
    store(ASLEEP(me), true);
    if
    :: state != PARKED && written < posted ->
        store(WRITER_WAITS(me), true);
        fence_if(HAS(fence_after_writer_waits));
        sm_learn_room();
        if
        :: !tx_full -> goto awake
        :: else
        fi
    :: else
    fi;
    fence_if(HAS(fence_after_asleep));
    if
    :: state != PARKED && has_record -> goto awake
    :: else
    fi;
    if
    :: memory[RUNG(me)] && HAS(doorbell_refuses_arm) -> goto awake
    :: else
    fi;
    socket[me]
}

/* A worker that only polls is stuck when no round of progress or sweeps would find anything. */
inline spin()
{
    if
    :: has_record && (state != PARKED || HAS(look_at_parked_rings))
    :: memory[RUNG(me)]
    :: state != PARKED && written < posted && written < memory[CONSUMED(me)] + CAPACITY
    fi
}

proctype worker(bit me)
{
    byte posted, written, read, tx_limit = CAPACITY;
    bool tx_full, taken;
    mtype state = POLLED;
awake:
    do
    :: posted < TO_SEND(me) -> post()
    :: true -> progress()
    :: true -> sweep()
    :: written == TO_SEND(me) && read == TO_SEND(peer) -> break
    :: written < posted || (posted == TO_SEND(me) && read < TO_SEND(peer)) ->
        if
        :: may_sleep[me] -> arm_and_sleep()
        :: else -> spin()
        fi
    od
}

proctype drain(bit me)
{
    byte word, value;
end:
    do
    :: d_step { buffer[me] ? word, value; memory[word] = value; word = 0; value = 0 }
    od
}

init
{
    atomic {
        if :: may_sleep[0] = true :: skip fi;
        if :: may_sleep[1] = true :: skip fi;
        run worker(0); run worker(1); run drain(0); run drain(1)
    }
}
