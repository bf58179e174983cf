#pragma once

#include "ucp/context/context.h"
#include "ucp/core/protocol.h"
#include "ucp/core/traffic.h"
#include "ucp/session/credit.h"
#include "ucp/session/session.h"
#include "ucs/containers/map.h"
#include "ucs/containers/pool.h"
#include "ucs/sys/sticky_lock.h"
#include "ucs/sys/thread.h"
#include "uct/worker.h"

#include <pthread.h>

/* An event for the application other than a completion. */
typedef struct ucp_notice {
    ucs_list_t node;
    void (*deliver)(struct ucp_notice *notice);
} ucp_notice_t;

/* Why calls must take the long way. */
enum {
    UCP_GUARD_LOCK = 1,       /* each takes the lock */
    UCP_GUARD_WATCH = 2,      /* the worker can sleep, or is traced */
    UCP_GUARD_TAKEN = 4,      /* the progress thread has it, or has had it since the last call */
    UCP_GUARD_NEEDS_LOCK = 8, /* membarrier has failed, so the next call sets the first of these */
    UCP_GUARD_NO_TICKS = 16,  /* see ticks.h */
};

/* See background.h. */
typedef struct {
    pthread_t thread;
    bool runs;
    atomic_bool stopping;
    ucs_list_t eps;        /* stirred, but their next operation needs the application's code */
    size_t deferred_bytes; /* that wait for its handlers and generic datatypes */
    ucp_notice_t notice;   /* that the thread has handled events */
    uint64_t turns, events, busy_ns;
    ucs_leader_t maker;

    unsigned backlog; /* see ucp_background_note_backlog() */
    uint32_t backlog_polls;

    uint64_t taken_at; /* when the thread found the application away */
    int cpu;           /* on which it did */
    unsigned intrusions;
    _Atomic uint64_t shy_until;
    atomic_uint goodwill; /* the times that it may yet be paged, before it is aloof */
    bool has_moved;       /* some of a message, in this absence */
} ucp_background_t;

struct ucp_worker {
    _Atomic uint8_t guards;
    atomic_bool in_simple_call;
    _Atomic uint32_t depth; /* of the application's other calls, unless they take the lock */
    _Atomic uint32_t polls; /* its calls of progress, and the lists that it has filled */
    bool dispatching;       /* the transports are running, and must not be entered again */
    bool is_in_the_way;     /* this progress call, of another thread that is posting a burst */
    bool closing;
    bool is_shared; /* by threads of the application */
    bool may_see_gpu;
    uint8_t burst;                 /* each flush of the worker adds two */
    bool calling_back;             /* progress is running a request's callback */
    bool has_news;                 /* the transports have had something for this progress call */
    _Atomic uint8_t futile_yields; /* in a row, that found no one else to run */
    unsigned idle_polls;
    unsigned fork_generation;
    uint32_t request_flags; /* that each starts with */
    _Atomic uint32_t ticks; /* see ticks.h */
    uint64_t features;
    ucs_pool_t requests;

    /* Each protocol's own. */
    struct ucp_tag_worker *tag;
    struct ucp_am_worker *am;
    struct ucp_stream_worker *stream;
    struct ucp_rma_worker *rma;
    struct ucp_transfer_worker *bulk;

    /* Work for progress. The application's callbacks wait here until it is safe to run them. */
    ucs_list_t completed;   /* requests */
    ucs_list_t notices;     /* ucp_notice_t */
    ucs_list_t stirred_eps; /* whose queues can move */
    ucs_list_t pollers;     /* ucp_poller_t */
    ucs_list_t flushes;     /* that wait for something that must be polled */

    uct_worker_t uct;
    ucp_context_t *context;
    const ucp_protocol_ops_t *const *protocols;
    ucs_map_t peers, dormant_eps; /* by the other worker's identity */
    ucs_map_t departed;           /* failed peers that left stream data, likewise */
    ucs_map_t channel_counts;     /* the next channel of each forgotten peer, likewise */
    ucs_list_t loose_eps;         /* with no peer: dormant, not yet answered, or failed */
    ucs_list_t busy_eps;          /* that may have something to flush */
    ucs_list_t unfenced_eps;      /* instead, if that is an access since the last fence */
    uint64_t questions;           /* that flushes have asked */
    ucs_status_t orphan_fault;    /* of a send that outlived its endpoint, for a flush to report */
    struct ucp_replies *replies;
    ucs_list_t listeners;
    ucs_list_t quarantine; /* released requests that are not yet reused, oldest first */
    unsigned quarantine_length;

    ucp_budget_t budget;
    ucp_sessions_t sessions;
    ucp_background_t background;
    ucs_pool_t internal_requests; /* which request_init never sees */
    ucs_pools_t pools;            /* these two, and the protocols' */
    uint64_t trim_at;

