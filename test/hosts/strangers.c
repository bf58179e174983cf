/* Callers and listeners that are not our peers, and peers that go past a limit of wire-up. Rank 0
 * is Weft's side, and rank 1 plays the stranger. */
#include "greetings.h"

#include "ucp/core/worker.h"
#include "ucp/wire.h"
#include "uct/tcp/tcp.h"

#include <errno.h>
#include <limits.h>

#define NOTICES "UCX_LOG_LEVEL=diag"

static void talk_nonsense(uint16_t port, int times)
{
    for (int i = 0; i < times; i++) {
        const char request[] = "GET /metrics HTTP/1.1\r\n\r\n";
        await_hang_up(say_to_port(port, request, strlen(request)));
        uint64_t size = UINT64_C(1) << (i % 64);
        await_hang_up(say_to_port(port, &size, sizeof(size)));

        uct_handshake_msg_t hello = greeting_of_kind(UCT_HANDSHAKE_HELLO);
        hello.hello = (uct_hello_t){address_of(0)->identity.worker, (uint64_t)i, 0};
        uct_transcript_t transcript = uct_transcript_begin(address_of(0)->secret, 0);
        transcript.secret.low ^= (uint64_t)(i % 2) << (i % 64);
        transcript.secret.high ^= (uint64_t) !(i % 2) << (i % 64);
        hello.proof = uct_transcript_add(&transcript, &hello, NULL);
        int fd = say_to_port(port, &hello, sizeof(hello));
        uct_handshake_msg_t reply = hear_reply(fd);
        CHECK_EQ(reply.kind, UCT_HANDSHAKE_REFUSED);
        CHECK_EQ(reply.from.worker | reply.from.host | reply.proof.low, 0);
        await_hang_up(fd);

        hello.params_length = UCT_PARAMS_MAX + 1;
        await_hang_up(say_to_port(port, &hello, sizeof(hello)));
    }
}

TEST(strangers, nonsense_and_wrong_secrets_are_dropped_with_nothing_allocated, STAGED)
{
    server_t server;
    open_server(&server);
    cost_of(talk_nonsense, server.port, 1);
    CHECK_EQ(cost_of(talk_nonsense, server.port, 100), 0);
    check_still_serves(&server);
}

/* Each says only a greeting's first byte. All but as many as there are slots must be hung up on. */
static void fall_silent(uint16_t port, int count)
{
    int fds[count];
    for (int i = 0; i < count; i++) {
        fds[i] = say_to_port(port, "\x89", 1);
    }
    for (int left = count; left > UCT_INCOMING_MAX; progress()) {
        for (int i = 0; i < count; i++) {
            if (fds[i] >= 0 && was_hung_up_on(fds[i])) {
                close(fds[i]);
                fds[i] = -1;
                left--;
            }
        }
    }
}

TEST(strangers, ten_times_too_many_silent_callers_cost_nothing_and_keep_no_one_out, STAGED)
{
    server_t server;
    open_server(&server);
    int before = open_descriptors();
    cost_of(fall_silent, server.port, 2 * UCT_INCOMING_MAX);
    CHECK_EQ(cost_of(fall_silent, server.port, 10 * UCT_INCOMING_MAX), 0);
    CHECK(me.rank != 0 || open_descriptors() <= before + UCT_INCOMING_MAX + 1);
    check_still_serves(&server);
}

TEST(strangers, a_client_learns_nothing_of_the_worker_until_it_is_accepted, STAGED)
{
    server_t server;
    open_server(&server);
    if (me.rank == 0) {
        CHECK_OK(ucp_listener_reject(server.listener, await_request(&server)));
    } else {
        uct_handshake_msg_t call = greeting_of_kind(UCT_HANDSHAKE_CONN_REQUEST);
        int fd = say_to_port(server.port, &call, sizeof(call));
        char heard[4 * KIB];
        ssize_t length = recv(fd, heard, sizeof(heard), MSG_WAITALL);
        CHECK(length > (ssize_t)sizeof(call));
        const uct_address_t *address = address_of(0);
        const uint64_t words[] = {address->secret.low, address->secret.high,
                                  address->identity.worker, address->identity.host,
                                  address->identity.process};
        for (size_t i = 0; i < COUNT_OF(words); i++) {
            CHECK(!memmem(heard, length, &words[i], sizeof(words[i])));
        }
        close(fd);
    }
    check_still_serves(&server);
}

