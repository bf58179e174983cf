/* Connection requests: how a client and a listener introduce their workers to each other.
 *
 *   client                            server
 *   uct_conn_request_send()     -->   PENDING; the application decides
 *   ANSWERED or FAILED          <--   uct_conn_request_accept() sends a worker's address,
 *   connects to that worker           or uct_conn_request_reject()
 *   uct_conn_request_confirm()  -->   CONFIRMED, or FAILED if the client hung up instead
 *
 * A client tries each connection manager (see manager.h) until one gets it through to a listener.
 * The link that follows is like any other, so it is shared memory if the two are local. A worker's
 * address, with its secret, goes only to clients that the application accepted. */
#pragma once

#include "uct/wireup/address.h"
#include "uct/wireup/handshake.h"

enum {
    UCT_PENDING_REQUESTS_MAX = 16384
};

typedef enum {
    UCT_CONN_REQUEST_CONNECTING,
    UCT_CONN_REQUEST_SENT,
    UCT_CONN_REQUEST_PENDING,
    UCT_CONN_REQUEST_ANSWERED,
    UCT_CONN_REQUEST_ACCEPTED,
    UCT_CONN_REQUEST_CONFIRMED,
    UCT_CONN_REQUEST_FAILED,
} uct_conn_request_state_t;

typedef struct uct_conn_request {
    /* For the protocol layer, from an upcall on. Nothing changes them until it acts. */
    uct_conn_request_state_t state;
    ucs_status_t status;
    void *owner;
    uint64_t listener;
    uint64_t words[2]; /* passed from the client to the server */
    uint64_t client;   /* its worker */
    uint64_t received_at;
    struct sockaddr_storage local, remote;
    struct UCS_WIRE {
        ucs_status_t status;
        uint8_t address[UCT_ADDRESS_MAX];
    } answer;

    uct_worker_t *worker;
    ucs_list_t node, changed_node;
    ucs_watch_t watch;
    ucs_timer_t timer;
    uct_exchange_t exchange;
    uct_route_t route; /* the client's */
    unsigned retries;
    uct_managers_t managers;
    unsigned passed_over; /* of those */
    int first_error;
    struct uct_acceptor *acceptor; /* the server's, if the client may have no other way in */
} uct_conn_request_t;

/* Null if memory ran out. Any other failure comes as an upcall. */
uct_conn_request_t *uct_conn_request_send(uct_worker_t *worker, const uct_route_t *route,
                                          const uint64_t words[2], void *owner);

/* `worker` may be another than the listener's, and gets the upcall that follows. */
void uct_conn_request_accept(uct_conn_request_t *request, uct_worker_t *worker, void *owner);

/* Each of these frees the request. */
void uct_conn_request_reject(uct_conn_request_t *request);
void uct_conn_request_confirm(uct_conn_request_t *request);
void uct_conn_request_drop(uct_conn_request_t *request);
