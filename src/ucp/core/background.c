/* The progress thread: when it steps in, and what it does then. */
#include "ucp/core/background.h"

#include "ucp/core/ticks.h"
#include "ucs/clock.h"
#include "ucs/sys/exit.h"
#include "ucs/sys/fd.h"
#include "ucs/sys/thread.h"

#include <errno.h>
#include <linux/membarrier.h>
#include <sched.h>
#include <sys/syscall.h>
#include <unistd.h>

/* While the application polls, the thread looks in at the longer interval, unless it is paged. If
 * it is paged for nothing all the time, it looks in at the shorter instead. Each look costs the
 * application some microseconds, so that grows to a sixteenth of the time for which it has lasted.
 */
#define BUSY_INTERVAL  (900 * UCS_MICROSECOND)
#define QUIET_INTERVAL (16 * BUSY_INTERVAL)

/* An application is away if it calls no progress for this long. One that has armed the worker gets
 * the time to be woken. */
#define ABSENCE         (40 * UCS_MICROSECOND)
#define SLEEPER_ABSENCE UCS_MILLISECOND

/* On the application's own core, stepping in for a brief absence only delays it, and with it any
 * peer that waits for its next message. After a few such intrusions in a row, the thread is shy for
 * a while, and waits out an absence that long. */
#define BRIEF_ABSENCE (500 * UCS_MICROSECOND)
#define SHYNESS       (100 * UCS_MILLISECOND)
enum {
    INTRUSIONS_MAX = 4
};

/* Most applications stay for their long messages, and then waking the thread only takes their core.
 * Once it has been paged this often with no message to move, it is aloof: it finds messages when
 * it looks in, until it has moved one. */
enum {
    GOODWILL_AT_FIRST = 8,
    GOODWILL = 32
};

/* How long the thread polls on after an event. About what it costs to sleep and be woken. */
#define SPIN (30 * UCS_MICROSECOND)

/* Input may wake the thread for nothing once in QUIET_INTERVAL, or this many times in a row. */
enum {
    FALSE_ALARMS = 8
};

/* Operations that may be left waiting with no call of progress, which is more than a benchmark's
 * window, and the turns that it takes to send as many. */
enum {
    BACKLOG_MAX = 512,
    BACKLOG_TURNS = 4
};

/* The least that may wait in memory for the application, whatever the budget. */
#define DEFERRED_MIN UCS_MIB

/* A process with more threads than this spaces their looks out, so that together they cost no more.
 */
enum {
    FREQUENT_LOOKERS = 16
};

static atomic_uint thread_count;

static uint64_t quiet_interval(void)
{
    return QUIET_INTERVAL * ucs_max(thread_count, FREQUENT_LOOKERS) / FREQUENT_LOOKERS;
}

static uint64_t busy_interval(uint64_t spell)
{
    uint64_t interval = BUSY_INTERVAL;
    while (interval < QUIET_INTERVAL && 2 * interval <= spell / 16)
        interval *= 2;
    return interval;
}

/* Looks fall on a grid that all processes share. Ranks that wait for each other are then held up
 * together, and not each in its turn. */
static uint64_t until_look(uint64_t now, uint64_t interval)
{
    return interval - (now + ABSENCE) % interval + ABSENCE;
}

static void settle_aloofness(ucp_worker_t *worker)
{
    uct_presence_t *presence = worker->uct.pager.presence;
    if (uct_is_aloof(presence) != !worker->background.goodwill) /* peers have the line cached */
        presence->aloof = !worker->background.goodwill;
}

/* Taking turns. */

/* A sandbox may refuse this at any time, and the application's next call then turns to the lock. */
static bool membarrier(ucp_worker_t *worker, int command)
{
    if (syscall(SYS_membarrier, command, 0, 0) == 0)
        return true;
    ucs_diag("membarrier fails (%s), so every call takes a lock; WEFT_BACKGROUND=n spares it",
             ucs_errno_text(errno));
    worker->guards |= UCP_GUARD_NEEDS_LOCK;
    return false;
}

static bool is_in_call(const ucp_worker_t *worker)
{
    return ucp_worker_guards(worker) & UCP_GUARD_LOCK
               ? ucs_sticky_lock_is_wanted(&worker->lock)
               : atomic_load_explicit(&worker->in_simple_call, memory_order_acquire) ||
                     atomic_load_explicit(&worker->depth, memory_order_acquire);
}