static int listening_sockets(int family)
{
    int count = 0;
    for (int fd = 0; fd < 256; fd++) {
        int listens = 0, domain = AF_UNSPEC;
        getsockopt(fd, SOL_SOCKET, SO_ACCEPTCONN, &listens, &(socklen_t){sizeof(listens)});
        getsockopt(fd, SOL_SOCKET, SO_DOMAIN, &domain, &(socklen_t){sizeof(domain)});
        count += listens && domain == family;
    }
    return count;
}

TEST(strangers, a_worker_listens_only_where_its_settings_allow, STAGED)
{
    static const struct {
        const char *tls, *devices;
        int local, ipv4; /* one local one is for surveys, and two are sm's */
    } cases[] = {{"sm,tcp", "all", 3, 2},
                 {"sm,tcp", "lo", 3, 1},
                 {"sm", "all", 3, 0},
                 {"tcp", "eth0", 1, 1}};
    build_two_hosts();
    int inherited = listening_sockets(AF_UNIX);
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        setenv("UCX_TLS", cases[i].tls, 1);
        setenv("UCX_NET_DEVICES", cases[i].devices, 1);
        start_worker();
        CHECK_EQ(listening_sockets(AF_UNIX) - inherited, cases[i].local);
        CHECK_EQ(listening_sockets(AF_INET), cases[i].ipv4);
        leave_together();
    }
}

static int listen_plainly(uint16_t *port)
{
    int fd = -1;
    if (me.rank == 1) {
        fd = reserve_port(port);
        setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &(int){1}, sizeof(int));
        CHECK_EQ(listen(fd, 8), 0);
    }
    BROADCAST(1, *port);
    return fd;
}

TEST(strangers, a_client_that_a_crowded_door_dropped_calls_again, STAGED)
{
    start_worker();
    server_t server = {0};
    int door = listen_plainly(&server.port);
    if (me.rank == 0) {
        use_as_peer(dial(server.port, 0));
    } else {
        int caller = accept4(door, NULL, NULL, SOCK_CLOEXEC);
        close(door);
        CHECK_OK(listen_on(&server, server.port));
        close(caller);
        use_as_peer(accept_request(await_request(&server)));
    }
    ROUND_TRIP(SMALL);
    stop_server(&server);
}

static ucp_conn_request_h pass_on(int caller, server_t *server, int *onward)
{
    uct_handshake_msg_t call = hear_reply(caller);
    *onward = say_to_port(server->port, &call, sizeof(call));
    return await_request(server);
}

static void pass_back(int from, int to, size_t length)
{
    char bytes[sizeof(uct_conn_request_t)];
    CHECK_EQ(recv(from, bytes, length, MSG_WAITALL), length);
    CHECK_EQ(send(to, bytes, length, MSG_NOSIGNAL), length);
}

