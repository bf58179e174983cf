/* Messages go over lanes of given speeds in simulated time, one message after another. */
#include "ucp/transfer/stripe_choice.h"

#include <criterion/criterion.h>

#define CHUNK (512 * UCS_KIB)

enum {
    BUFFERED_MAX = 8 /* chunks, as in a socket */
};

typedef struct {
    uint64_t chunk_time, latency;
    uint64_t first_delay; /* of its first chunk */
    uint64_t busy_until, acks[BUFFERED_MAX];
    unsigned sent, acknowledged;
} cable_t;

static ucp_stripe_lane_t lanes[UCT_STRIPES_MAX];
static uint64_t now = UCS_SECOND;

static void transmit(cable_t *cable)
{
    cable->busy_until = ucs_max(cable->busy_until, now) + cable->chunk_time +
                        (cable->sent ? 0 : cable->first_delay);
    cable->acks[cable->sent++ % BUFFERED_MAX] = cable->busy_until + cable->latency;
}

static uint64_t next_ack(const cable_t *cable)
{
    return cable->sent > cable->acknowledged ? cable->acks[cable->acknowledged % BUFFERED_MAX]
                                             : UINT64_MAX;
}

static void send_message(cable_t *cables, unsigned count, unsigned chunks)
{
    for (unsigned unsent = chunks, unacknowledged = chunks; unacknowledged;) {
        uint32_t with_room = 0;
        unsigned first = 0;
        for (unsigned i = 0; i < count; i++) {
            with_room |= (cables[i].sent - cables[i].acknowledged < BUFFERED_MAX) << i;
            first = next_ack(&cables[i]) < next_ack(&cables[first]) ? i : first;
        }
        ucp_stripe_lane_t *lane =
            unsent ? ucp_stripe_choose(lanes, with_room, CHUNK, unsent * CHUNK, now) : NULL;
        if (lane) {
            ucp_stripe_lane_takes(lane, CHUNK, now);
            transmit(&cables[lane - lanes]);
            unsent--;
            continue;
        }
        now = next_ack(&cables[first]);
        cr_assert_neq(now, UINT64_MAX, "a chunk waits while every lane is idle");
        cables[first].acknowledged++;
        ucp_stripe_lane_delivered(&lanes[first], CHUNK, now);
        unacknowledged--;
    }
}

/* Returns the mean time of a message, in microseconds. */
static uint64_t send_messages(cable_t *cables, unsigned count, unsigned chunks, unsigned messages)
{
    static uct_link_t link;
    for (unsigned i = 0; i < count; i++)
        lanes[i].link = &link;
    uint64_t start = now;
    for (unsigned i = 0; i < messages; i++)
        send_message(cables, count, chunks);
    return (now - start) / messages / UCS_MICROSECOND;
}

Test(stripe_choice, equal_lanes_share_equally_after_a_bad_start)
{
    cable_t cables[] = {
        {.chunk_time = 150000, .latency = 30000, .first_delay = 3 * UCS_MILLISECOND},
        {.chunk_time = 150000, .latency = 30000}};
    send_messages(cables, 2, 2, 10000);
    cr_assert_gt(cables[0].sent, 9000);
}

Test(stripe_choice, long_latency_fills_both_pipes)
{
    cable_t cables[] = {{.chunk_time = 4000000, .latency = 20 * UCS_MILLISECOND},
                        {.chunk_time = 4000000, .latency = 20 * UCS_MILLISECOND}};
    cr_assert_lt(send_messages(cables, 2, 256, 4), 128 * 4000 * 11 / 10);
}

Test(stripe_choice, a_slower_lane_carries_its_share_of_long_messages)
{
    cable_t cables[] = {{.chunk_time = 400000, .latency = 30000},
                        {.chunk_time = 100000, .latency = 30000}};
    cr_assert_lt(send_messages(cables, 2, 100, 50), 100 * 80 * 105 / 100);
}

/* Here nothing relieves the slow lane, so each try costs all of its time. */
Test(stripe_choice, a_slow_lane_does_not_hold_up_seven_fast_ones)
{
    cable_t cables[8] = {{.chunk_time = 1000000, .latency = 30000}};
    for (unsigned i = 1; i < 8; i++)
        cables[i] = (cable_t){.chunk_time = 100000, .latency = 30000};
    cr_assert_lt(send_messages(cables, 8, 14, 5000), 230 * 103 / 100);
}

Test(stripe_choice, a_lane_that_has_recovered_is_used_again)
{
    cable_t cables[] = {{.chunk_time = 10000000, .latency = 30000},
                        {.chunk_time = 100000, .latency = 30000}};
    send_messages(cables, 2, 8, 100);
    cr_assert_leq(cables[0].sent, 2);
    cables[0].chunk_time = 100000;
    send_messages(cables, 2, 8, 1000);
    cr_assert_eq(send_messages(cables, 2, 8, 10), 430);
}

Test(stripe_choice, a_short_last_chunk_does_not_condemn_a_lane)
{
    ucp_stripe_lane_t lane = {.cost = 300};
    ucp_stripe_lane_takes(&lane, 1, now);
    ucp_stripe_lane_delivered(&lane, 1, now + 30 * UCS_MICROSECOND);
    cr_assert_lt(lane.cost, 2 * 300);
}
