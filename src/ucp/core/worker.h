#pragma once

#include "ucp/core/context.h"
#include "ucp/core/traffic.h"
#include "ucp/tag/match.h"
#include "ucs/containers/ids.h"
#include "ucs/containers/pool.h"
#include "uct/worker.h"

#include <pthread.h>

struct ucp_worker {
    bool guarded; /* shared by threads, or able to sleep: calls must enter and leave */
    bool threaded;
    bool dispatching; /* the transports are running, and must not be entered again */
    bool closing;
    bool may_see_gpu;
    unsigned idle_polls;
    unsigned fork_generation;
    uint64_t features;
    ucs_pool_t requests;
    ucp_matcher_t matcher;

    /* Work for progress. The application's callbacks wait here until it is safe to run them. */
    ucs_list_t completed;    /* requests */
    ucs_list_t notices;      /* ucp_notice_t */
    ucs_list_t stirred_eps;  /* whose queues can move */
    ucs_list_t runnable;     /* transfers with copying to do */
    ucs_list_t standing_by;  /* transfers that step in if the peer does not copy, by deadline */
    ucs_list_t small_offers; /* unexpected messages to fetch if no receive comes, by deadline */
    ucs_list_t flushes;      /* that wait for something that must be polled */

    uct_worker_t uct;
    ucp_context_t *context;
    ucs_map_t peers, dormant_eps; /* by the other worker's identity */
    ucs_map_t departed;           /* failed peers that left stream data, likewise */
    unsigned link_count;
    ucs_list_t loose_eps;      /* with no peer: dormant, not yet answered, or failed */
    ucs_list_t busy_eps;       /* that may have something to flush */
    uint64_t questions;        /* that flushes have asked */
    ucs_status_t orphan_fault; /* of a send that outlived its endpoint, for a flush to report */
    struct ucp_replies *replies;
    ucs_list_t listeners;
    ucs_list_t deferred_receives; /* that wait for a CUDA stream */
    ucs_list_t quarantine;        /* released requests that are not yet reused, oldest first */
    unsigned quarantine_length;

    ucs_ids_t transfer_ids;
    ucs_pool_t transfers, chunks;
    unsigned transfer_count;
    uint64_t last_loan; /* when a relay last found a buffer free */

    size_t unexpected_bytes; /* of payload held */
    size_t promised_bytes;   /* of credit granted beyond each peer's first */

    struct ucp_am_handler *am_handlers;
    unsigned am_handler_count;
    size_t am_alignment;
    ucs_list_t am_data;     /* that the application holds */
    ucs_list_t stream_data; /* likewise */
    ucs_list_t stream_eps;  /* with data for ucp_stream_worker_poll() */

    ucp_traffic_t traffic[UCT_TRANSPORTS_MAX][UCP_PROTOCOLS];
    ucs_thread_mode_t thread_mode;
    uint64_t client_id;
    int event_set; /* the application's epoll descriptor, or -1 */
    char name[UCP_ENTITY_NAME_MAX];
    ucs_list_t process_node;
    pthread_mutex_t lock; /* recursive, as callbacks may call the library */
};

/* An event for the application other than a completion. */
typedef struct ucp_notice {
    ucs_list_t node;
    void (*deliver)(struct ucp_notice *notice);
} ucp_notice_t;

extern const uct_upcalls_t ucp_upcalls;

static inline ucp_worker_t *ucp_worker_of(uct_worker_t *uct)
{
    return container_of(uct, ucp_worker_t, uct);
}

static inline const ucs_settings_t *ucp_worker_settings(const ucp_worker_t *worker)
{
    return &worker->context->uct.settings;
}

void ucp_worker_leave_guarded(ucp_worker_t *worker);

/* Every public call that touches a worker stands between these two. */
UCS_HOT_INLINE void ucp_worker_enter(ucp_worker_t *worker)
{
    if (unlikely(worker->threaded))
        pthread_mutex_lock(&worker->lock);
}

UCS_HOT_INLINE void ucp_worker_leave(ucp_worker_t *worker)
{
    if (unlikely(worker->guarded))
        ucp_worker_leave_guarded(worker);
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

/* Whether this thread is inside an active-message handler, where progress does nothing. */
bool ucp_worker_in_handler(ucp_worker_t *worker);

/* Drives progress until a request is complete, frees it, and returns its status. */
ucs_status_t ucp_worker_finish(ucp_worker_t *worker, ucs_status_ptr_t request);