/* Rank 1 is the server, and the network too: it loses the reply to the client's first call. */
static void call_twice(bool accept_in_order)
{
    start_worker();
    server_t server = {0};
    uint16_t port = 0;
    int door = listen_plainly(&port);
    ucp_ep_h abandoned = NULL;
    if (me.rank == 0) {
        use_as_peer(dial(port, 0));
        CHECK_OK(flush());
    } else {
        CHECK_OK(listen_on(&server, 0));
        int caller = accept4(door, NULL, NULL, SOCK_CLOEXEC), onward;
        ucp_conn_request_h first = pass_on(caller, &server, &onward);
        close(caller);
        close(onward);
        if (accept_in_order) {
            abandoned = accept_request(first);
        }
        caller = accept4(door, NULL, NULL, SOCK_CLOEXEC);
        use_as_peer(accept_request(pass_on(caller, &server, &onward)));
        if (!accept_in_order) {
            abandoned = accept_request(first);
        }
        pass_back(onward, caller, sizeof(uct_handshake_msg_t));
        pass_back(onward, caller, sizeof((uct_conn_request_t){0}.answer));
        pass_back(caller, onward, 1);

        PROGRESS_UNTIL(me.error.calls);
        CHECK(me.error.ep == abandoned);
        CHECK_STATUS(me.error.status, UCS_ERR_CONNECTION_RESET);
        finish(ucp_ep_close_nbx(abandoned, PLAIN));
    }
    ROUND_TRIP(SMALL);
    CHECK_OK(flush());
    CHECK_EQ(me.error.calls, me.rank == 1);
    stop_server(&server);
}

TEST(strangers, a_client_that_calls_again_replaces_its_accepted_request, STAGED)
{
    call_twice(true);
}

TEST(strangers, a_client_that_calls_again_is_not_displaced_by_its_first_request, STAGED)
{
    call_twice(false);
}

static void speak_next_version(uint16_t port, int times)
{
    for (int i = 0; i < times; i++) {
        /* Past its version a greeting may be of any length. */
        uct_handshake_msg_t call = greeting_of_kind(UCT_HANDSHAKE_CONN_REQUEST);
        call.version++;
        int fd = say_to_port(port, &call, i % 2 ? sizeof(call) : sizeof(call.magic) + 1);
        uct_handshake_msg_t reply = hear_reply(fd);
        CHECK_EQ(reply.kind, UCT_HANDSHAKE_REFUSED);
        CHECK_EQ(reply.version, UCT_WIRE_VERSION);
        await_hang_up(fd);
    }
}

TEST(strangers, a_caller_of_another_wire_version_is_refused_with_one_warning, STAGED, .logs = true)
{
    server_t server;
    open_server(&server);
    CHECK_EQ(cost_of(speak_next_version, server.port, 10), 0);
    CHECK_EQ(occurrences(log_text(), "another wire version"), me.rank == 0);
    check_still_serves(&server);
}

static void check_answer_is_refused(const void *answer, size_t length, const char *cause)
{
    uint16_t port = 0;
    int door = listen_plainly(&port);
    if (me.rank == 0) {
        CHECK_STATUS(failure_of(dial(port, 0)), UCS_ERR_UNREACHABLE);
        CHECK_LOGGED(cause);
    } else {
        int caller = accept4(door, NULL, NULL, SOCK_CLOEXEC);
        CHECK_EQ(send(caller, answer, length, MSG_NOSIGNAL), length);
        await_hang_up(caller);
        close(door);
    }
}

TEST(strangers, a_listener_of_another_version_or_protocol_is_named, STAGED, .logs = true)
{
    start_worker();
    uct_handshake_msg_t refusal = greeting_of_kind(UCT_HANDSHAKE_REFUSED);
    refusal.version++;
    check_answer_is_refused(&refusal, sizeof(refusal), "another wire version");
    check_answer_is_refused("SSH-2.0-x\r\n", 11, "not Weft");
}

TEST(strangers, an_address_of_another_version_or_over_the_limit_is_refused, STAGED, .logs = true,
     .ranks = 1)
{
    start_worker();
    uct_address_t *address = (uct_address_t *)stage->ranks[0].address;
    ucp_ep_params_t params = endpoint_params(address);
    ucp_ep_h ep;
    address->preamble.version++;
    CHECK_STATUS(ucp_ep_create(me.worker, &params, &ep), UCS_ERR_INVALID_ADDR);
    CHECK_LOGGED("another wire version");

    address->preamble.version--;
    address->preamble.length = UCT_ADDRESS_MAX + 1;
    address->preamble.length_check = ~address->preamble.length;
    uint64_t before = bytes_allocated();
    CHECK_STATUS(ucp_ep_create(me.worker, &params, &ep), UCS_ERR_INVALID_ADDR);
    CHECK_EQ(bytes_allocated(), before);
    CHECK_LOGGED("garbled");
}

