/* What a node does next, and its flushes and closes. */
#include "ledger.h"
#include "network.h"

static bool is_access(const op_t *op)
{
    return op->kind == OP_PUT || op->kind == OP_ATOMIC;
}

static void flushed(op_t *flush)
{
    for_each_op (op)
        if (flush->status == UCS_OK && op->flush == flush && is_access(op) && op_is_due(op) &&
            op->covered)
            rma_check_applied(op);
    if (flush->status == UCS_OK && flush->peer && world.cuts_after_flushes && one_in(3))
        wire_sever(wire_between(flush->node, flush->peer));
}

/* A send that is pending may be a rendezvous, which answers for itself. */
static call_t begin_flush(op_t *flush)
{
    for_each_op (op) {
        if (op->node != flush->node || op->flush || op == flush ||
            (flush->peer && op->peer != flush->peer))
            continue;
        op->flush = flush;
        op->covered = flush->kind != OP_FORCED_CLOSE && (is_access(op) || op->state != OP_PENDING);
    }
    flush->check = flushed;
    return op_call(flush, false);
}

static void call_flush(node_t *node, node_t *peer)
{
    op_t *op = op_new(OP_FLUSH, node, one_in(3) ? NULL : peer, 0);
    call_t call = begin_flush(op);
    op_started(op, op->peer ? ucp_ep_flush_nbx(node->eps[peer->id], &call.param)
                            : ucp_worker_flush_nbx(node->worker, &call.param));
}

void call_close(node_t *node, node_t *peer, bool force)
{
    op_t *op = op_new(force ? OP_FORCED_CLOSE : OP_CLOSE, node, peer, 0);
    call_t call = begin_flush(op);
    call.param.op_attr_mask |= UCP_OP_ATTR_FIELD_FLAGS;
    call.param.flags = force ? UCP_EP_CLOSE_FLAG_FORCE : 0;
    ucp_ep_h ep = node->eps[peer->id];
    node->eps[peer->id] = NULL;
    disturb(node, peer);
    op_started(op, ucp_ep_close_nbx(ep, &call.param));
}

static void meddle(node_t *node, node_t *peer)
{
    ledger_meddle(node);
}

static void take_waiting(node_t *node, node_t *peer)
{
    if (one_in(2))
        tag_take_waiting(node);
    else
        am_take_waiting(node);
}

/* Accesses that arrive together become lists. */
static void access_blocks(node_t *node, node_t *peer)
{
    void (*access)(node_t *, node_t *) = one_in(2) ? rma_put : rma_get;
    for (size_t count = world.size_bits > 14 ? 3 : any_size(5); count && node->eps[peer->id];
         count--)
        access(node, peer);
}

void call_something(node_t *node)
{
    static void (*const calls[])(node_t *, node_t *) = {
        tag_send,     tag_send,    tag_send, tag_receive,  tag_receive,  am_send,   am_send,
        stream_write, stream_read, rma_put,  rma_get,      rma_atomic,   rma_fence, call_flush,
        meddle,       meddle,      meddle,   take_waiting, access_blocks};
    node_t *peer = &world.nodes[(node->id + 1 + below(world.node_count - 1)) % world.node_count];
    unsigned choice = below(countof(calls));
    if (node->worker && node->eps[peer->id] && !(world.calls_left_out & UCS_BIT(choice)))
        calls[choice](node, peer);
}
