/* Listeners, and endpoints made by socket address. Rank 0 is the server. */
#include "harness/harness.h"
#include "harness/relay.h"
#include "harness/server.h"

#define CLIENT_SERVER .given = GIVEN_WORKER, .handles_errors = true

/* The connection outlives its listener. */
static void connect_by_socket_address(void)
{
    server_t server;
    start_server(&server);
    connect_through(&server);
    stop_server(&server);
}

TEST(listener, an_accepted_connection_carries_messages_and_remote_access, .on = ON_TCP,
     CLIENT_SERVER)
{
    connect_by_socket_address();
    ROUND_TRIP(LARGE);

    region_t region = region_open(REGION_MAPPED, LARGE);
    if (me.rank == 0) {
        AWAIT(
            ucp_put_nbx(me.ep, buffer_filled(LARGE, 1), LARGE, region.address, region.rkey, PLAIN));
        CHECK_OK(flush());
    }
    BARRIER();
    if (me.rank == TARGET) {
        CHECK_PATTERN(region.memory, LARGE, 1);
    }
    region_close(&region);
}

TEST(listener, a_local_connection_moves_to_shared_memory_in_order, .on = ON_DEFAULTS, CLIENT_SERVER)
{
    enum {
        COUNT = 1000
    };
    server_t server;
    start_server(&server);

    /* The client writes from the first moment, so its stream spans any change of transport. */
    use_as_peer(me.rank == 0 ? accept_request(await_request(&server)) : dial(server.port, 0));
    char *bytes = me.rank == 1 ? buffer_filled(COUNT, 0) : buffer_blank(COUNT);
    size_t length;
    for (size_t i = 0; i < COUNT; i++) {
        AWAIT(me.rank == 1 ? ucp_stream_send_nbx(me.ep, bytes + i, 1, PLAIN)
                           : ucp_stream_recv_nbx(me.ep, bytes + i, 1, &length, PLAIN));
        progress();
    }
    CHECK_PATTERN(bytes, COUNT, 0);

    ROUND_TRIP(SMALL);
    ROUND_TRIP(LARGE);
    CHECK(!on_weft() || traffic("sm", NULL) >= LARGE);
    stop_server(&server);
}

TEST(listener, a_local_connection_carries_gpu_memory, .on = ON_GPU, CLIENT_SERVER,
     .env = "UCX_TLS=all")
{
    connect_by_socket_address();
    ROUND_TRIP(SMALL);
    ROUND_TRIP(LARGE);
    if (on_weft() && setup.on_gpu[0] && setup.on_gpu[1]) {
        CHECK(traffic("cuda_ipc", NULL) >= LARGE);
    }
}

TEST(listener, only_its_own_port_need_be_reachable, .on = ON_DEFAULTS, .given = GIVEN_NOTHING,
     .handles_errors = true, .weft_only = true, .logs = true)
{
    server_t server = {0};
    if (me.rank == 0) {
        open_worker();
        CHECK_OK(listen_on(&server, 0));
    }
    BROADCAST(0, server.port);
    if (me.rank == 1) {
        server.port = hide_behind_relay(server.port);
        setenv("UCX_TLS", "^sm", 1); /* which would get through by /dev/shm */
        open_worker();
    }
    connect_through(&server);
    ROUND_TRIP(LARGE);
    CHECK_CARRIED_BY("tcp", LARGE);
    stop_server(&server);
}

TEST(listener, it_serves_several_clients_at_once, .on = ON_TCP, CLIENT_SERVER, .ranks = 4)
{
    server_t server;
    start_server(&server);
    if (me.rank == 0) {
        PROGRESS_UNTIL(server.requests == 3);
        for (int i = 1; i <= 3; i++) {
            me.eps[i] = accept_request(await_request(&server));
            SEND_ON(me.eps[i], SMALL, 0);
        }
        for (ucp_tag_t rank = 1; rank <= 3; rank++) {
            RECEIVE(100 * KIB, rank);
        }
    } else {
        me.ep = dial(server.port, 0);
        SEND(100 * KIB, (ucp_tag_t)me.rank);
        RECEIVE(SMALL, 0);
    }
    stop_server(&server);
}

TEST(listener, another_worker_may_accept, .on = ON_TCP, CLIENT_SERVER)
{
    server_t server;
    start_server(&server);
    ucp_worker_h listening = me.worker;
    if (me.rank == 0) {
        ucp_conn_request_h request = await_request(&server);
        me.worker = new_worker();
        use_as_peer(accept_request(request));
    } else {
        use_as_peer(dial(server.port, 0));
    }
    ROUND_TRIP(LARGE);
    stop_server(&server);
    if (me.rank == 0) {
        ucp_worker_destroy(listening);
    }
}

