/* Makes the lanes between two workers. It never blocks, and the service thread does the
 * talking, so it needs no call from the peer's application. Results reach the worker as upcalls.
 *
 * Outgoing connections have serial numbers, so that a request left over from an attempt that lost
 * a race is not mistaken for the peer connecting anew. */
#pragma once

#include "uct/wireup/address.h"

extern const uct_connector_t uct_wireup_connector;

/* A listening socket. */
typedef struct uct_acceptor uct_acceptor_t;

/* For protocols. `shortcut`, if given, is a listener's address at which the peer also answers. */

/* Finds the transport that uct_connect() would try first. If there is none, logs why for each. */
ucs_status_t uct_reach(uct_worker_t *worker, const uct_address_t *peer, const uct_route_t *shortcut,
                       uct_transport_id_t *transport);

/* Whether something rules a transport out for a peer, and what. It logs nothing. With a null
 * `address`, it tells only what the identity shows. */
bool uct_rules_out(uct_worker_t *worker, const uct_identity_t *peer, const uct_address_t *address,
                   uct_transport_id_t id, uct_reason_t why);

/* On success, either `connected` or `unreachable` follows. */
ucs_status_t uct_connect(uct_worker_t *worker, const uct_address_t *peer,
                         const uct_route_t *shortcut);

/* For transports: whether the peer may have taken another lane in this one's place. */
bool uct_link_is_being_replaced(const uct_link_t *link);

/* Listens at a socket address, and writes back the one that was bound. An acceptor with a
 * `listener` number also takes connection requests. Null with errno on failure. */
uct_acceptor_t *uct_acceptor_open(uct_worker_t *worker, struct sockaddr_storage *address,
                                  socklen_t length, uint64_t listener);

/* Clients of other hosts that are still on their way in keep the port open a moment longer. */
void uct_acceptor_close(uct_acceptor_t *acceptor);

/* Makes and takes no more connections. Those that are open can still heal. */
void uct_wireup_stop(uct_worker_t *worker);
