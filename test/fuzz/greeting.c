/* The first bytes on a socket, in each of the places where Weft reads them. The input is a list of
 * steps on a few connections, so that greetings can cross, repeat and arrive in parts. */
#include "harness/sandbox.h"
#include "harness/victim.h"

#include "ucs/sys/fd.h"
#include "ucs/sys/shmem.h"
#include "ucs/sys/socket.h"
#include "uct/sm/sm.h"
#include "uct/wireup/conn_request.h"
#include "uct/wireup/state.h"

#include <netinet/in.h>
#include <netinet/tcp.h>
#include <unistd.h>

enum {
    LINES = 4,
    STEPS_MAX = 48,
};

/* A step's first byte is one of these and, in its top bits, a line. */
typedef enum {
    KNOCK_SM,       /* we connect to the worker's Unix socket */
    KNOCK_LISTENER, /* ... or to its listener's port */
    TAKE_DIAL,      /* the worker dials us */
    TAKE_CALL,      /* ... or calls us as a listener */
    SAY,            /* which descriptors, length, bytes */
    PROVE,          /* the same, but the bytes get the proof that is due on this line */
    ANSWER,         /* length, and bytes to be sealed as the address in a listener's answer */
    HANG_UP,
    WAIT,
    STEP_COUNT
} step_t;

static int lines[LINES];
static uct_transcript_t transcripts[LINES];
static int descriptors[4]; /* a bell, a segment, and two that are neither */
static ucp_listener_h listener;
static unsigned requests;

/* Our own listening sockets. */
static struct {
    uct_route_t route;
    int fd;
} sm_door, port;

static void requested(ucp_conn_request_h request, void *unused)
{
    ucp_ep_params_t params = {.field_mask = UCP_EP_PARAM_FIELD_CONN_REQUEST,
                              .conn_request = request};
    ucp_ep_h ep;
    if (requests++ % 3 == 2)
        ucp_listener_reject(listener, request);
    else
        ucp_ep_create(victim.worker, &params, &ep);
}

static uct_route_t loopback(void)
{
    uct_route_t route = {.length = sizeof(struct sockaddr_in)};
    *(struct sockaddr_in *)&route.remote =
        (struct sockaddr_in){AF_INET, .sin_addr.s_addr = htonl(INADDR_LOOPBACK)};
    return route;
}

static uct_route_t sm_route(uct_identity_t to)
{
    uct_iface_t *iface = victim.worker->uct.ifaces[transport_named("sm")];
    uct_route_t routes[UCT_ROUTES_MAX];
    uct_reason_t why;
    CHECK(iface->ops.lane.routes(iface, &to, NULL, 0, routes, why));
    return routes[0];
}

static int listen_at(uct_route_t *route)
{
    struct sockaddr *address = (struct sockaddr *)&route->remote;
    int fd = ucs_socket_open(address->sa_family);
    CHECK(!bind(fd, address, route->length) && !listen(fd, 4 * STEPS_MAX) &&
          !getsockname(fd, address, &route->length));
    return fd;
}

/* Closing resets the connection, or millions of them would use up the ports. */
static int brisk(int fd)
{
    setsockopt(fd, SOL_SOCKET, SO_LINGER, &(struct linger){true, 0}, sizeof(struct linger));
    ucs_socket_set(fd, IPPROTO_TCP, TCP_NODELAY, 1);
    return fd;
}

static int knock(uct_route_t route)
{
    sandbox_allow(&route.remote, route.length);
    return brisk(uct_route_connect(&route));
}

static int take_connection(int door, const uct_route_t *route, const ucp_ep_params_t *params)
{
    ucp_ep_h ep;
    sandbox_allow(&route->remote, route->length);
    ucp_ep_create(victim.worker, params, &ep);
    return brisk(ucs_fd_track(accept4(door, NULL, NULL, SOCK_NONBLOCK)));
}

static size_t pack_peer_address(uct_address_t *address)
{
    size_t length = uct_address_pack(&victim.worker->uct, false, address);
    uct_preamble_t own = address->preamble;
    address->identity = victim_peer();
    uct_preamble_write(&address->preamble, own.magic, length);
    return length;
}

