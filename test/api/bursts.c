/* Many operations at once, and long series of them. Rank 0 posts. */
#include "harness/harness.h"

/* So few that the smallest ring or verbs window holds them all while its reader is away. */
enum {
    FEW = 3
};

#define WORD sizeof(uint64_t)

static void *put(const region_t *region, size_t offset, size_t size, uint64_t seed)
{
    return ucp_put_nbx(me.ep, buffer_filled(size, seed), size, region->address + offset,
                       region->rkey, PLAIN);
}

static region_t open_and_settle(size_t size)
{
    region_t region = region_open(REGION_MAPPED, size);
    ROUND_TRIP(SMALL);
    IDLE_BARRIER();
    return region;
}

TEST(bursts, one_visit_of_the_target_answers_every_flush, .on = ON_PEERS, .env = NO_BACKGROUND,
     .weft_only = true)
{
    region_t region = open_and_settle(FEW * WORD);
    void *flushes[FEW] = {NULL};
    for (size_t i = 0; me.rank == 0 && i < FEW; i++) {
        AWAIT(put(&region, i * WORD, WORD, i * WORD));
        flushes[i] = ucp_ep_flush_nbx(me.ep, PLAIN);
        CHECK(is_pending(flushes[i]));
    }
    if (me.rank == 0) {
        SEND(SMALL, 1);
    }
    IDLE_BARRIER();
    if (me.rank == TARGET) {
        RECEIVE(SMALL, 1);
        CHECK_PATTERN(region.memory, FEW * WORD, 0);
        SEND(SMALL, 2);
    }
    IDLE_BARRIER();
    if (me.rank == 0) {
        AWAIT(flushes[FEW - 1]);
        for (size_t i = 0; i < FEW - 1; i++) {
            CHECK(!is_pending(flushes[i]));
            AWAIT(flushes[i]);
        }
        RECEIVE(SMALL, 2);
    }
    IDLE_BARRIER();
    region_close(&region);
}

TEST(bursts, fences_among_short_puts_wait_for_no_answer, .on = ON_PEERS, .env = NO_BACKGROUND,
     .weft_only = true)
{
    region_t region = open_and_settle(WORD);
    for (size_t i = 1; me.rank == 0 && i <= FEW; i++) {
        AWAIT(put(&region, 0, WORD, i));
        CHECK_OK(ucp_worker_fence(me.worker));
    }
    IDLE_BARRIER();
    if (me.rank == 0) {
        CHECK_OK(flush());
    }
    BARRIER();
    if (me.rank == TARGET) {
        CHECK_PATTERN(region.memory, WORD, FEW);
    }
    region_close(&region);
}

/* The target stands still at first, so that a direct copy could overtake the record. */
static void finish_after_a_head_start(void *operation)
{
    if (me.rank == 0) {
        progress_a_while();
    }
    IDLE_BARRIER();
    if (me.rank == 0) {
        AWAIT(operation);
        CHECK_OK(flush());
    }
    BARRIER();
}

static void put_a_word_and_fence(const region_t *region)
{
    forget(put(region, 0, WORD, 7));
    CHECK_OK(ucp_worker_fence(me.worker));
}

TEST(bursts, a_long_put_stays_behind_a_fenced_short_one, .on = ON_PEERS, .env = NO_BACKGROUND)
{
    region_t region = open_and_settle(LARGE);
    void *request = NULL;
    if (me.rank == 0) {
        put_a_word_and_fence(&region);
        request = put(&region, 0, LARGE, 1);
    }
    finish_after_a_head_start(request);
    if (me.rank == TARGET) {
        CHECK_PATTERN(region.memory, LARGE, 1);
    }
    region_close(&region);
}

TEST(bursts, a_long_get_sees_a_fenced_short_put, .on = ON_PEERS, .env = NO_BACKGROUND)
{
    region_t region = open_and_settle(LARGE);
    char *in = buffer_blank(LARGE);
    void *request = NULL;
    if (me.rank == 0) {
        put_a_word_and_fence(&region);
        request = ucp_get_nbx(me.ep, in, LARGE, region.address, region.rkey, PLAIN);
    }
    finish_after_a_head_start(request);
    if (me.rank == 0) {
        CHECK_PATTERN(in, WORD, 7);
    }
    region_close(&region);
}

