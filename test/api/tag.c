/* Tagged messages: sizes, matching, order, probing, truncation and cancelling. */
#include "harness/harness.h"

static const size_t sizes[] = TYPICAL_SIZES;

static void transfer_expected(size_t size, ucp_tag_t tag)
{
    if (me.rank == 0) {
        BARRIER();
        SEND(size, tag);
        return;
    }
    char *buffer = buffer_blank(size);
    completion_t done;
    void *receive =
        ucp_tag_recv_nbx(me.worker, buffer, size, tag, EXACT_TAG, record_tag_recv(&done, 0));
    BARRIER();
    AWAIT(receive);
    CHECK_EQ(done.calls, 1);
    CHECK_EQ(done.tag, tag);
    CHECK_EQ(done.length, size);
    CHECK_PATTERN(buffer, size, tag);
    buffer_free(buffer);
}

static void transfer_unexpected(size_t size, ucp_tag_t tag)
{
    if (me.rank == 1) {
        AWAIT_ARRIVAL(tag);
    }
    TRANSFER(size, tag);
}

static void for_sizes_around_powers_of_two(size_t largest, void (*transfer)(size_t, ucp_tag_t))
{
    ucp_tag_t tag = 0;
    for (size_t power = 1; power <= largest; power *= 2) {
        for (size_t size = power - 1; size <= power + 1; size++) {
            transfer(size, tag++);
        }
    }
}

TEST(tag, every_size_reaches_a_posted_receive, .on = ON_ANY_MEMORY)
{
    for_sizes_around_powers_of_two(16 * MIB, transfer_expected);
}

TEST(tag, every_size_waits_for_a_late_receive, .on = ON_ANY_MEMORY)
{
    for_sizes_around_powers_of_two(4 * MIB, transfer_unexpected);
}

TEST(tag, an_empty_message_needs_no_buffer, .on = ON_ANY_PROTOCOL)
{
    if (me.rank == 0) {
        AWAIT(post_send(NULL, 0, 1));
    } else {
        AWAIT(post_recv(NULL, 0, 1));
    }
}

TEST(tag, buffers_need_no_alignment, .on = ON_ANY_MEMORY)
{
    for (size_t i = 0; i < COUNT_OF(sizes); i++) {
        size_t offset = 2 * i + 1 + 4 * (size_t)me.rank;
        char *buffer = buffer_blank(offset + sizes[i]);
        if (me.rank == 0) {
            buffer_fill(buffer + offset, sizes[i], i);
            AWAIT(post_send(buffer + offset, sizes[i], i));
        } else {
            AWAIT(post_recv(buffer + offset, sizes[i], i));
        }
        CHECK_BLANK(buffer, offset);
        CHECK_PATTERN(buffer + offset, sizes[i], i);
    }
}

TEST(tag, a_completed_send_has_finished_with_its_buffer, .on = ON_ANY_MEMORY)
{
    for (size_t i = 0; i < 8 * COUNT_OF(sizes); i++) {
        size_t size = sizes[i / 8];
        if (me.rank == 0) {
            char *buffer = buffer_filled(size, i);
            AWAIT(post_send(buffer, size, i));
            buffer_clear(buffer, size);
            buffer_free(buffer);
        } else {
            RECEIVE(size, i);
        }
    }
}

TEST(tag, all_64_bits_of_a_tag_count, .on = ON_ANY_PATH)
{
    for (int i = 0; i < 64; i++) {
        TRANSFER(SMALL, UINT64_C(1) << (me.rank == 0 ? i : 63 - i));
    }
}

TEST(tag, a_mask_picks_the_oldest_message_that_fits, .on = ON_ANY_PATH)
{
    static const ucp_tag_t sent[] = {0x11, 0x22, 0x21, 0x12, 0x31};
    static const struct {
        ucp_tag_t tag, mask, match;
    } receives[] = {{0x2f, 0xf0, 0x22},
                    {0xf2, 0x0f, 0x12},
                    {0x31, EXACT_TAG, 0x31},
                    {0x99, ANY_TAG, 0x11},
                    {0x01, 0x01, 0x21}};

    if (me.rank == 0) {
        for (size_t i = 0; i < COUNT_OF(sent); i++) {
            SEND(SMALL, sent[i]);
        }
        return;
    }
    AWAIT_ARRIVAL(0x31);
    for (size_t i = 0; i < COUNT_OF(receives); i++) {
        char *buffer = buffer_blank(SMALL);
        completion_t done;
        AWAIT(ucp_tag_recv_nbx(me.worker, buffer, SMALL, receives[i].tag, receives[i].mask,
                               record_tag_recv(&done, UCP_OP_ATTR_FLAG_NO_IMM_CMPL)));
        CHECK_EQ(done.tag, receives[i].match);
        CHECK_PATTERN(buffer, SMALL, receives[i].match);
    }
}

