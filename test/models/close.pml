/* Closing a pair of endpoints: src/ucp/core/ep.c, flush.c, queue.c and listener.c, on the queue of
 * src/uct/link.c. Each side sends and puts, and then may close, gracefully or by force, at any
 * moment from before the link is up. Either may die at any moment.
 *
 *   - A close always ends, and so does every operation.
 *   - A graceful close that succeeds has had its puts applied, and its sends have arrived.
 *   - What has arrived is delivered before its sender's death or close is told.
 *   - The error handler runs at most once, and never after the close was called.
 *   - A side that stays open hears of a death, and through a listener, of a close too.
 *
 * A worker does one thing at a time, so each step is atomic. */

#define HAS(part) true /* check.sh cuts out each such part in turn, which must fail */

#define OPERATIONS 2
#define CLIENT     0
#define SERVER     1

#define peer (1 - me)
#define ep   eps[me]

mtype = { TAG, PUT, FLUSH, FLUSHED, NUDGE, OPEN, CLOSE }; /* records; a NUDGE has no channel */
mtype = { HELD, DUE, ASKED, NUDGING, POLLING };            /* the closing flush */
mtype = { RINGING, CONFIRMED, HUNG_UP };                    /* the listener's call */

typedef endpoint {
    bool ready;  /* ep->link */
    bool failed, freed, closing, graceful, stirred, needs_answer, blamed;
    bool settled; /* it has no call any more */
    bool notice_due, notified;
    byte sending;
    mtype flush
};

endpoint eps[2];
chan held[2] = [OPERATIONS] of { mtype };
chan queue[2] = [OPERATIONS + 4] of { mtype, bool }; /* and whether a request waits for it */
chan socket[2] = [1] of { mtype }; /* the sender's kernel, whose contents die with it */
chan wire[2] = [1] of { mtype };   /* the receiver's */

bool through_listener, connected, up[2], broken[2], dead[2], idle[2];
mtype call = RINGING;
byte started[2], left[2], arrived[2], delivered[2], puts_pending[2]; /* by the sender */

#define has_link      (up[me] && !broken[me])
#define has_delivered (arrived[me] == left[me])

inline write(record)
{
    socket[me] ! record;
    left[me] = left[me] + (record == TAG || record == PUT)
}

/* uct_link_try(), and else uct_link_post(). Sets `queued`. */
inline link_send(record, request)
{
    queued = len(queue[me]) > 0 || len(socket[me]) > 0;
    if
    :: queued -> queue[me] ! record, request
    :: else -> write(record)
    fi
}

inline ucp_peer_tell(record)
{
    if
    :: has_link -> link_send(record, false)
    :: else
    fi
}

inline start(operation)
{
    ep.needs_answer = ep.needs_answer || operation == PUT;
    link_send(operation, true);
    ep.sending = ep.sending + queued
}

inline ucp_ep_release()
{
    if
    :: ep.closing && HAS(stir_on_release) -> ep.stirred = true
    :: else
    fi
}

inline ucp_flush_proceed()
{
    if
    :: ep.needs_answer && HAS(question_to_peer) ->
        ep.needs_answer = false; ep.flush = ASKED; ucp_peer_tell(FLUSH)
    :: else ->
        if
        :: len(queue[me]) == 0 && (has_delivered || !HAS(wait_for_kernel)) -> ep.flush = 0
        :: else -> link_send(NUDGE, true); ep.flush = (queued -> NUDGING : POLLING)
        fi
    fi
}

inline ucp_ep_abort_all()
{
    do
    :: queue[me] ?? [_, true] -> queue[me] ?? _, true
    :: len(held[me]) > 0 -> held[me] ? _
    :: else -> break
    od;
    ep.sending = 0;
    ep.flush = 0
}

inline ucp_ep_fail()
{
    if
    :: !ep.failed && !ep.freed ->
        ep.failed = true; ep.ready = false;
        if
        :: HAS(blame_on_failure) ->
            ep.blamed = started[me] != arrived[me] || ep.needs_answer || ep.flush == ASKED
        :: else
        fi;
        ep.needs_answer = false;
        if
        :: me == CLIENT && !ep.settled && HAS(hang_up_call) -> call = HUNG_UP
        :: else
        fi;
        ep.settled = true;
        ucp_ep_abort_all();
        if
        :: ep.closing -> if :: HAS(stir_on_failure) -> ep.stirred = true :: else fi
        :: else -> ep.notice_due = true
        fi
    :: else
    fi
}

inline finish_closing()
{
    assert(!ep.graceful || ep.blamed || (arrived[me] == started[me] && puts_pending[me] == 0));
    if
    :: through_listener && !ep.failed && HAS(close_record) -> ucp_peer_tell(CLOSE)
    :: else
    fi;
    ucp_ep_fail();
    ep.freed = true; ep.stirred = false; ep.notice_due = false
}

inline ucp_ep_advance()
{
    if
    :: !ep.failed && has_link && me == CLIENT && !ep.settled ->
        call = CONFIRMED; ep.settled = true; ucp_peer_tell(OPEN)
    :: else
    fi;
    ep.ready = !ep.failed && has_link && ep.settled;
    do
    :: ep.ready && len(held[me]) > 0 -> held[me] ? kind; start(kind)
    :: ep.ready && len(held[me]) == 0 && ep.flush == HELD -> ep.flush = DUE
    :: ep.ready && ep.flush == DUE && ep.sending == 0 -> ucp_flush_proceed()
    :: else -> break
    od;
    if
    :: ep.closing && len(held[me]) == 0 && ep.sending == 0 && ep.flush == 0 -> finish_closing()
    :: else
    fi
}