    ucp_traffic_t traffic[UCT_TRANSPORTS_MAX][UCP_PROTOCOLS]; /* that no peer has any more */
    ucs_list_t all_peers;                                     /* failed ones too */
    struct {
        ucs_timer_t timer;
        uint32_t polls; /* when it was set */
    } ticker;
    ucs_thread_mode_t thread_mode;
    uint64_t client_id;
    size_t am_alignment;
    int event_set; /* the application's epoll descriptor, or -1 */
    char name[UCP_ENTITY_NAME_MAX];
    ucs_list_t process_node;
    ucs_sticky_lock_t lock;
};

/* Work of a protocol's that no record or descriptor announces. Progress polls it from
 * ucp_poller_start() until it takes its node off the list. */
typedef struct ucp_poller {
    ucs_list_t node;
    unsigned (*poll)(ucp_worker_t *worker);      /* returns the number of events */
    bool (*is_busy)(const ucp_worker_t *worker); /* so that the worker must not sleep */
} ucp_poller_t;

/* The caller pages the progress thread. */
static inline void ucp_poller_add(ucp_worker_t *worker, ucp_poller_t *poller)
{
    if (!ucs_list_linked(&poller->node))
        ucs_list_append(&worker->pollers, &poller->node);
}

static inline void ucp_poller_start(ucp_worker_t *worker, ucp_poller_t *poller)
{
    ucp_poller_add(worker, poller);
    uct_pager_alert(&worker->uct.pager);
}

static inline ucp_worker_t *ucp_worker_of(uct_worker_t *uct)
{
    return container_of(uct, ucp_worker_t, uct);
}

static inline const ucs_settings_t *ucp_worker_settings(const ucp_worker_t *worker)
{
    return &worker->context->uct.settings;
}

UCS_HOT_INLINE unsigned ucp_worker_guards(const ucp_worker_t *worker)
{
    return atomic_load_explicit(&worker->guards, memory_order_relaxed);
}

/* Only the application writes these counters, so they need no atomic addition. */
UCS_HOT_INLINE void ucp_count(_Atomic uint32_t *counter, int step)
{
    atomic_store_explicit(counter, atomic_load_explicit(counter, memory_order_relaxed) + step,
                          memory_order_release);
    atomic_signal_fence(memory_order_seq_cst);
}

/* False, only for one that comes to poll, if another thread is doing that. */
bool ucp_worker_enter_guarded(ucp_worker_t *worker, bool to_poll);
void ucp_worker_leave_guarded(ucp_worker_t *worker);

/* Every public call that touches a worker stands between these two. */
UCS_HOT_INLINE void ucp_worker_enter(ucp_worker_t *worker)
{
    ucp_count(&worker->depth, 1);
    if (unlikely(ucp_worker_guards(worker) & ~UCP_GUARD_WATCH))
        ucp_worker_enter_guarded(worker, false);
}

UCS_HOT_INLINE void ucp_worker_leave(ucp_worker_t *worker)
{
    if (unlikely(ucp_worker_guards(worker)))
        ucp_worker_leave_guarded(worker);
    ucp_count(&worker->depth, -1);
}

/* Or between these two, if the worker has no guard and the call makes no other. After false it must
 * take the long way. */
UCS_HOT_INLINE void ucp_worker_leave_simply(ucp_worker_t *worker)
{
    atomic_store_explicit(&worker->in_simple_call, false, memory_order_release);
}

UCS_HOT_INLINE bool ucp_worker_enter_simply(ucp_worker_t *worker)
{
    atomic_store_explicit(&worker->in_simple_call, true, memory_order_relaxed);
    atomic_signal_fence(memory_order_seq_cst);
    if (likely(!ucp_worker_guards(worker)))
        return true;
    ucp_worker_leave_simply(worker);
    return false;
}

/* Logs which of a call's handle, parameters and feature is missing. */
void ucp_call_refused(const ucp_worker_t *worker, const void *param, uint64_t feature,
                      const char *call);

/* For a call that needs no feature in particular. */
#define UCP_ANY_FEATURE UINT64_MAX

/* `worker` is null if the handle that the caller passed was. */
UCS_HOT_INLINE ucs_status_t ucp_call_check(const ucp_worker_t *worker, const void *param,
                                           uint64_t feature, const char *call)
{
    if (likely(worker && param && (worker->features & feature)))
        return UCS_OK;
    ucp_call_refused(worker, param, feature, call);
    return UCS_ERR_INVALID_PARAM;
}

/* Whether it is a forked child's copy of its parent's. */
static inline bool ucp_worker_is_inherited(const ucp_worker_t *worker)
{
    return !worker->features;
}

/* The part of progress that runs no callback, and whether that has work that no event announces. */
unsigned ucp_worker_dispatch(ucp_worker_t *worker);
bool ucp_worker_has_chores(const ucp_worker_t *worker);

/* Whether this thread is inside an active-message handler, where progress does nothing. */
bool ucp_worker_in_handler(ucp_worker_t *worker);

/* Drives progress until a request is complete, frees it, and returns its status. */
ucs_status_t ucp_worker_finish(ucp_worker_t *worker, ucs_status_ptr_t request);
