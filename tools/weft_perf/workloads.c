#include "workloads.h"

#include "watchdog.h"

#define FULL_MASK UINT64_MAX
#define DATA_TAG  ((ucp_tag_t)1 << 32)
#define ACK_TAG   ((ucp_tag_t)2 << 32)
/* Ignores the upper half of the tag, as MPI_ANY_SOURCE ignores the sender's rank. */
#define PARTIAL_MASK UINT32_MAX

#define QUEUE_DEPTH 10000

typedef __typeof__(ucp_tag_send_nbx) send_fn;

static send_fn *send_call(const bench_t *bench)
{
    bool synchronous = bench->job.test == TAG_SYNC_LAT || bench->job.test == TAG_SYNC_BW;
    return synchronous ? ucp_tag_send_sync_nbx : ucp_tag_send_nbx;
}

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

static inline ucs_status_ptr_t post_send(const bench_t *bench, send_fn *send, size_t index,
                                         ucp_tag_t tag)
{
    return send(bench->ep, buffer_at(&bench->out, index), bench->job.size, tag, &no_parameters);
}

static inline ucs_status_ptr_t post_receive(const bench_t *bench, size_t index, ucp_tag_t tag,
                                            ucp_tag_t mask)
{
    return ucp_tag_recv_nbx(bench->worker, buffer_at(&bench->in, index), bench->job.size, tag, mask,
                            &no_parameters);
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

static void send_ack(const bench_t *bench)
{
    finish(bench, ucp_tag_send_nbx(bench->ep, NULL, 0, ACK_TAG, &no_parameters), "a send");
}

static void await_ack(const bench_t *bench)
{
    finish(bench, ucp_tag_recv_nbx(bench->worker, NULL, 0, ACK_TAG, FULL_MASK, &no_parameters),
           "a receive");
}

/* Each side posts its receive while its own message is on the way. */
static void ping(const bench_t *bench, uint64_t rounds)
{
    send_fn *send = send_call(bench);
    while (another(&rounds)) {
        ucs_status_ptr_t sent = post_send(bench, send, 0, DATA_TAG);
        ucs_status_ptr_t reply = post_receive(bench, 0, DATA_TAG, FULL_MASK);
        finish(bench, sent, "a send");
        finish(bench, reply, "a receive");
    }
}

static void pong(const bench_t *bench, uint64_t rounds)
{
    send_fn *send = send_call(bench);
    ucs_status_ptr_t next = post_receive(bench, 0, DATA_TAG, FULL_MASK);
    while (another(&rounds)) {
        finish(bench, next, "a receive");
        ucs_status_ptr_t sent = post_send(bench, send, 0, DATA_TAG);
        if (rounds)
            next = post_receive(bench, 0, DATA_TAG, FULL_MASK);
        finish(bench, sent, "a send");
    }
}

static void send_windows(const bench_t *bench, uint64_t rounds)
{
    send_fn *send = send_call(bench);
    while (another(&rounds)) {
        for (size_t i = 0; i < bench->window; i++)
            bench->requests[i] = post_send(bench, send, i, DATA_TAG);
        finish_window(bench, "a send");
        await_ack(bench);
    }
}

static void receive_windows(const bench_t *bench, uint64_t rounds)
{
    while (another(&rounds)) {
        for (size_t i = 0; i < bench->window; i++)
            bench->requests[i] = post_receive(bench, i, DATA_TAG, FULL_MASK);
        finish_window(bench, "a receive");
        send_ack(bench);
    }
}

/* The passive side sees no rounds, so it gets each answer that our watchdog does. */
static inline bool another_one_sided(const bench_t *bench, uint64_t *rounds)
{
    static const bool more = true;
    if (answer_if_asked())
        finish(bench, ucp_tag_send_nbx(bench->ep, &more, 1, ACK_TAG, &no_parameters), "a send");
    return (*rounds)-- > 0;
}

/* The flush is a window's acknowledgement. The message at the end releases the passive side. */
static void put_windows(const bench_t *bench, uint64_t rounds)
{
    const buffers_t *out = &bench->out;
    while (another_one_sided(bench, &rounds)) {
        for (size_t i = 0; i < bench->window; i++)
            bench->requests[i] = ucp_put_nbx(bench->ep, buffer_at(out, i), out->size,
                                             bench->remote_base + i * out->stride,
                                             bench->remote_key, &no_parameters);
        finish_window(bench, "a put");
        finish(bench, ucp_ep_flush_nbx(bench->ep, &no_parameters), "a flush");
    }
    send_ack(bench);
}

static void get_windows(const bench_t *bench, uint64_t rounds)
{
    const buffers_t *in = &bench->in;
    while (another_one_sided(bench, &rounds)) {
        for (size_t i = 0; i < bench->window; i++)
            bench->requests[i] =
                ucp_get_nbx(bench->ep, buffer_at(in, i), in->size,
                            bench->remote_base + i * in->stride, bench->remote_key, &no_parameters);
        finish_window(bench, "a get");
    }
    send_ack(bench);
}

static void stay_passive(const bench_t *bench, uint64_t rounds)
{
    for (bool more = true; more; watchdog_arm()) {
        more = false;
        finish(bench, ucp_tag_recv_nbx(bench->worker, &more, 1, ACK_TAG, FULL_MASK, &no_parameters),
               "a receive");
    }
}

/* Nothing is sent until the whole queue is posted, and then the last receive is matched first. */
static void drain_queues(const bench_t *bench, uint64_t rounds)
{
    while (another(&rounds)) {
        await_ack(bench);
        for (size_t i = bench->window; i-- > 0;)
            bench->requests[i] = post_send(bench, ucp_tag_send_nbx, i, DATA_TAG | i);
        finish_window(bench, "a send");
    }
    await_ack(bench);
}

static void post_queues(const bench_t *bench, uint64_t rounds)
{
    ucp_tag_t mask = bench->job.test == QUEUE_PARTIAL ? PARTIAL_MASK : FULL_MASK;
    while (another(&rounds)) {
        for (size_t i = 0; i < bench->window; i++)
            bench->requests[i] = post_receive(bench, i, (DATA_TAG | i) & mask, mask);
        send_ack(bench);
        finish_window(bench, "a receive");
    }
    send_ack(bench);
}

/* clang-format off */
const workload_t workloads[TEST_COUNT] = {
    [TAG_LAT] = {"tag_lat", "half a tagged round trip",
        {ping, pong}, MICROSECONDS, BOTH_WAYS, .default_size = 8, .window = 1},
    [TAG_BW] = {"tag_bw", "tagged bandwidth",
        {send_windows, receive_windows}, GIGABYTES_A_SECOND, TO_FOLLOWER, .default_size = MIB},
    [TAG_RATE] = {"tag_rate", "tagged messages a second",
        {send_windows, receive_windows}, MILLIONS_A_SECOND, TO_FOLLOWER, .default_size = 8,
        .window = 256},
    [TAG_SYNC_LAT] = {"tag_sync_lat", "tag_lat with synchronous sends",
        {ping, pong}, MICROSECONDS, BOTH_WAYS, .default_size = 8, .window = 1},
    [TAG_SYNC_BW] = {"tag_sync_bw", "tag_bw with synchronous sends",
        {send_windows, receive_windows}, GIGABYTES_A_SECOND, TO_FOLLOWER, .default_size = MIB},
    [PUT_BW] = {"ucp_put_bw", "put bandwidth",
        {put_windows, stay_passive}, GIGABYTES_A_SECOND, TO_FOLLOWER, .default_size = MIB,
        .one_sided = true},
    [GET_BW] = {"ucp_get", "get bandwidth",
        {get_windows, stay_passive}, GIGABYTES_A_SECOND, TO_LEADER, .default_size = MIB,
        .one_sided = true},
    [QUEUE_FULL] = {"queue_full", "time a message, with 10,000 receives matched last first",
        {drain_queues, post_queues}, NANOSECONDS, TO_FOLLOWER, .default_size = 8,
        .window = QUEUE_DEPTH},
    [QUEUE_PARTIAL] = {"queue_partial", "the same, with a mask that ignores half of the tag",
        {drain_queues, post_queues}, NANOSECONDS, TO_FOLLOWER, .default_size = 8,
        .window = QUEUE_DEPTH},
    [STARTUP] = {"startup", "from starting two processes to their first exchange",
        {ping, pong}, MILLISECONDS, BOTH_WAYS, .default_size = 8, .window = 1},
};
/* clang-format on */
