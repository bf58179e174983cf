/* What passes between the library in each process and the fabric, which plays all the NICs. As with
 * hardware, work requests and completions are in rings that both see, and the rest are commands.
 * Neither side ever holds a lock that the other needs, so any process may be stopped or killed. */
#pragma once

#include "stand_in.h"

#include <infiniband/verbs.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

/* Names the fabric's folder, which has its socket, and what would be in /dev and /sys. */
#define FABRIC_VARIABLE "IB_STAND_IN"

/* Each open device has this much sparse shared memory for its rings. */
#define ARENA_SIZE ((size_t)1 << 30)

typedef struct {
    _Atomic uint64_t produced, consumed;
    _Atomic uint32_t flags;
    uint32_t capacity, stride;
    _Alignas(8) char entries[];
} ring_t;

enum {
    RING_RUNG = 1, /* a send queue that the fabric will look at without another doorbell */
    RING_ARMED_FOR_SOLICITED = 2,
    RING_ARMED_FOR_ANY = 4,
};

static inline void *ring_entry(ring_t *ring, uint64_t number)
{
    return ring->entries + number % ring->capacity * ring->stride;
}

/* A send or a receive. */
typedef struct {
    uint64_t id, local, remote;
    uint32_t local_key, remote_key, length, immediate;
    uint32_t opcode, flags;
    char inlined[];
} request_t;

typedef struct {
    struct ibv_wc wc;
    uint32_t qp;        /* its id */
    uint64_t sends_end; /* polling this frees the send queue up to here */
} completion_t;

typedef struct {
    uint32_t type, object;
} event_t;

/* Where a port is. It has moved so many times. */
typedef struct {
    uint8_t nic, host, moves;
} place_t;

static inline uint16_t place_number(place_t place)
{
    return place.nic << 8 | (1 + place.host + NIC_HOSTS_MAX * (place.moves % 63));
}

typedef enum {
    OPEN, /* with the arena and the pipe for events */
    QUERY,
    CHANGE,
    REGISTER,
    DEREGISTER,
    CREATE_CQ, /* with the pipe of its channel, if it has one */
    RESIZE_CQ,
    CREATE_SRQ,
    CREATE_QP,
    MODIFY_QP,
    DESTROY,
    DOORBELL, /* has no reply */
} command_kind_t;

/* A process numbers its own queues, and never uses an id twice. Rings are offsets in the arena. */
typedef struct {
    command_kind_t kind;
    uint32_t id;
    place_t place;
    bool routed;
    nic_change_t change;
    uint64_t ring, receive_ring;
    uint32_t cq, srq;
    struct {
        uint64_t address, iova, length;
        uint32_t access;
    } region;
    struct {
        enum ibv_qp_state state;
        uint32_t access, far_qp, packet;
        uint16_t far_place;
        uint64_t patience_ns;
    } qp;
} command_t;

typedef struct {
    int error;
    uint32_t number; /* a key, or a queue pair's */
    place_t place;
    bool active, has_work; /* the second, for the process that asks */
    uint64_t bytes_sent;
} reply_t;

static inline struct sockaddr_un fabric_address(const char *folder)
{
    struct sockaddr_un address = {AF_UNIX, ""};
    snprintf(address.sun_path, sizeof(address.sun_path), "%s/socket", folder);
    return address;
}

/* Asks on a connection of its own. */
static inline reply_t fabric_ask(command_t command)
{
    struct sockaddr_un address = fabric_address(getenv(FABRIC_VARIABLE) ?: "");
    int fd = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0);
    reply_t reply;
    if (connect(fd, (struct sockaddr *)&address, sizeof(address)) ||
        send(fd, &command, sizeof(command), 0) < 0 ||
        TEMP_FAILURE_RETRY(recv(fd, &reply, sizeof(reply), 0)) != sizeof(reply)) {
        perror("cannot reach the fabric of the stand-in NICs");
        abort();
    }
    close(fd);
    return reply;
}
