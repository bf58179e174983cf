/* Links that fail while both workers live. The application must notice nothing but a pause. */
#include "cables.h"

#include <pthread.h>
#include <signal.h>

#define HEALING STAGED, .logs = true, .weft_only = true

#define SHORT (40 * KIB)
#define LONG  (3 * MIB + 5)

static mix_t mix;

static void start_mix(size_t bulk)
{
    start_worker();
    connect_all();
    mix_open(&mix, bulk);
    mix_round(&mix, true);
}

/* A round cannot end while the cable in use is out, so this shows that another was found. */
static void outlast(fault_t fault, size_t bulk)
{
    build_two_cables();
    start_mix(bulk);
    if (me.rank == 0) {
        break_cable(0, fault);
    }
    BARRIER();
    MIX_UNTIL(&mix, mix.rounds > 3 && lanes_on("eth0").lost);
    if (me.rank == 0) {
        CHECK(strstr(log_text(), "on eth0 is lost"));
        mend_cable(0, fault);
    }
    MIX_UNTIL(&mix, strstr(log_text(), "on eth0 is back"));
    uint64_t bytes = lanes_on("eth0").bytes;
    MIX_UNTIL(&mix, lanes_on("eth0").bytes > bytes + 4 * bulk);
    mix_close(&mix);
}

TEST(healing, a_cable_that_goes_down_is_left_and_taken_back, HEALING)
{
    outlast(FAULT_DOWN, SHORT);
}

TEST(healing, a_cable_that_goes_silent_is_left_and_taken_back, HEALING)
{
    outlast(FAULT_SILENT, SHORT);
}

TEST(healing, stripes_leave_a_silent_cable_and_return, HEALING)
{
    outlast(FAULT_SILENT, LONG);
}

TEST(healing, it_needs_no_progress_thread, HEALING, .env = NO_BACKGROUND)
{
    outlast(FAULT_DOWN, SHORT);
}

static void reset_the_only_cable(void)
{
    for (int i = 0; i < 3; i++) {
        uint64_t opened = lanes_on("eth0").opened;
        if (me.rank == 0) {
            break_cable(0, FAULT_RESET);
        }
        MIX_UNTIL(&mix, lanes_on("eth0").opened > opened);
        if (me.rank == 0) {
            mend_cable(0, FAULT_RESET);
        }
    }
    mix_close(&mix);
}

TEST(healing, a_connection_that_only_one_side_hears_reset_is_made_again, HEALING)
{
    build_two_hosts();
    start_mix(SHORT);
    reset_the_only_cable();
    if (me.rank == 0) {
        CHECK_LOGGED("the connection was reset");
    }
}

static server_t server;

static void start_mix_through_listener(void)
{
    start_worker();
    start_server(&server);
    connect_through(&server);
    mix_open(&mix, SHORT);
    mix_round(&mix, true);
}

TEST(healing, a_server_finds_its_client_again_with_no_listener, HEALING)
{
    build_two_hosts();
    start_mix_through_listener();
    stop_server(&server);
    reset_the_only_cable();
}

TEST(healing, the_only_cable_is_waited_for, HEALING)
{
    build_two_hosts();
    start_mix(SHORT);
    void *message = NULL;
    if (me.rank == 0) {
        break_cable(0, FAULT_DOWN);
        message = post_send(buffer_filled(LARGE, 9), LARGE, 9);
        DOZE_UNTIL(lanes_on("eth0").lost);
        CHECK(is_pending(message));
        mend_cable(0, FAULT_DOWN);
    }
    DOZING_BARRIER();
    me.rank == 0 ? AWAIT(message) : RECEIVE(LARGE, 9);
    MIX_UNTIL(&mix, strstr(log_text(), "on eth0 is back"));
    mix_close(&mix);
}

TEST(healing, it_goes_on_while_neither_side_makes_a_call, HEALING)
{
    build_two_cables();
    start_mix(SHORT);
    char *buffer = me.rank == 0 ? buffer_filled(LONG, 9) : buffer_blank(LONG);
    char last, expected;
    buffer_read(&expected, buffer_filled(1, 9 + LONG - 1), 1);
    if (me.rank == 0) {
        break_cable(0, FAULT_SILENT);
    }
    void *request = me.rank == 0 ? post_send(buffer, LONG, 9) : post_recv(buffer, LONG, 9);
    do {
        usleep(1000);
        buffer_read(&last, buffer + LONG - 1, 1);
    } while (last != expected);
    IDLE_BARRIER();
    AWAIT(request);
    CHECK_PATTERN(buffer, LONG, 9);
    mix_close(&mix);
}

