/* Requests. The application's pointer is the end of ours, where its own area begins.
 *
 * A request ends exactly once, through ucp_request_complete(). Its callback runs later, from the
 * end of progress, so no protocol has to expect the application in the middle of its work. */
#pragma once

#include "ucp/core/data.h"
#include "ucp/core/ticks.h"
#include "ucp/wire.h"

#include <stdalign.h>

enum {
    UCP_REQUEST_TEXT_MAX = 256,
    UCP_CALLBACK_BATCH = 1024, /* the most callbacks that one call of progress runs */
};

enum {
    UCP_REQUEST_STARTING = 1 << 0,     /* the call that made it has not returned */
    UCP_REQUEST_ENDED = 1 << 1,        /* `result` is final */
    UCP_REQUEST_DELIVERED = 1 << 2,    /* the application has been told */
    UCP_REQUEST_RELEASED = 1 << 3,     /* nobody holds it, so it returns to the pool when it ends */
    UCP_REQUEST_EXTERNAL = 1 << 4,     /* the caller's own memory */
    UCP_REQUEST_POSTED = 1 << 5,       /* a receive that waits in the matcher */
    UCP_REQUEST_INTERNAL = 1 << 6,     /* its callback is ours, and runs at once */
    UCP_REQUEST_SYNCHRONOUS = 1 << 7,  /* a send that waits for its receive */
    UCP_REQUEST_WAIT_ALL = 1 << 8,     /* a stream receive that takes nothing less */
    UCP_REQUEST_FLUSH_DUE = 1 << 9,    /* a flush that waits for what came before it */
    UCP_REQUEST_STAGED = 1 << 10,      /* `staging` was set before it joined an endpoint */
    UCP_REQUEST_FLUSH_ASKED = 1 << 11, /* a flush that waits for word from the peer */
    UCP_REQUEST_KEYED = 1 << 12,       /* it holds a reference to `rkey` */
    UCP_REQUEST_CALLS_BACK_LATER = 1 << 13, /* a receive that, like a send, never does so inline */
    UCP_REQUEST_READING = 1 << 14,          /* a receive that waits on `stream` */
    UCP_REQUEST_QUARANTINED = 1 << 15,      /* released, but kept out of the pool for a while */
    UCP_REQUEST_FLUSH = 1 << 16,            /* of any kind, or a fence or a close */
    UCP_REQUEST_REPORTS = 1 << 17,          /* a flush that tells of failures before it */
    UCP_REQUEST_AWAITED = 1 << 18,          /* a flush waits for it, so the budget gives way */
    UCP_REQUEST_RNDV = 1 << 19,             /* a send that waits for its receive */
    UCP_REQUEST_ASIDE = 1 << 20,            /* no flush covers it, unless it is freed */
    UCP_REQUEST_ORPHAN = 1 << 21,           /* a send that has outlived its endpoint */
    UCP_REQUEST_TRACED = 1 << 22,
    UCP_REQUEST_TRUNCATED = 1 << 23, /* a receive that is too short for its rendezvous */
    UCP_REQUEST_LISTED = 1 << 24,    /* another request does its work, and has it in `slot` */
    UCP_REQUEST_HAS_REGION = 1 << 25,
    UCP_REQUEST_OTHER_WAY = 1 << 26, /* a small send goes directly, or a long one by the ring */
    UCP_REQUEST_NO_CREDIT = 1 << 27, /* a send that has been counted for lacking it */
};

/* Also says which signature the callback has. */
typedef enum {
    UCP_REQUEST_SEND,
    UCP_REQUEST_TAG_RECEIVE,
    UCP_REQUEST_RECEIVE, /* of a stream or an active message */
} ucp_request_kind_t;

/* A receive that waits for its message. */
typedef struct {
    ucs_list_t node; /* among the fresh ones, or in a table's ring of equal keys */
    ucp_tag_t tag;
    struct ucp_mask_table *table; /* null while it is fresh */
    union {
        ucp_tag_t mask;    /* while it is fresh */
        uint64_t sequence; /* in a table, which has the mask */
    };
} ucp_posted_t;

struct ucp_request {
    union {
        ucp_posted_t posted;
        struct {
            ucs_list_t node; /* in an endpoint's queue, then among the worker's completed */
            union {
                void (*start)(ucp_request_t *request); /* while it is held */
                ucp_transfer_t *transfer;
                ucp_request_t **slot;
                ucp_credit_t *credit; /* that it waits for */
            };
            void (*abort)(ucp_request_t *request, ucs_status_t status);
            ucp_rkey_h rkey;
        };
    };
    uint32_t flags;
    uint32_t born; /* see ticks.h */
    uint8_t kind;
    uint8_t operation;           /* a ucp_operation_t for surveys, unless its kind or flags tell */
    _Atomic ucs_status_t status; /* as the application sees it, from any thread */
    ucs_status_t result;
    union {
        uint32_t epoch;   /* of an operation on an endpoint; see fault.h */
        int32_t follower; /* of a tagged receive; see ucp_request_fetch_follower() */
    };
    ucp_worker_t *worker;
    ucp_ep_t *ep; /* while it is in one of that endpoint's queues */
    union {
        ucp_send_nbx_callback_t send;
        ucp_tag_recv_nbx_callback_t tag;
        ucp_stream_recv_nbx_callback_t receive;
        void (*internal)(ucp_request_t *request);
    } callback;
    void *user_data;
    union {
        ucp_tag_recv_info_t info; /* any kind of receive keeps its length here */
        struct {
            void *staging; /* heap memory that is freed when it leaves its endpoint */
            uint64_t rts;  /* the id of a rendezvous that the peer has yet to answer, or zero */
        };
    };
    ucp_data_t data;
    uint64_t region; /* with UCP_REQUEST_HAS_REGION: the id of the caller's memory handle */

