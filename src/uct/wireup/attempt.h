/* One socket's way to a peer: the connecting side of a handshake. Whoever owns attempts decides
 * when they start and how long they may take. */
#pragma once

#include "uct/wireup/handshake.h"

/* A way to a peer. */
typedef struct {
    uct_transport_id_t transport;
    uct_route_t route;
    bool through_listener;
} uct_way_t;

typedef struct uct_attempt uct_attempt_t;

/* The lane that some attempts are after. */
typedef struct {
    uct_worker_t *worker;
    uint64_t peer;
    uint64_t session; /* zero for the first lane */
    ucs_siphash_t secret;
    uint64_t serial; /* see wireup.h; with zero, each request takes a new one */
    uct_lane_role_t role;
    const char *device; /* the only one that will do, or null */

    /* The attempt has been welcomed, has failed with an errno, or with EAGAIN has moved on a state.
     */
    void (*stepped)(uct_attempt_t *attempt, int error);
} uct_goal_t;

typedef enum {
    UCT_ATTEMPT_WAITING,
    UCT_ATTEMPT_CONNECTING,
    UCT_ATTEMPT_HELLO_SENT,
    UCT_ATTEMPT_REQUESTED, /* from here on, the peer may have taken the lane */
    UCT_ATTEMPT_FAILED,
} uct_attempt_state_t;

struct uct_attempt {
    ucs_watch_t watch;
    uct_goal_t *goal;
    uct_way_t way;
    uct_attempt_state_t state;
    uct_exchange_t exchange;

    /* The owner's. */
    uint64_t due; /* when to start if waiting, else when to give up */
    unsigned retries, timeouts;
    int error;
};

void uct_attempt_init(uct_attempt_t *attempt, uct_goal_t *goal, const uct_way_t *way);

/* Returns zero or an errno. */
int uct_attempt_start(uct_attempt_t *attempt);

/* Closes whatever it has open, and leaves it waiting. */
void uct_attempt_hang_up(uct_attempt_t *attempt);

/* Whether the peer's host has all that we said, so that silence means that the peer is stopped. */
bool uct_attempt_is_heard(const uct_attempt_t *attempt);

/* Adds the failures of those that have had one to a text. */
void uct_attempts_explain(const uct_attempt_t *attempts, unsigned count, char *text, size_t room);