static int open_line(step_t step)
{
    char address[UCT_ADDRESS_MAX];
    ucp_listener_attr_t attr = {.field_mask = UCP_LISTENER_ATTR_FIELD_SOCKADDR};
    ucp_ep_params_t params = {.field_mask = UCP_EP_PARAM_FIELD_ERR_HANDLING_MODE,
                              .err_mode = UCP_ERR_HANDLING_MODE_PEER,
                              .address = (ucp_address_t *)address,
                              .flags = UCP_EP_PARAMS_FLAGS_CLIENT_SERVER,
                              .sockaddr = {(void *)&port.route.remote, port.route.length}};
    switch (step) {
    case KNOCK_SM:
        return knock(sm_route(victim.worker->uct.identity));
    case KNOCK_LISTENER:
        ucp_listener_query(listener, &attr);
        return knock((uct_route_t){.remote = attr.sockaddr, .length = port.route.length});
    case TAKE_DIAL:
        pack_peer_address((uct_address_t *)address);
        params.field_mask |= UCP_EP_PARAM_FIELD_REMOTE_ADDRESS;
        return take_connection(sm_door.fd, &sm_door.route, &params);
    default:
        params.field_mask |= UCP_EP_PARAM_FIELD_FLAGS | UCP_EP_PARAM_FIELD_SOCK_ADDR;
        return take_connection(port.fd, &port.route, &params);
    }
}

/* The low two bits of `which` count the descriptors, and each further two choose one. */
static void say(int line, uint8_t which, input_t bytes)
{
    union {
        struct cmsghdr header;
        char space[CMSG_SPACE(3 * sizeof(int))];
    } control = {.space = {0}};
    size_t count = which & 3;
    control.header.cmsg_len = CMSG_LEN(count * sizeof(int));
    control.header.cmsg_level = SOL_SOCKET;
    control.header.cmsg_type = SCM_RIGHTS;
    for (size_t i = 0; i < count; i++)
        memcpy(control.space + CMSG_LEN(i * sizeof(int)), &descriptors[which >> (2 + 2 * i) & 3],
               sizeof(int));
    struct msghdr message = {.msg_iov = &(struct iovec){(void *)bytes.bytes, bytes.length},
                             .msg_iovlen = 1,
                             .msg_control = &control,
                             .msg_controllen = count ? CMSG_SPACE(count * sizeof(int)) : 0};
    sendmsg(line, &message, MSG_NOSIGNAL);
}

/* Our address has the worker's own secret, so one serves whichever side dials. */
static uct_transcript_t begin_transcript(step_t opening)
{
    const struct sockaddr_storage *door = opening == KNOCK_LISTENER ? NULL : &sm_door.route.remote;
    return uct_transcript_begin(victim.worker->uct.wireup->secret, uct_proof_place(door));
}

/* No mutation would find a proof, and without one nothing past the hello is reached. */
static void prove(int line, uct_transcript_t *transcript, uint8_t which, input_t bytes)
{
    struct UCS_WIRE {
        uct_handshake_msg_t greeting;
        uint8_t terms[UINT8_MAX];
    } said = {0};
    if (recv(line, &said, sizeof(said.greeting), MSG_DONTWAIT) > 0 &&
        said.greeting.params_length <= UCT_PARAMS_MAX)
        uct_transcript_add(transcript, &said.greeting, said.terms);
    ucs_copy(&said, bytes.bytes, bytes.length);
    if (said.greeting.params_length <= UCT_PARAMS_MAX)
        said.greeting.proof = uct_transcript_add(transcript, &said.greeting, said.terms);
    say(line, which, (input_t){(const uint8_t *)&said, bytes.length});
}

static void answer(int line, input_t bytes)
{
    uct_conn_request_t call = {0};
    uct_address_t *address = (uct_address_t *)call.answer.address;
    size_t length = ucs_max(pack_peer_address(address), bytes.length);
    uct_preamble_t own = address->preamble;
    garble(address, length, &bytes);
    uct_preamble_write(&address->preamble, own.magic, length);
    say(line, 0, (input_t){(const uint8_t *)&call.answer, sizeof(call.answer)});
}

static void play(input_t *input)
{
    uint8_t first = take(input, 1);
    step_t step = (first & 63) % STEP_COUNT;
    int *line = &lines[first >> 6];
    if (step == SAY) {
        uint8_t which = take(input, 1);
        say(*line, which, take_bytes(input, take(input, 1)));
    } else if (step == PROVE) {
        uint8_t which = take(input, 1);
        prove(*line, &transcripts[first >> 6], which, take_bytes(input, take(input, 1)));
    } else if (step == ANSWER) {
        answer(*line, take_bytes(input, take(input, 1)));
    } else if (step == WAIT) {
        pump_timers();
    } else {
        ucs_fd_close(line);
        *line = step == HANG_UP ? -1 : open_line(step);
        transcripts[first >> 6] = begin_transcript(step);
    }
    victim_progress();
}