    union {
        size_t children; /* the parts of a compound operation that have not ended */

        /* A stream receive. */
        struct {
            struct ucp_stream *stream;
            size_t element_size; /* it takes only whole ones */
        };

        /* An operation on an endpoint. */
        struct {
            uct_record_t record;
            union {
                char header[sizeof(ucp_atomic_header_t)]; /* of the record, once it is queued */
                ucp_tag_t tag;
                struct {
                    ucp_question_t question;
                    uint64_t position; /* in the link's output, up to which it waits */
                    uint64_t deadline; /* for the peer to take up another rendezvous, or zero */
                    size_t rendezvous; /* that it waited for when that was set */
                } flush;
                struct {
                    size_t am_header_length; /* the caller's, which is in `staging` */
                    unsigned am_flags;
                };
                ucp_atomic_header_t atomic; /* put and get use only its `access` */
            };
        };
    };
};

_Static_assert(offsetof(ucp_request_t, data.memory) < 2 * UCS_CACHE_LINE,
               "a receive touches two lines");
_Static_assert(sizeof(ucp_request_t) <= 272, "rounded up, it is no larger than UCX's 280 bytes");

/* Our part, rounded so that the client's area is aligned for anything. The type itself promises
 * no such alignment, as a caller's own request may have less. */
#define UCP_REQUEST_SIZE ucs_round_up(sizeof(ucp_request_t), alignof(max_align_t))

static inline void *ucp_request_handle(void *request)
{
    return (char *)request + UCP_REQUEST_SIZE;
}

static inline ucp_request_t *ucp_request_of(void *handle)
{
    return (ucp_request_t *)((char *)handle - UCP_REQUEST_SIZE);
}

/* Logs a step of a request's life at UCX_LOG_LEVEL=req. The shortest paths have no such line: a
 * traced worker does not take them. */
#define ucp_trace(request, ...)                                                                    \
    (unlikely((request)->flags & UCP_REQUEST_TRACED) ? ucp_request_trace(request, __VA_ARGS__)     \
                                                     : (void)0)

void ucp_request_trace(const ucp_request_t *request, const char *format, ...)
    __attribute__((cold, format(printf, 2, 3)));

/* Threads that share a worker post, match and free each other's receives, so each of those steps
 * finds the request in another core's cache. A receive knows how far away a later one lies, which
 * is then fetched ahead. If it does not, this fetches nothing of use, and does no harm. */
UCS_HOT_INLINE void ucp_request_fetch_follower(const ucp_request_t *request,
                                               const ucp_worker_t *worker)
{
    if (likely(!worker->is_shared) || request->kind != UCP_REQUEST_TAG_RECEIVE)
        return;
    uintptr_t follower = (uintptr_t)request + request->follower;
    for (size_t at = 0; at < 3 * UCS_CACHE_LINE; at += UCS_CACHE_LINE)
        ucs_prefetch_to_write((void *)(follower + at));
}

/* Logs it if a handle is null, or a status. */
bool ucp_is_request(const void *handle, const char *call);

void ucp_request_pool_init(ucp_worker_t *worker);

static inline bool ucp_request_is_given(const ucp_request_param_t *param)
{
    return param->op_attr_mask & UCP_OP_ATTR_FIELD_REQUEST && param->request;
}

/* Whether ucp_request_new() will succeed without allocating. */
static inline bool ucp_request_at_hand(const ucp_worker_t *worker, const ucp_request_param_t *param)
{
    return ucp_request_is_given(param) || worker->requests.free;
}

UCS_HOT_INLINE void ucp_request_init(ucp_request_t *request, ucp_worker_t *worker,
                                     ucp_request_kind_t kind)
{
    request->born = ucp_ticks(worker);
    atomic_init(&request->status, UCS_INPROGRESS);
    request->flags = worker->request_flags;
    request->kind = kind;
    request->operation = UCP_OP_NONE;
    request->worker = worker;
    request->ep = NULL;
    request->info = (ucp_tag_recv_info_t){0};
}

/* An id, as the handle may be unmapped before the request has ended. */
UCS_HOT_INLINE void ucp_request_note_region(ucp_request_t *request, const ucp_region_t *region)
{
    if (unlikely(region)) {
        request->flags |= UCP_REQUEST_HAS_REGION;
        request->region = region->id;
    }
}

