/* The simulated network: a wire between each two nodes that have dialled. */
#pragma once

#include "uct/worker.h"
#include "world.h"

/* One direction of a wire. Bytes are written, arrive at the peer some time later, and are read. */
typedef struct {
    char *bytes; /* those that are not yet read */
    uint64_t written, arrived, read;
    bool stalled;
} pipe_t;

typedef struct wire {
    bool dialled;
    bool cut;       /* what had not arrived is lost, and each end fails once it has read the rest */
    bool severed;   /* for good, by the network and not by an end that hung up */
    bool abandoned; /* by one end, in a handshake that crossed or timed out; the other has it */
    bool is_stripe; /* from its first end to its second */
    bool given_up;  /* by a stripe's sender; what that had written may still arrive, late */
    size_t speed;   /* the most that one step delivers */
    unsigned lanes; /* that it has had before this one */
    pipe_t pipes[2]; /* by the end that writes */
    struct {
        node_t *node;
        uct_link_t *link;
        bool connected; /* it has had a link for this lane */
        bool seeks;     /* it has lost that, and wants another */
        _Atomic uint64_t claims[UCT_CLAIM_WORDS];
    } ends[2];
} wire_t;

enum {
    STRIPES_MAX = 6
};

extern wire_t stripes[STRIPES_MAX];

#define for_each_stripe(wire)                                                                      \
    for (wire_t *wire = stripes; wire < stripes + STRIPES_MAX; wire++)                             \
        if (wire->dialled)

/* How much a pipe holds. */
extern size_t pipe_capacity;

/* Whether lanes can be replaced in this run. */
extern bool lanes_heal;

void network_start(void);
void network_stop(void);

wire_t *wire_between(const node_t *one, const node_t *other);

/* Connects a stripe lane, unless all are in use. */
void wire_add_stripe(node_t *from, node_t *to);
void wire_dial(wire_t *wire);
void wire_cut(wire_t *wire);
void wire_sever(wire_t *wire);

/* Cuts the lane. Another comes some time after both ends have asked for one. */
void wire_interrupt(wire_t *wire);

static inline size_t pipe_room(const pipe_t *pipe)
{
    return pipe_capacity - (pipe->written - pipe->read);
}

/* Takes what fits of the bytes from `*skip` on, less `*skip` by those passed over, and returns how
 * many it took. */
size_t pipe_write(pipe_t *pipe, const void *bytes, size_t length, size_t *skip);
void pipe_consume(wire_t *wire, pipe_t *pipe, size_t length);

/* Moves a few bytes of one pipe, or stalls or restores it. */
void network_step(void);

/* Ends every stall, or soon will, and returns whether anything is still on the move. */
bool network_deliver_all(void);

/* outside.c: moves the clock on, and runs the timers that are due. */
void time_passes(uint64_t time);

/* transport.c */

/* Makes the transport like TCP, shared memory or a NIC, as the dice say. */
void transport_choose(void);
bool transport_replace_link(const uct_link_t *lost, bool fruitless);
void transport_add_stripes(const uct_link_t *link, unsigned most);

/* copier.c */

typedef enum {
    COPIER_NONE,
    COPIER_KERNEL, /* it copies in the call, by address */
    COPIER_NIC,    /* it copies later, and only while the key stands */
} copier_kind_t;

uct_copier_ops_t copier_choose(copier_kind_t kind);

/* Ends some of the copies on a list, and returns how many. */
unsigned copier_progress(ucs_list_t *copies);
unsigned copier_keys_held(void);

/* What the two halves of the transport share. */
typedef struct {
    uct_iface_t iface;
    node_t *node;
    ucs_list_t copies;
} sim_iface_t;

typedef struct {
    uct_link_t link;
    wire_t *wire;
    unsigned number; /* among the wire's lanes */
    pipe_t *out, *in;
} sim_link_t;
