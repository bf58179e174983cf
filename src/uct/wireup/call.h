/* How a client and a listener introduce their workers to each other.
 *
 *   client                       server
 *   uct_call_place()      -->    RINGING; the application decides
 *   ANSWERED or FAILED    <--    uct_call_accept() sends a worker's address, or uct_call_reject()
 *   dials that worker, then
 *   uct_call_confirm()    -->    CONFIRMED, or FAILED if the client hung up instead
 *
 * A client tries each connection manager (see manager.h) until one gets it through to a listener.
 * The link that follows is like any other, so it is shared memory if the two are local. A worker's
 * address, with its secret, goes only to clients that the application accepted. */
#pragma once

#include "uct/wireup/address.h"
#include "uct/wireup/greeting.h"

enum {
    UCT_RINGING_CALLS_MAX = 16384
};

typedef enum {
    UCT_CALL_CONNECTING,
    UCT_CALL_PLACED,
    UCT_CALL_RINGING,
    UCT_CALL_ANSWERED,
    UCT_CALL_ACCEPTED,
    UCT_CALL_CONFIRMED,
    UCT_CALL_FAILED,
} uct_call_state_t;

typedef struct uct_call {
    /* For the protocol layer, from an upcall on. Nothing changes them until it acts on the call. */
    uct_call_state_t state;
    ucs_status_t status;
    void *owner;
    uint64_t listener;
    uint64_t words[2]; /* passed from the client to the server */
    uint64_t client;   /* its worker */
    uint64_t rang_at;
    struct sockaddr_storage local, remote;
    struct UCS_WIRE {
        ucs_status_t status;
        uint8_t address[UCT_ADDRESS_MAX];
    } answer;

    uct_worker_t *worker;
    ucs_list_t node, changed_node;
    ucs_watch_t watch;
    ucs_timer_t timer;
    uct_conversation_t conversation;
    uct_route_t route; /* the client's */
    unsigned retries;
    uct_managers_t managers;
    unsigned passed_over; /* of those */
    int first_error;
    struct uct_acceptor *acceptor; /* the server's, if the client may have no other way in */
} uct_call_t;

/* Null if memory ran out. Any other failure comes as an upcall. */
uct_call_t *uct_call_place(uct_worker_t *worker, const uct_route_t *route, const uint64_t words[2],
                           void *owner);

/* `worker` may be another than the listener's, and gets the upcall that follows. */
void uct_call_accept(uct_call_t *call, uct_worker_t *worker, void *owner);

/* Each of these frees the call. */
void uct_call_reject(uct_call_t *call);
void uct_call_confirm(uct_call_t *call);
void uct_call_drop(uct_call_t *call);
