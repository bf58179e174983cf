/* Tagged messages. A tag holds the sender and a class, which receives match, and the send's id. */
#include "ledger.h"

enum {
    CLASSES = 3,
    CLASS_MASK = 0x0f,
    SENDER_MASK = 0xf0,
    SENDER_SHIFT = 4,
    ID_SHIFT = 8,
};

void tag_send(node_t *node, node_t *peer)
{
    op_t *op = op_new(OP_TAG_SEND, node, peer, any_size(world.size_bits));
    op->class = below(CLASSES);
    op_fill(op, NULL);
    call_t call = op_call(op, true);
    ucp_tag_t tag = (ucp_tag_t)op->id << ID_SHIFT | node->id << SENDER_SHIFT | op->class;
    op_started(op, (one_in(5) ? ucp_tag_send_sync_nbx : ucp_tag_send_nbx)(
                       node->eps[peer->id], call.buffer, call.count, tag, &call.param));
}

static void received(void *request, ucs_status_t status, const ucp_tag_recv_info_t *info,
                     void *user_data)
{
    op_t *op = user_data;
    if (status == UCS_OK || status == UCS_ERR_MESSAGE_TRUNCATED) {
        uint64_t id = info->sender_tag >> ID_SHIFT;
        op_t *send = &ops[id < op_count ? id : op->id];
        CHECK(send->kind == OP_TAG_SEND && send->peer == op->node && send->class == op->class &&
                  (!op->peer || op->peer == send->node),
              "op %u takes a message that is not for it", op->id);
        CHECK(!send->counterpart, "op %u arrives twice", send->id);
        send->counterpart = op;
        CHECK((status == UCS_OK) == (send->length <= op->length), "op %u is wrong about truncation",
              op->id);
        CHECK(status != UCS_OK || (info->length == send->length &&
                                   !memcmp(op->buffer, send->content, send->length)),
              "op %u does not get what op %u sent", op->id, send->id);
    }
    op_end(op, status);
}

static call_t receive_call(op_t *op)
{
    call_t call = op_call(op, true);
    call.param.op_attr_mask |= UCP_OP_ATTR_FLAG_NO_IMM_CMPL;
    call.param.cb.recv = received;
    return call;
}

void tag_receive(node_t *node, node_t *peer)
{
    size_t length = one_in(8) ? any_size(world.size_bits) : (size_t)1 << world.size_bits;
    op_t *op = op_new(OP_TAG_RECEIVE, node, one_in(3) ? NULL : peer, length);
    op->class = below(CLASSES);
    call_t call = receive_call(op);
    op_started(op, ucp_tag_recv_nbx(node->worker, call.buffer, call.count,
                                    peer->id << SENDER_SHIFT | op->class,
                                    CLASS_MASK | (op->peer ? SENDER_MASK : 0), &call.param));
}

bool tag_take_waiting(node_t *node)
{
    ucp_tag_recv_info_t info;
    ucp_tag_message_h message = ucp_tag_probe_nb(node->worker, 0, 0, true, &info);
    if (!message)
        return false;
    node_t *peer = &world.nodes[(info.sender_tag & SENDER_MASK) >> SENDER_SHIFT];
    op_t *op = op_new(OP_TAG_RECEIVE, node, peer, info.length);
    op->class = info.sender_tag & CLASS_MASK;
    call_t call = receive_call(op);
    op_started(op,
               ucp_tag_msg_recv_nbx(node->worker, call.buffer, call.count, message, &call.param));
    return true;
}

void tag_audit(void)
{
    const op_t *last[NODES_MAX][NODES_MAX][CLASSES] = {0};
    for_each_op (op) {
        if (op->kind != OP_TAG_SEND)
            continue;
        const op_t *receive = op->counterpart;
        CHECK(receive || !op_is_due(op), "op %u is lost", op->id);
        if (!receive)
            continue;
        CHECK(op->status != UCS_ERR_CANCELED || world.disturbed[op->node->id][op->peer->id],
              "op %u was cancelled, and yet arrives", op->id);
        const op_t **before = &last[op->node->id][op->peer->id][op->class];
        CHECK(!*before || *before < receive, "op %u overtakes an earlier message", op->id);
        *before = receive;
    }
}