TEST(tag, a_message_picks_the_oldest_receive_whatever_its_mask, .on = ON_ANY_PATH)
{
    static const ucp_tag_t masks[] = {0x0f, EXACT_TAG, ANY_TAG, 0xf0, EXACT_TAG, 0x0f, ANY_TAG};
    enum {
        COUNT = COUNT_OF(masks),
        TAG = 0x42
    };
    char *buffers = me.rank == 0 ? buffer_filled(COUNT * SMALL, 1) : buffer_blank(COUNT * SMALL);
    void *receives[COUNT] = {0};

    for (size_t i = 0; me.rank == 1 && i < COUNT; i++) {
        receives[i] = ucp_tag_recv_nbx(me.worker, buffers + i * SMALL, SMALL, TAG, masks[i], PLAIN);
    }
    BARRIER();
    for (size_t i = 0; i < COUNT; i++) {
        AWAIT(me.rank == 0 ? post_send(buffers + i * SMALL, SMALL, TAG) : receives[i]);
    }
    CHECK_PATTERN(buffers, COUNT * SMALL, 1);
}

/* One rank posts all its operations, and then the other. Only their order pairs them. */
static void mix_protocols_under_one_tag(int first_rank)
{
    enum {
        COUNT = 24,
        TAG = 5
    };
    char *buffers[COUNT];
    size_t lengths[COUNT];
    void *requests[COUNT];
    uint64_t random = 3;

    if (me.rank != first_rank) {
        BARRIER();
    }
    for (size_t i = 0; i < COUNT; i++) {
        size_t size = lengths[i] = sizes[next_random(&random) % COUNT_OF(sizes)];
        buffers[i] = me.rank == 0 ? buffer_filled(size, i) : buffer_blank(size);
        requests[i] =
            me.rank == 0 ? post_send(buffers[i], size, TAG) : post_recv(buffers[i], size, TAG);
    }
    if (me.rank == first_rank) {
        progress_a_while();
        BARRIER();
    }
    for (size_t i = 0; i < COUNT; i++) {
        AWAIT(requests[i]);
        CHECK_PATTERN(buffers[i], lengths[i], i);
    }
}

TEST(tag, order_holds_across_protocols_when_sends_come_first, .on = ON_ANY_MEMORY)
{
    mix_protocols_under_one_tag(0);
}

TEST(tag, order_holds_across_protocols_when_receives_come_first, .on = ON_ANY_MEMORY)
{
    mix_protocols_under_one_tag(1);
}

TEST(tag, a_waiting_rendezvous_holds_up_no_other_tag, .on = ON_ANY_PROTOCOL)
{
    if (me.rank == 0) {
        void *large = post_send(buffer_filled(LARGE, 1), LARGE, 1);
        SEND(LARGE, 2);
        SEND(SMALL, 3);
        AWAIT(large);
    } else {
        RECEIVE(LARGE, 2);
        RECEIVE(SMALL, 3);
        RECEIVE(LARGE, 1);
    }
}

TEST(tag, hundreds_of_transfers_overlap_in_both_directions, .on = ON_ANY_MEMORY)
{
    enum {
        COUNT = 300,
        SIZE = 20011
    };
    size_t total = (size_t)COUNT * SIZE;
    ucp_tag_t mine = (ucp_tag_t)me.rank;
    char *out = buffer_filled(total, mine);
    char *in = buffer_blank(total);
    void *sends[COUNT];
    void *receives[COUNT];

    for (size_t i = 0; i < COUNT; i++) {
        size_t backwards = COUNT - 1 - i;
        sends[i] = post_send(out + i * SIZE, SIZE, 2 * i + mine);
        receives[i] = post_recv(in + backwards * SIZE, SIZE, 2 * backwards + 1 - mine);
    }
    for (size_t i = 0; i < COUNT; i++) {
        AWAIT(sends[i]);
        AWAIT(receives[i]);
    }
    CHECK_PATTERN(in, total, 1 - mine);
}

TEST(tag, each_of_several_senders_keeps_its_order, .on = ON_PEERS, .ranks = 4)
{
    enum {
        COUNT = 500
    };
    if (me.rank != 0) {
        for (int i = 0; i < COUNT; i++) {
            AWAIT(ucp_tag_send_nbx(me.eps[0], &i, sizeof(i), (ucp_tag_t)me.rank, PLAIN));
        }
        return;
    }
    int next[MAX_RANKS] = {0};
    for (int i = 0; i < 3 * COUNT; i++) {
        int number;
        completion_t done;
        AWAIT(ucp_tag_recv_nbx(me.worker, &number, sizeof(number), 0, ANY_TAG,
                               record_tag_recv(&done, UCP_OP_ATTR_FLAG_NO_IMM_CMPL)));
        CHECK(done.tag >= 1 && done.tag <= 3);
        CHECK_EQ(number, next[done.tag]++);
    }
}

