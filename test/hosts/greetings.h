/* Wire-up spoken by hand, on plain sockets. */
#pragma once

#include "site.h"

#include "uct/wireup/conn_request.h"
#include "uct/wireup/state.h"

/* The registry's numbers are those on the wire. */
enum {
    TRANSPORT_SM = 1,
    TRANSPORT_TCP = 2
};

const uct_address_t *address_of(int rank);

/* The Unix socket of a rank's worker. */
socklen_t local_door_of(int rank, struct sockaddr_storage *address);

uct_handshake_msg_t greeting_of_kind(uct_handshake_kind_t kind);

void say(int fd, uct_handshake_msg_t greeting);
int say_to_port(uint16_t port, const void *bytes, size_t length);
uct_handshake_msg_t hear_reply(int fd);
void await_hang_up(int fd);

/* A dialler that has rank 0's address. */
typedef struct {
    int fd;
    uct_transcript_t transcript;
    uct_handshake_msg_t hello, challenge;
} dialler_t;

/* Says a hello and hears its challenge. A null `door` is a listener's. */
dialler_t get_challenged(int fd, const struct sockaddr_storage *door);

/* The request that answers the challenge. */
uct_handshake_msg_t request_of(dialler_t *dialler, uct_transport_id_t transport,
                               uct_identity_t from);

/* Rank 1 acts, and rank 0 learns how many bytes that made it allocate. */
uint64_t cost_of(void (*act)(uint16_t port, int times), uint16_t port, int times);

void open_server(server_t *server);
void check_still_serves(server_t *server);