TEST(healing, a_worker_that_is_destroyed_meanwhile_still_delivers, HEALING)
{
    build_two_cables();
    start_worker();
    connect_all();
    ROUND_TRIP(SMALL);
    BARRIER();
    if (me.rank == 0) {
        break_cable(0, FAULT_SILENT);
        SEND(SMALL, 9);
        stop_worker();
    } else {
        RECEIVE(SMALL, 9);
    }
}

TEST(healing, a_cable_that_the_settings_forbid_is_not_taken, HEALING)
{
    build_two_cables();
    if (me.rank == 0) {
        setenv("UCX_NET_DEVICES", "eth0", 1);
    }
    start_mix(LONG);
    MIX_UNTIL(&mix, lanes_on("eth0").opened > 2);
    if (me.rank == 0) {
        break_cable(0, FAULT_SILENT);
        forget(post_send(mix.out, SMALL, 9));
        DOZE_UNTIL(lanes_on("eth0").lost);
        mend_cable(0, FAULT_SILENT);
    }
    DOZING_BARRIER();
    mix_round(&mix, true);
    CHECK_EQ(lanes_on("eth1").opened, 0);
    mix_close(&mix);
}

static atomic_bool sabotage_is_over;

static void *sabotage(void *unused)
{
    uint64_t dice = 1;
    unsigned turns = is_full_run() ? 100 : 2 * FAULT_KINDS;
    for (unsigned turn = 0; turn < turns; turn++) {
        break_cable(turn % 2, turn % FAULT_KINDS);
        usleep(200000 + next_random(&dice) % 300000);
        mend_cable(turn % 2, turn % FAULT_KINDS);
        usleep(next_random(&dice) % 300000);
    }
    sabotage_is_over = true;
    return NULL;
}

static void suffer_sabotage(size_t bulk)
{
    build_two_cables();
    unsetenv("UCX_TLS"); /* a GPU set-up's is for one host */
    start_mix(bulk);
    pthread_t saboteur;
    if (me.rank == 0) {
        break_cable(1, FAULT_RESET); /* which may skip the test */
        mend_cable(1, FAULT_RESET);
        CHECK_EQ(pthread_create(&saboteur, NULL, sabotage, NULL), 0);
    }
    MIX_UNTIL(&mix, sabotage_is_over);
    if (me.rank == 0) {
        pthread_join(saboteur, NULL);
    }
    mix_close(&mix);
}

#define PATIENT "TEST_TIMEOUT=180"

TEST(healing, cables_take_turns_failing, HEALING, .env = PATIENT)
{
    suffer_sabotage(SHORT);
}

TEST(healing, cables_take_turns_failing_under_stripes, .on = ON_DEFAULTS | ON_GPU,
     .given = GIVEN_NOTHING, .handles_errors = true, .logs = true, .weft_only = true,
     .env = PATIENT)
{
    suffer_sabotage(LONG);
}

TEST(healing, cables_take_turns_failing_under_stripes_with_threads, HEALING,
     .env = PATIENT " WEFT_TCP_THREADS=4")
{
    suffer_sabotage(LONG);
}

static void stay_on(const char *impairment, uint64_t rounds)
{
    build_two_cables();
    start_mix(SHORT);
    SHELL_OR_SKIP("this kernel has no netem", "tc qdisc add dev eth0 root netem %s", impairment);
    BARRIER();
    MIX_UNTIL(&mix, mix.rounds > (is_full_run() ? 20 : 1) * rounds);
    CHECK_EQ(lanes_on("eth0").lost, 0);
    CHECK_EQ(lanes_on("eth1").opened, 0);
    mix_close(&mix);
}

TEST(healing, a_lossy_cable_is_not_given_up, STAGED, .weft_only = true, .env = PATIENT)
{
    stay_on("loss 5%", 8);
}

TEST(healing, a_stopped_peer_is_waited_for_after_a_reset, HEALING)
{
    build_two_hosts();
    start_mix(SHORT);
    pid_t stopped = pid_of(1);
    if (me.rank == 0) {
        DOZE_UNTIL(is_stopped(stopped));
        break_cable(0, FAULT_RESET);
        forget(post_send(mix.out, SMALL, 9));
        doze_for(3);
        CHECK_EQ(kill(stopped, SIGCONT), 0);
    } else {
        raise(SIGSTOP);
    }
    mix_round(&mix, true);
    mix_close(&mix);
}

TEST(healing, long_messages_use_both_cables_and_then_close_their_lanes, STAGED, .weft_only = true)
{
    build_two_cables();
    start_worker();
    connect_all();
    ROUND_TRIP(SMALL);
    mix_open(&mix, LONG);
    int descriptors = open_descriptors();
    IDLE_BARRIER();
    MIX_UNTIL(&mix, lanes_on("eth0").bytes > LONG && lanes_on("eth1").bytes > LONG);
    mix_close(&mix);
    DOZE_UNTIL(open_descriptors() <= descriptors);
    DOZING_BARRIER();
    ROUND_TRIP(LARGE);
}