TEST(tag, a_synchronous_send_waits_for_its_match, .on = ON_ANY_MEMORY)
{
    static const size_t sync_sizes[] = {0, SMALL, 70 * KIB, LARGE};
    for (size_t i = 0; i < COUNT_OF(sync_sizes); i++) {
        size_t size = sync_sizes[i];
        if (me.rank == 0) {
            void *send = ucp_tag_send_sync_nbx(me.ep, buffer_filled(size, i), size, i, PLAIN);
            BARRIER();
            progress_a_while();
            CHECK(is_pending(send));
            BARRIER();
            AWAIT(send);
        } else {
            AWAIT_ARRIVAL(i);
            BARRIER();
            BARRIER();
            RECEIVE(size, i);
        }
    }
}

TEST(tag, a_probe_describes_a_message_and_leaves_it, .on = ON_ANY_PROTOCOL)
{
    for (size_t i = 0; i < COUNT_OF(sizes); i++) {
        if (me.rank == 1) {
            ucp_tag_recv_info_t info;
            PROGRESS_UNTIL(ucp_tag_probe_nb(me.worker, 0x100, 0xf00, 0, &info));
            CHECK_EQ(info.sender_tag, 0x100 + i);
            CHECK_EQ(info.length, sizes[i]);
            CHECK(!ucp_tag_probe_nb(me.worker, 0x200, 0xf00, 0, &info));
        }
        TRANSFER(sizes[i], 0x100 + i);
    }
    BARRIER();
    CHECK(!has_arrived(0x100));
}

TEST(tag, a_removing_probe_reserves_the_message, .on = ON_ANY_MEMORY)
{
    for (size_t i = 0; i < COUNT_OF(sizes); i++) {
        size_t size = sizes[i];
        if (me.rank == 0) {
            void *first = post_send(buffer_filled(size, 99), size, i);
            SEND(SMALL, i);
            AWAIT(first);
            continue;
        }
        ucp_tag_recv_info_t info;
        ucp_tag_message_h message;
        PROGRESS_UNTIL((message = ucp_tag_probe_nb(me.worker, i, EXACT_TAG, 1, &info)));
        CHECK_EQ(info.length, size);
        RECEIVE(SMALL, i);

        char *buffer = buffer_blank(size);
        completion_t done;
        AWAIT(ucp_tag_msg_recv_nbx(me.worker, buffer, size, message,
                                   record_tag_recv(&done, UCP_OP_ATTR_FLAG_NO_IMM_CMPL)));
        CHECK_EQ(done.tag, i);
        CHECK_EQ(done.length, size);
        CHECK_PATTERN(buffer, size, 99);
    }
}

static void truncate_message(size_t size, bool posted_first)
{
    if (me.rank == 0) {
        BARRIER();
        SEND(size, 8);
        return;
    }
    if (!posted_first) {
        BARRIER();
        AWAIT_ARRIVAL(8);
    }
    char *buffer = buffer_blank(size);
    completion_t done;
    void *receive = ucp_tag_recv_nbx(me.worker, buffer, size / 2, 0, ANY_TAG,
                                     record_tag_recv(&done, UCP_OP_ATTR_FLAG_NO_IMM_CMPL));
    if (posted_first) {
        BARRIER();
    }
    CHECK_STATUS(finish(receive), UCS_ERR_MESSAGE_TRUNCATED);
    CHECK_EQ(done.calls, 1);
    CHECK_STATUS(done.status, UCS_ERR_MESSAGE_TRUNCATED);
    CHECK_EQ(done.tag, 8);
    CHECK_EQ(done.length, size);
    CHECK_BLANK(buffer + size / 2, size - size / 2);
}

TEST(tag, truncation_fails_only_the_receive, .on = ON_ANY_MEMORY)
{
    for (size_t i = 0; i < COUNT_OF(sizes); i++) {
        truncate_message(sizes[i], true);
        truncate_message(sizes[i], false);
        TRANSFER(sizes[i], i);
    }
}

TEST(tag, a_cancelled_receive_ends_at_once_and_matches_nothing, .on = ON_ANY_PATH)
{
    char *buffer = buffer_blank(SMALL);
    if (me.rank == 1) {
        completion_t done;
        void *receive =
            ucp_tag_recv_nbx(me.worker, buffer, SMALL, 1, EXACT_TAG, record_tag_recv(&done, 0));
        ucp_request_cancel(me.worker, receive);
        CHECK_EQ(done.calls, 1);
        CHECK_STATUS(done.status, UCS_ERR_CANCELED);

        ucp_request_cancel(me.worker, receive);
        CHECK_EQ(done.calls, 1);
        CHECK_STATUS(finish(receive), UCS_ERR_CANCELED);
    }
    BARRIER();
    TRANSFER(SMALL, 1);
    CHECK_BLANK(buffer, SMALL);
}

