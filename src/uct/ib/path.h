/* A path is a few queue pairs between a port of ours and one of the peer's, for RDMA. Only the side
 * that asked for it posts to it, so the two never race. They agree on it over their link:
 *
 *   makes its queue pairs     -- ASK -->     makes as many, in place of any for these two ports
 *   reads the peer's landmark <-- ACCEPT --
 *
 * A path that fails loses its queue pairs, and is asked for afresh when it is next wanted. */
#pragma once

#include "uct/ib/ib.h"

enum {
    IB_PIECES_MAX = 32 /* in flight on a queue pair */
};

typedef enum {
    IB_PATH_SILENT,
    IB_PATH_ASK,
    IB_PATH_ACCEPT,
    IB_PATH_REFUSE, /* also later, when the port has failed */
} ib_path_word_t;

typedef struct UCS_WIRE {
    uint8_t word;
    uint8_t own_port, far_port; /* as the sender sees them */
    uint8_t qp_count;
    uint32_t serial, first_packet;
    ib_address_t address;
    ib_landmark_t landmark;
    uint32_t qps[IB_PATH_QPS_MAX];
} ib_path_message_t;

/* A chain of work requests, with one doorbell and one completion. */
typedef struct {
    struct ib_job *job;
    unsigned requests;
} ib_piece_t;

typedef struct {
    struct ibv_qp *qp;
    struct ib_path *path;
    unsigned requests, in_flight, oldest;
    ib_piece_t *pieces; /* a ring, on the side that posts */
} ib_rdma_qp_t;

typedef enum {
    IB_PATH_CLOSED,
    IB_PATH_ASKED,
    IB_PATH_TRYING,
    IB_PATH_OPEN,
    IB_PATH_FAILING, /* stopped; the next check gives its pieces up */
    IB_PATH_RESTING, /* until its deadline */
} ib_path_state_t;

typedef struct ib_path {
    ucs_list_t node;
    ib_link_t *link;
    ib_rail_t *rail;
    uint8_t own, far;
    bool serves; /* the peer's RDMA */
    ib_path_state_t state;
    ib_path_word_t unsaid;
    bool refused;      /* so no other port of ours would do better */
    bool overdue;      /* copies do not wait for it to open */
    unsigned failures; /* since it was last open */
    uint64_t deadline;
    uint32_t serial, first_packet;
    unsigned moves, depth, untried;
    ib_landmark_t landmark; /* the peer's */
    unsigned qp_count;
    ib_rdma_qp_t qps[IB_PATH_QPS_MAX];
} ib_path_t;

/* A queue pair's number may be used again while its completions are still about, so ids name the
 * path's serial too. */
static inline uint64_t ib_path_work_id(const ib_path_t *path)
{
    return (uint64_t)path->serial * IB_WORK_KINDS + IB_WORK_PIECE;
}

/* Our ports that are not worth asking for with this one of the peer's. */
ib_ports_t ib_paths_barred(const ib_link_t *link, unsigned far);

/* The path between two ports, which begins to open if it is closed. Null if memory ran out. */
ib_path_t *ib_path_want(ib_link_t *link, unsigned own, ib_port_ref_t far);

/* Our open path to a port of the peer's, from any of ours. */
ib_path_t *ib_path_find_open(const ib_link_t *link, unsigned far);

/* Without a cause it is not the path's fault, and may open again at once. */
void ib_path_fail(ib_path_t *path, const char *cause);

void ib_path_completed(ib_rail_t *rail, const struct ibv_wc *completion);
void ib_paths_hear(ib_link_t *link, const void *bytes, size_t length);
void ib_paths_speak(ib_link_t *link);
void ib_paths_check(ib_link_t *link);
void ib_paths_stop(ib_link_t *link);
void ib_paths_destroy(ib_link_t *link);

/* copy.c */
uct_copier_t ib_who_copies(uct_iface_t *iface, uct_link_t *link, const uct_key_t *key,
                           const void *local, size_t length);
ucs_status_t ib_copy(uct_iface_t *iface, uct_link_t *link, const uct_key_t *key, uct_copy_t *copy);
void ib_piece_ended(ib_link_t *link, struct ib_job *job, ucs_status_t status);
void ib_copies_advance(ib_link_t *link);
