/* Links that fail while both workers live. The application must notice nothing but a pause. */
#include "cables.h"
#include "middleboxes.h"

#include <pthread.h>
#include <signal.h>

#define PATIENT "TEST_TIMEOUT=180"

static mix_t mix;

/* A round cannot end while the cable in use is out, so this shows that another was found. */
static void leave_and_return(fault_t fault, size_t bulk)
{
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
    MIX_UNTIL(&mix, lanes_on("eth0").bytes > bytes + bulk);
    mix_close(&mix);
}

static void outlast(fault_t fault, size_t bulk)
{
    build_two_cables();
    start_mix(&mix, bulk);
    leave_and_return(fault, bulk);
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

static void outlast_in_mode(ucp_err_handling_mode_t mode)
{
    build_two_cables();
    start_worker();
    ucp_ep_params_t params = endpoint_params(stage->ranks[1 - me.rank].address);
    params.err_mode = mode;
    if (mode == UCP_ERR_HANDLING_MODE_NONE) {
        params.field_mask &= ~UCP_EP_PARAM_FIELD_ERR_HANDLER;
    }
    CHECK_OK(ucp_ep_create(me.worker, &params, &me.ep));
    use_as_peer(me.ep);
    mix_open(&mix, SHORT);
    mix_round(&mix, true);
    leave_and_return(FAULT_SILENT, SHORT);
}

TEST(healing, it_needs_no_error_mode, HEALING)
{
    outlast_in_mode(UCP_ERR_HANDLING_MODE_NONE);
}

TEST(healing, the_failover_mode_is_true, HEALING)
{
    outlast_in_mode(UCP_ERR_HANDLING_MODE_FAILOVER);
}

TEST(healing, gpu_memory_leaves_a_silent_cable_and_returns, .on = ON_GPU, .given = GIVEN_NOTHING,
     .handles_errors = true, .logs = true, .weft_only = true)
{
    unsetenv("UCX_TLS"); /* the set-up's is for one host */
    outlast(FAULT_SILENT, LONG);
}

TEST(healing, a_connection_that_is_stuck_on_a_working_cable_is_replaced, HEALING)
{
    build_two_hosts();
    start_mix(&mix, SHORT);
    if (me.rank == 0) {
        strand_connections();
    }
    DOZING_BARRIER();
    mix_round(&mix, true);
    CHECK(lanes_on("eth0").opened > 1 && lanes_on("eth0").bytes > 2 * SHORT);
    mix_close(&mix);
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
    start_mix(&mix, SHORT);
    reset_the_only_cable();
    if (me.rank == 0) {
        CHECK_LOGGED("the connection was reset");
    }
}

enum {
    PORT = 5000
};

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

TEST(healing, a_client_that_cannot_be_called_finds_its_server_again, HEALING)
{
    build_two_hosts();
    admit_only_port(me.rank == 0 ? PORT : 1);
    start_worker();
    server.port = PORT;
    CHECK_OK(me.rank == 0 ? listen_on(&server, PORT) : UCS_OK);
    BARRIER();
    connect_through(&server);
    mix_open(&mix, SHORT);
    mix_through_resets(&mix, 5);
    mix_close(&mix);
    stop_server(&server);
}

/* The address that rank 1 knows as its own refuses, but its connections come from another. */
TEST(healing, a_worker_behind_nat_is_waited_for, HEALING)
{
    build_two_hosts();
    start_worker();
    if (me.rank == 1) {
        SHELL_OR_SKIP(
            NO_NFTABLES,
            "ip address add 192.0.2.3/24 dev eth0; nft 'table ip nat {"
            " chain in { type filter hook input priority 0;"
            "  tcp flags & (syn | ack) == syn reject with tcp reset; };"
            " chain out { type nat hook postrouting priority 100; snat to 192.0.2.3; }; }'");
        use_as_peer(new_endpoint(0));
        SEND(SMALL, 1);
    } else {
        RECEIVE(SMALL, 1);
        use_as_peer(new_endpoint(1));
    }
    ROUND_TRIP(SMALL);
    for (int i = 0; i < 3; i++) {
        if (me.rank == 0) {
            SHELL("ss -K state established dst 192.0.2.3");
        }
        ROUND_TRIP(SMALL);
    }
    CHECK_EQ(me.error.calls, 0);
    CHECK(lanes_on("eth0").opened > 1);
}

/* The server listens on loopback alone. */
static void connect_through_proxy(double lag)
{
    build_two_hosts();
    server.port = PORT;
    if (me.rank == 0) {
        setenv("UCX_NET_DEVICES", "lo", 1);
        setup.host = "127.0.0.1";
        start_proxy(PORT, lag);
    }
    start_worker();
    CHECK_OK(me.rank == 0 ? listen_on(&server, PORT) : UCS_OK);
    BARRIER();
    connect_through(&server);
}

static void stop_server_and_proxy(void)
{
    stop_server(&server);
    leave_together();
    if (me.rank == 0) {
        stop_proxy();
    }
}

/* The server resets the old connection, and the proxy's close of it overtakes the welcome. */
TEST(healing, a_connection_through_a_proxy_is_replaced, HEALING)
{
    connect_through_proxy(0.05);
    BARRIER();
    if (me.rank == 0) {
        strand_connections();
    }
    DOZING_BARRIER();
    if (me.rank == 1) {
        SEND(SMALL, 1);
    }
    DOZE_UNTIL(lanes_on(me.rank == 0 ? "lo" : "eth0").opened > 1 || me.error.calls);
    CHECK_EQ(me.error.calls, 0);
    if (me.rank == 0) {
        RECEIVE(SMALL, 1);
    }
    ROUND_TRIP(SMALL);
    stop_server_and_proxy();
}

TEST(healing, a_proxy_that_hangs_up_is_taken_for_a_peer_that_leaves, STAGED, .weft_only = true)
{
    connect_through_proxy(0);
    BARRIER();
    if (me.rank == 0) {
        hang_up_proxy();
    }
    check_error(UCS_ERR_CONNECTION_RESET);
    close_all();
    BARRIER();
    connect_through(&server);
    stop_server_and_proxy();
}

TEST(healing, the_only_cable_is_waited_for, HEALING, .env = PATIENT)
{
    build_two_hosts();
    start_mix(&mix, SHORT);
    void *message = NULL;
    if (me.rank == 0) {
        break_cable(0, FAULT_DOWN);
        message = post_send(buffer_filled(LARGE, 9), LARGE, 9);
        DOZE_UNTIL(lanes_on("eth0").lost);
        doze_for(is_full_run() ? 30 : 0);
        CHECK(is_pending(message));
        mend_cable(0, FAULT_DOWN);
    }
    DOZING_BARRIER();
    me.rank == 0 ? AWAIT(message) : RECEIVE(LARGE, 9);
    MIX_UNTIL(&mix, strstr(log_text(), "on eth0 is back"));
    mix_close(&mix);
}

/* Rank 1 answers on none of its new lanes for longer than the keep-alive time. */
TEST(healing, a_peer_that_makes_no_call_and_has_no_thread_is_not_dead, HEALING,
     .env = NO_BACKGROUND " UCX_KEEPALIVE_INTERVAL=1s")
{
    build_two_hosts();
    start_mix(&mix, SHORT);
    BARRIER();
    for (int i = 0; me.rank == 0 && i < 2; i++) {
        uint64_t opened = lanes_on("eth0").opened;
        abort_connections();
        DOZE_UNTIL(lanes_on("eth0").opened > opened || me.error.calls);
        doze_for(i ? 0 : 2.2);
    }
    while (me.rank == 1 && stage->ranks[0].barriers == stage->ranks[1].barriers) {
        usleep(10000);
    }
    IDLE_BARRIER();
    mix_round(&mix, true);
    mix_close(&mix);
}

TEST(healing, the_lines_of_a_cable_that_flaps_are_limited, HEALING)
{
    const int in_a_row = 10, interval = 6;
    build_two_hosts();
    start_mix(&mix, SHORT);
    double start = now();
    mix_through_resets(&mix, 40);
    if (me.rank == 0) {
        int lines = occurrences(log_text(), "\n");
        CHECK(lines >= in_a_row && lines <= in_a_row + 1 + (now() - start) / interval);
        CHECK_CONTAINS(log_text(), "on eth0 is lost: the connection was reset");
        CHECK_CONTAINS(log_text(), "on eth0 is back");
    }
    if (is_full_run()) {
        doze_for(interval);
        mix_through_resets(&mix, 20);
        CHECK(me.rank != 0 || strstr(log_text(), "such lines were left out"));
    }
    mix_close(&mix);
}

TEST(healing, it_goes_on_while_neither_side_makes_a_call, HEALING)
{
    build_two_cables();
    start_mix(&mix, SHORT);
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
    start_mix(&mix, LONG);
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
    start_mix(&mix, bulk);
    pthread_t saboteur = 0;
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

TEST(healing, a_stopped_peer_is_waited_for_after_a_reset, HEALING)
{
    build_two_hosts();
    start_mix(&mix, SHORT);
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
