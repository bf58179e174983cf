/* A tunnel carries the bytes of a local socket over a connection of rdmacm's, one message at a
 * time. They are only handshakes. When either the socket or the connection ends, so does the other,
 * which is how a link hears of its peer's death. All of this needs the service lock. */
#pragma once

#include "ucs/sys/service.h"
#include "uct/rdmacm/events.h"
#include "uct/wireup/manager.h"

enum {
    CM_MESSAGE_MAX = 768,
    CM_RECEIVES = 4, /* more than either side ever says unanswered */
};

typedef struct cm_listener {
    cm_party_t party;
    uct_admit_t *admit;
    void *owner;
    uint64_t keepalive_ns;
    ucs_list_t silent_clients;
    unsigned silent_count;
    int reported_error; /* so that a lasting fault is told once */
} cm_listener_t;

typedef struct {
    cm_party_t party;
    ucs_list_t node;
    enum {
        CM_CONNECTING,
        CM_ACCEPTING,
        CM_IDLE,
        CM_SENDING,
    } state;
    uint64_t keepalive_ns;
    ucs_timer_t timer;

    ucs_watch_t socket;
    int other_end;           /* of the socket, until it is handed over */
    cm_listener_t *listener; /* until the client has spoken */
    ucs_list_t client_node;

    struct ibv_comp_channel *channel;
    ucs_watch_t completions;
    struct ibv_cq *cq;
    struct ibv_mr *mr;
    char buffers[CM_RECEIVES + 1][CM_MESSAGE_MAX]; /* the last is for sending */
} cm_tunnel_t;

/* Returns the other end of a new tunnel's socket, or -1 with errno. */
int cm_tunnel_connect(const uct_route_t *route, uint64_t keepalive_ns);

/* Answers a connection request, and takes its id. Returns zero or an errno, which is EPROTO for a
 * client that is not Weft. */
int cm_tunnel_accept(cm_listener_t *listener, const struct rdma_cm_event *request);

void cm_tunnel_close(cm_tunnel_t *tunnel);

/* Returns whether any tunnel is left whose socket has been closed. With `force`, none is. */
bool cm_tunnels_linger(bool force);
