/* What is peculiar to listeners over rdmacm. The API suite's listener tests run on it too. */
#include "host.h"

#include <signal.h>

#define MANAGED(priority)                                                                          \
    .on = ON_VERBS, .given = GIVEN_NOTHING, .handles_errors = true,                                \
    .env = "UCX_NET_DEVICES=nic0:1,lo UCX_SOCKADDR_TLS_PRIORITY=" priority

static server_t server;

static uint64_t connect_at(const char *ip)
{
    uint64_t connects = connect_to_server(&server, ip);
    ROUND_TRIP(SMALL);
    CHECK_CARRIED_BY(setup.transport, SMALL);
    return connects;
}

static void check_call_fails(const char *ip, uint16_t port, ucs_status_t status)
{
    me.error.calls = 0;
    setup.host = ip;
    me.ep = dial(port, 0);
    check_error(status);
    CHECK_OK(close_endpoint(me.ep, UCP_EP_CLOSE_FLAG_FORCE));
}

static void use_on_client(const char *priority)
{
    if (me.rank == 1) {
        setenv("UCX_SOCKADDR_TLS_PRIORITY", priority, 1);
    }
}

TEST(rdmacm, a_wildcard_listener_takes_calls_by_both_managers, MANAGED("tcp,*"))
{
    use_on_client("rdmacm,tcp");
    start_with_server(&server, "0.0.0.0");
    CHECK_EQ(connect_at(NIC1), 0);
    if (me.rank == 1) {
        close(call_port(server.port));
    }
}

TEST(rdmacm, a_tcp_link_gets_a_socket_of_its_own, MANAGED("rdmacm UCX_TLS=tcp"))
{
    setup.transport = "tcp";
    start_with_server(&server, NIC0);
    CHECK(connect_at(NIC0) > 0);
}

TEST(rdmacm, a_client_that_prefers_tcp_uses_it, MANAGED("sockcm,rdmacm"))
{
    start_with_server(&server, NIC0);
    CHECK(connect_at(NIC0) > 0);
}

TEST(rdmacm, a_client_falls_back_if_the_listener_is_only_on_tcp, MANAGED("tcp UCX_LOG_LEVEL=diag"),
     .logs = true)
{
    use_on_client("rdmacm");
    start_with_server(&server, NIC0);
    CHECK(connect_at(NIC0) > 0);
    if (me.rank == 1) {
        CHECK_LOGGED("passing over rdmacm for " NIC0);
    }
}

TEST(rdmacm, a_client_falls_back_if_the_listener_is_only_on_rdmacm, MANAGED("^tcp"))
{
    use_on_client("tcp,rdmacm");
    start_with_server(&server, NIC0);
    CHECK_EQ(connect_at(NIC0), 1);
}

TEST(rdmacm, an_address_with_no_device_gets_tcp, MANAGED("rdmacm UCX_LOG_LEVEL=diag"), .logs = true)
{
    start_with_server(&server, NO_NIC);
    CHECK(connect_at(NO_NIC) > 0);
    CHECK_LOGGED("rdmacm has no device for that address");
}

TEST(rdmacm, without_tcp_such_an_address_is_an_error, MANAGED("^tcp"), .ranks = 1, .logs = true)
{
    start_worker();
    setup.host = NO_NIC;
    CHECK(listen_on(&server, 0) != UCS_OK);
    CHECK_LOGGED("UCX_SOCKADDR_TLS_PRIORITY");
    check_call_fails(NO_NIC, 1, UCS_ERR_UNREACHABLE);
    CHECK_LOGGED("UCX_SOCKADDR_TLS_PRIORITY");

    setup.host = NIC0;
    CHECK_OK(listen_on(&server, 0));
    server_t second;
    CHECK_STATUS(listen_on(&second, server.port), UCS_ERR_BUSY);
    ucp_listener_destroy(server.listener);
    check_call_fails(NIC0, server.port, UCS_ERR_NOT_CONNECTED);
}