inline submit(operation)
{
    started[me] = started[me] + !ep.failed; /* or the call itself fails */
    puts_pending[me] = puts_pending[me] + (operation == PUT && !ep.failed);
    if
    :: ep.ready -> start(operation)
    :: !ep.ready && !ep.failed -> held[me] ! operation
    :: else
    fi
}

#define needs_flush (!ep.failed && (len(held[me]) > 0 || ep.sending > 0 || ep.needs_answer || \
                                    !has_delivered || (ep.ready && len(queue[me]) > 0)))

inline close_ep()
{
    ep.closing = true;
    if
    :: HAS(close_drops_notice) -> ep.notice_due = false
    :: else
    fi;
    if
    :: true -> ucp_ep_abort_all()
    :: ep.graceful = true;
        if
        :: needs_flush && !ep.ready -> ep.flush = HELD
        :: needs_flush && ep.ready ->
            ep.flush = DUE;
            if :: ep.sending == 0 -> ucp_flush_proceed() :: else fi
        :: else
        fi
    fi;
    if
    :: true -> ucp_ep_advance()
    :: ep.stirred = true /* callbacks are due */
    fi
}

inline receive()
{
    wire[peer] ? kind;
    if
    :: kind == TAG || kind == PUT ->
        delivered[peer]++; puts_pending[peer] = puts_pending[peer] - (kind == PUT)
    :: kind == FLUSH && (!ep.freed || HAS(answer_without_endpoint)) -> ucp_peer_tell(FLUSHED)
    :: kind == FLUSHED && ep.flush == ASKED -> ep.flush = 0; ucp_ep_release()
    :: kind == OPEN && ep.freed && HAS(answer_to_late_open) -> ucp_peer_tell(CLOSE)
    :: kind == CLOSE -> assert(delivered[peer] == left[peer]); ucp_ep_fail()
    :: else
    fi
}

inline uct_link_flush()
{
    queue[me] ? kind, queued;
    write(kind);
    if
    :: queued && kind == NUDGE -> ep.flush = POLLING
    :: queued && kind != NUDGE -> ep.sending--; ucp_ep_release()
    :: else
    fi
}

inline link_breaks()
{
    assert(!up[me] || delivered[peer] == arrived[peer]);
    broken[me] = true;
    ucp_ep_fail();
    do
    :: len(queue[me]) > 0 -> queue[me] ? _, _
    :: else -> break
    od
}

#define may_call (!ep.closing && !idle[me])

proctype worker(bit me)
{
    mtype kind;
    bool queued;
end:
    do
    :: atomic {
        if
        /* The application. */
        :: may_call && started[me] < OPERATIONS -> if :: submit(TAG) :: submit(PUT) fi
        :: may_call -> close_ep()
        :: !idle[me] -> idle[me] = true
        :: !dead[peer] && !idle[me] -> dead[me] = true; break

        /* Wire-up. */
        :: !connected && !dead[peer] -> connected = true
        :: connected && !up[me] -> up[me] = true; ep.stirred = !ep.freed
        :: me == SERVER && !ep.settled && call == CONFIRMED -> ep.settled = true; ep.stirred = true
        :: me == SERVER && !ep.settled && (call == HUNG_UP || (call == RINGING && dead[peer])) ->
            ucp_ep_fail()

        /* The kernel. */
        :: len(socket[me]) > 0 && len(wire[me]) == 0 && !dead[peer] ->
            socket[me] ? kind; wire[me] ! kind;
            arrived[me] = arrived[me] + (kind == TAG || kind == PUT)

        /* Progress. */
        :: has_link && len(wire[peer]) > 0 -> receive()
        :: has_link && len(queue[me]) > 0 && len(socket[me]) == 0 -> uct_link_flush()
        :: ep.flush == POLLING && has_delivered -> ep.flush = 0; ucp_ep_release()
        :: dead[peer] && !broken[me] && up[me] == connected &&
           (len(wire[peer]) == 0 || !HAS(drain_before_break)) -> link_breaks()
        :: ep.stirred -> ep.stirred = false; ucp_ep_advance()
        :: ep.notice_due ->
            assert(!ep.closing && !ep.notified); ep.notice_due = false; ep.notified = true
        fi;
        kind = 0; queued = false
    }
    od
}

inline check_at_rest()
{
    if
    :: !dead[me] ->
        assert(ep.closing == ep.freed);
        assert(len(held[me]) == 0 && ep.sending == 0);
        assert(ep.closing || ep.notified == (dead[peer] || (through_listener && eps[peer].closing)))
    :: else
    fi
}

init
{
    bit me;
    atomic {
        if
        :: through_listener = true
        :: eps[CLIENT].settled = true; eps[SERVER].settled = true
        fi;
        run worker(CLIENT); run worker(SERVER)
    }
    atomic { timeout -> check_at_rest(); me = SERVER; check_at_rest() }
}
