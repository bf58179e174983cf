/* Streams. Each carries the pattern from its beginning. */
#include "ledger.h"
#include "ucs/containers/map.h"

/* The bytes that operations of one kind have moved, or may yet. */
static size_t total(op_kind_t kind, const node_t *node, const node_t *peer)
{
    size_t sum = 0;
    for_each_op (op)
        if (op->kind == kind && op->node == node && op->peer == peer)
            sum += kind == OP_STREAM_READ && op->state == OP_ENDED ? op->received : op->length;
    return sum;
}

void stream_write(node_t *node, node_t *peer)
{
    size_t position = total(OP_STREAM_WRITE, node, peer), length = any_size(world.size_bits);
    if (position + length > PATTERN_SIZE)
        return;
    op_t *op = op_new(OP_STREAM_WRITE, node, peer, length);
    op_fill(op, pattern + position);
    call_t call = op_call(op, true);
    op_started(op, ucp_stream_send_nbx(node->eps[peer->id], call.buffer, call.count, &call.param));
}

/* Reads may report out of order, so only the audit knows where in the stream this one was. */
static void keep_checksum(op_t *op)
{
    if (op->status != UCS_OK)
        op->received = 0;
    CHECK(op->status != UCS_OK ||
              (op->wants_all ? op->received == op->length : op->received - 1 < op->length),
          "op %u reads %zu bytes", op->id, op->received);
    op->checksum = ucs_checksum(op->buffer, op->received);
}

static void was_read(void *request, ucs_status_t status, size_t length, void *user_data)
{
    op_t *op = user_data;
    op->received = length;
    op_end(op, status);
}

static const op_t *start_read(node_t *node, node_t *peer, size_t length, bool wants_all)
{
    op_t *op = op_new(OP_STREAM_READ, node, peer, length);
    op->wants_all = wants_all;
    op->check = keep_checksum;
    call_t call = op_call(op, true);
    call.param.op_attr_mask |= UCP_OP_ATTR_FIELD_FLAGS;
    call.param.flags = wants_all ? UCP_STREAM_RECV_FLAG_WAITALL : 0;
    call.param.cb.recv_stream = was_read;
    op_started(op, ucp_stream_recv_nbx(node->eps[peer->id], call.buffer, call.count, &op->received,
                                       &call.param));
    return op;
}

void stream_read(node_t *node, node_t *peer)
{
    size_t length = 1 + any_size(world.size_bits);
    bool will_come =
        total(OP_STREAM_READ, node, peer) + length <= total(OP_STREAM_WRITE, peer, node);
    start_read(node, peer, length, will_come && one_in(2));
}

/* Keeps one read posted on each stream, until that has failed. */
bool stream_take_waiting(node_t *node)
{
    bool any = false;
    for_each_node (peer) {
        const op_t *last = NULL;
        for_each_op (op)
            if (op->kind == OP_STREAM_READ && op->node == node && op->peer == peer)
                last = op;
        size_t written = total(OP_STREAM_WRITE, peer, node);
        size_t read = total(OP_STREAM_READ, node, peer);
        if (node->eps[peer->id] && read < written &&
            (!last || (last->state == OP_ENDED && last->status == UCS_OK))) {
            start_read(node, peer, ucs_min(written - read, 256 * UCS_KIB), false);
            any = true;
        }
    }
    return any;
}

static void audit_one(const node_t *writer, const node_t *reader)
{
    size_t due = 0, position = 0;
    for_each_op (op)
        if (op->kind == OP_STREAM_WRITE && op->node == writer && op->peer == reader && op->length &&
            op_is_due(op))
            due = op->content - pattern + op->length;
    for_each_op (op) {
        if (op->kind != OP_STREAM_READ || op->node != reader || op->peer != writer)
            continue;
        if (op->wants_all && (op->status != UCS_OK || op->state != OP_ENDED))
            return; /* it may have taken some bytes with it */
        if (op->state != OP_ENDED)
            continue;
        CHECK(op->checksum == ucs_checksum(pattern + position, op->received),
              "op %u does not read what was written", op->id);
        position += op->received;
    }
    CHECK(position >= due, "the stream from %u to %u ends after %zu of %zu bytes", writer->id,
          reader->id, position, due);
}

void stream_audit(void)
{
    for_each_node (writer)
        for_each_node (reader)
            audit_one(writer, reader);
}
