/* The lane contract: carrying ordered records between two workers. A connection is a uct_link_t
 * (see link.h), whose write() is the transport's too. Wire-up makes one in these steps:
 *
 *   the side that connects                    the side that accepts
 *   routes()      reads the peer's address    address()     wrote it
 *   offer()                                   offer()       has the peer's parameters
 *   agree()       has the peer's parameters
 *   established(), then connect()             established(), then connect() */
#pragma once

#include "uct/types.h"

#include <sys/socket.h>

enum {
    UCT_SECTION_MAX = 320, /* a transport's part of a worker address */
    UCT_ROUTES_MAX = 16,
    UCT_HANDSHAKE_FDS = 2,
    UCT_PARAMS_MAX = 160,
    UCT_RAILS_MAX = 8,
    UCT_STRIPES_MAX = 32, /* lanes that one worker opens to another */
};

/* A socket address at which a peer may answer. */
typedef struct {
    struct sockaddr_storage remote;
    socklen_t length;
    struct sockaddr_storage source; /* AF_UNSPEC lets the kernel choose */
    bool exclusive;                 /* only the peer can be listening there */
    bool is_rail;        /* it is as near as any, and no earlier route leads to the same NIC */
    bool is_last_resort; /* it may leave by a NIC that the settings do not allow */
    const struct uct_manager *manager; /* null for a plain socket; see wireup/manager.h */
} uct_route_t;

/* What a transport says of one connection in a handshake. */
typedef struct {
    uint8_t length;
    uint8_t bytes[UCT_PARAMS_MAX];
} uct_lane_params_t;

/* What offer() has built for a connection that may yet come to nothing. */
typedef struct uct_prepared {
    void (*discard)(struct uct_prepared *prepared);
} uct_prepared_t;

/* A session has one lane at a time for its ordered records, and perhaps more for bulk data. */
typedef enum {
    UCT_LANE_FIRST,
    UCT_LANE_REPLACEMENT, /* of one that has failed */
    UCT_LANE_RETURN,      /* to the NIC of the first, which works again */
    UCT_LANE_STRIPE,      /* bulk data, from the side that connected */
    UCT_LANE_STAND_IN,    /* no lane at all: it queues until there is one */
} uct_lane_role_t;

/* A connected socket whose handshake has passed, with the descriptors that came with it. Whoever
 * keeps a descriptor sets it to -1 here, and whoever keeps `prepared`, to null. */
typedef struct {
    uct_identity_t peer;
    bool initiator; /* by this side */
    uct_lane_role_t role;
    char device[UCT_DEVICE_NAME_MAX]; /* on a network: the one wanted, if any; offer() says which */
    int socket;
    int sent[UCT_HANDSHAKE_FDS];     /* made by offer() for this connection */
    int received[UCT_HANDSHAKE_FDS]; /* from the peer's offer() */
    uct_lane_params_t own_params, peer_params;
    uct_prepared_t *prepared;
} uct_handshake_t;

struct uct_record;

typedef struct {
    /* Writes this worker's section of the address, and returns its length. Default: none. */
    size_t (*address)(uct_iface_t *iface, void *section);

    /* Lists the ways to a peer, best first. Returns how many, or none with the reason. A transport
     * with no sockets of its own lists one blank route if it reaches the peer. */
    unsigned (*routes)(uct_iface_t *iface, const uct_identity_t *peer, const void *section,
                       size_t length, uct_route_t *routes, uct_reason_t why);
    bool routes_by_identity; /* routes() needs no section */

    /* The handshake: offer() prepares the descriptors and parameters to send, and after
     * established() the connection waits for its worker. These run under the service lock, on any
     * thread. A result is zero or an errno. Default: nothing to do. */
    int (*offer)(uct_iface_t *iface, uct_handshake_t *handshake);
    int (*agree)(uct_iface_t *iface, uct_handshake_t *handshake);
    void (*established)(uct_iface_t *iface, uct_handshake_t *handshake);

    /* Makes a link, and calls uct_link_init() on it. On failure errno says why. */
    uct_link_t *(*connect)(uct_iface_t *iface, uct_handshake_t *handshake);
    void (*disconnect)(uct_link_t *link);

    /* Tells that the link's queue is no longer empty: progress() must write it. */
    void (*backlog)(uct_link_t *link);

    /* For a link that sets `written`: how much of that is in the peer's ring, kernel or NIC. The
     * rest must get there without the peer's application. It is also asked of a broken link. */
    uint64_t (*acknowledged)(uct_link_t *link);

    /* Before the link is replaced: acknowledges no more input, and delivers all that it has
     * acknowledged. Default: nothing to do. */
    void (*drain)(uct_link_t *link);

    /* Optional. How many stripe lanes are worth having on each of so many rails. */
    unsigned (*per_rail)(const uct_link_t *link, unsigned rails);

    /* A stripe lane may leave the buffers of its first queued record, and of the body that is
     * arriving, to other threads. This takes them back, and completes that record if it has
     * left. Default: nothing to do. */
    void (*halt)(uct_link_t *link);

    /* Whether disconnecting now could lose output that was accepted. Default: no. */
    bool (*lingering)(uct_link_t *link);

    /* Optional. As the link's write(), for a record that has not begun and whose body is the local
     * sides of a copy's segments. If it returns false, write() goes on with the same bytes. */
    bool (*write_gathered)(uct_link_t *link, const struct uct_record *record,
                           const uct_copy_t *body);

    /* The link is about as fast as the transport's copier, so bulk data may take either. Then
     * has_room() tells whether a short header and this much body would be written whole now. */
    bool rivals_copier;
    bool (*has_room)(uct_link_t *link, size_t body_length);
} uct_lane_ops_t;
