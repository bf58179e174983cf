/* InfiniBand and RoCE, over reliable connections.
 *
 * A link is one queue pair for records, and one more on each rail for RDMA. They are apart
 * because an access that the peer's NIC refuses ends the queue pair that made it, and because a
 * record should not wait behind a long read. The socket that carried the greeting stays open and
 * silent: its hang-up is the peer's death. */
#pragma once

#include "ucs/containers/map.h"
#include "uct/ib/domain.h"
#include "uct/worker.h"

enum {
    IB_INLINE_MAX = 128,
    IB_CHAIN_MAX = 16,
    IB_POLL_BATCH = 16,
    IB_RDMA_DEPTH = 16,     /* pieces in flight on a queue pair */
    IB_PIECE_SEGMENTS = 64, /* work requests for data in one piece */
    /* Receives beyond the window, for messages that only return credit. */
    IB_CREDIT_MESSAGES = 4,
};

/* The low bits of a work request's id. A failed completion does not tell its opcode. */
typedef enum {
    IB_WORK_PIECE,   /* the rest is the address of its copy */
    IB_WORK_SEND,    /* the rest is its number */
    IB_WORK_RECEIVE, /* the rest is the index of its buffer */
    IB_WORK_KINDS = 4
} ib_work_t;

/* A record is a frame, a header and a body, cut into as many messages as it takes. Each message's
 * immediate data returns credit and, in its upper half, counts steps. An empty one does no more. */
typedef struct UCS_WIRE {
    uint64_t id : 8;
    uint64_t header_length : 16;
    uint64_t body_length : 40;
} ib_frame_t;

/* How much a rail sets aside, all of which counts as locked memory. */
typedef struct {
    unsigned segment; /* the bytes of a buffer */
    unsigned receives, sends;
    unsigned window;      /* messages that one peer may have in our buffers */
    unsigned depth;       /* of a link's send queue */
    unsigned completions; /* beyond those of the shared receives */
} ib_sizes_t;

/* Registered buffers of one size. */
typedef struct {
    char *bytes;
    size_t segment;
    unsigned count;
    struct ibv_mr *mr;
} ib_slab_t;

/* Receive buffers: a rail's, or on a NIC without shared receive queues, a link's. */
typedef struct {
    ib_slab_t slab;
    struct ibv_srq *srq;
    struct ibv_qp *qp;
    unsigned spent_count, batch;
    uint16_t spent[IB_CHAIN_MAX];
} ib_inbox_t;

typedef struct {
    ucs_list_t node; /* among the rail's free ones, or those that a link is sending */
    char *bytes;
    uint32_t number; /* of its send */
} ib_buffer_t;

/* What a worker has on one port. */
typedef struct {
    uct_worker_t *worker;
    ib_port_t *port;
    const ib_sizes_t *sizes;
    struct ibv_cq *cq;
    int cq_room;         /* requests that may still be posted: a failure completes them all */
    int cq_low;          /* with less room than this, every send is signalled */
    atomic_bool failed;  /* one of its queues has, for good */
    struct ibv_mr *sink; /* for reads that are made only to flush */
    char sunk;

    struct ibv_comp_channel *channel;
    ucs_watch_t channel_watch;
    bool armed;

    /* Taken from the queue, and not yet handled. */
    unsigned next, count;
    bool stalled; /* the next is for a link that may still be in the mail */
    struct ibv_wc batch[IB_POLL_BATCH];

    /* Only on a rail that carries records. */
    ib_inbox_t inbox;
    ib_slab_t outbox;
    ib_buffer_t *buffers;
    ucs_list_t free_buffers;
    unsigned free_count;
} ib_rail_t;

/* See rdma_qp.c for the last three. */
typedef enum {
    IB_QP_ENDED,
    IB_QP_OPEN,
    IB_QP_DRAINING,
    IB_QP_STOPPED,
    IB_QP_JOINED,
} ib_qp_state_t;

typedef struct {
    struct ibv_qp *qp; /* null if this rail does not lead to the peer */
    ib_qp_state_t state;
    unsigned in_flight, oldest;            /* pieces */
    unsigned requests, depth;              /* work requests: those posted, and the most */
    uint8_t piece_requests[IB_RDMA_DEPTH]; /* a ring, from `oldest` */
    uint8_t peer_rail;
    ib_far_end_t far;
} ib_rdma_qp_t;

typedef struct {
    uct_link_t link;
    struct ib_iface *iface;
    ib_rail_t *rail;
    struct ibv_qp *qp;

    uint32_t posted, signalled, completed; /* numbers of sends */
    unsigned depth, max_inline, max_message;
    unsigned credits, owed, window;
    unsigned peer_window;       /* the most credits that it has had */
    uint64_t messages;          /* sends that took a credit */
    uint16_t steps, peer_steps; /* in mending RDMA queue pairs */
    bool has_news;              /* of those, for the peer */
    ucs_list_t sending;         /* buffers, oldest first */
    ucs_list_t backlog_node;

    ib_inbox_t *inbox;
    char *partial; /* the start of a record whose header is longer than a message */
    size_t partial_length;

    bool peer_ready; /* its queue pairs take packets */
    ib_rdma_qp_t rdma_qps[IB_RAILS_MAX];
    ucs_list_t waiting_copies, running_copies;

    uct_prepared_t prepared;
    uint32_t first_packet;
    ucs_watch_t socket;
    atomic_int hang_up;  /* an errno, once the socket has ended */
    int hang_up_seen;    /* the same, as it was before the queues were last emptied */
    atomic_bool drained; /* its queue pair has stopped, and holds no shared buffer */
    bool drained_seen;
    ucs_timer_t drain_timer;
    ucs_list_t node; /* among the iface's live or closing links */
    ib_inbox_t own_inbox;
} ib_link_t;

