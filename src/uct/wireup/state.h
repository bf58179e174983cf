/* What the parts of wire-up share. All of it is guarded by the service lock. */
#pragma once

#include "ucs/containers/map.h"
#include "uct/wireup/attempt.h"
#include "uct/wireup/wireup.h"

enum {
    UCT_INCOMING_MAX = 32,
    /* How many connect timeouts a peer may take whose host has our hello: it is probably stopped.
     */
    UCT_STOPPED_PEER_TIMEOUTS = 15,
};

/* A result on its way from the service thread to the worker. */
typedef struct {
    ucs_list_t node;
    ucs_status_t status;
    uct_transport_id_t transport;
    uint64_t connection, token; /* these four are for the link */
    unsigned lane;
    uct_nic_t *nic;
    bool replaces_connection;
    uct_handshake_t handshake;
} uct_mail_t;

/* Where an ordered lane runs. */
typedef struct {
    unsigned number;
    uct_nic_t *nic;
    struct sockaddr_in6 far; /* of the socket on which it began; it may be IPv4 */
} uct_lane_place_t;

/* All the lanes to one peer, from the first until the session ends. */
typedef struct {
    uct_worker_t *worker;
    uint64_t peer, number;
    uct_identity_t identity;
    uint64_t last_stale_serial;
    bool initiator; /* of the first lane */
    bool is_server; /* that came through a listener of ours */

    /* The rest is for a session, which only lanes over a network have. See proof.h. */
    uint64_t session;
    ucs_siphash_t key;
    uct_address_t *address; /* the peer's, once the worker has told it */
    uct_route_t *shortcut;
    uct_lane_place_t home, lane; /* the first, and the latest */
    uint64_t round_trip;
    struct uct_search *search;
    uint64_t probation_ends, return_delay;
    bool fruitless;     /* the last lane to break had carried nothing */
    uint32_t lost_nics; /* as far as has been logged */
    uint64_t stripe_slots;
    ucs_list_t pending_stripes;
} uct_connection_t;

struct uct_acceptor {
    ucs_list_t node;
    ucs_watch_t watch;
    ucs_timer_t pause, linger;
    uct_worker_t *worker;
    uint64_t listener;
    uint64_t place; /* see proof.h */
    uint16_t port;
    unsigned holds;
    bool dismissed; /* by its owner */
    const uct_manager_t *manager;
    void *managed; /* its listener, beside or in place of the socket */
};

/* An accepted socket that has not finished its handshake. */
typedef struct {
    ucs_watch_t watch;
    ucs_timer_t timer;
    uct_acceptor_t *acceptor; /* null if the slot is free */
    ucs_list_t overflow_node;
    uct_exchange_t exchange;
} uct_incoming_t;

/* What can be wrong with an incoming socket. Each kind is logged at most once in a while. */
typedef enum {
    UCT_COMPLAINT_FOREIGN,
    UCT_COMPLAINT_VERSION,
    UCT_COMPLAINT_SHORTAGE,
    UCT_COMPLAINTS
} uct_complaint_t;

typedef struct uct_wireup {
    ucs_list_t node; /* among all the workers of this process */
    uct_worker_t *worker;
    ucs_siphash_t secret; /* the one in its address; it never changes, and needs no lock */
    ucs_siphash_t nonce_key;
    ucs_list_t acceptors, outgoing, mail;
    ucs_list_t requests, changed_requests;
    unsigned pending_requests;
    atomic_bool has_news; /* mail or changed requests; it spares the worker the lock */
    bool stopped;         /* its sessions may still heal, but no other begins */
    ucs_map_t outgoing_by_peer, connections, sessions; /* the last by their tokens */
    struct {
        uint64_t paid_at; /* each line puts it off */
        unsigned unsaid;
    } news;
    uint64_t last_serial, last_connection, last_nonce;
    uint64_t next_paced[2]; /* incoming, and outgoing */
    uint64_t quiet_until[UCT_COMPLAINTS];
    uct_incoming_t incoming[UCT_INCOMING_MAX];
    ucs_list_t overflow; /* of challenged sockets that have given up their slot */
    ucs_map_t overflow_by_nonce;
} uct_wireup_t;

enum {
    UCT_WAYS_MAX = 3 * UCT_ROUTES_MAX,
    UCT_REASONS_MAX = UCT_TRANSPORTS_MAX * (UCT_REASON_MAX + 32),
};

/* reach.c: lists the ways best first, or logs why there is none. Needs no lock. */
unsigned uct_find_ways(uct_worker_t *worker, const uct_address_t *peer, const uct_route_t *shortcut,
                       uct_way_t ways[static UCT_WAYS_MAX]);

/* The same without a word. `reasons` is null, or has room for UCT_REASONS_MAX bytes. */
unsigned uct_list_ways(uct_worker_t *worker, const uct_address_t *peer, const uct_route_t *shortcut,
                       uct_way_t ways[static UCT_WAYS_MAX], char *reasons);

/* Starts connecting a new socket, and returns it or -1. */
int uct_route_connect(const uct_route_t *route);

