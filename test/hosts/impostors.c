/* Something else where a peer is expected, which has at best recorded some greetings. */
#include "greetings.h"

#include <arpa/inet.h>

enum {
    PORT = 7000
};

static int listen_at(const struct sockaddr_storage *address, socklen_t length)
{
    int fd = socket(address->ss_family, SOCK_STREAM | SOCK_CLOEXEC, 0);
    setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &(int){1}, sizeof(int));
    CHECK_EQ(bind(fd, (const void *)address, length), 0);
    CHECK_EQ(listen(fd, 8), 0);
    return fd;
}

static int connect_to(const struct sockaddr_storage *address, socklen_t length)
{
    int fd = socket(address->ss_family, SOCK_STREAM | SOCK_CLOEXEC, 0);
    CHECK_EQ(connect(fd, (const void *)address, length), 0);
    return fd;
}

static socklen_t port_at(const char *ip, struct sockaddr_storage *address)
{
    *address = (struct sockaddr_storage){0};
    *(struct sockaddr_in *)address =
        (struct sockaddr_in){AF_INET, .sin_port = htons(PORT), .sin_addr = {inet_addr(ip)}};
    return sizeof(struct sockaddr_in);
}

/* Takes one message. It must bring no descriptor, no part of rank 0's secret, and nothing of who
 * the dialler is. Returns false at the end. */
static bool hear_nothing_of_use(int fd, uct_handshake_msg_t *greeting)
{
    char bytes[KIB] = {0}, control[256];
    struct msghdr message = {.msg_iov = &(struct iovec){bytes, sizeof(bytes)},
                             .msg_iovlen = 1,
                             .msg_control = control,
                             .msg_controllen = sizeof(control)};
    ssize_t length = recvmsg(fd, &message, 0);
    if (length <= 0) {
        return false;
    }
    const uint64_t words[] = {address_of(0)->secret.low, address_of(0)->secret.high,
                              address_of(1)->identity.worker, address_of(1)->identity.process};
    for (size_t i = 0; i < COUNT_OF(words); i++) {
        CHECK(!memmem(bytes, length, &words[i], sizeof(words[i])));
    }
    CHECK_EQ(message.msg_controllen, 0);
    memcpy(greeting, bytes, sizeof(*greeting));
    return true;
}

typedef enum {
    ECHO,
    ECHO_AS_CHALLENGE,
    RECORDED_CHALLENGE,
    BARE_WELCOME,
    TRICKS
} trick_t;

static uct_handshake_msg_t answer_with(trick_t trick, uct_handshake_msg_t hello,
                                       uct_handshake_msg_t recorded)
{
    uct_handshake_msg_t answer = trick == RECORDED_CHALLENGE ? recorded : hello;
    if (trick == ECHO_AS_CHALLENGE) {
        answer.kind = UCT_HANDSHAKE_CHALLENGE;
    } else if (trick == BARE_WELCOME) {
        answer.kind = UCT_HANDSHAKE_WELCOME;
        answer.from = address_of(0)->identity;
    }
    return answer;
}

/* Rank 0 ends its worker and takes its place, and rank 1 dials it once for each trick. */
static void check_place_is_not_enough(const struct sockaddr_storage *place, socklen_t length)
{
    int door = -1;
    dialler_t recording = {0};
    if (me.rank == 0) {
        recording = get_challenged(connect_to(place, length), place);
        close(recording.fd);
        stop_worker();
        door = listen_at(place, length);
    }
    IDLE_BARRIER();
    for (trick_t trick = 0; trick < TRICKS; trick++) {
        if (me.rank == 1) {
            CHECK_STATUS(failure_of(new_endpoint(0)), UCS_ERR_UNREACHABLE);
            CHECK_LOGGED("cannot prove that it is the peer");
            continue;
        }
        int caller = accept4(door, NULL, NULL, SOCK_CLOEXEC);
        uct_handshake_msg_t hello;
        CHECK(hear_nothing_of_use(caller, &hello));
        say(caller, answer_with(trick, hello, recording.challenge));
        CHECK(!hear_nothing_of_use(caller, &hello));
        close(caller);
    }
    IDLE_BARRIER();
}

TEST(impostors, one_at_a_peers_unix_socket_gets_no_secret_and_no_memory, STAGED, .logs = true,
     .env = "UCX_TLS=sm")
{
    start_worker();
    struct sockaddr_storage place;
    check_place_is_not_enough(&place, local_door_of(0, &place));
}

TEST(impostors, one_at_a_peers_port_learns_nothing_and_is_not_taken_for_it, STAGED, .logs = true,
     .env = "UCX_TLS=tcp UCX_NET_DEVICES=eth0 UCX_TCP_PORT_RANGE=7000-7000")
{
    build_two_hosts();
    start_worker();
    struct sockaddr_storage place;
    check_place_is_not_enough(&place, port_at("192.0.2.1", &place));
}

/* Rank 2 is a container on rank 1's host, with an address that rank 0 has too. Returns its
 * listening socket there, and -1 to the others. */
static int build_container_at_peers_address(void)
{
    become_host();
    lay_cable("aside", 0, "172.17.0.2/32", 2, "198.51.100.2/24");
    lay_cable("pod", 1, "172.17.0.1/16", 2, "172.17.0.2/16");
    lay_cable("eth0", 0, "192.0.2.1/24", 1, "192.0.2.2/24");
    if (me.rank != 2) {
        return -1;
    }
    setenv("UCX_TLS", "self", 1);
    struct sockaddr_storage place;
    return listen_at(&place, port_at("172.17.0.2", &place));
}

