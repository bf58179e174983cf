/* Puts and gets on the memory of each of CUDA's allocators. Rank 0 is the origin. */
#include "harness/allocators.h"
#include "harness/gpu.h"
#include "harness/harness.h"

#define ACCESS_TEST(title, ...)                                                                    \
    TEST(gpu_accesses, title, .on = ON_GPU, .weft_only = true, __VA_ARGS__)

/* More than one of the buffers in which a device stages. */
#define LONG   (33 * MIB + 5)
#define OFFSET ((size_t)SMALL + 1)

typedef struct {
    memory_t memory; /* the window at the target, and the origin's own buffer */
    region_t region;
} window_t;

static window_t window_open(allocator_t at_origin, allocator_t at_target, size_t size)
{
    memory_t memory = memory_new(me.rank == TARGET ? at_target : at_origin, size + 2 * OFFSET);
    ucp_mem_h memh = me.rank == TARGET ? map_memory(memory.bytes, memory.size, 0) : NULL;
    return (window_t){memory, region_share(memh)};
}

static void window_close(window_t *window)
{
    region_close(&window->region);
    memory_free(&window->memory);
}

static void *start(const window_t *window, bool put)
{
    char *buffer = window->memory.bytes + OFFSET;
    size_t size = window->memory.size - 2 * OFFSET;
    uint64_t far = window->region.address + OFFSET;
    return put ? ucp_put_nbx(me.ep, buffer, size, far, window->region.rkey, PLAIN)
               : ucp_get_nbx(me.ep, buffer, size, far, window->region.rkey, PLAIN);
}

static bool is_source(bool put)
{
    return put == (me.rank != TARGET);
}

static void access_once(allocator_t at_origin, allocator_t at_target, size_t size, bool put)
{
    window_t window = window_open(at_origin, at_target, size);
    if (is_source(put)) {
        memory_fill(&window.memory, size);
    }
    BARRIER();
    if (me.rank != TARGET) {
        AWAIT(start(&window, put));
        AWAIT(ucp_ep_flush_nbx(me.ep, PLAIN));
    }
    BARRIER();
    if (!is_source(put)) {
        CHECK_MEMORY(&window.memory, OFFSET, size, size);
    }
    window_close(&window);
}

ACCESS_TEST(reach_any_allocator_from_any_other)
{
    for (unsigned pair = 0; pair < ALLOCATORS * ALLOCATORS; pair++) {
        access_once(pair / ALLOCATORS, pair % ALLOCATORS, 600 * KIB + pair, pair % 2);
    }
}

ACCESS_TEST(to_what_cannot_be_exported_are_staged_on_the_device)
{
    require_two_gpu_ranks_of_one_host();
    for (int put = 0; put < 2; put++) {
        access_once(FROM_DEVICE, FROM_POOL, LARGE, put);
        access_once(FROM_POOL, FROM_PRIVATE_PIECES, LONG, put);
        CHECK_EQ(traffic("cuda_ipc", put ? "put" : "get"), me.rank == TARGET ? 0 : LARGE + LONG);
    }
    CHECK_EQ(traffic("sm", "put") + traffic("sm", "get"), 0);
}

ACCESS_TEST(to_exportable_pieces_need_nothing_of_a_target_that_has_only_mapped_them,
            .unaided = true)
{
    require_two_gpu_ranks_of_one_host();
    ROUND_TRIP(0);
    window_t window = window_open(FROM_POOL, FROM_PIECES, 2 * PIECE_SIZE);
    if (me.rank == TARGET) {
        memory_fill(&window.memory, 1);
    }
    IDLE_BARRIER();
    if (me.rank != TARGET) {
        AWAIT(start(&window, false));
        CHECK_MEMORY(&window.memory, OFFSET, 2 * PIECE_SIZE, 1);
    }
    IDLE_BARRIER();
    window_close(&window);
}

/* Returns with the origin's buffers on loan to a target that has not looked at them. */
static void *start_and_stall(const window_t *window, bool put)
{
    ROUND_TRIP(SMALL);
    IDLE_BARRIER();
    void *request = me.rank == TARGET ? NULL : start(window, put);
    if (request) {
        progress_a_while();
        CHECK(is_pending(request));
    }
    IDLE_BARRIER();
    return request;
}

