/* Active messages. Their handlers run in the middle of progress, on data that is still in the
 * transport's buffer, and may call anything but progress itself.
 *
 * Messages that the progress thread finds wait in the heap, in order, for the application's next
 * progress call.
 *
 * Data that handlers keep counts against the budget. Past it, senders that have left the protocol
 * to us send even small messages by rendezvous, so every message still reaches its handler. */
#pragma once

#include "ucp/core/ep.h"

enum {
    UCP_AM_HEADER_MAX = 8192,
    UCP_AM_EAGER_MAX = 1 << 30, /* data that the receiver must find room for, unasked */
};

_Static_assert(sizeof(ucp_am_header_t) + UCP_AM_HEADER_MAX <= UCT_HEADER_MAX,
               "it must fit a record");

typedef struct ucp_am_worker {
    struct ucp_am_handler *handlers;
    unsigned handler_count;
    ucs_list_t data;       /* that the application holds */
    ucs_list_t deferred;   /* messages that wait for their handlers */
    ucs_map_t by_reply_ep; /* the oldest of those that name it */
    ucp_poller_t poller;
} ucp_am_worker_t;

typedef struct ucp_am_peer {
    ucp_credit_t credit;
    ucp_allowance_t allowance;
    size_t deferred; /* how many of its messages are */
    ucs_map_t rndvs; /* that are kept or deferred, by the peer's transfer */
} ucp_am_peer_t;

extern const ucp_protocol_ops_t ucp_am_ops;

void ucp_am_arrived(uct_link_t *link, const uct_arrival_t *record);
void *ucp_am_place(ucp_peer_t *peer, const uct_arrival_t *record);
void ucp_am_rts_arrived(uct_link_t *link, const uct_arrival_t *record);

/* Fetches the data of an RTS that a handler has kept, if the peer's transfer names one. */
void ucp_am_fetch(ucp_peer_t *peer, uint64_t transfer);

/* Cancels an RTS that is still deferred, if the peer's transfer names one. */
void ucp_am_withdraw(ucp_peer_t *peer, uint64_t transfer);

void ucp_am_asked(uct_link_t *link, const uct_arrival_t *record);
void ucp_am_granted(uct_link_t *link, const uct_arrival_t *record);

/* Starts the sends that have credit by now. */
void ucp_am_resume(ucp_peer_t *peer);

unsigned ucp_am_deliver_deferred(ucp_worker_t *worker);

/* For a peer that has failed: its claim words go with the link, and tell which it has cancelled. */
void ucp_am_take_up_deferred(ucp_peer_t *peer);

void ucp_am_forget_ep(ucp_ep_t *ep);
void ucp_am_forget_handlers(ucp_worker_t *worker);
void ucp_am_discard_data(ucp_worker_t *worker);
