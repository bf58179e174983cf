/* Long messages that go through buffers which one side lends to the other. */
#include "harness/allocators.h"
#include "harness/harness.h"

#define RELAY_TEST(title, ...) TEST(relay, title, .on = ON_GPU, .weft_only = true, __VA_ARGS__)

/* More than one transfer may have on loan from the host's buffers. */
#define LONG (9 * MIB + 5)

static memory_t new_message(size_t size, bool to_send)
{
    if (!setup_is("sm")) {
        skip("only peers on one host relay");
    }
    memory_t memory = memory_new(FROM_POOL, size);
    if (to_send) {
        memory_fill(&memory, 1);
    }
    return memory;
}

static void *start(const memory_t *memory, ucp_tag_t tag)
{
    return me.rank == 0 ? post_send(memory->bytes, memory->size, tag)
                        : post_recv(memory->bytes, memory->size, tag);
}

static void relay_one(void)
{
    memory_t memory = new_message(LONG, me.rank == 0);
    AWAIT(start(&memory, 1));
    CHECK_MEMORY(&memory, 0, LONG, 1);
    memory_free(&memory);
}

RELAY_TEST(needs_no_cross_memory_attach)
{
    relay_one();
    BARRIER();
    deny_cross_memory_attach();
    relay_one();
    relay_one();
    CHECK(me.rank == 1 || traffic(NULL, "rndv_relay") >= 2 * LONG);
}

RELAY_TEST(more_messages_than_buffers_cross_in_both_directions)
{
    enum {
        COUNT = 200,
        SLICE = 512 * 1024 + 64
    };
    memory_t out = new_message((size_t)COUNT * SLICE, true), in = new_message(out.size, false);
    void *requests[2 * COUNT];
    for (size_t i = 0; i < COUNT; i++) {
        requests[2 * i] = post_recv(in.bytes + i * SLICE, SLICE, i);
        requests[2 * i + 1] = post_send(out.bytes + i * SLICE, SLICE, i);
    }
    for (size_t i = 0; i < COUNT_OF(requests); i++) {
        AWAIT(requests[i]);
    }
    CHECK_MEMORY(&in, 0, in.size, 1);
    CHECK(traffic(NULL, "rndv_relay") > 0);
    memory_free(&out);
    memory_free(&in);
}

RELAY_TEST(a_short_receive_is_filled_and_no_more)
{
    memory_t memory = new_message(LONG, me.rank == 0);
    if (me.rank == 0) {
        AWAIT(start(&memory, 1));
    } else {
        CHECK_STATUS(finish(post_recv(memory.bytes, LARGE, 1)), UCS_ERR_MESSAGE_TRUNCATED);
        CHECK_MEMORY(&memory, 0, LARGE, 1);
    }
    memory_free(&memory);
}

/* Starts a message, and lets the ranks take a few steps in turn. */
static void *start_and_stall(const memory_t *memory, unsigned turns)
{
    ROUND_TRIP(SMALL);
    IDLE_BARRIER();
    void *request = start(memory, 1);
    for (unsigned turn = 0; turn < turns; turn++) {
        IDLE_BARRIER();
        if (turn % 2 != (unsigned)me.rank) {
            progress_a_while();
        }
    }
    IDLE_BARRIER();
    return request;
}

static void survive(int victim)
{
    memory_t memory = new_message(LONG, me.rank == 0);
    void *request = start_and_stall(&memory, victim == 0 ? 1 : 2);
    if (me.rank == victim) {
        die();
    }
    PROGRESS_UNTIL(is_gone(victim));
    CHECK(is_connection_error(finish(request)));
    memory_free(&memory);
}

RELAY_TEST(ends_when_the_sender_dies, .logs = true, .env = NO_BACKGROUND)
{
    survive(0);
}

RELAY_TEST(ends_when_the_receiver_dies, .logs = true, .env = NO_BACKGROUND)
{
    survive(1);
}

RELAY_TEST(a_send_that_is_withdrawn_midway_is_not_received, .logs = true, .handles_errors = true,
           .env = NO_BACKGROUND)
{
    memory_t memory = new_message(LONG, me.rank == 0);
    void *request = start_and_stall(&memory, 2);
    if (me.rank == 0) {
        CHECK_OK(close_endpoint(me.ep, UCP_EP_CLOSE_FLAG_FORCE));
        CHECK_STATUS(finish(request), UCS_ERR_CANCELED);
        memory_fill(&memory, 2);
    }
    IDLE_BARRIER();
    if (me.rank == 1) {
        CHECK(is_connection_error(finish(request)));
    }
    BARRIER();
    memory_free(&memory);
}

RELAY_TEST(a_receiver_may_leave_midway, .logs = true, .env = NO_BACKGROUND)
{
    memory_t memory = new_message(LONG, me.rank == 0);
    void *request = start_and_stall(&memory, 2);
    if (me.rank == 0) {
        CHECK(is_connection_error(finish(request)));
    } else {
        forget(request);
        stop_worker();
    }
    memory_free(&memory);
}