TEST(bursts, short_sends_past_their_credit_stay_eager_and_in_order, .on = ON_PEERS,
     .weft_only = true)
{
    enum {
        MESSAGES = 10000
    };
    char *bytes =
        me.rank == 0 ? buffer_filled(MESSAGES * SMALL, 0) : buffer_blank(MESSAGES * SMALL);
    for (size_t i = 0; me.rank == 0 && i < MESSAGES; i++) {
        forget(post_send(bytes + i * SMALL, SMALL, 1));
    }
    if (me.rank == 0) {
        CHECK_OK(flush());
        CHECK_EQ(traffic(NULL, "eager"), MESSAGES * SMALL);
    }
    BARRIER();
    for (size_t i = 0; me.rank == 1 && i < MESSAGES; i++) {
        AWAIT(post_recv(bytes + i * SMALL, SMALL, 1));
    }
    CHECK_PATTERN(bytes, MESSAGES * SMALL, 0);
}

/* Long enough for the sender to try the other way, and to come back from it. */
enum {
    SERIES = 100
};

static void exchange_a_series(size_t size, bool rewrites)
{
    ROUND_TRIP(LARGE);
    char *out = buffer_filled(size, 0), *in = buffer_blank(size);
    for (size_t round = 0; round < SERIES; round++) {
        size_t seed = rewrites ? round : 0;
        buffer_fill(out, size, seed);
        buffer_clear(in, size);
        void *receive = post_recv(in, size, 1);
        AWAIT(post_send(out, size, 1));
        AWAIT(receive);
        CHECK_PATTERN(in, size, seed);
    }
}

static bool has_two_ways(void)
{
    return !setup.denies_cma && !setup.emulated;
}

TEST(bursts, a_series_of_unchanged_messages_is_tried_directly, .on = ON_SM, .weft_only = true)
{
    const size_t size = 16 * KIB;
    exchange_a_series(size, false);
    CHECK(traffic("sm", "eager") >= size);
    CHECK_EQ(traffic("sm", "eager") < SERIES * size, has_two_ways());
}

TEST(bursts, a_series_of_rewritten_short_messages_stays_eager, .on = ON_SM, .weft_only = true)
{
    const size_t size = 16 * KIB;
    exchange_a_series(size, true);
    CHECK(traffic("sm", "eager") >= SERIES * size);
}

TEST(bursts, a_series_of_rewritten_long_messages_arrives_either_way, .on = ON_SM)
{
    exchange_a_series(256 * KIB + 1, true);
}

/* The receiver has answered them all, and then reads nothing. */
TEST(bursts, scattered_messages_are_packed_only_as_the_link_takes_them, .on = ON_PEERS,
     .env = NO_BACKGROUND " UCX_RNDV_THRESH=8k", .weft_only = true)
{
    const size_t size = 128 * KIB;
    void *requests[400];
    layout_t *out = layout_filled(LAYOUT_IOV, size, 1);
    char *in = buffer_blank(size);
    ROUND_TRIP(SMALL);
    size_t before = heap_in_use();
    for (size_t i = 0; i < COUNT_OF(requests); i++) {
        requests[i] = me.rank ? post_recv(in, size, 1)
                              : ucp_tag_send_nbx(me.ep, out->buffer, out->count, 1,
                                                 WITH_DATATYPE(out->datatype));
    }
    if (me.rank == 0) {
        SEND(SMALL, 2);
        IDLE_BARRIER();
        progress_a_while();
        CHECK(heap_in_use() < before + 24 * MIB); /* with what a session keeps */
    } else {
        RECEIVE(SMALL, 2);
        IDLE_BARRIER();
    }
    IDLE_BARRIER();
    for (size_t i = 0; i < COUNT_OF(requests); i++) {
        AWAIT(requests[i]);
    }
    CHECK_PATTERN(in, me.rank ? size : 0, 1);
    layout_free(out);
}
