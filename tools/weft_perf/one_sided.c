#include "one_sided.h"

#include "loop.h"

#include <string.h>
#include <unistd.h>

/* Between the progress calls of a burst's target. */
#define POLL_INTERVAL_US 1000

/* A polling target sees no rounds, so it gets each answer that our watchdog does. */
static inline bool another_one_sided(const bench_t *bench, uint64_t *rounds)
{
    static const bool more = true;
    if (answer_if_asked() && !job_is_passive(&bench->job))
        finish(bench, ucp_tag_send_nbx(bench->ep, &more, 1, ACK_TAG, &no_parameters), "a send");
    return (*rounds)-- > 0;
}

static void release_target(const bench_t *bench)
{
    (job_is_passive(&bench->job) ? bench_call_back : send_ack)(bench);
}

static inline ucs_status_ptr_t post_put(const bench_t *bench, size_t index)
{
    const buffers_t *out = &bench->out;
    return ucp_put_nbx(bench->ep, buffer_at(out, index), out->size,
                       bench->remote_base + index * out->stride, bench->remote_key, &no_parameters);
}

/* The flush is a window's acknowledgement. */
void put_windows(bench_t *bench, uint64_t rounds)
{
    while (another_one_sided(bench, &rounds)) {
        for (size_t i = 0; i < bench->window; i++)
            bench->requests[i] = post_put(bench, i);
        finish_window(bench, "a put");
        finish(bench, ucp_ep_flush_nbx(bench->ep, &no_parameters), "a flush");
    }
    release_target(bench);
}

void flush_each_put(bench_t *bench, uint64_t rounds)
{
    ucs_status_ptr_t *flushes = bench->requests + bench->window;
    while (another_one_sided(bench, &rounds)) {
        for (size_t i = 0; i < bench->window; i++) {
            bench->requests[i] = post_put(bench, i);
            flushes[i] = ucp_ep_flush_nbx(bench->ep, &no_parameters);
        }
        for (size_t i = 0; i < bench->window; i++) {
            finish(bench, bench->requests[i], "a put");
            finish(bench, flushes[i], "a flush");
        }
    }
    release_target(bench);
}

void fence_each_put(bench_t *bench, uint64_t rounds)
{
    while (another_one_sided(bench, &rounds)) {
        for (size_t i = 0; i < bench->window; i++) {
            bench->requests[i] = post_put(bench, i);
            must_succeed(ucp_worker_fence(bench->worker), "a fence");
        }
        finish(bench, ucp_ep_flush_nbx(bench->ep, &no_parameters), "a flush");
        finish_window(bench, "a put");
    }
    release_target(bench);
}

void get_windows(bench_t *bench, uint64_t rounds)
{
    const buffers_t *in = &bench->in;
    while (another_one_sided(bench, &rounds)) {
        for (size_t i = 0; i < bench->window; i++)
            bench->requests[i] =
                ucp_get_nbx(bench->ep, buffer_at(in, i), in->size,
                            bench->remote_base + i * in->stride, bench->remote_key, &no_parameters);
        finish_window(bench, "a get");
    }
    release_target(bench);
}

/* Each add must see the one before. The last takes them all back, so that the first of every batch
 * fetches the contents that are checked. */
void fetch_and_add(bench_t *bench, uint64_t rounds)
{
    uint64_t *first = (uint64_t *)bench->in.base, fetched;
    ucp_request_param_t param = {
        .op_attr_mask = UCP_OP_ATTR_FIELD_DATATYPE | UCP_OP_ATTR_FIELD_REPLY_BUFFER,
        .datatype = ucp_dt_make_contig(sizeof(fetched)),
        .reply_buffer = &fetched,
    };
    for (uint64_t added = 0; another_one_sided(bench, &rounds); added++) {
        uint64_t operand = rounds ? 1 : -added;
        finish(bench,
               ucp_atomic_op_nbx(bench->ep, UCP_ATOMIC_OP_ADD, &operand, 1, bench->remote_base,
                                 bench->remote_key, &param),
               "an add");
        if (added == 0)
            *first = fetched;
        if (fetched != *first + added)
            fail("wrong data: a fetching add did not see the one before");
    }
    release_target(bench);
}

static inline ucs_status_ptr_t post_block(const bench_t *bench, size_t to,
                                          const ucp_request_param_t *param)
{
    const buffers_t *out = &bench->out, *in = &bench->in;
    size_t from = bench->sources[to];
    if (bench->job.test == BLOCKS_PUT)
        return ucp_put_nbx(bench->ep, buffer_at(out, from), out->size,
                           bench->remote_base + to * out->stride, bench->remote_key, param);
    return ucp_get_nbx(bench->ep, buffer_at(in, to), in->size,
                       bench->remote_base + from * in->stride, bench->remote_key, param);
}

/* As NIXL does it: with no progress call until the flush, and every request but the last freed. */
void move_blocks(bench_t *bench, uint64_t rounds)
{
    ucp_request_param_t param = {
        .op_attr_mask = UCP_OP_ATTR_FIELD_MEMH | UCP_OP_ATTR_FLAG_MULTI_SEND,
        .memh = bench->mapping,
    };
    while (another_one_sided(bench, &rounds)) {
        ucs_status_ptr_t last = NULL;
        for (size_t i = 0; i < bench->window; i++) {
            if (UCS_PTR_IS_PTR(last))
                ucp_request_free(last);
            last = post_block(bench, bench->order[i], &param);
            if (UCS_PTR_IS_ERR(last))
                must_succeed(UCS_PTR_STATUS(last), "a block");
        }
        finish(bench, ucp_ep_flush_nbx(bench->ep, &no_parameters), "a flush");
        finish(bench, last, "a block");
    }
    release_target(bench);
}

void copy_blocks(bench_t *bench, uint64_t rounds)
{
    while (another_one_sided(bench, &rounds)) {
        for (size_t i = 0; i < bench->window; i++) {
            size_t to = bench->order[i];
            memcpy(buffer_at(&bench->in, to), buffer_at(&bench->out, bench->sources[to]),
                   bench->job.size);
        }
    }
    release_target(bench);
}

static void poll_slowly(const bench_t *bench, ucs_status_ptr_t request)
{
    while (is_pending(request)) {
        usleep(POLL_INTERVAL_US);
        ucp_worker_progress(bench->worker);
    }
}

void be_the_target(bench_t *bench, uint64_t rounds)
{
    if (job_is_passive(&bench->job)) {
        bench_keep_away(bench);
        return;
    }
    for (bool more = true; more; watchdog_arm()) {
        more = false;
        ucs_status_ptr_t word =
            ucp_tag_recv_nbx(bench->worker, &more, 1, ACK_TAG, FULL_MASK, &no_parameters);
        if (job_is_burst(&bench->job))
            poll_slowly(bench, word);
        finish(bench, word, "a receive");
    }
}