/* How long to wait before trying a route again after an error, or zero to give it up. */
uint64_t uct_route_retry_delay(const uct_worker_t *worker, const uct_route_t *route, int error,
                               unsigned retries);

/* pace.c: zero if a handshake may begin now, or else when to ask again. */
uint64_t uct_pace_handshake(uct_worker_t *worker, bool outgoing);

/* fallback.c: whether a transport is the one that serves when the others fail. */
bool uct_is_last_resort(uct_transport_id_t id);

/* For a peer that has come to that: logs why a quicker transport that was expected is ruled out.
 * Without an address it tells what the identity shows, and with one, the rest. Needs no lock. */
void uct_fallback_check(uct_worker_t *worker, const uct_identity_t *peer,
                        const uct_address_t *address);

/* The same for one that was tried, and failed. */
void uct_fallback_tell(const uct_worker_t *worker, const uct_identity_t *peer,
                       uct_transport_id_t quicker, const char *why);

/* connection.c */
uct_worker_t *uct_worker_with_identity(uint64_t worker);

/* A number that nobody else can foresee. It needs nothing of the kernel, so it cannot fail. */
uint64_t uct_nonce(uct_worker_t *worker);

void uct_wireup_announce(uct_worker_t *worker);
uct_mail_t *uct_mail_create(void);
void uct_mail_free(uct_mail_t *mail);
void uct_mail_post(uct_worker_t *worker, uct_mail_t *mail);

/* Records a lane whose handshake has passed and mails it to the worker, taking the mail and the
 * handshake's descriptors. Null if memory ran out, which the mail then says. */
uct_connection_t *uct_connection_open(uct_worker_t *worker, uct_mail_t *mail,
                                      uct_transport_id_t transport, uct_exchange_t *exchange);

/* Turns a connection into a link on the worker's thread. Needs no lock. */
void uct_connection_adopt(uct_worker_t *worker, uct_mail_t *mail);

/* Null if the link's connection has ended. */
uct_connection_t *uct_connection_of(const uct_link_t *link);

/* For its later lanes. */
uct_goal_t uct_connection_goal(const uct_connection_t *connection, uct_lane_role_t role,
                               void (*stepped)(uct_attempt_t *, int));
unsigned uct_connection_ways(const uct_connection_t *connection,
                             uct_way_t ways[static UCT_WAYS_MAX]);

/* From now on it takes no further lane. */
void uct_connection_seal(uct_connection_t *connection);

/* heal.c. The first two are the connector's. */
void uct_heal_doubt(const uct_link_t *link, uct_doubt_t doubt, uint64_t round_trip);
bool uct_heal_replace(const uct_link_t *lost, bool fruitless);

/* Whether to take the lane that the peer asks for, though we may have asked for one too. */
bool uct_heal_yields_to(const uct_connection_t *connection);

/* The connection has a new lane. */
void uct_heal_moved(uct_connection_t *connection, const uct_lane_place_t *left,
                    uct_lane_role_t role);
void uct_search_end(uct_connection_t *connection);

/* news.c. Each says nothing if it has been said. `successor` may be null. */
void uct_news_lost(uct_connection_t *connection, uct_nic_t *nic, const char *cause,
                   const uct_nic_t *successor);
void uct_news_back(uct_connection_t *connection, const uct_nic_t *nic);

/* stripes.c. The first is the connector's. */
void uct_stripes_connect(const uct_link_t *link, unsigned most);
void uct_stripes_stop_connecting(uct_connection_t *connection);

/* accept.c: takes an acceptor's new socket, or drops all that it has. */
uct_admit_t uct_incoming_admit;
void uct_incoming_drop(const uct_acceptor_t *acceptor);

/* Answers a request that has passed its checks, and takes its descriptors. */
bool uct_welcome(uct_worker_t *worker, uct_exchange_t *exchange);

/* Logs why a peer was turned away, unless the like was logged a short while ago. */
void uct_complain(uct_worker_t *worker, int error);

/* acceptor.c */
void uct_acceptors_close_all(uct_wireup_t *wireup, bool only_listeners);

/* A listener's acceptor outlasts the listener while a client may need it to reach its worker. */
uct_acceptor_t *uct_acceptor_hold(uct_acceptor_t *acceptor);
void uct_acceptor_release(uct_acceptor_t *acceptor);

/* connect.c: settles a request from a peer that we are connecting to, and takes its descriptors.
 * Returns false if we are not. */
bool uct_outgoing_crossed(uct_worker_t *worker, uct_exchange_t *exchange);
void uct_outgoing_drop_all(uct_wireup_t *wireup);

/* conn_request.c: takes a client's socket, or returns the errno to refuse it with. */
int uct_conn_request_receive(uct_worker_t *worker, uct_acceptor_t *acceptor, uint64_t listener,
                             uct_exchange_t *exchange);
void uct_conn_requests_drop_all(uct_wireup_t *wireup);

/* Makes the upcalls for requests that have changed. Takes the lock itself. */
unsigned uct_conn_requests_report(uct_worker_t *worker);