TEST(listener, both_ends_agree_on_who_is_calling, .on = ON_TCP, CLIENT_SERVER)
{
    ucp_worker_params_t params = {.field_mask = UCP_WORKER_PARAM_FIELD_CLIENT_ID,
                                  .client_id = UINT64_C(0xc11e0700000000) + (uint64_t)me.rank};
    replace_worker(&params);

    server_t server;
    start_server(&server);
    uint16_t client_port = 0;
    if (me.rank == 0) {
        ucp_conn_request_h request = await_request(&server);
        ucp_conn_request_attr_t caller = {.field_mask = UCP_CONN_REQUEST_ATTR_FIELD_CLIENT_ADDR |
                                                        UCP_CONN_REQUEST_ATTR_FIELD_CLIENT_ID};
        CHECK_OK(ucp_conn_request_query(request, &caller));
        CHECK_EQ(caller.client_id, params.client_id + 1);
        CHECK_EQ(caller.client_address.ss_family, host_address(0).any.sa_family);
        client_port = port_of(&caller.client_address);
        use_as_peer(accept_request(request));
    } else {
        use_as_peer(dial(server.port, UCP_EP_PARAMS_FLAGS_SEND_CLIENT_ID));
    }
    ROUND_TRIP(SMALL);
    BROADCAST(0, client_port);

    ucp_ep_attr_t attr = {.field_mask =
                              UCP_EP_ATTR_FIELD_LOCAL_SOCKADDR | UCP_EP_ATTR_FIELD_REMOTE_SOCKADDR};
    CHECK_OK(ucp_ep_query(me.ep, &attr));
    CHECK_EQ(port_of(&attr.local_sockaddr), me.rank == 0 ? server.port : client_port);
    CHECK_EQ(port_of(&attr.remote_sockaddr), me.rank == 0 ? client_port : server.port);
    stop_server(&server);
}

static void take_ready_endpoint(ucp_ep_h ep, void *arg)
{
    use_as_peer(ep);
}

TEST(listener, the_older_handler_is_given_an_endpoint_to_modify, .on = ON_TCP,
     .given = GIVEN_WORKER)
{
    server_t server = {0};
    if (me.rank == 0) {
        ucp_listener_params_t params = {.field_mask = UCP_LISTENER_PARAM_FIELD_ACCEPT_HANDLER,
                                        .accept_handler.cb = take_ready_endpoint};
        CHECK_OK(listen_with(&server, 0, params));
    }
    BROADCAST(0, server.port);
    if (me.rank == 1) {
        use_as_peer(dial(server.port, 0));
    }
    PROGRESS_UNTIL(me.ep);
    ROUND_TRIP(SMALL);

    ucp_ep_params_t change = {.field_mask = UCP_EP_PARAM_FIELD_USER_DATA, .user_data = &server};
    ucp_ep_attr_t attr = {.field_mask = UCP_EP_ATTR_FIELD_USER_DATA};
    AWAIT(ucp_ep_modify_nb(me.ep, &change));
    CHECK_OK(ucp_ep_query(me.ep, &attr));
    CHECK(attr.user_data == &server);
    stop_server(&server);
}

TEST(listener, a_rejected_client_is_told_and_may_try_again, .on = ON_TCP, CLIENT_SERVER)
{
    server_t server;
    start_server(&server);
    if (me.rank == 0) {
        CHECK_OK(ucp_listener_reject(server.listener, await_request(&server)));
    } else {
        me.ep = dial(server.port, 0);
        CHECK_STATUS(finish(post_send(buffer_filled(SMALL, 1), SMALL, 1)), UCS_ERR_REJECTED);
        check_error(UCS_ERR_REJECTED);
        CHECK_OK(close_endpoint(me.ep, UCP_EP_CLOSE_FLAG_FORCE));
    }
    connect_through(&server);
    CHECK(!has_arrived(1));
    stop_server(&server);
}

TEST(listener, calling_a_port_with_none_fails_through_the_handler, .on = ON_TCP, CLIENT_SERVER,
     .ranks = 1, .logs = true)
{
    uint16_t port;
    int reserved = reserve_port(&port);
    me.ep = dial(port, 0);
    CHECK_EQ(me.error.calls, 0);
    PROGRESS_UNTIL(me.error.calls > 0);
    /* UCX sometimes calls it a reset. */
    bool reset_by_ucx = !on_weft() && me.error.status == UCS_ERR_CONNECTION_RESET;
    check_error(reset_by_ucx ? UCS_ERR_CONNECTION_RESET : UCS_ERR_NOT_CONNECTED);
    close(reserved);
}