/* Sends to one link that will be posted with one doorbell. */
typedef struct {
    ib_link_t *link;
    unsigned count;
    size_t bytes;
    bool corked; /* more are coming */
    struct ibv_send_wr requests[IB_CHAIN_MAX];
    struct ibv_sge parts[IB_CHAIN_MAX];
    char inlined[IB_CHAIN_MAX][IB_INLINE_MAX];
} ib_chain_t;

typedef struct ib_iface {
    uct_iface_t iface;
    ib_domain_t *domain;
    unsigned polled_rails; /* as bits */
    bool ending;           /* the worker is, and wants no more completions */
    bool stirred;          /* something in the backlog may be able to go */
    atomic_bool news;      /* of a socket or a port */
    ucs_list_t links, closing, backlog;
    ucs_map_t links_by_qp[IB_RAILS_MAX];
    ib_listener_t listener;
    ib_chain_t chain;
    ib_rail_t rails[IB_RAILS_MAX];
} ib_iface_t;

static inline ib_link_t *ib_link(uct_link_t *link)
{
    return container_of(link, ib_link_t, link);
}

static inline ib_iface_t *ib_iface(uct_iface_t *iface)
{
    return container_of(iface, ib_iface_t, iface);
}

static inline unsigned ib_rail_index(const ib_iface_t *iface, const ib_rail_t *rail)
{
    return rail - iface->rails;
}

/* What is posted on such a rail may never complete, not even with an error. */
static inline bool ib_rail_is_lost(const ib_iface_t *iface, unsigned index)
{
    return atomic_load(&iface->rails[index].failed) ||
           atomic_load(&iface->domain->ports[index].dead);
}

/* Has progress look at the sockets and ports. Safe on any thread. */
static inline void ib_announce(ib_iface_t *iface)
{
    atomic_store(&iface->news, true);
    uct_worker_notify(iface->iface.worker);
}

/* rail.c. What returns an int returns zero or an errno. */
int ib_rail_open(ib_rail_t *rail, ib_port_t *port, uct_worker_t *worker);
int ib_rail_stock(ib_rail_t *rail);
void ib_rail_close(ib_rail_t *rail);
int ib_inbox_open(ib_inbox_t *inbox, const ib_rail_t *rail, struct ibv_qp *qp, unsigned count);
int ib_inbox_refill(ib_inbox_t *inbox);
void ib_inbox_close(ib_inbox_t *inbox);

/* connect.c */
int ib_offer(uct_iface_t *iface, uct_handshake_t *handshake);
int ib_agree(uct_iface_t *iface, uct_handshake_t *handshake);
uct_link_t *ib_connect(uct_iface_t *iface, uct_handshake_t *handshake);
void ib_disconnect(uct_link_t *link);
void ib_link_drained(ib_link_t *link);
void ib_link_destroy_rdma_qps(ib_link_t *link);
void ib_link_destroy(ib_link_t *link);

/* send.c */
bool ib_write(uct_link_t *link, unsigned id, const void *header, size_t header_length,
              const void *body, size_t body_length);
void ib_backlog(uct_link_t *link);
unsigned ib_flush_backlog(ib_iface_t *iface);
uint64_t ib_acknowledged(uct_link_t *link);
bool ib_lingering(uct_link_t *link);
void ib_sent(ib_link_t *link, uint32_t number);

/* receive.c. The link is null if it has gone. */
void ib_received(ib_rail_t *rail, ib_link_t *link, const struct ibv_wc *completion);

/* rdma_qp.c */
void ib_rdma_qp_end(ib_rdma_qp_t *rdma);
void ib_rdma_qp_suspend(ib_rdma_qp_t *rdma);
void ib_rdma_qps_mend(ib_link_t *link);

/* copy.c */
uct_copier_t ib_who_copies(uct_iface_t *iface, uct_link_t *link, const uct_key_t *key,
                           const void *local, size_t length);
ucs_status_t ib_copy(uct_iface_t *iface, uct_link_t *link, const uct_key_t *key, uct_copy_t *copy);
void ib_piece_ended(ib_rail_t *rail, ib_link_t *link, const struct ibv_wc *completion);
void ib_copies_advance(ib_link_t *link);
void ib_copies_abandon(ib_link_t *link);

/* failure.c: each tells the user, unless the peer has simply gone. */
void ib_link_fail(ib_link_t *link, ucs_status_t status, const char *cause);
void ib_work_failed(ib_link_t *link, const struct ibv_wc *completion);
void ib_rdma_qp_failed(ib_link_t *link, const ib_rail_t *rail, const struct ibv_wc *completion);
void ib_link_check(ib_link_t *link);