TEST(rdmacm, a_listener_on_loopback_is_not_open_to_the_fabric, MANAGED("rdmacm"), .ranks = 1)
{
    start_with_server(&server, "127.0.0.1");
    check_call_fails(NIC0, server.port, UCS_ERR_NOT_CONNECTED);
    CHECK_EQ(server.requests, 0);
}

TEST(rdmacm, a_stranger_never_reaches_the_handler, MANAGED("^tcp UCX_LOG_LEVEL=diag"), .logs = true)
{
    start_with_server(&server, NIC0);
    if (me.rank == 0) {
        char port[8];
        snprintf(port, sizeof(port), "%u", server.port);
        CHECK(run((const char *[]){"rping", "-c", "-C1", "-a", NIC0, "-p", port, NULL}) != 0);
        CHECK_LOGGED("refused a client that is not Weft");
    }
    CHECK_EQ(connect_at(NIC0), 0);
    CHECK_EQ(server.requests, 0);
}

static void join_crowd(ucp_conn_request_h request, void *crowd)
{
    ((ucp_conn_request_h *)crowd)[server.requests++] = request;
}

/* More than a door has slots for. The last answers are still on their way when the server goes. */
TEST(rdmacm, a_crowd_of_callers_is_heard_and_answered, MANAGED("^tcp"))
{
    enum {
        CROWD = 40
    };
    ucp_conn_request_h crowd[CROWD] = {0};
    ucp_listener_params_t params = {.field_mask = UCP_LISTENER_PARAM_FIELD_CONN_HANDLER,
                                    .conn_handler = {join_crowd, crowd}};
    setup.host = NIC0;
    start_worker();
    CHECK_OK(me.rank == 0 ? listen_with(&server, 0, params) : UCS_OK);
    BROADCAST(0, server.port);
    if (me.rank == 0) {
        PROGRESS_UNTIL(server.requests == CROWD);
        for (size_t i = 0; i < CROWD; i++) {
            CHECK_OK(ucp_listener_reject(server.listener, crowd[i]));
        }
        stop_worker();
        return;
    }
    void *sends[CROWD];
    for (size_t i = 0; i < CROWD; i++) {
        sends[i] = ucp_tag_send_nbx(dial(server.port, 0), NULL, 0, 1, PLAIN);
    }
    for (size_t i = 0; i < CROWD; i++) {
        CHECK_STATUS(finish(sends[i]), UCS_ERR_REJECTED);
    }
}

TEST(rdmacm, a_living_child_does_not_hide_its_parents_death, MANAGED("^tcp"), .logs = true)
{
    start_with_server(&server, NIC0);
    CHECK_EQ(connect_at(NIC0), 0);
    if (me.rank == 1) {
        if (fork() == 0) {
            for (int tick = 0; tick < 30000 && !is_gone(0); tick++) {
                usleep(10000);
            }
            _exit(EXIT_SUCCESS);
        }
        die();
    }
    check_error(UCS_ERR_CONNECTION_RESET);
}

/* It is stopped for several probes, with more messages waiting than it has given credit for. */
TEST(rdmacm, a_stopped_peer_is_not_dead, MANAGED("^tcp UCX_KEEPALIVE_INTERVAL=1s"))
{
    enum {
        COUNT = 200
    };
    start_with_server(&server, NIC0);
    CHECK_EQ(connect_at(NIC0), 0);
    pid_t client = getpid();
    BROADCAST(1, client);
    if (me.rank == 0) {
        CHECK_EQ(kill(client, SIGSTOP), 0);
        char *sent = buffer_filled(SMALL, 1);
        for (int i = 0; i < COUNT; i++) {
            forget(post_send(sent, SMALL, 1));
        }
        for (double end = now() + 2.5; now() < end; usleep(10000)) {
            progress();
        }
        CHECK_EQ(kill(client, SIGCONT), 0);
    }
    for (int i = 0; i < COUNT && me.rank == 1; i++) {
        RECEIVE(SMALL, 1);
    }
    ROUND_TRIP(SMALL);
    CHECK_EQ(me.error.calls, 0);
    BARRIER();
}