bool ucp_background_take(ucp_worker_t *worker)
{
    if (ucp_worker_guards(worker) & UCP_GUARD_NEEDS_LOCK || is_in_call(worker) ||
        !ucs_sticky_lock_borrow(&worker->lock))
        return false;
    unsigned guards = atomic_fetch_or(&worker->guards, UCP_GUARD_TAKEN);
    if (!(guards & (UCP_GUARD_LOCK | UCP_GUARD_TAKEN)) &&
        (!membarrier(worker, MEMBARRIER_CMD_PRIVATE_EXPEDITED) || is_in_call(worker))) {
        worker->guards &= (uint8_t)~UCP_GUARD_TAKEN;
        ucs_sticky_lock_release(&worker->lock, true);
        return false;
    }
    if (!(guards & UCP_GUARD_TAKEN)) {
        worker->background.taken_at = ucs_now();
        worker->background.cpu = sched_getcpu();
        worker->background.has_moved = false;
    }
    worker->uct.in_background = worker->dispatching = true;
    worker->uct.pager.presence->away = true;
    return true;
}

void ucp_background_release(ucp_worker_t *worker)
{
    worker->uct.in_background = worker->dispatching = false;
    ucs_sticky_lock_release(&worker->lock, true);
}

static void judge_turn(ucp_background_t *background, uint64_t now)
{
    bool intruded = now - background->taken_at < BRIEF_ABSENCE && background->cpu == sched_getcpu();
    /* A thread that was shy or aloof came late, so the absence was longer than its turn. */
    bool came_late = background->taken_at < background->shy_until || !background->goodwill;
    if (background->has_moved && (!intruded || came_late))
        background->goodwill = GOODWILL;
    background->intrusions = intruded ? background->intrusions + 1 : 0;
    if (background->intrusions >= INTRUSIONS_MAX)
        background->shy_until = now + SHYNESS;
}

static void stir_waiting_eps(ucp_worker_t *worker)
{
    while (!ucs_list_empty(&worker->background.eps))
        ucs_list_append(&worker->stirred_eps, ucs_list_pop(&worker->background.eps));
}

/* The thread may be asleep with no time limit, and must look in again. */
static void take_back(ucp_worker_t *worker)
{
    atomic_fetch_and(&worker->guards, (uint8_t)~UCP_GUARD_TAKEN);
    uint64_t now = ucs_now();
    ucp_ticks_set(worker, now);
    judge_turn(&worker->background, now);
    stir_waiting_eps(worker);
    uct_pager_t *pager = &worker->uct.pager;
    pager->presence->away = false;
    if (pager->timer < 0)
        return;
    uint8_t at_once = UCT_RING_AT_ONCE;
    atomic_compare_exchange_strong(&pager->presence->ring, &at_once, UCT_RING_IF_WAITING);
    settle_aloofness(worker);
    uct_pager_set(pager, until_look(now, quiet_interval()));
    if (atomic_load(&pager->alerted))
        uct_pager_set(pager, ABSENCE);
}

bool ucp_worker_enter_guarded(ucp_worker_t *worker, bool to_poll)
{
    if (!ucs_sticky_lock_acquire(&worker->lock, to_poll))
        return false;
    unsigned guards = ucp_worker_guards(worker);
    if (unlikely(guards & UCP_GUARD_TAKEN))
        take_back(worker);
    if (unlikely(guards & UCP_GUARD_NO_TICKS))
        ucp_ticks_resume(worker);
    /* A call that began without the lock must end without it, so only the outermost may turn. */
    if (unlikely(guards & UCP_GUARD_NEEDS_LOCK) && worker->depth == 1)
        worker->guards ^= UCP_GUARD_NEEDS_LOCK | UCP_GUARD_LOCK;
    else if (!(guards & UCP_GUARD_LOCK))
        ucs_sticky_lock_release(&worker->lock, true);
    return true;
}

/* Serving. */

static uint32_t polls_of(const ucp_worker_t *worker)
{
    return atomic_load_explicit(&worker->polls, memory_order_relaxed);
}

static bool is_dismissed(const ucp_worker_t *worker)
{
    return worker->background.stopping || ucs_exit_has_begun();
}

static void heard(ucp_notice_t *notice)
{
}

static bool is_full(const ucp_worker_t *worker)
{
    return worker->background.deferred_bytes > ucs_max(worker->budget.limit, DEFERRED_MIN);
}

