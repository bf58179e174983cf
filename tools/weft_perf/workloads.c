#include "workloads.h"

#include "fresh.h"
#include "loop.h"
#include "one_sided.h"
#include "waits.h"

/* Ignores the upper half of the tag, as MPI_ANY_SOURCE ignores the sender's rank. */
#define PARTIAL_MASK UINT32_MAX

#define QUEUE_DEPTH 10000
#define BLOCK_COUNT 4096
#define BURST_PUTS  2000

typedef __typeof__(ucp_tag_send_nbx) send_fn;

static send_fn *send_call(const bench_t *bench)
{
    bool synchronous = bench->job.test == TAG_SYNC_LAT || bench->job.test == TAG_SYNC_BW;
    return synchronous ? ucp_tag_send_sync_nbx : ucp_tag_send_nbx;
}

/* Threads and directions start far apart, so that a stray message or an echo does not pass. */
static uint64_t next_stamp(bench_t *bench, role_t sender)
{
    return bench->sequence[sender]++ + (2 * (uint64_t)bench->thread + sender) * UINT32_MAX;
}

static inline ucs_status_ptr_t post_send(bench_t *bench, send_fn *send, size_t index, ucp_tag_t tag)
{
    if (bench->job.flags & JOB_FRESH)
        fresh_write(&bench->out, index, next_stamp(bench, bench->role));
    return send(bench->ep, buffer_at(&bench->out, index), bench->job.size, tag, &no_parameters);
}

static inline ucs_status_ptr_t post_receive(const bench_t *bench, size_t index, ucp_tag_t tag,
                                            ucp_tag_t mask)
{
    return ucp_tag_recv_nbx(bench->worker, buffer_at(&bench->in, index), bench->job.size, tag, mask,
                            &no_parameters);
}

static inline void finish_receive(bench_t *bench, ucs_status_ptr_t request, size_t index)
{
    finish(bench, request, "a receive");
    if (bench->job.flags & JOB_FRESH)
        fresh_read(&bench->in, index, next_stamp(bench, !bench->role));
}

/* Each side posts its receive while its own message is on the way. */
static void ping(bench_t *bench, uint64_t rounds)
{
    send_fn *send = send_call(bench);
    while (another(&rounds)) {
        ucs_status_ptr_t sent = post_send(bench, send, 0, DATA_TAG);
        ucs_status_ptr_t reply = post_receive(bench, 0, DATA_TAG, FULL_MASK);
        finish(bench, sent, "a send");
        finish_receive(bench, reply, 0);
    }
}

static void pong(bench_t *bench, uint64_t rounds)
{
    send_fn *send = send_call(bench);
    ucs_status_ptr_t next = post_receive(bench, 0, DATA_TAG, FULL_MASK);
    while (another(&rounds)) {
        finish_receive(bench, next, 0);
        ucs_status_ptr_t sent = post_send(bench, send, 0, DATA_TAG);
        if (rounds)
            next = post_receive(bench, 0, DATA_TAG, FULL_MASK);
        finish(bench, sent, "a send");
    }
}

static void exchange(bench_t *bench, uint64_t rounds)
{
    while (another(&rounds)) {
        ucs_status_ptr_t received = post_receive(bench, 0, DATA_TAG, FULL_MASK);
        finish(bench, post_send(bench, ucp_tag_send_nbx, 0, DATA_TAG), "a send");
        finish_receive(bench, received, 0);
    }
}

static void send_windows(bench_t *bench, uint64_t rounds)
{
    send_fn *send = send_call(bench);
    while (another(&rounds)) {
        for (size_t i = 0; i < bench->window; i++)
            bench->requests[i] = post_send(bench, send, i, DATA_TAG | bench->thread);
        finish_window(bench, "a send");
        await_ack(bench);
    }
}

static void receive_windows(bench_t *bench, uint64_t rounds)
{
    while (another(&rounds)) {
        for (size_t i = 0; i < bench->window; i++)
            bench->requests[i] = post_receive(bench, i, DATA_TAG | bench->thread, FULL_MASK);
        for (size_t i = 0; i < bench->window; i++)
            finish_receive(bench, bench->requests[i], i);
        send_ack(bench);
    }
}

/* Nothing is sent until the whole queue is posted, and then the last receive is matched first. */
static void drain_queues(bench_t *bench, uint64_t rounds)
{
    while (another(&rounds)) {
        await_ack(bench);
        for (size_t i = bench->window; i-- > 0;)
            bench->requests[i] = post_send(bench, ucp_tag_send_nbx, i, DATA_TAG | i);
        finish_window(bench, "a send");
    }
    await_ack(bench);
}

static void post_queues(bench_t *bench, uint64_t rounds)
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

/* A batch of these two is one round, so that the figure ends when the send does. */
static void send_to_the_absent(bench_t *bench, uint64_t rounds)
{
    channel_must_receive(bench->channel, NULL, 0);
    finish(bench, post_send(bench, ucp_tag_send_nbx, 0, DATA_TAG), "a send");
    bench_call_back(bench);
}

static void post_and_leave(bench_t *bench, uint64_t rounds)
{
    ucs_status_ptr_t request = post_receive(bench, 0, DATA_TAG, FULL_MASK);
    channel_must_send(bench->channel, NULL, 0);
    bench_keep_away(bench);
    finish(bench, request, "a receive");
}