TEST(tag, cancelling_in_mid_transfer_loses_nothing, .on = ON_ANY_MEMORY)
{
    for (ucp_tag_t polls = 0; polls < 12; polls++) {
        BARRIER();
        if (me.rank == 0) {
            SEND(LARGE, polls);
            continue;
        }
        char *buffer = buffer_blank(LARGE);
        completion_t done;
        void *receive = ucp_tag_recv_nbx(me.worker, buffer, LARGE, polls, EXACT_TAG,
                                         record_tag_recv(&done, UCP_OP_ATTR_FLAG_NO_IMM_CMPL));
        for (ucp_tag_t i = 0; i < polls * polls; i++) {
            progress();
        }
        ucp_request_cancel(me.worker, receive);
        if (finish(receive) == UCS_ERR_CANCELED) {
            RECEIVE(LARGE, polls);
            CHECK_BLANK(buffer, LARGE);
        } else {
            CHECK_OK(done.status);
            CHECK_PATTERN(buffer, LARGE, polls);
        }
        CHECK_EQ(done.calls, 1);
        buffer_free(buffer);
    }
}

TEST(tag, both_ranks_may_send_a_small_message_first, .on = ON_ANY_PATH | ON_GPU)
{
    if (setup.tests == ON_GPU && !on_weft()) {
        skip("UCX makes a rendezvous of the smallest GPU message");
    }
    /* What the user has made a rendezvous waits for its receive. */
    size_t largest = getenv("UCX_RNDV_THRESH") ? 16 : KIB;
    for (size_t size = 1; size <= largest; size *= 4) {
        SEND(size, (ucp_tag_t)me.rank);
        RECEIVE(size, (ucp_tag_t)(1 - me.rank));
    }
}

TEST(tag, a_flood_stays_within_the_budget_and_loses_nothing, .on = ON_PEERS, .weft_only = true,
     .env = "WEFT_UNEXPECTED_BUDGET=256K UCX_RNDV_THRESH=64K")
{
    enum {
        COUNT = 4000,
        SIZE = 4001
    };
    size_t total = (size_t)COUNT * SIZE;

    if (me.rank == 0) {
        static void *sends[COUNT];
        char *out = buffer_filled(total, 0);
        for (size_t i = 0; i < COUNT; i++) {
            sends[i] = post_send(out + i * SIZE, SIZE, i * SIZE);
        }
        BARRIER();
        /* The receiver holds every message now, and has asked for none. */
        CHECK(traffic(NULL, "eager") <= 256 * KIB);
        BARRIER();
        for (size_t i = 0; i < COUNT; i++) {
            AWAIT(sends[i]);
        }
    } else {
        AWAIT_ARRIVAL(total - SIZE);
        BARRIER();
        BARRIER();
        RECEIVE(SIZE, total - SIZE);
        for (size_t i = 0; i < COUNT - 1; i++) {
            RECEIVE(SIZE, i * SIZE);
        }
    }
}

TEST(tag, the_older_forms_send_and_receive, .on = ON_ANY_PATH)
{
    for (size_t i = 0; i < COUNT_OF(sizes); i++) {
        size_t size = sizes[i];
        char *buffer = me.rank == 0 ? buffer_filled(size, i) : buffer_blank(size);
        if (me.rank == 0) {
            AWAIT_OLD(ucp_tag_send_nb(me.ep, buffer, size, BYTES, 1, old_send_callback));
            AWAIT_OLD(ucp_tag_send_sync_nb(me.ep, buffer, size, BYTES, 2, old_send_callback));
            continue;
        }
        AWAIT(ucp_tag_recv_nb(me.worker, buffer, size, BYTES, 1, EXACT_TAG, old_tag_recv_callback));
        CHECK_EQ(old_recv.tag, 1);
        CHECK_PATTERN(buffer, size, i);

        ucp_tag_recv_info_t info;
        ucp_tag_message_h message;
        buffer_clear(buffer, size);
        PROGRESS_UNTIL((message = ucp_tag_probe_nb(me.worker, 2, EXACT_TAG, 1, &info)));
        AWAIT(ucp_tag_msg_recv_nb(me.worker, buffer, size, BYTES, message, old_tag_recv_callback));
        CHECK_EQ(old_recv.calls, 2 * (i + 1));
        CHECK_EQ(old_recv.tag, 2);
        CHECK_EQ(old_recv.length, size);
        CHECK_PATTERN(buffer, size, i);
    }
}