void target_init(void)
{
    victim_init("sm,tcp");
    descriptors[0] = ucs_shmem_create("bell", sizeof(sm_bell_t));
    descriptors[1] = ucs_shmem_create("rings", sizeof(sm_segment_t));
    descriptors[2] = ucs_shmem_create("tiny", 1);
    descriptors[3] = ucs_socket_open(AF_UNIX);
    victim_start();
    sm_door.route = sm_route(victim_peer());
    sm_door.fd = listen_at(&sm_door.route);
    port.route = loopback();
    port.fd = listen_at(&port.route);
    victim_stop();
}

static void seed_greeting(unsigned line, uct_handshake_kind_t kind, const char *transport)
{
    /* The library writes it, to a socket pair. */
    int pair[2];
    uct_exchange_t talk;
    uct_handshake_msg_t greeting = {
        .kind = kind, .transport = transport_named(transport), .serial = line + 1};
    if (kind == UCT_HANDSHAKE_HELLO)
        greeting.hello = (uct_hello_t){victim.worker->uct.identity.worker, line};
    CHECK(socketpair(AF_UNIX, SOCK_STREAM, 0, pair) == 0);
    uct_exchange_init(&talk, pair[0]);
    CHECK(!uct_handshake_send(&(uct_worker_t){.identity = victim_peer()}, &talk, greeting));
    CHECK(read(pair[1], &greeting, sizeof(greeting)) == sizeof(greeting));
    close(pair[0]);
    close(pair[1]);

    const uint8_t bell_and_segment = 2 | 0 << 2 | 1 << 4;
    bool offers = !strcmp(transport, "sm") &&
                  (kind == UCT_HANDSHAKE_REQUEST || kind == UCT_HANDSHAKE_WELCOME);
    seed_bytes((uint8_t[]){PROVE | line << 6, offers ? bell_and_segment : 0, sizeof(greeting)}, 3);
    seed_bytes(&greeting, sizeof(greeting));
}

static void seed_dial(step_t opening, unsigned line, const char *transport)
{
    seed_number(opening | line << 6, 1);
    seed_greeting(line, UCT_HANDSHAKE_HELLO, transport);
    seed_greeting(line, UCT_HANDSHAKE_REQUEST, transport);
}

void target_seeds(void)
{
    sandbox_reset();
    victim_start();
    seed_dial(KNOCK_SM, 0, "sm");
    seed_dial(KNOCK_SM, 1, "sm");
    seed_end();
    seed_number(TAKE_DIAL, 1);
    seed_greeting(0, UCT_HANDSHAKE_CHALLENGE, "sm");
    seed_greeting(0, UCT_HANDSHAKE_WELCOME, "sm");
    seed_end();
    seed_number(TAKE_DIAL, 1);
    seed_greeting(0, UCT_HANDSHAKE_CHALLENGE, "sm");
    seed_dial(KNOCK_SM, 1, "sm");
    seed_bytes((uint8_t[]){HANG_UP, WAIT, WAIT}, 3);
    seed_end();
    seed_number(KNOCK_LISTENER, 1);
    seed_greeting(0, UCT_HANDSHAKE_CONN_REQUEST, "tcp");
    seed_dial(KNOCK_LISTENER, 1, "tcp");
    seed_bytes((uint8_t[]){SAY, 0, 1, 0}, 4);
    seed_end();
    seed_number(TAKE_CALL, 1);
    seed_greeting(0, UCT_HANDSHAKE_PENDING, "tcp");
    seed_bytes((uint8_t[]){ANSWER, 64}, 2);
    seed_bytes((uint8_t[64]){0}, 64);
    seed_dial(KNOCK_SM, 1, "sm");
    seed_end();
    victim_stop();
}

static void turn_away(int door)
{
    for (int fd; (fd = accept(door, NULL, NULL)) >= 0;)
        close(brisk(fd));
}

void target_run(input_t *input)
{
    uct_route_t any_port = loopback();
    ucp_listener_params_t params = {.field_mask = UCP_LISTENER_PARAM_FIELD_SOCK_ADDR |
                                                  UCP_LISTENER_PARAM_FIELD_CONN_HANDLER,
                                    .sockaddr = {(void *)&any_port.remote, any_port.length},
                                    .conn_handler.cb = requested};
    requests = 0;
    memset(lines, -1, sizeof(lines));
    victim_start();
    CHECK(ucp_listener_create(victim.worker, &params, &listener) == UCS_OK);
    for (unsigned count = 0; input->length && count < STEPS_MAX; count++)
        play(input);

    for (unsigned i = 0; i < LINES; i++)
        ucs_fd_close(&lines[i]);
    turn_away(sm_door.fd);
    turn_away(port.fd);
    victim_progress();
    victim_stop();
}