TEST(listener, a_taken_port_is_busy, .on = ON_TCP, CLIENT_SERVER, .ranks = 1, .logs = true)
{
    server_t first;
    server_t second;
    start_server(&first);
    CHECK_STATUS(listen_on(&second, first.port), UCS_ERR_BUSY);
    stop_server(&first);
}

TEST(listener, a_server_can_restart_on_its_port, .on = ON_TCP, CLIENT_SERVER, .weft_only = true)
{
    server_t server;
    start_server(&server);
    connect_through(&server);
    stop_server(&server);
    close_all();
    if (me.rank == 0) {
        CHECK_OK(listen_on(&server, server.port));
    }
    BARRIER();
    connect_through(&server);
    stop_server(&server);
}

static void close_and_notify(int closer, unsigned flags)
{
    connect_by_socket_address();
    if (me.rank == closer) {
        BARRIER();
        CHECK_OK(close_endpoint(me.ep, flags));
        CHECK_EQ(me.error.calls, 0);
        return;
    }
    char *buffer = buffer_blank(2 * SMALL);
    size_t length;
    void *stream_read = ucp_stream_recv_nbx(me.ep, buffer, SMALL, &length, PLAIN);
    void *tag_receive = post_recv(buffer + SMALL, SMALL, 1);
    BARRIER();

    check_error(UCS_ERR_CONNECTION_RESET);
    CHECK_STATUS(finish(stream_read), UCS_ERR_CONNECTION_RESET);
    CHECK(is_connection_error(finish(post_send(buffer, SMALL, 2))));
    CHECK(is_pending(tag_receive));
    ucp_request_cancel(me.worker, tag_receive);
    CHECK_STATUS(finish(tag_receive), UCS_ERR_CANCELED);
}

TEST(listener, the_server_hears_of_a_graceful_close, .on = ON_TCP | ON_DEFAULTS, CLIENT_SERVER)
{
    close_and_notify(1, 0);
}

TEST(listener, the_server_hears_of_a_forced_close, .on = ON_TCP | ON_DEFAULTS, CLIENT_SERVER)
{
    close_and_notify(1, UCP_EP_CLOSE_FLAG_FORCE);
}

TEST(listener, the_client_hears_of_the_servers_close, .on = ON_TCP | ON_DEFAULTS, CLIENT_SERVER)
{
    close_and_notify(0, 0);
}

TEST(listener, the_server_hears_of_a_clients_death, .on = ON_TCP | ON_DEFAULTS, CLIENT_SERVER,
     .logs = true)
{
    connect_by_socket_address();
    if (me.rank == 1) {
        die();
    }
    check_error(UCS_ERR_CONNECTION_RESET);
}

TEST(listener, a_stray_caller_never_reaches_the_handler, .on = ON_TCP, CLIENT_SERVER, .logs = true,
     .weft_only = true)
{
    server_t server;
    start_server(&server);
    if (me.rank == 1) {
        int fd = call_port(server.port);
        CHECK_EQ(send(fd, buffer_filled(KIB, 1), KIB, MSG_NOSIGNAL), KIB);
        PROGRESS_UNTIL(was_hung_up_on(fd));
        close(fd);
    }
    BARRIER();
    connect_through(&server);
    CHECK_EQ(server.requests, 0);
    stop_server(&server);
}

TEST(listener, a_client_learns_that_the_server_closed_at_once, .on = ON_TCP | ON_DEFAULTS,
     CLIENT_SERVER, .weft_only = true)
{
    server_t server;
    start_server(&server);
    /* In the second round the two workers have a link already. */
    for (int round = 0; round < 2; round++) {
        if (me.rank == 0) {
            CHECK_OK(close_endpoint(accept_request(await_request(&server)), 0));
        } else {
            size_t length;
            me.error.calls = 0;
            me.ep = dial(server.port, 0);
            void *read = ucp_stream_recv_nbx(me.ep, buffer_blank(SMALL), SMALL, &length, PLAIN);
            CHECK_STATUS(finish(read), UCS_ERR_CONNECTION_RESET);
            check_error(UCS_ERR_CONNECTION_RESET);
            CHECK_OK(close_endpoint(me.ep, UCP_EP_CLOSE_FLAG_FORCE));
        }
        BARRIER();
    }
    stop_server(&server);
}
