/* Links that no endpoint uses are closed, and nothing fails by it. */
#include "cables.h"

#define PARTING STAGED, .weft_only = true

#define OVER_TCP "UCX_TLS=tcp"

/* A worker with an endpoint, of which a rank has many. */
typedef struct {
    ucp_worker_h worker;
    ucp_address_t *address;
    size_t address_length;
    ucp_ep_h ep;
} party_t;

static party_t parties[200];
static size_t party_count;

static party_t *new_party(void)
{
    party_t *party = &parties[party_count++];
    party->worker = new_worker();
    CHECK_OK(ucp_worker_get_address(party->worker, &party->address, &party->address_length));
    return party;
}

static void end_parties(void)
{
    for (party_t *party = parties; party < parties + party_count; party++) {
        ucp_worker_release_address(party->worker, party->address);
        ucp_worker_destroy(party->worker);
    }
}

static void run_all(void)
{
    unsigned events = ucp_worker_progress(me.worker);
    for (size_t i = 0; i < party_count; i++) {
        events += ucp_worker_progress(parties[i].worker);
    }
    if (!events) {
        usleep(2000);
    }
}

#define RUN_UNTIL(condition)                                                                       \
    do {                                                                                           \
        HERE();                                                                                    \
        while (!(condition)) {                                                                     \
            run_all();                                                                             \
        }                                                                                          \
    } while (0)

static void complete(void *operation)
{
    RUN_UNTIL(!is_pending(operation));
    AWAIT(operation);
}

static void meet(void)
{
    unsigned next = ++stage->ranks[me.rank].barriers;
    RUN_UNTIL(stage->ranks[1 - me.rank].barriers >= next);
}

static void open_to(party_t *party, const void *address)
{
    ucp_ep_params_t params = endpoint_params(address);
    CHECK_OK(ucp_ep_create(party->worker, &params, &party->ep));
}

static void call(party_t *party, uint16_t port)
{
    ip_address_t address = host_address(port);
    ucp_ep_params_t params = endpoint_params(NULL);
    params.field_mask |= UCP_EP_PARAM_FIELD_SOCK_ADDR | UCP_EP_PARAM_FIELD_FLAGS;
    params.flags = UCP_EP_PARAMS_FLAGS_CLIENT_SERVER;
    params.sockaddr = (ucs_sock_addr_t){&address.any, address_length(&address)};
    CHECK_OK(ucp_ep_create(party->worker, &params, &party->ep));
}

/* A server and its clients. */

static void serve(server_t *server, ucp_ep_h *ep)
{
    char address[ADDRESS_SLOT];
    if (server->port) {
        RUN_UNTIL(server->requests);
        *ep = accept_request(await_request(server));
    }
    complete(post_recv(address, sizeof(address), 1));
    if (!server->port) {
        ucp_ep_params_t params = endpoint_params(address);
        CHECK_OK(ucp_ep_create(me.worker, &params, ep));
    }
    complete(ucp_tag_send_nbx(*ep, NULL, 0, 2, PLAIN));
}

static void visit(const server_t *server, party_t *client)
{
    server->port ? call(client, server->port) : open_to(client, stage->ranks[0].address);
    complete(ucp_tag_send_nbx(client->ep, client->address, client->address_length, 1, PLAIN));
    complete(ucp_tag_recv_nbx(client->worker, NULL, 0, 2, EXACT_TAG, PLAIN));
}

/* The first client keeps its endpoint, and so its link. */
static void check_descriptors_come_back(bool by_listener)
{
    ucp_ep_h eps[COUNT_OF(parties)];
    server_t server = {0};
    set_limit(RLIMIT_NOFILE, 4096);
    start_worker();
    if (by_listener) {
        start_server(&server);
    }
    int unconnected = open_descriptors();
    IDLE_BARRIER();
    for (size_t i = 0; i < COUNT_OF(eps); i++) {
        me.rank == 0 ? serve(&server, &eps[i]) : visit(&server, new_party());
    }
    meet();
    CHECK(open_descriptors() >= unconnected + (int)COUNT_OF(eps));
    for (size_t i = 1; i < COUNT_OF(eps); i++) {
        forget(ucp_ep_close_nbx(me.rank == 0 ? eps[i] : parties[i].ep, PLAIN));
    }
    RUN_UNTIL(me.rank != 0 || open_descriptors() == unconnected + 1);
    meet();
    complete(me.rank == 0 ? post_recv(NULL, 0, 3)
                          : ucp_tag_send_nbx(parties->ep, NULL, 0, 3, PLAIN));
    stop_server(&server);
    end_parties();
}

TEST(parting, a_servers_descriptors_come_back_on_sm, PARTING)
{
    check_descriptors_come_back(false);
}

TEST(parting, a_servers_descriptors_come_back_on_tcp, PARTING, .env = OVER_TCP)
{
    check_descriptors_come_back(false);
}

TEST(parting, a_listeners_descriptors_come_back_on_sm, PARTING)
{
    check_descriptors_come_back(true);
}

