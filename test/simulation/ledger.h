/* Every operation of a run, and what has become of it. */
#pragma once

#include "world.h"

enum {
    OPS_MAX = 1 << 14
};

typedef enum {
    OP_TAG_SEND,
    OP_TAG_RECEIVE,
    OP_AM_SEND,
    OP_AM_RECEIVE,
    OP_STREAM_WRITE,
    OP_STREAM_READ,
    OP_PUT,
    OP_GET,
    OP_ATOMIC,
    OP_FLUSH,
    OP_CLOSE,
    OP_FORCED_CLOSE,
} op_kind_t;

typedef enum {
    OP_PENDING,
    OP_ENDED,
    OP_FREED,   /* its request was, so nobody hears how it ends */
    OP_DROPPED, /* with its worker */
} op_state_t;

typedef struct op {
    unsigned id; /* in the order of starting */
    op_kind_t kind;
    op_state_t state;
    node_t *node, *peer; /* with no peer, it concerns them all */
    void *request;
    ucs_status_t status;
    bool cancelled; /* or asked to be */

    char *buffer;
    size_t length;
    ucp_dt_iov_t pieces[3];
    const char *content;          /* what the buffer is sent with, or must come to hold */
    void (*check)(struct op *op); /* at its end */

    /* The first flush or close that began after it, and whether that answers for it. */
    const struct op *flush;
    bool covered;
    bool owed; /* it had ended when its worker was destroyed, which waits for such */

    /* Messages. */
    unsigned class;
    bool handled;           /* an active message's handler has run */
    struct op *counterpart; /* the receive that took a send, or the other way round */
    size_t received;
    uint64_t checksum;
    bool wants_all;

    /* Accesses. */
    char *target;
    bool fenced;
    uint64_t fetched;
} op_t;

extern op_t ops[OPS_MAX];
extern unsigned op_count;

#define for_each_op(op) for (op_t * (op) = ops; (op) < ops + op_count; (op)++)

/* ledger.c */

op_t *op_new(op_kind_t kind, node_t *node, node_t *peer, size_t length);

/* Fills its buffer, from a place in the pattern that is its own if `content` is null. */
void op_fill(op_t *op, const char *content);

/* The arguments of the call that starts it. The buffer may be described in pieces. */
typedef struct {
    void *buffer;
    size_t count;
    ucp_request_param_t param;
} call_t;

call_t op_call(op_t *op, bool may_scatter);
void op_started(op_t *op, ucs_status_ptr_t result);
void op_end(op_t *op, ucs_status_t status);

/* A random one of a node's pending operations is cancelled, or has its request freed. */
void ledger_meddle(node_t *node);
void ledger_drop(node_t *node);

/* Whether nothing excuses it from having had its effect. */
bool op_is_due(const op_t *op);
const op_t *ledger_first_pending(bool receives_too);
void ledger_close(void);

/* calls.c: a random call of a node's, and the flushes and closes among them. */

void call_something(node_t *node);
void call_close(node_t *node, node_t *peer, bool force);

/* Each protocol starts operations, takes what is waiting for a node (and returns whether anything
 * was), and checks the finished run. */

void tag_send(node_t *node, node_t *peer);
void tag_receive(node_t *node, node_t *peer);
bool tag_take_waiting(node_t *node);
void tag_audit(void);

void am_listen(node_t *node);
void am_send(node_t *node, node_t *peer);
bool am_take_waiting(node_t *node);
void am_audit(void);

void stream_write(node_t *node, node_t *peer);
void stream_read(node_t *node, node_t *peer);
bool stream_take_waiting(node_t *node);
void stream_audit(void);

void rma_put(node_t *node, node_t *peer);
void rma_get(node_t *node, node_t *peer);
void rma_atomic(node_t *node, node_t *peer);
void rma_fence(node_t *node, node_t *peer);
void rma_check_applied(const op_t *op);
void rma_audit(void);