/* clang-format off */
const workload_t workloads[TEST_COUNT] = {
    [TAG_LAT] = {"tag_lat", "half a tagged round trip",
        {ping, pong}, MICROSECONDS, BOTH_WAYS, .default_size = 8, .window = 1,
        .can_be_fresh = true},
    [TAG_BW] = {"tag_bw", "tagged bandwidth",
        {send_windows, receive_windows}, GIGABYTES_A_SECOND, TO_FOLLOWER, .default_size = MIB,
        .can_be_fresh = true},
    [TAG_RATE] = {"tag_rate", "tagged messages a second",
        {send_windows, receive_windows}, MILLIONS_A_SECOND, TO_FOLLOWER, .default_size = 8,
        .window = 256, .can_be_fresh = true},
    [TAG_SYNC_LAT] = {"tag_sync_lat", "tag_lat with synchronous sends",
        {ping, pong}, MICROSECONDS, BOTH_WAYS, .default_size = 8, .window = 1,
        .can_be_fresh = true},
    [TAG_SYNC_BW] = {"tag_sync_bw", "tag_bw with synchronous sends",
        {send_windows, receive_windows}, GIGABYTES_A_SECOND, TO_FOLLOWER, .default_size = MIB,
        .can_be_fresh = true},
    [PUT_BW] = {"ucp_put_bw", "put bandwidth",
        {put_windows, be_the_target}, GIGABYTES_A_SECOND, TO_FOLLOWER, .default_size = MIB,
        .one_sided = true},
    [GET_BW] = {"ucp_get", "get bandwidth",
        {get_windows, be_the_target}, GIGABYTES_A_SECOND, TO_LEADER, .default_size = MIB,
        .one_sided = true},
    [QUEUE_FULL] = {"queue_full", "time a message, with 10,000 receives matched last first",
        {drain_queues, post_queues}, NANOSECONDS, TO_FOLLOWER, .default_size = 8,
        .window = QUEUE_DEPTH},
    [QUEUE_PARTIAL] = {"queue_partial", "the same, with a mask that ignores half of the tag",
        {drain_queues, post_queues}, NANOSECONDS, TO_FOLLOWER, .default_size = 8,
        .window = QUEUE_DEPTH},
    [STARTUP] = {"startup", "from starting two processes to their first exchange",
        {ping, pong}, MILLISECONDS, BOTH_WAYS, .default_size = 8, .window = 1},
    [FETCH_ADD] = {"ucp_fadd", "a fetching add of 8 bytes",
        {fetch_and_add, be_the_target}, MICROSECONDS, TO_LEADER, .default_size = 8, .window = 1,
        .one_sided = true},
    [BLOCKS_PUT] = {"blocks_put", "4,096 puts between shuffled places, and a flush",
        {move_blocks, be_the_target}, GIGABYTES_A_SECOND, TO_FOLLOWER, .default_size = 32 * KIB,
        .window = BLOCK_COUNT, .one_sided = true, .scattered = true},
    [BLOCKS_GET] = {"blocks_get", "the same with gets",
        {move_blocks, be_the_target}, GIGABYTES_A_SECOND, TO_LEADER, .default_size = 32 * KIB,
        .window = BLOCK_COUNT, .one_sided = true, .scattered = true},
    [BLOCKS_MEMCPY] = {"blocks_memcpy", "the same with memcpy, in one process",
        {copy_blocks, be_the_target}, GIGABYTES_A_SECOND, WITHIN_LEADER, .default_size = 32 * KIB,
        .window = BLOCK_COUNT, .scattered = true},
    [OVERLAP] = {"overlap", "a send whose receiver posts, and then makes no call",
        {send_to_the_absent, post_and_leave}, MILLISECONDS, TO_FOLLOWER, .default_size = 64 * MIB,
        .window = 1},
    [BEHIND] = {"behind", "the longest 8 B round trip while a long send is under way",
        {ping_behind_a_send, echo_behind_a_send}, MICROSECONDS, TO_FOLLOWER,
        .default_size = 256 * MIB, .window = 1, .times_waits = true},
    [PAUSE_DOWN] = {"pause_down", "the longest pause when the link in use goes down",
        {ping_through_outages, echo_through_outages}, MILLISECONDS, TO_FOLLOWER,
        .default_size = 8, .window = 1, .times_waits = true},
    [PAUSE_SILENT] = {"pause_silent", "the same when it drops packets without a word",
        {ping_through_outages, echo_through_outages}, MILLISECONDS, TO_FOLLOWER,
        .default_size = 8, .window = 1, .times_waits = true},
    [FLUSH_BURST] = {"flush_burst", "2,000 puts with a flush each, to a target that seldom polls",
        {flush_each_put, be_the_target}, MILLISECONDS, TO_FOLLOWER, .default_size = 8,
        .window = BURST_PUTS, .one_sided = true},
    [FENCE_BURST] = {"fence_burst", "the same with a fence each, and one flush at the end",
        {fence_each_put, be_the_target}, MILLISECONDS, TO_FOLLOWER, .default_size = 8,
        .window = BURST_PUTS, .one_sided = true},
    [TAG_EXCHANGE] = {"tag_exchange", "both sides post a receive and a send, and wait for both",
        {exchange, exchange}, MICROSECONDS, BOTH_WAYS, .default_size = 8, .window = 1,
        .can_be_fresh = true},
};
/* clang-format on */