TEST(parting, a_listeners_descriptors_come_back_on_tcp, PARTING, .env = OVER_TCP)
{
    check_descriptors_come_back(true);
}

/* Endpoints that are made while two workers part. One rank has them all, and they have no threads,
 * so it decides each step. */

enum {
    TURNS_MAX = 4, /* to ask, to agree, to close, and to see it closed */
    LINGER_US = 450000,
    PORT = 5000,
};

typedef struct {
    party_t *sides[2];
    bool both_ask;  /* else the first does */
    unsigned turns; /* of parting, before the new endpoint is made */
    unsigned maker; /* the side that makes it */
    uint16_t port;  /* of the other side's listener, or zero */
} pair_t;

static pair_t pairs[2 * 2 * (TURNS_MAX + 1)];

#define for_each_pair(pair) for (pair_t *pair = pairs; pair < pairs + COUNT_OF(pairs); pair++)

static void take_client(ucp_conn_request_h request, void *server)
{
    party_t *party = server;
    ucp_ep_params_t params = endpoint_params(NULL);
    params.field_mask |= UCP_EP_PARAM_FIELD_CONN_REQUEST;
    params.conn_request = request;
    CHECK_OK(ucp_ep_create(party->worker, &params, &party->ep));
}

static void open_listener(pair_t *pair)
{
    party_t *server = pair->sides[!pair->maker];
    ip_address_t address = host_address(pair->port = PORT + (pair - pairs));
    ucp_listener_params_t params = {.field_mask = UCP_LISTENER_PARAM_FIELD_SOCK_ADDR |
                                                  UCP_LISTENER_PARAM_FIELD_CONN_HANDLER,
                                    .sockaddr = {&address.any, address_length(&address)},
                                    .conn_handler = {take_client, server}};
    ucp_listener_h listener;
    CHECK_OK(ucp_listener_create(server->worker, &params, &listener));
}

static void take_turn(const party_t *party)
{
    usleep(2000); /* for the service thread */
    while (ucp_worker_progress(party->worker)) {
    }
}

/* The maker writes, and begins a send that stays pending, before the other has its endpoint. */
static void converse(pair_t *pair)
{
    party_t *maker = pair->sides[pair->maker], *other = pair->sides[!pair->maker];
    static uint64_t last_word;
    uint64_t word = ++last_word, heard[2] = {0};
    size_t length;
    pair->port ? call(maker, pair->port) : open_to(maker, other->address);
    void *write = ucp_stream_send_nbx(maker->ep, &word, sizeof(word), PLAIN);
    void *send = ucp_tag_send_sync_nbx(maker->ep, NULL, 0, 1, PLAIN);
    take_turn(other);
    take_turn(maker);
    if (!pair->port) {
        open_to(other, maker->address);
    }
    RUN_UNTIL(other->ep);
    complete(write);
    complete(ucp_tag_recv_nbx(other->worker, NULL, 0, 1, EXACT_TAG, PLAIN));
    complete(send);
    complete(ucp_stream_recv_nbx(other->ep, &heard[0], sizeof(word), &length, PLAIN));
    complete(ucp_stream_send_nbx(other->ep, &word, sizeof(word), PLAIN));
    complete(ucp_stream_recv_nbx(maker->ep, &heard[1], sizeof(word), &length, PLAIN));
    CHECK(heard[0] == word && heard[1] == word);
}

static void close_side(party_t *party)
{
    if (party->ep) {
        complete(ucp_ep_close_nbx(party->ep, WITH_FLAGS(UCP_EP_CLOSE_FLAG_FORCE)));
    }
    party->ep = NULL;
}

static void close_pairs(void)
{
    for (size_t i = 0; i < party_count; i++) {
        close_side(&parties[i]);
    }
}

/* A side that is to stay quiet closes early, and is told to keep the link. */
static void begin_parting(void)
{
    for_each_pair (pair) {
        if (!pair->both_ask) {
            close_side(pair->sides[1]);
        }
    }
    double told = now() + LINGER_US / 1e6;
    RUN_UNTIL(now() > told);
    close_pairs();
    usleep(LINGER_US);
}

/* Later pairs are left out of run_all(), so that they stand still until their own turns. */
static void interrupt_parting(pair_t *pair)
{
    party_count = pair->sides[1] + 1 - parties;
    for (unsigned turn = 0; turn < pair->turns; turn++) {
        take_turn(pair->sides[turn % 2]);
    }
    converse(pair);
}