/* Null if memory ran out. The caller sets `data` before anything can complete it. */
UCS_HOT_INLINE ucp_request_t *
ucp_request_new(ucp_worker_t *worker, const ucp_request_param_t *param, ucp_request_kind_t kind)
{
    uint32_t given = param->op_attr_mask;
    bool external = ucp_request_is_given(param);
    ucp_request_t *request =
        external ? ucp_request_of(param->request) : ucs_pool_get(&worker->requests);
    if (unlikely(!request))
        return NULL;
    ucp_request_init(request, worker, kind);
    request->flags |= external ? UCP_REQUEST_EXTERNAL : 0;
    request->callback.send = given & UCP_OP_ATTR_FIELD_CALLBACK ? param->cb.send : NULL;
    request->user_data = given & UCP_OP_ATTR_FIELD_USER_DATA ? param->user_data : NULL;
    ucp_request_note_region(request, ucp_param_region(param));
    return request;
}

/* A request of our own, with no data. `ended` may be null; the request is freed after it. */
ucp_request_t *ucp_request_internal(ucp_worker_t *worker, void (*ended)(ucp_request_t *),
                                    void *user_data);

/* Makes a receive into a caller's buffer. On failure, returns null and sets `status`. */
UCS_HOT_INLINE ucp_request_t *ucp_request_new_receive(ucp_worker_t *worker, void *buffer,
                                                      size_t count,
                                                      const ucp_request_param_t *param,
                                                      ucp_request_kind_t kind, ucs_status_t *status)
{
    ucp_request_t *request = ucp_request_new(worker, param, kind);
    *status = likely(request) ? ucp_data_init(&request->data, worker, buffer, count, param, false)
                              : UCS_ERR_NO_MEMORY;
    if (likely(*status == UCS_OK))
        return request;
    /* Open MPI ignores what the call returns, and reads its own request instead. */
    if (request && request->flags & UCP_REQUEST_EXTERNAL)
        atomic_store(&request->status, *status);
    else if (request)
        ucs_pool_put(&worker->requests, request);
    return NULL;
}

/* Whether callbacks have yet to run, or generic datatypes to finish. A flush or close must not show
 * its result before them, or the application would take them for done. */
static inline bool ucp_callbacks_are_overdue(const ucp_worker_t *worker)
{
    return unlikely(!ucs_list_empty(&worker->completed));
}

/* The same for a call. One from a handler or a callback need not wait, as the rest run next. */
static inline bool ucp_call_is_ahead_of_callbacks(const ucp_worker_t *worker)
{
    return ucp_callbacks_are_overdue(worker) && !worker->dispatching && !worker->calling_back;
}

/* Shows the result to the application, and runs its callback. */
void ucp_request_deliver(ucp_request_t *request);

void ucp_request_complete_other(ucp_request_t *request);

/* For a request that is in no endpoint's queue, and whose data needs no finishing. */
UCS_HOT_INLINE void ucp_request_complete_simple(ucp_request_t *request, ucs_status_t status)
{
    ucs_assert(!(request->flags & UCP_REQUEST_ENDED) && !request->ep);
    request->result = status;
    if (unlikely(request->flags & (UCP_REQUEST_STARTING | UCP_REQUEST_INTERNAL |
                                   UCP_REQUEST_RELEASED | UCP_REQUEST_TRACED))) {
        ucp_request_complete_other(request);
    } else if (request->callback.send) {
        request->flags |= UCP_REQUEST_ENDED;
        ucs_list_append(&request->worker->completed, &request->node);
    } else {
        request->flags |= UCP_REQUEST_ENDED | UCP_REQUEST_DELIVERED;
        atomic_store_explicit(&request->status, status, memory_order_release);
    }
}

UCS_HOT_INLINE void ucp_request_complete(ucp_request_t *request, ucs_status_t status)
{
    if (likely(!request->ep && request->data.layout != UCP_DATATYPE_GENERIC)) {
        ucp_request_complete_simple(request, status);
    } else {
        request->result = status;
        ucp_request_complete_other(request);
    }
}

ucs_status_ptr_t ucp_request_return_ended(ucp_request_t *request, const ucp_request_param_t *param);

/* What the call that made the request returns: the request, or its result if it has one by now. */
UCS_HOT_INLINE ucs_status_ptr_t ucp_request_return(ucp_request_t *request,
                                                   const ucp_request_param_t *param)
{
    request->flags &= ~UCP_REQUEST_STARTING;
    return request->flags & UCP_REQUEST_ENDED ? ucp_request_return_ended(request, param)
                                              : ucp_request_handle(request);
}

/* A compound operation completes when its parts have, with the first error among them. It holds
 * one share itself while it starts them, which ucp_compound_seal() gives up. */
ucp_request_t *ucp_compound_new(ucp_worker_t *worker, const ucp_request_param_t *param);
ucp_request_t *ucp_compound_add(ucp_request_t *compound);
void ucp_compound_seal(ucp_request_t *compound, ucs_status_t status);
