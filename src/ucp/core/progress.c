/* Progress, and sleeping until there is some to make. */
#include "ucp/core/ep.h"
#include "ucp/core/trim.h"
#include "ucs/clock.h"
#include "ucs/sys/fd.h"

#include <errno.h>
#include <poll.h>
#include <sched.h>

/* With more ranks than cores, the one we wait for may need this core. */
enum {
    POLLS_BEFORE_YIELD = 512,
    POLLS_BETWEEN_YIELDS = 64,
    FUTILE_YIELDS_MAX = 4 /* in a row, each of which doubles the wait for the next */
};

/* No other thread has run in a yield that is this brief. */
#define FUTILE_YIELD (2 * UCS_MICROSECOND)

/* About what it costs to sleep and be woken. */
#define INPUT_WAIT (20 * UCS_MICROSECOND)

/* Long enough for another thread to post some hundred blocks. */
#define WAY_TIME (20 * UCS_MICROSECOND)

/* How often a sleeper looks whether the peer's kernel has acknowledged a flush. */
#define FLUSH_POLL_INTERVAL (10 * UCS_MILLISECOND)

static bool may_have_chores(const ucp_worker_t *worker)
{
    return !ucs_list_empty(&worker->stirred_eps) | !ucs_list_empty(&worker->pollers) |
           !ucs_list_empty(&worker->flushes);
}

static UCS_OUT_OF_LINE bool has_busy_poller(const ucp_worker_t *worker)
{
    ucs_list_for_each (ucp_poller_t, poller, &worker->pollers, node)
        if (poller->is_busy(worker))
            return true;
    return false;
}

bool ucp_worker_has_chores(const ucp_worker_t *worker)
{
    return !ucs_list_empty(&worker->stirred_eps) ||
           (unlikely(!ucs_list_empty(&worker->pollers)) && has_busy_poller(worker));
}

UCS_HOT_INLINE bool has_callbacks(const ucp_worker_t *worker)
{
    return !ucs_list_empty(&worker->completed) || !ucs_list_empty(&worker->notices);
}

/* Whether progress has something to do that no descriptor will announce. */
UCS_HOT_INLINE bool has_work(const ucp_worker_t *worker)
{
    return has_callbacks(worker) || ucp_worker_has_chores(worker);
}

static UCS_OUT_OF_LINE unsigned do_chores(ucp_worker_t *worker, unsigned events)
{
    worker->has_news = events;
    ucs_list_for_each (ucp_poller_t, poller, &worker->pollers, node)
        events += poller->poll(worker);
    events += ucp_flushes_progress(worker);
    return events + ucp_eps_progress(worker);
}

UCS_HOT_INLINE unsigned dispatch(ucp_worker_t *worker)
{
    unsigned events = uct_worker_progress(&worker->uct);
    return unlikely(may_have_chores(worker)) ? do_chores(worker, events) : events;
}

unsigned ucp_worker_dispatch(ucp_worker_t *worker)
{
    return dispatch(worker);
}

/* Completions go first: what a peer sent before it went is delivered before its going is told. A
 * callback that starts another operation cannot keep us here, as only a batch is run. */
static UCS_OUT_OF_LINE unsigned run_callbacks(ucp_worker_t *worker)
{
    unsigned count = 0;
    for (; count < UCP_CALLBACK_BATCH; count++) {
        if (!ucs_list_empty(&worker->completed)) {
            worker->calling_back = true;
            ucp_request_deliver(
                container_of(ucs_list_pop(&worker->completed), ucp_request_t, node));
            worker->calling_back = false;
        } else if (!ucs_list_empty(&worker->notices)) {
            ucp_notice_t *notice = container_of(ucs_list_pop(&worker->notices), ucp_notice_t, node);
            notice->deliver(notice);
        } else {
            break;
        }
    }
    return count;
}

/* Two threads that pass the lock back and forth are both several times slower. */
static UCS_OUT_OF_LINE unsigned leave_and_make_way(ucp_worker_t *worker, unsigned events)
{
    worker->is_in_the_way = false;
    ucp_worker_leave(worker);
    for (uint64_t until = ucs_after(WAY_TIME); !events && ucs_now() < until;)
        sched_yield();
    return events;
}

UCS_HOT_INLINE unsigned futile_yields(const ucp_worker_t *worker)
{
    return atomic_load_explicit(&worker->futile_yields, memory_order_relaxed);
}

/* Futile yields are kept rare, as a caller that works between its polls pays for each. */
static UCS_OUT_OF_LINE unsigned leave_and_yield(ucp_worker_t *worker)
{
    unsigned futile = futile_yields(worker);
    worker->idle_polls = futile ? 1 : POLLS_BEFORE_YIELD - POLLS_BETWEEN_YIELDS;
    ucp_worker_trim(worker);
    ucp_worker_leave(worker);
    if (ucp_worker_settings(worker)->idle_yield) {
        ucp_count(&worker->depth, 1); /* we are not away, however long it takes */
        uint64_t start = ucs_now();
        sched_yield();
        futile = ucs_now() - start < FUTILE_YIELD ? ucs_min(futile + 1, FUTILE_YIELDS_MAX) : 0;
        atomic_store_explicit(&worker->futile_yields, futile, memory_order_relaxed);
        ucp_count(&worker->depth, -1);
    }
    return 0;
}

UCS_HOT_INLINE bool enter_to_poll(ucp_worker_t *worker)
{
    if (likely(!worker->is_shared)) {
        ucp_worker_enter(worker);
        return true;
    }
    /* One that is turned away has written nothing that the other poller reads. */
    bool has_entered = ucp_worker_enter_guarded(worker, true);
    if (has_entered)
        ucp_count(&worker->depth, 1);
    return has_entered;
}