/* The container passes the hello on to rank 0, in the hope of sitting between the two. */
TEST(impostors, one_that_relays_to_the_peers_other_address_is_passed_over, STAGED, .ranks = 3,
     .env = "UCX_TCP_PORT_RANGE=7000-7000")
{
    int door = build_container_at_peers_address();
    if (me.rank == 0) {
        SHELL("ip address add 198.51.100.1/24 dev aside");
    }
    start_worker();

    if (me.rank == 1) {
        lose_packets_to("192.0.2.1", "eth0");
        use_as_peer(new_endpoint(0));
    } else if (me.rank == 2) {
        int caller = accept4(door, NULL, NULL, SOCK_CLOEXEC);
        uct_handshake_msg_t hello;
        CHECK(hear_nothing_of_use(caller, &hello));
        struct sockaddr_storage place;
        int onward = connect_to(&place, port_at("198.51.100.1", &place));
        say(onward, hello);
        uct_handshake_msg_t reply = hear_reply(onward);
        CHECK_EQ(reply.kind, UCT_HANDSHAKE_REFUSED);
        say(caller, reply);
    }
    IDLE_BARRIER();
    if (me.rank == 1) {
        SHELL("ip neighbour delete 192.0.2.1 dev eth0");
        SEND(LARGE, 1);
    } else if (me.rank == 0) {
        RECEIVE(LARGE, 1);
    }
    DOZING_BARRIER();
}

TEST(impostors, one_that_says_nothing_is_passed_over, STAGED, .ranks = 3,
     .env = "UCX_TCP_PORT_RANGE=7000-7000 WEFT_CONNECT_TIMEOUT=1000s")
{
    int door = build_container_at_peers_address();
    start_worker();

    if (me.rank == 0) {
        RECEIVE(SMALL, 1);
    } else if (me.rank == 1) {
        use_as_peer(new_endpoint(0));
        SEND(SMALL, 1);
    } else {
        CHECK(accept4(door, NULL, NULL, SOCK_CLOEXEC) >= 0);
    }
    DOZING_BARRIER();
}

static const uct_identity_t someone = {.worker = 17};

static void check_is_refused(int fd, uct_handshake_msg_t greeting)
{
    say(fd, greeting);
    CHECK_EQ(hear_reply(fd).kind, UCT_HANDSHAKE_REFUSED);
    await_hang_up(fd);
}

/* All say one hello at once, so most lose their slot. */
static void replay(uint16_t port, int unused)
{
    dialler_t recording = get_challenged(call_port(port), NULL);
    uct_handshake_msg_t request = request_of(&recording, TRANSPORT_TCP, someone);
    close(recording.fd);

    int fds[4 * UCT_INCOMING_MAX], times = COUNT_OF(fds);
    uct_handshake_msg_t challenge = {0};
    for (int i = 0; i < times; i++) {
        fds[i] = say_to_port(port, &recording.hello, sizeof(recording.hello));
        challenge = hear_reply(fds[i]);
        CHECK(challenge.nonce != recording.challenge.nonce);
        CHECK_EQ(challenge.from.worker | challenge.from.host | challenge.from.process, 0);
    }
    check_is_refused(fds[--times], challenge);
    check_is_refused(fds[--times], recording.hello);
    check_is_refused(fds[--times], request);
    check_is_refused(call_port(port), request);
    while (times) {
        close(fds[--times]);
    }
}

TEST(impostors, recorded_greetings_are_of_no_use_and_cost_nothing, STAGED)
{
    server_t server;
    open_server(&server);
    CHECK_EQ(cost_of(replay, server.port, 0), 0);
    check_still_serves(&server);
}

/* The magic number, the version and the length of the parameters have their own tests. */
static void alter_each_byte(uint16_t port, int unused)
{
    for (size_t at = offsetof(uct_handshake_msg_t, kind);
         at < offsetof(uct_handshake_msg_t, params_length); at++) {
        dialler_t dialler = get_challenged(call_port(port), NULL);
        uct_handshake_msg_t request = request_of(&dialler, TRANSPORT_TCP, someone);
        ((uint8_t *)&request)[at] ^= 1;
        check_is_refused(dialler.fd, request);
    }
}

TEST(impostors, the_proof_covers_all_that_a_request_states, STAGED)
{
    server_t server;
    open_server(&server);
    CHECK_EQ(cost_of(alter_each_byte, server.port, 0), 0);
    check_still_serves(&server);
}

/* They wait for as long as it takes to challenge them all, which a door allows for seconds. */
static void answer_late(uint16_t port, int count)
{
    dialler_t diallers[count];
    for (int i = 0; i < count; i++) {
        diallers[i] = get_challenged(call_port(port), NULL);
    }
    for (int i = 0; i < count / 2; i++) {
        uct_identity_t identity = {.worker = 1 + (uint64_t)i};
        say(diallers[i].fd, request_of(&diallers[i], TRANSPORT_TCP, identity));
    }
    for (int i = 0; i < count / 2; i++) {
        CHECK_EQ(hear_reply(diallers[i].fd).kind, UCT_HANDSHAKE_WELCOME);
    }
}

TEST(impostors, more_peers_than_slots_may_owe_their_proof_at_once, STAGED)
{
    server_t server;
    open_server(&server);
    cost_of(answer_late, server.port, 3 * UCT_INCOMING_MAX);
    check_still_serves(&server);
}