TEST(strangers, a_local_caller_with_the_secret_but_no_segment_is_refused, STAGED)
{
    start_worker();
    if (me.rank == 1) {
        struct sockaddr_storage door;
        socklen_t length = local_door_of(0, &door);
        int fd = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
        CHECK_EQ(connect(fd, (void *)&door, length), 0);
        dialler_t dialler = get_challenged(fd, &door);
        say(fd, request_of(&dialler, TRANSPORT_SM, (uct_identity_t){.worker = 17}));
        CHECK_EQ(hear_reply(fd).cause, EPROTO);
        await_hang_up(fd);
    }
    BARRIER();
    connect_all();
    exchange(SMALL);
}

/* It claims to be in rank 0's own process. */
static int link_as(uint64_t worker, uint16_t port)
{
    uct_identity_t identity = address_of(0)->identity;
    identity.worker = worker;
    dialler_t dialler = get_challenged(call_port(port), NULL);
    say(dialler.fd, request_of(&dialler, TRANSPORT_TCP, identity));
    CHECK_EQ(hear_reply(dialler.fd).kind, UCT_HANDSHAKE_WELCOME);
    return dialler.fd;
}

static void announce_too_much(uint16_t port, int id)
{
    for (int oversized_header = 0; oversized_header < 2; oversized_header++) {
        int fd = link_as(1 + 2 * (uint64_t)id + (uint64_t)oversized_header, port);
        struct UCS_WIRE {
            tcp_frame_t frame;
            char header[64];
        } record = {{id, sizeof(record.header), GIB + 1}, {0}};
        if (oversized_header) {
            record.frame = (tcp_frame_t){id, UCT_HEADER_MAX + 1, 0};
        }
        CHECK_EQ(send(fd, &record, sizeof(record), MSG_NOSIGNAL), sizeof(record));
        await_hang_up(fd);
    }
}

TEST(strangers, a_frame_over_the_limit_ends_its_link_before_it_is_stored, STAGED, .logs = true)
{
    server_t server;
    open_server(&server);
    const int ids[] = {UCP_RECORD_TAG, UCP_RECORD_STREAM, UCP_RECORD_PUT, UCP_RECORD_AM};
    for (size_t i = 0; i < COUNT_OF(ids); i++) {
        uint64_t cost = cost_of(announce_too_much, server.port, ids[i]);
        if (me.rank == 0) {
            CHECK(cost > 0 && cost < 64 * KIB); /* the links' own */
            CHECK_EQ(occurrences(log_text(), "which sent"), 2 * (i + 1));
        }
    }
    check_still_serves(&server);
}

static bool trusts_its_peer_with_pointers(ucp_worker_h worker)
{
    while (ucs_list_empty(&worker->uct.links)) {
        give_way(!ucp_worker_progress(worker));
    }
    const uct_link_t *link = ucs_list_first(&worker->uct.links, uct_link_t, node);
    return link->peer.process == worker->uct.identity.process;
}

TEST(strangers, only_a_worker_of_this_process_is_believed_to_be_one, STAGED)
{
    server_t server;
    open_server(&server);
    int fd = me.rank == 1 ? link_as(17, server.port) : -1;
    if (me.rank == 0) {
        CHECK(!trusts_its_peer_with_pointers(me.worker));
    }
    stop_server(&server);
    if (me.rank == 1) {
        close(fd);
        ucp_worker_h sibling = new_worker();
        ucp_ep_params_t params = endpoint_params(address_of(1));
        params.err_handler.cb = NULL;
        ucp_ep_h ep;
        CHECK_OK(ucp_ep_create(sibling, &params, &ep));
        CHECK(trusts_its_peer_with_pointers(sibling) && trusts_its_peer_with_pointers(me.worker));
        ucp_worker_destroy(sibling);
    }
}