ACCESS_TEST(that_are_staged_leave_an_unmapped_window_alone, .logs = true, .env = NO_BACKGROUND)
{
    require_two_gpu_ranks_of_one_host();
    window_t window = window_open(FROM_POOL, FROM_POOL, LARGE);
    if (me.rank != TARGET) {
        memory_fill(&window.memory, 1);
    }
    void *put = start_and_stall(&window, true);
    if (me.rank == TARGET) {
        CHECK_OK(ucp_mem_unmap(me.context, window.region.memh));
        window.region.memh = NULL;
    } else {
        AWAIT(put);
        CHECK_STATUS(finish(ucp_ep_flush_nbx(me.ep, PLAIN)), UCS_ERR_INVALID_ADDR);
    }
    BARRIER();
    if (me.rank == TARGET) {
        CHECK_MEMORY(&window.memory, 0, 0, 0);
    }
    window_close(&window);
}

/* Were the get's buffer used again at once, the target would later write over the put's data. */
ACCESS_TEST(that_are_staged_end_on_a_forced_close_without_the_target, .handles_errors = true,
            .env = NO_BACKGROUND)
{
    require_two_gpu_ranks_of_one_host();
    window_t read = window_open(FROM_POOL, FROM_POOL, LARGE);
    window_t written = window_open(FROM_POOL, FROM_POOL, LARGE);
    memory_fill(me.rank == TARGET ? &read.memory : &written.memory, me.rank);
    void *request = start_and_stall(&read, false);
    if (me.rank != TARGET) {
        CHECK_OK(close_endpoint(me.ep, UCP_EP_CLOSE_FLAG_FORCE));
        CHECK_STATUS(finish(request), UCS_ERR_CANCELED);
        me.ep = new_endpoint(TARGET);
        request = start(&written, true);
        progress_a_while();
    }
    IDLE_BARRIER();
    AWAIT(request);
    BARRIER();
    if (me.rank == TARGET) {
        CHECK_MEMORY(&written.memory, OFFSET, LARGE, 0);
    } else {
        CHECK_MEMORY(&read.memory, 0, 0, 0);
    }
    window_close(&read);
    window_close(&written);
}

ACCESS_TEST(that_are_staged_end_when_the_target_dies, .logs = true, .env = NO_BACKGROUND)
{
    require_two_gpu_ranks_of_one_host();
    window_t window = window_open(FROM_POOL, FROM_POOL, LARGE);
    void *get = start_and_stall(&window, false);
    if (me.rank == TARGET) {
        die();
    }
    CHECK(is_connection_error(finish(get)));
    ucp_rkey_destroy(window.region.rkey);
    memory_free(&window.memory);
}

/* As on a forced close, but the worker ends, and another is there to take its buffer. */
ACCESS_TEST(that_are_staged_may_outlive_their_worker, .handles_errors = true, .logs = true,
            .env = NO_BACKGROUND)
{
    require_two_gpu_ranks_of_one_host();
    window_t read = window_open(FROM_POOL, FROM_POOL, LARGE);
    ROUND_TRIP(SMALL); /* so that the target reads this link first */
    ucp_worker_h doomed = me.worker;
    ucp_ep_h doomed_ep = me.ep;
    if (me.rank != TARGET) {
        me.worker = new_worker();
        me.ep = new_endpoint(TARGET);
    }
    access_once(FROM_POOL, FROM_POOL, LARGE, true);
    window_t written = window_open(FROM_POOL, FROM_POOL, LARGE);
    memory_fill(me.rank == TARGET ? &read.memory : &written.memory, me.rank);

    ucp_worker_h heir = me.worker;
    ucp_ep_h heir_ep = me.ep;
    me.worker = doomed;
    me.ep = doomed_ep;
    void *request = start_and_stall(&read, false);
    if (me.rank != TARGET) {
        ucp_request_free(request);
        ucp_rkey_destroy(read.region.rkey);
        read.region.rkey = NULL;
        ucp_worker_destroy(doomed);
        me.worker = heir;
        me.ep = me.eps[TARGET] = heir_ep;
        request = start(&written, true);
        progress_a_while();
    }
    IDLE_BARRIER();
    AWAIT(request);
    BARRIER();
    if (me.rank == TARGET) {
        CHECK_MEMORY(&written.memory, OFFSET, LARGE, 0);
    }
    window_close(&read);
    window_close(&written);
}
