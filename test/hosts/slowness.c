/* A slow link is not a dead one. None of these tests allows a log line. */
#include "cables.h"
#include "middleboxes.h"

#include "../api/harness/child.h"

#include <pthread.h>
#include <sched.h>
#include <signal.h>

#define SLOW STAGED, .weft_only = true, .env = "TEST_TIMEOUT=300"

static mix_t mix;

static void lay_spare_cable(void)
{
    lay_cable("eth1", 0, "198.51.100.1/24", 1, "198.51.100.2/24");
}

/* The spare cable would win the first connection, so it is silent until that is made. */
static void start_beside_spare(size_t bulk)
{
    lay_spare_cable();
    if (me.rank == 0) {
        break_cable(1, FAULT_SILENT);
    }
    start_worker();
    connect_all();
    mix_open(&mix, bulk);
    CHECK_OK(flush());
    DOZING_BARRIER();
    if (me.rank == 0) {
        mend_cable(1, FAULT_SILENT);
    }
}

static void check_stays_for(uint64_t rounds)
{
    MIX_UNTIL(&mix, mix.rounds >= (is_full_run() ? 30 : 1) * rounds);
    CHECK_EQ(lanes_on("eth0").lost, 0);
    CHECK_EQ(lanes_on("eth1").opened, 0);
}

TEST(slowness, a_cable_with_100_ms_of_delay_and_5_percent_loss_is_kept, SLOW)
{
    become_host();
    lay_long_cable(0.1, 5);
    start_beside_spare(SHORT / 2);
    check_stays_for(1);
    mix_close(&mix);
    leave_together();
    DOZING_BARRIER(); /* the cable ends with rank 0 */
}

/* Each loss at the end of a burst is 200 ms of silence, on a cable that answers in microseconds. */
TEST(slowness, a_short_cable_with_5_percent_loss_is_kept, SLOW)
{
    build_two_hosts();
    start_beside_spare(SHORT);
    SHELL_OR_SKIP(NO_NFTABLES, "nft 'table ip lossy { chain in { type filter hook input priority 0;"
                               " iifname eth0 numgen random mod 100 < 5 drop; }; }'");
    check_stays_for(30);
    mix_close(&mix);
}

/* A stripe lane fills the router's queue. The ordered lane, which has only known it empty, then
 * waits ten thousand times as long as it is used to. */
TEST(slowness, a_full_pipe_is_kept, SLOW)
{
    become_host();
    lay_routed_cable();
    lay_spare_cable();
    SHELL("ip route change 192.0.2.0/24 dev eth0 congctl reno"); /* which fills any queue */
    if (me.rank == 0) { /* so that only rank 1 finds it, and not rank 0's stripes */
        SHELL_OR_SKIP(NO_NFTABLES,
                      "nft 'table ip spare { chain out { type filter hook output priority 0;"
                      " oifname eth1 tcp flags & (syn | ack) == syn drop; }; }'");
    }
    start_worker();
    connect_all();
    for (bool is_striped = false; !is_striped;) {
        TRANSFER(LONG, 1);
        is_striped = lanes_on("eth0").opened > 1;
        BROADCAST(0, is_striped);
    }
    TRANSFER(LONG, 1);
    if (me.rank == 0) {
        narrow_router("8mbit");
    }
    DOZING_BARRIER();

    char *buffer = me.rank == 0 ? buffer_filled(LONG, 2) : buffer_blank(LONG);
    void *bulk = me.rank == 0 ? post_send(buffer, LONG, 2) : post_recv(buffer, LONG, 2);
    doze_for(0.3);
    TRANSFER(SMALL, 3);
    DOZE_UNTIL(!is_pending(bulk));
    AWAIT(bulk);
    CHECK_PATTERN(buffer, LONG, 2);
    CHECK_EQ(lanes_on("eth0").lost, 0);
}

TEST(slowness, a_slow_cable_beside_a_fast_one_carries_little, SLOW)
{
    build_two_cables();
    SHELL_OR_SKIP("this kernel cannot shape traffic",
                  "tc qdisc add dev eth1 root tbf rate 20mbit burst 16k latency 100ms");
    start_mix(&mix, LONG);
    MIX_UNTIL(&mix, lanes_on("eth1").bytes && mix.rounds >= 12);
    CHECK(lanes_on("eth1").bytes < lanes_on("eth0").bytes / 2);
    mix_close(&mix);
}

/* The long one would take half a minute at this rate. */
TEST(slowness, a_small_message_overtakes_a_long_one, SLOW)
{
    const size_t length = 64 * MIB;
    build_two_hosts();
    SHELL_OR_SKIP("this kernel cannot shape traffic",
                  "tc qdisc add dev eth0 root tbf rate 20mbit burst 16k latency 20ms");
    start_worker();
    connect_all();
    char *buffer = me.rank == 0 ? buffer_filled(length, 1) : buffer_blank(length);
    void *bulk = me.rank == 0 ? post_send(buffer, length, 1) : post_recv(buffer, length, 1);
    DOZE_UNTIL(me.rank != 0 || lanes_on("eth0").bytes > 64 * KIB);
    TRANSFER(SMALL, 2);
    CHECK(is_pending(bulk));
    DOZING_BARRIER();
    SHELL("tc qdisc delete dev eth0 root");
    AWAIT(bulk);
    CHECK_PATTERN(buffer, length, 1);
}

static pid_t ranks[2];

static void stop_ranks_in_turn(void)
{
    for (uint64_t dice = 1;;) {
        pid_t rank = ranks[next_random(&dice) % 2];
        kill(rank, SIGSTOP);
        usleep(next_random(&dice) % 400000);
        kill(rank, SIGCONT);
        usleep(next_random(&dice) % 50000);
    }
}

static atomic_bool load_is_over;

static void *spin(void *unused)
{
    while (!load_is_over) {
    }
    return NULL;
}

/* Both ranks share one core with busy threads, and are stopped as under a CPU quota. */
TEST(slowness, an_overloaded_host_keeps_its_cable, SLOW)
{
    int core = sched_getcpu();
    IDLE_BROADCAST(0, core);
    cpu_set_t cores;
    CPU_ZERO(&cores);
    CPU_SET(core, &cores);
    CHECK_EQ(sched_setaffinity(0, sizeof(cores), &cores), 0);
    build_two_hosts();
    start_beside_spare(SHORT);

    ranks[0] = pid_of(0);
    ranks[1] = pid_of(1);
    pid_t stopper = me.rank == 0 ? start_child(stop_ranks_in_turn) : 0;
    pthread_t spinners[3];
    for (size_t i = 0; i < COUNT_OF(spinners); i++) {
        CHECK_EQ(pthread_create(&spinners[i], NULL, spin, NULL), 0);
    }
    check_stays_for(4);
    load_is_over = true;
    for (size_t i = 0; i < COUNT_OF(spinners); i++) {
        pthread_join(spinners[i], NULL);
    }
    if (stopper) {
        kill_child(stopper);
        kill(ranks[1], SIGCONT);
    }
    mix_close(&mix);
}