static uint64_t hear_rts(int fd)
{
    tcp_frame_t frame = {0};
    ucp_tag_rts_t header;
    while (frame.id != UCP_RECORD_TAG_RTS) {
        CHECK_EQ(recv(fd, &frame, sizeof(frame), MSG_WAITALL), sizeof(frame));
        CHECK(frame.header_length <= sizeof(header) && !frame.body_length);
        CHECK_EQ(recv(fd, &header, frame.header_length, MSG_WAITALL), frame.header_length);
    }
    return header.rts.transfer;
}

TEST(strangers, a_peer_over_tcp_may_not_have_a_send_written_to_shared_memory, STAGED, .logs = true)
{
    server_t server;
    open_server(&server);
    int fd = me.rank == 1 ? link_as(address_of(1)->identity.worker, server.port) : -1;
    BARRIER();
    if (me.rank == 0) {
        use_as_peer(new_endpoint(1));
        CHECK_STATUS(finish(post_send(buffer_filled(LARGE, 1), LARGE, 1)), UCS_ERR_IO_ERROR);
        CHECK_LOGGED("a CTS that does not fit");
    } else {
        const size_t length = offsetof(ucp_cts_t, key.bytes);
        struct UCS_WIRE {
            tcp_frame_t frame;
            ucp_cts_t cts;
        } record = {{UCP_RECORD_CTS, length, 0},
                    {hear_rts(fd), .reply_to = 1, .length = LARGE,
                     .plan = {.tier = UCP_TIER_STAGED, .receiver = UCP_MOVE_HOST_BUFFER}}};
        CHECK(send(fd, &record, sizeof(record.frame) + length, MSG_NOSIGNAL) > 0);
        await_hang_up(fd);
    }
    stop_server(&server);
}

static ucp_conn_request_h unanswered[UCT_PENDING_REQUESTS_MAX];
static int unanswered_count;

static void leave_unanswered(ucp_conn_request_h request, void *unused)
{
    CHECK(unanswered_count < UCT_PENDING_REQUESTS_MAX);
    unanswered[unanswered_count++] = request;
}

static void call_and_expect(uint16_t port, int times, uct_handshake_kind_t expected)
{
    enum {
        AT_ONCE = 64
    };
    uct_handshake_msg_t call = greeting_of_kind(UCT_HANDSHAKE_CONN_REQUEST);
    for (int fds[AT_ONCE]; times > 0; times -= AT_ONCE) {
        for (int i = 0; i < AT_ONCE; i++) {
            fds[i] = say_to_port(port, &call, sizeof(call));
        }
        for (int i = 0; i < AT_ONCE; i++) {
            CHECK_EQ(hear_reply(fds[i]).kind, expected);
            /* A reset frees the port at once. */
            setsockopt(fds[i], SOL_SOCKET, SO_LINGER, &(struct linger){1, 0},
                       sizeof(struct linger));
            close(fds[i]);
        }
    }
}

static void call_in_vain(uint16_t port, int times)
{
    call_and_expect(port, times, UCT_HANDSHAKE_REFUSED);
}