unsigned ucp_background_progress(ucp_worker_t *worker)
{
    unsigned events = is_full(worker) ? 0 : ucp_worker_dispatch(worker);
    if (!events)
        return 0;
    /* The application must not sleep on what these events would have told it. */
    if (!ucs_list_linked(&worker->background.notice.node))
        ucs_list_append(&worker->notices, &worker->background.notice.node);
    uct_worker_kick(&worker->uct);
    worker->background.events += events;
    return events;
}

void ucp_background_note_backlog(ucp_worker_t *worker)
{
    ucp_background_t *background = &worker->background;
    uint32_t polls = polls_of(worker);
    background->backlog = polls == background->backlog_polls ? background->backlog + 1 : 0;
    background->backlog_polls = polls;
    if (background->backlog < BACKLOG_MAX || !background->runs || worker->dispatching ||
        worker->calling_back)
        return;
    background->backlog = 0;
    worker->uct.in_background = worker->dispatching = true;
    for (unsigned turn = 0; turn < BACKLOG_TURNS && ucp_background_progress(worker);)
        turn++;
    worker->uct.in_background = worker->dispatching = false;
    stir_waiting_eps(worker);
}

bool ucp_background_arm(ucp_worker_t *worker)
{
    return !ucp_worker_has_chores(worker) && uct_worker_arm_ifaces(&worker->uct);
}

/* How the thread waits next. */
typedef struct {
    uint64_t timeout;
    uct_ring_t ring;
    uint64_t busy_since;         /* zero unless it is paged for nothing all the time */
    uint64_t false_alarms_until; /* each puts this off by QUIET_INTERVAL */
} vigil_t;

/* Returns whether there was anything to do. */
static bool serve(ucp_worker_t *worker)
{
    atomic_store(&worker->uct.attention, true); /* it may be a descriptor that woke us */
    uint64_t start = ucs_now(), last_event = 0, now;
    do {
        bool busy = ucp_background_progress(worker);
        now = ucs_now();
        ucp_ticks_set(worker, now);
        last_event = busy ? now : last_event;
    } while (now - last_event < SPIN && !is_in_call(worker) && !is_dismissed(worker));
    worker->background.turns += last_event != 0;
    worker->background.busy_ns += last_event ? now - start : 0;
    return last_event;
}

static void take_turn(ucp_worker_t *worker, vigil_t *vigil)
{
    bool served = serve(worker);
    vigil->busy_since = 0;
    if (served)
        vigil->false_alarms_until = 0;
    /* Whoever has just seen it aloof has not paged it, so it looks once more in any case. */
    uint64_t now = ucs_now();
    bool was_aloof = uct_is_aloof(worker->uct.pager.presence);
    if (worker->background.has_moved || now - worker->background.taken_at >= QUIET_INTERVAL / 2)
        worker->uct.pager.presence->aloof = false;
    /* Alerts from here on are news. The fence is for peers that did not see us ask for a ring. */
    atomic_store(&worker->uct.pager.alerted, false);
    vigil->ring = is_full(worker) ? UCT_RING_NEVER : UCT_RING_AT_ONCE;
    atomic_store(&worker->uct.pager.presence->ring, vigil->ring);
    atomic_thread_fence(memory_order_seq_cst);
    if (is_in_call(worker))
        vigil->timeout = ABSENCE;
    else if (is_full(worker) || (ucp_background_arm(worker) && ucs_list_empty(&worker->flushes)))
        vigil->timeout = was_aloof ? until_look(now, quiet_interval()) : UINT64_MAX;
    else if (served || vigil->timeout > QUIET_INTERVAL)
        vigil->timeout = SPIN;
    else
        vigil->timeout = ucs_min(2 * vigil->timeout, QUIET_INTERVAL);
}

/* Watching. */

static bool stays_away(const ucp_worker_t *worker, uint64_t time)
{
    uint32_t polls = polls_of(worker);
    if (is_in_call(worker))
        return false;
    struct timespec nap = ucs_timespec(time);
    nanosleep(&nap, NULL);
    return polls_of(worker) == polls;
}

