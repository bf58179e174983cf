/* TCP over IPv4 and IPv6. Two workers share one framed connection for their ordered records. One
 * that has bulk data to send opens more, its stripe lanes. */
#pragma once

#include "ucs/containers/map.h"
#include "uct/tcp/porter.h"

#include <net/if.h>

#define TCP_SCRATCH_SIZE (64 * UCS_KIB)

/* Precedes each record's header and body. */
typedef struct UCS_WIRE {
    uint64_t id : 8;
    uint64_t header_length : 16;
    uint64_t body_length : 40;
} tcp_frame_t;

enum {
    TCP_BULKY_BODY = 16 * UCS_KIB
};

/* The bytes before a record's body. A bulky one has padding, or the kernel would copy it from a
 * page-aligned buffer to just past the start of a page; see ucs_long_copy(). */
static inline size_t tcp_prefix_length(size_t header_length, size_t body_length)
{
    size_t length = sizeof(tcp_frame_t) + header_length;
    return body_length < TCP_BULKY_BODY ? length : ucs_max(length, UCS_CACHE_LINE);
}

/* An IP address and port, as a worker address holds it. */
typedef struct UCS_WIRE {
    uint8_t version; /* 4 or 6 */
    uint16_t port;
    uint8_t ip[16];
    uint8_t nic; /* the same for all of a worker's addresses on one interface */
} tcp_endpoint_t;

typedef struct {
    char name[IF_NAMESIZE];
    tcp_endpoint_t endpoint;
    uint8_t netmask[16];
    bool allowed; /* by UCX_NET_DEVICES */
} tcp_device_t;

typedef struct tcp_spill tcp_spill_t;

enum {
    TCP_PROBES = 5
};

/* See pulse.c. All but the first two are under the service lock. */
typedef struct {
    atomic_bool beats;
    _Atomic uct_doubt_t doubt;
    ucs_list_t siblings; /* a ring of the links to one peer */
    uint16_t port;       /* at which the peer listens */
    ucs_timer_t timer;
    uint64_t last_beat, interval;
    uint64_t silence, next_step; /* how long it has lasted, and at what length to act again */
    unsigned probe_count;
    int probes[TCP_PROBES];
} tcp_pulse_t;

typedef struct {
    uct_link_t link;
    ucs_watch_t socket;
    uint32_t watched_events;
    ucs_list_t node, backlog_node;
    bool blocked;       /* the socket took no more at the last write */
    uint64_t written;   /* bytes */
    tcp_spill_t *spill; /* null for a stripe lane, whose sender waits for our worker anyway */
    tcp_pulse_t pulse;

    tcp_porter_t *porter;
    size_t carried;                /* by it into the arriving body, and not yet counted */
    char head[2 * UCS_CACHE_LINE]; /* the prefix of the record that it is sending */

    atomic_int cause; /* the errno for which the socket was given up, or zero */

    /* The start of a record whose header has not come whole. */
    char *partial;
    size_t partial_length;
    bool bulky; /* the last record was long, so the next probably is */
} tcp_link_t;

typedef struct {
    uct_iface_t iface;
    ucs_list_t links, backlog;   /* the first are read by progress */
    ucs_list_t ported, outbound; /* stripe lanes that porters read, and those that only send */
    unsigned link_count, stripe_count; /* among `links` */
    bool uses_epoll;
    tcp_link_t *hot; /* the last to bring data */
    unsigned polls;
    unsigned burst; /* writes since the last progress call */

    atomic_bool has_spilled; /* some link has input that its socket will not announce */
    atomic_size_t spilled;   /* bytes, of all connections */

    ucs_map_t pulses; /* one for each peer, under the service lock */

    unsigned device_count;
    tcp_device_t devices[UCT_DEVICES_MAX]; /* where the worker listens */
    unsigned local_count;
    tcp_device_t locals[4 * UCT_DEVICES_MAX]; /* every address of this network namespace */

    char rx_scratch[TCP_SCRATCH_SIZE], tx_scratch[TCP_SCRATCH_SIZE];
} tcp_iface_t;

static inline tcp_link_t *tcp_link(uct_link_t *link)
{
    return container_of(link, tcp_link_t, link);
}

static inline tcp_iface_t *tcp_iface(uct_iface_t *iface)
{
    return container_of(iface, tcp_iface_t, iface);
}

/* tcp.c */
void tcp_fail(tcp_link_t *link, int error);

/* Safe on any thread. The worker reads on to the end, and then fails the link with this error. */
void tcp_give_up(tcp_link_t *link, int error);

/* devices.c */
unsigned tcp_devices(const uct_context_t *context, uct_device_t *devices, uct_reason_t why);
ucs_status_t tcp_listen(tcp_iface_t *iface, uct_worker_t *worker);
size_t tcp_address(uct_iface_t *iface, void *section);
void tcp_imagine_neighbour(void *section, size_t length);
unsigned tcp_routes(uct_iface_t *iface, const uct_identity_t *peer, const void *section,
                    size_t length, uct_route_t *routes, uct_reason_t why);

/* The address of ours that a socket uses, or null if it was not there when the worker began. */
const tcp_device_t *tcp_device_of(const tcp_iface_t *iface, int socket);

/* pulse.c */
void tcp_pulse_init(tcp_link_t *link, uint16_t port);
void tcp_pulse_start(tcp_link_t *link);
void tcp_pulse_end(tcp_link_t *link);
uint64_t tcp_round_trip(const tcp_link_t *link);

/* After each write. */
static inline void tcp_pulse_watch(tcp_link_t *link)
{
    if (unlikely(!atomic_load_explicit(&link->pulse.beats, memory_order_relaxed)))
        tcp_pulse_start(link);
}

/* send.c */
bool tcp_write(uct_link_t *link, unsigned id, const void *header, size_t header_length,
               const void *body, size_t body_length);
bool tcp_write_gathered(uct_link_t *link, const uct_record_t *record, const uct_copy_t *body);
unsigned tcp_flush(tcp_link_t *link);

/* Takes back the porter's load, and completes its record if that has left. */
void tcp_unload_output(tcp_link_t *link);

/* spill.c */

/* Leaves a tcp_spill_t as what the handshake has prepared, if there is memory for one. */
void tcp_spill_start(uct_iface_t *iface, uct_handshake_t *handshake);
tcp_spill_t *tcp_spill_adopt(uct_handshake_t *handshake);
void tcp_spill_stop(tcp_spill_t *spill); /* what it has can still be read */
void tcp_spill_end(tcp_spill_t *spill);

/* Reads the connection as a recvmsg() that does not wait would, but for what was spilled first. */
ssize_t tcp_spill_receive(tcp_spill_t *spill, struct iovec *parts, size_t count);

/* receive.c */
unsigned tcp_receive(tcp_link_t *link);
void tcp_drain(uct_link_t *link);

/* For a link with a porter: takes back its load, or sees to what it has brought. */
void tcp_unload_input(tcp_link_t *link);
unsigned tcp_receive_ported(tcp_link_t *link);
