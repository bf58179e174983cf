/* What the timed loops share. */
#pragma once

#include "bench.h"
#include "watchdog.h"

#define FULL_MASK UINT64_MAX
#define DATA_TAG  ((ucp_tag_t)1 << 32)
#define ACK_TAG   ((ucp_tag_t)2 << 32)

static inline bool answer_if_asked(void)
{
    bool asked = atomic_load_explicit(&watchdog_asking, memory_order_relaxed);
    if (asked)
        watchdog_answer();
    return asked;
}

static inline bool another(uint64_t *rounds)
{
    answer_if_asked();
    return (*rounds)-- > 0;
}

static inline char *buffer_at(const buffers_t *buffers, size_t index)
{
    return buffers->base + index * buffers->stride;
}

static inline bool is_pending(ucs_status_ptr_t request)
{
    return UCS_PTR_IS_PTR(request) && ucp_request_check_status(request) == UCS_INPROGRESS;
}

static inline void finish(const bench_t *bench, ucs_status_ptr_t request, const char *what)
{
    must_succeed(bench_wait(bench, request), what);
}

static inline void finish_window(const bench_t *bench, const char *what)
{
    for (size_t i = 0; i < bench->window; i++)
        finish(bench, bench->requests[i], what);
}

static inline void send_ack(const bench_t *bench)
{
    ucp_tag_t tag = ACK_TAG | bench->thread;
    finish(bench, ucp_tag_send_nbx(bench->ep, NULL, 0, tag, &no_parameters), "a send");
}

static inline void await_ack(const bench_t *bench)
{
    ucp_tag_t tag = ACK_TAG | bench->thread;
    finish(bench, ucp_tag_recv_nbx(bench->worker, NULL, 0, tag, FULL_MASK, &no_parameters),
           "a receive");
}