/* The application is there. Input that it reads itself must not wake us each time. */
static void stand_back(ucp_worker_t *worker, vigil_t *vigil, unsigned paged)
{
    uint64_t now = ucs_now();
    if (paged & UCT_PAGED_INPUT) {
        vigil->false_alarms_until = ucs_max(vigil->false_alarms_until, now) + QUIET_INTERVAL;
        atomic_store(&worker->uct.attention, true); /* so that it reads what woke us */
    }
    bool listens = vigil->false_alarms_until < now + FALSE_ALARMS * QUIET_INTERVAL;
    bool quiet = vigil->ring != UCT_RING_NEVER && listens;
    bool busy = !quiet || (vigil->busy_since ? paged : paged & UCT_PAGED_ALERT);
    vigil->ring = listens ? UCT_RING_IF_WAITING : UCT_RING_NEVER;
    vigil->busy_since = busy ? vigil->busy_since ?: now : 0;
    vigil->timeout =
        until_look(now, busy ? busy_interval(now - vigil->busy_since) : quiet_interval());
    settle_aloofness(worker);
}

static bool try_turn(ucp_worker_t *worker, vigil_t *vigil)
{
    if (worker->background.stopping || !ucs_exit_hold())
        return false;
    bool taken = ucp_background_take(worker);
    if (taken) {
        take_turn(worker, vigil);
        ucp_background_release(worker);
    }
    ucs_exit_release();
    return taken;
}

static void *run(void *argument)
{
    ucp_worker_t *worker = argument;
    /* The first time in a process, this waits for some milliseconds. */
    if (!(ucp_worker_guards(worker) & UCP_GUARD_LOCK))
        membarrier(worker, MEMBARRIER_CMD_REGISTER_PRIVATE_EXPEDITED);
    ucs_thread_be_prompt();
    vigil_t vigil = {.timeout = QUIET_INTERVAL, .ring = UCT_RING_IF_WAITING};
    while (!worker->background.stopping) {
        uint32_t polls = polls_of(worker);
        unsigned paged = uct_pager_wait(&worker->uct.pager, worker->uct.epoll_fd, vigil.ring,
                                        vigil.timeout, !vigil.busy_since);
        uint64_t now = ucs_now();
        uint64_t absence = now < worker->background.shy_until ? BRIEF_ABSENCE : ABSENCE;
        ucp_ticks_set(worker, now);
        ucs_thread_follow(&worker->background.maker);
        if (paged && worker->background.goodwill)
            worker->background.goodwill--;
        bool hinted = atomic_exchange(&worker->uct.pager.presence->hinted, false);
        bool may_be_needed = paged || hinted || vigil.busy_since;
        bool away;
        if (paged && worker->uct.armed)
            away = stays_away(worker, SLEEPER_ABSENCE);
        else if (ucp_worker_guards(worker) & UCP_GUARD_TAKEN)
            away = true;
        else
            away = (!paged && polls_of(worker) == polls) ||
                   (may_be_needed && stays_away(worker, absence));

        if (!away || !try_turn(worker, &vigil))
            stand_back(worker, &vigil, paged);
    }
    return NULL;
}

static void forget_threads(void)
{
    thread_count = 0;
}

static void watch_process(void)
{
    pthread_atfork(NULL, NULL, forget_threads);
    ucs_exit_watch();
}

ucs_status_t ucp_background_start(ucp_worker_t *worker)
{
    ucp_background_t *background = &worker->background;
    background->notice.deliver = heard;
    background->goodwill = GOODWILL_AT_FIRST;
    ucs_list_init(&background->notice.node);
    ucs_list_init(&background->eps);
    if (!ucp_worker_settings(worker)->background)
        return UCS_OK;
    long commands = syscall(SYS_membarrier, MEMBARRIER_CMD_QUERY, 0, 0);
    if (commands < 0 || !(commands & MEMBARRIER_CMD_PRIVATE_EXPEDITED)) {
        ucs_diag("there is no membarrier, so every call takes a lock; WEFT_BACKGROUND=n spares it");
        worker->guards |= UCP_GUARD_LOCK;
    }
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, watch_process);
    ucs_thread_lead(&background->maker);
    int error = ucs_thread_start(&background->thread, "weft-progress", run, worker);
    background->runs = !error;
    thread_count += !error;
    if (error)
        ucs_error("cannot start the worker's progress thread: %s. WEFT_BACKGROUND=n does without",
                  ucs_errno_text(error));
    return error ? ucs_errno_status(error) : UCS_OK;
}

void ucp_background_stop(ucp_worker_t *worker)
{
    if (worker->background.runs) {
        worker->background.stopping = true;
        uct_pager_set(&worker->uct.pager, 1);
        pthread_join(worker->background.thread, NULL);
        thread_count--;
    }
    if (worker->guards & UCP_GUARD_TAKEN)
        take_back(worker);
}
