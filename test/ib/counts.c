/* What the data path asks of the NIC, once it is warm. */
#include "host.h"

#include <signal.h>

typedef struct {
    unsigned long posts, requests, inlined, signalled, solicited, registrations;
} counts_t;

static counts_t since(counts_t then)
{
    const nic_process_t *now = nic_process();
    return (counts_t){now->posts - then.posts,         now->requests - then.requests,
                      now->inlined - then.inlined,     now->signalled - then.signalled,
                      now->solicited - then.solicited, now->registrations - then.registrations};
}

static counts_t so_far(void)
{
    return since((counts_t){0});
}

static ucp_request_param_t with_handle(ucp_mem_h memh)
{
    return (ucp_request_param_t){.op_attr_mask = UCP_OP_ATTR_FIELD_MEMH, .memh = memh};
}

TEST(counts, a_small_send_is_one_inline_post_and_seldom_signalled, .on = ON_VERBS,
     .env = NO_BACKGROUND)
{
    enum {
        SENDS = 96
    };
    ROUND_TRIP(SMALL);
    BARRIER();
    IDLE_BARRIER();
    counts_t before = so_far();
    char *sent = buffer_filled(64, 1);
    for (int i = 0; i < SENDS && me.rank == 0; i++) {
        CHECK(post_send(sent, 64, 1) == NULL);
    }
    counts_t spent = since(before);
    IDLE_BARRIER();
    if (me.rank == 0) {
        CHECK(spent.posts == SENDS && spent.requests == SENDS && spent.inlined == SENDS);
        CHECK(spent.signalled <= 2 && !spent.registrations && !spent.solicited);
    }
    for (int i = 0; i < SENDS && me.rank == 1; i++) {
        RECEIVE(64, 1);
    }
}

/* The memory is shared, so the cache would not keep its registration. */
static ucp_mem_h map_uncacheable(size_t size)
{
    return map_memory(shared_memory(size), size, 0);
}

TEST(counts, of_4096_blocks_with_a_handle, .on = ON_VERBS, .env = NO_BACKGROUND)
{
    enum {
        BLOCKS = 4096,
        BLOCK = 4 * KIB
    };
    warm_both_ports();
    region_t region = region_open(REGION_MAPPED, (size_t)BLOCKS * BLOCK);
    ucp_mem_h memh = map_uncacheable((size_t)BLOCKS * BLOCK);
    char *local = mapped_address(memh);
    ucp_request_param_t param = with_handle(memh);
    for (int round = 0; round < 3 && me.rank != TARGET; round++) {
        bool put = round < 2;
        put ? buffer_fill(local, (size_t)BLOCKS * BLOCK, round)
            : buffer_clear(local, (size_t)BLOCKS * BLOCK);
        counts_t before = so_far();
        for (size_t i = 0; i < BLOCKS; i++) {
            uint64_t far = region.address + i * 77 % BLOCKS * BLOCK;
            forget(put ? ucp_put_nbx(me.ep, local + i * BLOCK, BLOCK, far, region.rkey, &param)
                       : ucp_get_nbx(me.ep, local + i * BLOCK, BLOCK, far, region.rkey, &param));
        }
        CHECK_OK(flush());
        counts_t spent = since(before);
        if (round && (spent.posts > 80 || spent.signalled > 80 || spent.registrations)) {
            FAIL("%lu posts, %lu signals and %lu registrations", spent.posts, spent.signalled,
                 spent.registrations);
        }
        CHECK(spent.requests >= BLOCKS);
        CHECK_PATTERN(local, (size_t)BLOCKS * BLOCK, put ? round : 1);
    }
    BARRIER();
    CHECK_OK(ucp_mem_unmap(me.context, memh));
    region_close(&region);
}

TEST(counts, a_message_with_a_handle_registers_nothing_and_grants_no_writes, .on = ON_VERBS)
{
    warm_both_ports();
    ucp_mem_h memh = map_uncacheable(MEDIUM);
    char *buffer = mapped_address(memh);
    ucp_request_param_t param = with_handle(memh);
    for (int round = 0; round < 3; round++) {
        counts_t before = so_far();
        buffer_fill(buffer, MEDIUM, me.rank == 0 ? round : 9);
        AWAIT(me.rank == 0 ? ucp_tag_send_nbx(me.ep, buffer, MEDIUM, 1, &param)
                           : ucp_tag_recv_nbx(me.worker, buffer, MEDIUM, 1, EXACT_TAG, &param));
        CHECK_PATTERN(buffer, MEDIUM, round);
        CHECK_EQ(since(before).registrations, round ? 0 : 2);
    }
    CHECK_EQ(nic_process()->writable_bytes, 0);
    unsigned regions = nic_process()->regions;
    CHECK_OK(ucp_mem_unmap(me.context, memh));
    CHECK(nic_process()->regions <= regions - 2);
}

TEST(counts, a_short_get_with_a_handle_needs_nothing_of_the_target, .on = ON_VERBS,
     .env = NO_BACKGROUND)
{
    warm_both_ports();
    region_t region = region_open(REGION_MAPPED, SMALL);
    if (me.rank == TARGET) {
        buffer_fill(region.memory, SMALL, 3);
    }
    BARRIER();
    IDLE_BARRIER();
    if (me.rank != TARGET) {
        ucp_mem_h memh = map_uncacheable(SMALL);
        ucp_request_param_t param = with_handle(memh);
        AWAIT(ucp_get_nbx(me.ep, mapped_address(memh), SMALL, region.address, region.rkey, &param));
        CHECK_PATTERN(mapped_address(memh), SMALL, 3);
        CHECK_OK(ucp_mem_unmap(me.context, memh));
    }
    IDLE_BARRIER();
    region_close(&region);
}

/* The target is stopped, so that neither its application nor its thread reads. */
TEST(counts, unread_work_pages_the_peer_once_and_a_message_never, .on = ON_VERBS)
{
    ROUND_TRIP(SMALL);
    region_t region = region_open(REGION_MAPPED, SMALL);
    pid_t target = getpid();
    BROADCAST(TARGET, target);
    if (me.rank != TARGET) {
        AWAIT(ucp_put_nbx(me.ep, "warm", 4, region.address, region.rkey, PLAIN));
        CHECK_OK(flush());
    }
    BARRIER();
    IDLE_BARRIER();
    unsigned long events = nic_process()->events;
    IDLE_BARRIER();
    if (me.rank != TARGET) {
        CHECK_EQ(kill(target, SIGSTOP), 0);
        PROGRESS_UNTIL(is_stopped(target));
        counts_t before = so_far();
        SEND(SMALL, 1);
        progress_a_while();
        CHECK_EQ(since(before).solicited, 0);
        for (int i = 0; i < 3; i++) {
            AWAIT(ucp_put_nbx(me.ep, "work", 4, region.address, region.rkey, PLAIN));
            PROGRESS_UNTIL(since(before).solicited);
            progress_a_while();
        }
        CHECK_EQ(since(before).solicited, 1);
        CHECK_EQ(kill(target, SIGCONT), 0);
    } else {
        while (memcmp(region.memory, "work", 4) != 0 || nic_process()->events == events) {
            give_way(true);
        }
        RECEIVE(SMALL, 1);
    }
    region_close(&region);
}