unsigned ucp_worker_progress(ucp_worker_h worker)
{
    if (unlikely(!worker || worker->fork_generation != ucs_fork_generation()))
        return 0;
    if (unlikely(!enter_to_poll(worker)))
        return 0;
    ucp_count(&worker->polls, 1);
    unsigned events = 0;
    if (likely(!worker->dispatching)) {
        worker->dispatching = true;
        events = dispatch(worker);
        worker->dispatching = false;
        if (has_callbacks(worker))
            events += run_callbacks(worker);
    }

    if (unlikely(worker->is_in_the_way))
        return leave_and_make_way(worker, events);
    worker->idle_polls = events ? 0 : worker->idle_polls + 1;
    if (unlikely(worker->idle_polls >= (unsigned)POLLS_BEFORE_YIELD << futile_yields(worker)))
        return leave_and_yield(worker);
    ucp_worker_leave(worker);
    return events;
}

void ucp_worker_leave_guarded(ucp_worker_t *worker)
{
    if (worker->uct.armed && has_work(worker))
        uct_worker_kick(&worker->uct);
    if (ucp_worker_guards(worker) & UCP_GUARD_LOCK)
        ucs_sticky_lock_release(&worker->lock, worker->idle_polls);
}

bool ucp_worker_in_handler(ucp_worker_t *worker)
{
    ucp_worker_enter(worker);
    bool in_handler = worker->dispatching;
    ucp_worker_leave(worker);
    return in_handler;
}

ucs_status_t ucp_worker_finish(ucp_worker_t *worker, ucs_status_ptr_t request)
{
    if (!UCS_PTR_IS_PTR(request))
        return UCS_PTR_RAW_STATUS(request);
    bool in_handler = ucp_worker_in_handler(worker);
    ucs_status_t status;
    while ((status = ucp_request_check_status(request)) == UCS_INPROGRESS && !in_handler)
        ucp_worker_progress(worker);
    ucp_request_free(request);
    if (status != UCS_INPROGRESS)
        return status;
    ucs_error("a blocking call cannot finish inside an active-message handler");
    return UCS_ERR_BUSY;
}

static ucs_status_t check_wakeup(const ucp_worker_t *worker, const char *call)
{
    return ucp_call_check(worker, worker, UCP_FEATURE_WAKEUP, call);
}

ucs_status_t ucp_worker_get_efd(ucp_worker_h worker, int *fd)
{
    ucs_status_t status = ucp_call_check(worker, fd, UCP_FEATURE_WAKEUP, __func__);
    if (status == UCS_OK)
        *fd = worker->uct.event_fd;
    return status;
}

/* A handler must not sleep in the middle of the progress that called it. */
static bool may_sleep(const ucp_worker_t *worker)
{
    return !worker->dispatching && !has_work(worker);
}

static bool arm(ucp_worker_t *worker)
{
    ucp_worker_enter(worker);
    bool armed = may_sleep(worker) && uct_worker_arm(&worker->uct);
    if (armed) {
        uint64_t delay =
            ucs_list_empty(&worker->flushes) ? ucp_worker_trim(worker) : FLUSH_POLL_INTERVAL;
        if (delay)
            uct_worker_notify_after(&worker->uct, delay);
    }
    ucp_worker_leave(worker);
    return armed;
}

ucs_status_t ucp_worker_arm(ucp_worker_h worker)
{
    return check_wakeup(worker, __func__) ?: arm(worker) ? UCS_OK : UCS_ERR_BUSY;
}

/* Watches for input for a moment, which is far cheaper than sleeping if it comes. It holds the lock
 * only for each look, and stops as soon as another thread has a use for the worker. */
static bool input_comes(ucp_worker_t *worker)
{
    for (uint64_t deadline = ucs_after(INPUT_WAIT); ucs_now() < deadline; ucs_cpu_relax()) {
        bool locks = ucp_worker_guards(worker) & UCP_GUARD_LOCK;
        if (locks && !ucs_sticky_lock_borrow(&worker->lock))
            return false;
        ucp_worker_enter(worker);
        uct_input_t input = may_sleep(worker) ? uct_worker_input(&worker->uct) : UCT_INPUT_WAITS;
        ucp_worker_leave(worker);
        if (locks)
            ucs_sticky_lock_release(&worker->lock, true);
        if (input != UCT_INPUT_NONE)
            return input == UCT_INPUT_WAITS;
    }
    return false;
}

ucs_status_t ucp_worker_wait(ucp_worker_h worker)
{
    ucs_status_t status = check_wakeup(worker, __func__);
    if (status != UCS_OK || input_comes(worker) || !arm(worker))
        return status;
    struct pollfd events = {worker->uct.event_fd, POLLIN, 0};
    while (poll(&events, 1, -1) < 0) {
        if (errno != EINTR) {
            ucs_error("ucp_worker_wait: %s", ucs_errno_text(errno));
            return UCS_ERR_IO_ERROR;
        }
    }
    return UCS_OK;
}

/* A peer may write the memory directly, with no event, so this can only be a pause. */
void ucp_worker_wait_mem(ucp_worker_h worker, void *address)
{
    ucs_cpu_relax();
}

ucs_status_t ucp_worker_signal(ucp_worker_h worker)
{
    ucs_status_t status = check_wakeup(worker, __func__);
    if (status == UCS_OK)
        uct_worker_signal(&worker->uct);
    return status;
}
