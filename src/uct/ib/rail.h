/* A worker's queues and buffers on one port. They are made for the first peer that needs them, as
 * large as the limit on locked memory leaves room for, and they grow with the peers. */
#pragma once

#include "ucs/containers/map.h"
#include "uct/ib/queue.h"
#include "uct/worker.h"

enum {
    IB_CHAIN_MAX = 16,
    IB_POLL_BATCH = 16,
};

/* The low bits of a work request's id. A failed completion does not tell its opcode. */
typedef enum {
    IB_WORK_PIECE,   /* of a copy, or a path's trial; see path.h for the rest */
    IB_WORK_SEND,    /* the rest is its number */
    IB_WORK_RECEIVE, /* the rest is the index of its buffer */
    IB_WORK_TRIAL,   /* of a link; the rest tells one trial from the next */
    IB_WORK_KINDS
} ib_work_t;

/* How much a rail sets aside, all of which counts as locked memory. */
typedef struct {
    unsigned segment; /* the bytes of a buffer */
    unsigned receives, sends;
    unsigned window;      /* messages that one peer may have in our buffers */
    unsigned depth;       /* of a send queue */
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
    uint32_t key;
    uint32_t number; /* of its send */
} ib_buffer_t;

/* A byte that any peer may read, to learn that packets get there and back. It means nothing. */
typedef struct UCS_WIRE {
    uint64_t address;
    uint32_t key;
} ib_landmark_t;

typedef struct {
    uct_worker_t *worker;
    ib_port_t *port;
    const ib_sizes_t *sizes;
    atomic_bool failed;        /* one of its queues has, for good */
    ucs_map_t links, rdma_qps; /* by the numbers of their queue pairs */
    struct ibv_mr *landmark;
    char landmark_byte; /* also where our own such reads land */

    /* A failure completes every request of a queue pair, so each has an entry set aside. */
    struct ibv_cq *cq;
    int cq_entries;
    int cq_room;          /* for the worker's requests */
    int cq_low;           /* with less than this it grows, or else every send is signalled */
    int cq_littered;      /* by queue pairs that have been destroyed */
    atomic_int link_room; /* for what is posted while a link is connected */
    uint64_t cq_full_until;

    struct ibv_comp_channel *channel;
    ucs_watch_t channel_watch;
    bool armed; /* for any completion, and not only for a peer's page */

    /* Taken from the queue, and not yet handled. */
    unsigned count;
    struct ibv_wc batch[IB_POLL_BATCH];
    struct ib_parked *parked; /* for links that may still be in the mail */
    size_t parked_count, parked_capacity;

    /* Only on a rail that carries records. */
    ib_inbox_t inbox;
    struct ib_outbox *outboxes;
    ucs_list_t free_buffers;
    unsigned buffer_count, free_count;
    uint64_t outboxes_full_until;
} ib_rail_t;

/* What is posted on such a rail may never complete, not even with an error. */
static inline bool ib_rail_is_lost(const ib_rail_t *rail)
{
    return rail->failed || (rail->port && rail->port->dead);
}

/* Why a queue pair that was connected after so many moves of the port cannot work, or null. */
const char *ib_rail_trouble(const ib_rail_t *rail, unsigned moves);

static inline ib_landmark_t ib_rail_landmark(const ib_rail_t *rail)
{
    return (ib_landmark_t){(uintptr_t)&rail->landmark_byte, rail->landmark->rkey};
}

/* Fills in a request that reads one far byte, and throws it away. */
void ib_rail_prepare_read(const ib_rail_t *rail, ib_landmark_t far, struct ibv_send_wr *request,
                          struct ibv_sge *part);

/* These three need the service lock. What returns an int returns zero or an errno. */
int ib_rail_open(ib_rail_t *rail, ib_port_t *port, uct_worker_t *worker);
int ib_rail_stock(ib_rail_t *rail);
bool ib_rail_reserve(ib_rail_t *rail, int entries);
void ib_rail_close(ib_rail_t *rail);

/* For the worker. A failure is remembered for a while. */
bool ib_rail_grow_cq(ib_rail_t *rail);
bool ib_rail_add_buffers(ib_rail_t *rail);

/* Returns false if the NIC refuses. */
bool ib_rail_arm(ib_rail_t *rail);

int ib_inbox_open(ib_inbox_t *inbox, const ib_rail_t *rail, struct ibv_qp *qp, unsigned count,
                  size_t segment);
int ib_inbox_refill(ib_inbox_t *inbox);
void ib_inbox_close(ib_inbox_t *inbox);