static void check_every_step(bool by_listener)
{
    set_limit(RLIMIT_NOFILE, 4096);
    leave_network();
    if (by_listener) { /* clients can reach no other port */
        SHELL_OR_SKIP(
            NO_NFTABLES,
            "nft 'table inet firewall { chain in { type filter hook input priority 0; tcp "
            "flags & (syn | ack) == syn tcp dport != %d-%zu reject with tcp reset; }; }'",
            PORT, PORT + COUNT_OF(pairs));
    }
    start_worker();
    for_each_pair (pair) {
        size_t number = pair - pairs;
        *pair = (pair_t){.both_ask = number & 1, .maker = number / 2 & 1, .turns = number / 4};
        pair->sides[0] = new_party();
        pair->sides[1] = new_party();
        if (by_listener) {
            open_listener(pair);
        }
    }
    int unconnected = open_descriptors();
    for_each_pair (pair)
        converse(pair);
    begin_parting();
    for_each_pair (pair)
        interrupt_parting(pair);
    close_pairs();
    RUN_UNTIL(open_descriptors() == unconnected);
    for_each_pair (pair)
        converse(pair);
    end_parties();
}

#define STEPWISE .on = ON_DEFAULTS, .given = GIVEN_NOTHING, .ranks = 1, .weft_only = true

TEST(parting, streams_pair_up_whenever_their_endpoints_are_made_on_sm, STEPWISE,
     .env = NO_BACKGROUND)
{
    check_every_step(false);
}

TEST(parting, streams_pair_up_whenever_their_endpoints_are_made_on_tcp, STEPWISE,
     .env = NO_BACKGROUND " " OVER_TCP)
{
    check_every_step(false);
}

TEST(parting, a_client_may_call_at_any_step_on_sm, STEPWISE, .env = NO_BACKGROUND)
{
    check_every_step(true);
}

TEST(parting, a_client_may_call_at_any_step_on_tcp, STEPWISE, .env = NO_BACKGROUND " " OVER_TCP)
{
    check_every_step(true);
}

TEST(parting, an_unused_endpoint_costs_no_descriptor_afterwards_either, STEPWISE)
{
    start_worker();
    pair_t pair = {.sides = {&parties[0], &parties[1]}};
    new_party();
    new_party();
    int unconnected = open_descriptors();
    converse(&pair);
    close_pairs();
    RUN_UNTIL(open_descriptors() == unconnected);
    open_to(&parties[0], parties[1].address);
    take_turn(&parties[0]);
    CHECK_EQ(open_descriptors(), unconnected);
    end_parties();
}

TEST(parting, streams_still_pair_up_after_an_attempt_that_failed, STEPWISE, .logs = true,
     .handles_errors = true)
{
    log_through_stderr();
    start_worker();
    pair_t pair = {.sides = {&parties[0], &parties[1]}};
    new_party();
    new_party();
    int unconnected = open_descriptors();
    converse(&pair);
    close_side(&parties[0]);
    close_side(&parties[1]);
    RUN_UNTIL(open_descriptors() == unconnected);

    set_limit(RLIMIT_NOFILE, 3);
    open_to(&parties[0], parties[1].address);
    void *send = ucp_tag_send_nbx(parties[0].ep, NULL, 0, 1, PLAIN);
    RUN_UNTIL(!is_pending(send));
    set_limit(RLIMIT_NOFILE, 1024);
    CHECK(finish(send) != UCS_OK);
    close_side(&parties[0]);

    converse(&pair);
    end_parties();
}

TEST(parting, a_link_that_comes_up_after_its_endpoint_has_closed_is_closed_too, STAGED, .ranks = 1,
     .weft_only = true, .env = NO_BACKGROUND " " OVER_TCP)
{
    start_worker();
    party_t *caller = new_party(), *callee = new_party();
    int unconnected = open_descriptors();
    open_to(caller, callee->address);
    close_side(caller);
    RUN_UNTIL(open_descriptors() == unconnected + 2);
    RUN_UNTIL(open_descriptors() == unconnected);
    end_parties();
}

static ucs_status_t note_reply_endpoint(void *noted, const void *header, size_t header_length,
                                        void *data, size_t length, const ucp_am_recv_param_t *param)
{
    *(ucp_ep_h *)noted = param->reply_ep;
    return UCS_OK;
}

/* Rank 0 has agreed to part, so the end of the link is what it expects. */
TEST(parting, a_peer_that_asks_and_then_calls_and_dies_is_reported, .on = ON_DEFAULTS,
     .given = GIVEN_WORKER, .weft_only = true, .env = NO_BACKGROUND)
{
    ucp_ep_h reply = NULL;
    set_am_handler(1, note_reply_endpoint, &reply, 0);
    if (me.rank == 1) {
        use_as_peer(new_endpoint(0));
        SEND(SMALL, 1);
        close_all();
        usleep(LINGER_US);
        progress_a_while();
    } else {
        RECEIVE(SMALL, 1);
    }
    IDLE_BARRIER();
    if (me.rank == 0) {
        progress_a_while();
    }
    IDLE_BARRIER();
    if (me.rank == 1) {
        AWAIT(ucp_am_send_nbx(new_endpoint(0), 1, NULL, 0, NULL, 0,
                              WITH_FLAGS(UCP_AM_SEND_FLAG_REPLY)));
        die();
    }
    DOZE_UNTIL(is_gone(1) && reply);
    CHECK(is_connection_error(finish(ucp_tag_send_sync_nbx(reply, NULL, 0, 2, PLAIN))));
}
