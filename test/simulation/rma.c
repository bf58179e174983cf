/* Puts, gets and atomics. Each put and atomic has a part of the target's window to itself. */
#include "ledger.h"

static char *reserve(node_t *target, size_t length)
{
    size_t room = ucs_round_up(length, sizeof(uint64_t));
    if (target->window_used + room > WINDOW_SIZE)
        return NULL;
    target->window_used += room;
    return target->window + target->window_used - room;
}

static bool is_zero(const char *bytes, size_t length)
{
    return !length || (!bytes[0] && !memcmp(bytes, bytes + 1, length - 1));
}

void rma_put(node_t *node, node_t *peer)
{
    size_t length = any_size(world.size_bits);
    char *target = reserve(peer, length);
    if (!target)
        return;
    op_t *op = op_new(OP_PUT, node, peer, length);
    op->target = target;
    op_fill(op, NULL);
    call_t call = op_call(op, false);
    op_started(op, ucp_put_nbx(node->eps[peer->id], call.buffer, call.count, (uintptr_t)target,
                               node->rkeys[peer->id], &call.param));
}

static void check_got(op_t *op)
{
    const op_t *put = op->counterpart;
    CHECK(op->status != UCS_OK || put->status != UCS_OK || put->cancelled ||
              !memcmp(op->buffer, put->content, op->length),
          "op %u does not get what op %u put before a fence", op->id, put->id);
}

void rma_get(node_t *node, node_t *peer)
{
    op_t *put = NULL;
    for_each_op (op)
        if (op->kind == OP_PUT && op->node == node && op->peer == peer && op->fenced &&
            (!put || one_in(2)))
            put = op;
    if (!put)
        return;
    op_t *op = op_new(OP_GET, node, peer, put->length);
    op->counterpart = put;
    op->check = check_got;
    call_t call = op_call(op, false);
    op_started(op, ucp_get_nbx(node->eps[peer->id], call.buffer, call.count, (uintptr_t)put->target,
                               node->rkeys[peer->id], &call.param));
}

static void check_fetched(op_t *op)
{
    CHECK(op->status != UCS_OK || !op->fetched, "op %u fetches what was never there", op->id);
}

/* Adds to a word that was zero, which then shows how often that was applied. */
void rma_atomic(node_t *node, node_t *peer)
{
    char *target = reserve(peer, sizeof(uint64_t));
    if (!target)
        return;
    op_t *op = op_new(OP_ATOMIC, node, peer, sizeof(uint64_t));
    op->target = target;
    op->check = check_fetched;
    op_fill(op, NULL);
    call_t call = op_call(op, false);
    call.param.op_attr_mask |= UCP_OP_ATTR_FIELD_DATATYPE;
    call.param.datatype = ucp_dt_make_contig(sizeof(uint64_t));
    if (one_in(2)) {
        call.param.op_attr_mask |= UCP_OP_ATTR_FIELD_REPLY_BUFFER;
        call.param.reply_buffer = &op->fetched;
        op->fetched = UINT64_MAX;
    }
    op_started(op, ucp_atomic_op_nbx(node->eps[peer->id], UCP_ATOMIC_OP_ADD, call.buffer, 1,
                                     (uintptr_t)target, node->rkeys[peer->id], &call.param));
}

void rma_fence(node_t *node, node_t *peer)
{
    note("node %u sets a fence", node->id);
    CHECK(ucp_worker_fence(node->worker) == UCS_OK, "a fence fails");
    for_each_op (op)
        op->fenced |= op->node == node;
}

void rma_check_applied(const op_t *op)
{
    CHECK(!memcmp(op->target, op->content, op->length), "op %u is not applied exactly once",
          op->id);
}

void rma_audit(void)
{
    for_each_op (op) {
        if (op->kind != OP_PUT && op->kind != OP_ATOMIC)
            continue;
        if (op_is_due(op) || (op->kind == OP_ATOMIC && !is_zero(op->target, op->length)))
            rma_check_applied(op);
        CHECK(op->status != UCS_ERR_CANCELED || world.disturbed[op->node->id][op->peer->id] ||
                  is_zero(op->target, op->length),
              "op %u was cancelled, and yet is applied", op->id);
    }
}
