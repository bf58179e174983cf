#include "greetings.h"

#include <inttypes.h>
#include <sys/un.h>

const uct_address_t *address_of(int rank)
{
    return (const uct_address_t *)stage->ranks[rank].address;
}

socklen_t local_door_of(int rank, struct sockaddr_storage *address)
{
    *address = (struct sockaddr_storage){.ss_family = AF_UNIX};
    struct sockaddr_un *door = (struct sockaddr_un *)address;
    return offsetof(struct sockaddr_un, sun_path) + 1 +
           snprintf(door->sun_path + 1, sizeof(door->sun_path) - 1, "weft-%016" PRIx64,
                    address_of(rank)->identity.worker);
}

uct_handshake_msg_t greeting_of_kind(uct_handshake_kind_t kind)
{
    uct_handshake_msg_t greeting = {.version = UCT_WIRE_VERSION, .kind = kind, .from.worker = 17};
    memcpy(greeting.magic, "\x89Weft\r\n\x1a", sizeof(greeting.magic));
    return greeting;
}

void say(int fd, uct_handshake_msg_t greeting)
{
    CHECK_EQ(send(fd, &greeting, sizeof(greeting), MSG_NOSIGNAL), sizeof(greeting));
}

int say_to_port(uint16_t port, const void *bytes, size_t length)
{
    int fd = call_port(port);
    CHECK_EQ(send(fd, bytes, length, MSG_NOSIGNAL), length);
    return fd;
}

uct_handshake_msg_t hear_reply(int fd)
{
    uct_handshake_msg_t reply;
    CHECK_EQ(recv(fd, &reply, sizeof(reply), MSG_WAITALL), sizeof(reply));
    char params[UINT8_MAX];
    if (reply.params_length) {
        CHECK_EQ(recv(fd, params, reply.params_length, MSG_WAITALL), reply.params_length);
    }
    return reply;
}

void await_hang_up(int fd)
{
    PROGRESS_UNTIL(was_hung_up_on(fd));
    close(fd);
}

dialler_t get_challenged(int fd, const struct sockaddr_storage *door)
{
    static uint64_t nonces;
    dialler_t dialler = {fd, uct_transcript_begin(address_of(0)->secret, uct_proof_place(door)),
                         .hello = greeting_of_kind(UCT_HANDSHAKE_HELLO)};
    dialler.hello.hello = (uct_hello_t){address_of(0)->identity.worker, ++nonces, 0};
    dialler.hello.proof = uct_transcript_add(&dialler.transcript, &dialler.hello, NULL);
    say(fd, dialler.hello);
    dialler.challenge = hear_reply(fd);
    CHECK_EQ(dialler.challenge.kind, UCT_HANDSHAKE_CHALLENGE);
    CHECK(ucs_siphash_equal(dialler.challenge.proof,
                            uct_transcript_add(&dialler.transcript, &dialler.challenge, NULL)));
    return dialler;
}

uct_handshake_msg_t request_of(dialler_t *dialler, uct_transport_id_t transport,
                               uct_identity_t from)
{
    uct_handshake_msg_t request = greeting_of_kind(UCT_HANDSHAKE_REQUEST);
    request.transport = transport;
    request.from = from;
    request.proof = uct_transcript_add(&dialler->transcript, &request, NULL);
    return request;
}

void open_server(server_t *server)
{
    start_worker();
    start_server(server);
}

void check_still_serves(server_t *server)
{
    BARRIER();
    CHECK_EQ(server->requests, 0);
    connect_through(server);
    stop_server(server);
}

uint64_t cost_of(void (*act)(uint16_t port, int times), uint16_t port, int times)
{
    uint64_t before = bytes_allocated();
    BARRIER();
    if (me.rank == 1) {
        act(port, times);
    }
    BARRIER();
    return me.rank == 0 ? bytes_allocated() - before : 0;
}
