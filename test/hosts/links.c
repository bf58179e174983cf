/* A link that has died must be reported. A peer that is only stopped must not. */
#include "site.h"

#include <signal.h>

#define WATCHFUL "UCX_KEEPALIVE_INTERVAL=1s"
#define FLOOD    MIB

static void connect_two_hosts(void)
{
    build_two_hosts();
    SHELL("echo 4096 16384 16384 >/proc/sys/net/ipv4/tcp_rmem"); /* which a flood fills */
    start_worker();
    connect_all();
    ROUND_TRIP(SMALL);
    BARRIER();
}

static void cut_link(void)
{
    lose_packets_to(me.rank == 0 ? "192.0.2.2" : "192.0.2.1", "eth0");
    IDLE_BARRIER();
}

static void check_times_out(void)
{
    DOZE_UNTIL(me.error.calls);
    check_error(UCS_ERR_ENDPOINT_TIMEOUT);
}

TEST(links, an_idle_one_that_drops_every_packet_fails_at_both_ends, STAGED, .logs = true,
     .env = WATCHFUL)
{
    connect_two_hosts();
    cut_link();
    check_times_out();
    CHECK_LOGGED("on eth0");
    DOZING_BARRIER();
}

TEST(links, a_busy_one_that_drops_every_packet_fails_and_can_be_made_again, STAGED, .logs = true,
     .env = WATCHFUL)
{
    connect_two_hosts();
    cut_link();
    void *write = ucp_stream_send_nbx(me.ep, buffer_filled(FLOOD, 1), FLOOD, PLAIN);
    check_times_out();
    CHECK_STATUS(finish(write), UCS_ERR_ENDPOINT_TIMEOUT);
    close_all();
    DOZING_BARRIER();

    SHELL("ip neighbour flush dev eth0 nud permanent");
    IDLE_BARRIER();
    connect_all();
    exchange(LARGE);
}

TEST(links, one_that_dies_as_a_client_is_accepted_fails_at_both_ends, STAGED, .logs = true,
     .env = WATCHFUL)
{
    build_two_hosts();
    start_worker();
    server_t server;
    start_server(&server);
    if (me.rank == 1) {
        use_as_peer(dial(server.port, 0));
    }
    ucp_conn_request_h request = me.rank == 0 ? await_request(&server) : NULL;
    BARRIER();
    cut_link();
    if (me.rank == 0) {
        use_as_peer(accept_request(request));
    }
    DOZE_UNTIL(me.error.calls);
    CHECK(is_connection_error(me.error.status));
    DOZING_BARRIER();
    stop_server(&server);
}

/* Rank 1 is stopped, with all its threads, while rank 0 makes an endpoint and perhaps writes. */
static void outlast_a_stop(size_t size)
{
    pid_t stopped = pid_of(1);
    char *bytes = me.rank == 0 ? buffer_filled(size + 1, 1) : buffer_blank(size + 1);
    void *transfer = NULL;
    size_t length;
    if (me.rank == 0) {
        DOZE_UNTIL(is_stopped(stopped));
    } else {
        raise(SIGSTOP);
    }
    if (!me.ep) {
        use_as_peer(new_endpoint(1 - me.rank));
    }
    if (size) {
        transfer = me.rank == 0 ? ucp_stream_send_nbx(me.ep, bytes, size, PLAIN)
                                : ucp_stream_recv_nbx(me.ep, bytes, size, &length,
                                                      WITH_FLAGS(UCP_STREAM_RECV_FLAG_WAITALL));
    }
    if (me.rank == 0) {
        doze_for(getenv("WEFT_TEST_FULL") ? 60 : 4);
        CHECK_EQ(kill(stopped, SIGCONT), 0);
    } else {
        DOZE_UNTIL(!is_pending(transfer));
    }
    AWAIT(transfer);
    CHECK_PATTERN(bytes, size, 1);
    ROUND_TRIP(SMALL);
    CHECK_EQ(me.error.calls, 0);
}

static void stop_while_connecting(bool by_listener)
{
    start_worker();
    server_t server;
    start_server(&server);
    pid_t stopped = pid_of(1);
    if (me.rank == 0) {
        DOZE_UNTIL(is_stopped(stopped));
        doze_for(2.5);
        CHECK_EQ(kill(stopped, SIGCONT), 0);
        me.ep = by_listener ? accept_request(await_request(&server)) : NULL;
    } else {
        use_as_peer(by_listener ? dial(server.port, 0) : new_endpoint(0));
        raise(SIGSTOP);
    }
    me.rank == 0 ? RECEIVE(SMALL, 1) : SEND(SMALL, 1);
    stop_server(&server);
}

#define HASTY "UCX_TLS=tcp WEFT_CONNECT_TIMEOUT=2s"

TEST(links, a_worker_that_is_stopped_while_it_dials_does_not_time_out, STAGED, .env = HASTY)
{
    stop_while_connecting(false);
}

TEST(links, a_client_that_is_stopped_while_it_calls_does_not_time_out, STAGED, .env = HASTY)
{
    stop_while_connecting(true);
}

#define PATIENT WATCHFUL " TEST_TIMEOUT=120"

TEST(links, a_stopped_peer_on_an_idle_one_is_not_dead, STAGED, .env = PATIENT)
{
    connect_two_hosts();
    outlast_a_stop(0);
}

TEST(links, a_stopped_peer_on_a_full_one_is_not_dead, STAGED, .env = PATIENT)
{
    connect_two_hosts();
    outlast_a_stop(FLOOD);
}

TEST(links, a_peer_that_is_stopped_before_the_first_message_is_waited_for, STAGED, .env = PATIENT)
{
    if (!getenv("WEFT_TEST_FULL")) {
        setenv("WEFT_CONNECT_TIMEOUT", "2s", 1);
    }
    build_two_hosts();
    start_worker();
    outlast_a_stop(SMALL);
}

TEST(links, a_stopped_peer_on_this_host_is_not_dead, STAGED,
     .env = PATIENT " WEFT_CONNECT_TIMEOUT=1s")
{
    start_worker();
    outlast_a_stop(FLOOD);
    CHECK_CARRIED_BY("sm", SMALL);
}