TEST(strangers, past_the_limit_of_unanswered_requests_a_client_is_told_at_no_cost, STAGED,
     .logs = true)
{
    set_limit(RLIMIT_NOFILE, UCT_PENDING_REQUESTS_MAX + 256);
    start_worker();
    server_t server = {0};
    if (me.rank == 0) {
        CHECK_OK(
            listen_with(&server, 0,
                        (ucp_listener_params_t){.field_mask = UCP_LISTENER_PARAM_FIELD_CONN_HANDLER,
                                                .conn_handler.cb = leave_unanswered}));
    }
    BROADCAST(0, server.port);
    if (me.rank == 1) {
        call_and_expect(server.port, UCT_PENDING_REQUESTS_MAX, UCT_HANDSHAKE_PENDING);
        CHECK_STATUS(failure_of(dial(server.port, 0)), UCS_ERR_EXCEEDS_LIMIT);
        CHECK_LOGGED("too many connection requests");
    }
    DOZE_UNTIL(me.rank == 1 || unanswered_count == UCT_PENDING_REQUESTS_MAX);
    DOZING_BARRIER();
    CHECK_EQ(cost_of(call_in_vain, server.port, 128), 0);

    if (me.rank == 0) {
        CHECK_EQ(occurrences(log_text(), "16384 connection requests"), 1);
        while (unanswered_count) {
            CHECK_OK(ucp_listener_reject(server.listener, unanswered[--unanswered_count]));
        }
    }
    DOZING_BARRIER();
    DOZE_UNTIL(me.rank == 1 || unanswered_count > 0);
    use_as_peer(me.rank == 0 ? accept_request(unanswered[0]) : dial(server.port, 0));
    ROUND_TRIP(SMALL);
    stop_server(&server);
}

static void run_rank_1_on_ucx(void)
{
#ifdef __SANITIZE_ADDRESS__
    skip("UCX is not built for AddressSanitizer");
#endif
    const char *prefix = getenv("TEST_UCX_PREFIX");
    if (!prefix || !*prefix) {
        skip("WEFT_UCX_PREFIX names no UCX");
    }
    if (me.rank == 1) {
        char libraries[PATH_MAX];
        snprintf(libraries, sizeof(libraries), "%s/lib", prefix);
        setenv("LD_LIBRARY_PATH", libraries, 1);
        restart_under("env UCX_TLS=tcp UCX_SOCKADDR_TLS_PRIORITY=tcp UCX_MODULES=^cuda,ib,rdmacm");
    }
    CHECK_EQ(on_weft(), me.rank != 1);
    start_worker();
}

TEST(strangers, a_client_on_ucx_is_turned_away_and_the_listener_lives, STAGED, .ranks = 3,
     .logs = true, .env = NOTICES)
{
    run_rank_1_on_ucx();
    server_t server;
    start_server(&server);
    if (me.rank == 1) {
        CHECK(is_connection_error(failure_of(dial(server.port, 0))));
    }
    DOZING_BARRIER();
    if (me.rank == 0) {
        CHECK_LOGGED("a peer that runs UCX cannot connect");
        CHECK_EQ(server.requests, 0);
    }
    DOZING_BARRIER();
    if (me.rank == 0) {
        me.ep = accept_request(await_request(&server));
        RECEIVE(SMALL, 1);
    } else if (me.rank == 2) {
        me.ep = dial(server.port, 0);
        SEND(SMALL, 1);
    }
    stop_server(&server);
}

TEST(strangers, a_listener_on_ucx_and_its_address_get_a_clear_error, STAGED, .logs = true,
     .env = "WEFT_CONNECT_TIMEOUT=1s")
{
    run_rank_1_on_ucx();
    server_t server = {0};
    if (me.rank == 1) {
        CHECK_OK(listen_on(&server, 0));
    }
    BROADCAST(1, server.port);
    if (me.rank == 0) {
        ucp_ep_params_t params = endpoint_params(address_of(1));
        ucp_ep_h ep;
        CHECK_STATUS(ucp_ep_create(me.worker, &params, &ep), UCS_ERR_INVALID_ADDR);
        CHECK_LOGGED("UCX");
        CHECK(is_connection_error(failure_of(dial(server.port, 0))));
        CHECK_LOGGED("UCX");
    }
    DOZING_BARRIER();
    CHECK_EQ(server.requests, 0);
    stop_server(&server);
}
