/* Active messages. The header is the send's id. Handlers take the data at once, or keep it. */
#include "ledger.h"

enum {
    AM_ID = 1
};

/* What handlers have kept, by the send's id. */
static struct {
    void *data;
    bool rendezvous;
} kept[OPS_MAX];

void am_send(node_t *node, node_t *peer)
{
    op_t *op = op_new(OP_AM_SEND, node, peer, any_size(world.size_bits));
    kept[op->id].data = NULL;
    op_fill(op, NULL);
    call_t call = op_call(op, true);
    call.param.op_attr_mask |= UCP_OP_ATTR_FIELD_FLAGS;
    call.param.flags = one_in(8) ? UCP_AM_SEND_FLAG_EAGER : one_in(8) ? UCP_AM_SEND_FLAG_RNDV : 0;
    op_started(op, ucp_am_send_nbx(node->eps[peer->id], AM_ID, &op->id, sizeof(op->id), call.buffer,
                                   call.count, &call.param));
}

static void check_data(op_t *send, const void *data)
{
    CHECK(!send->length || !memcmp(data, send->content, send->length), "op %u arrives damaged",
          send->id);
    send->received = 1;
}

static void check_received(op_t *op)
{
    if (op->status == UCS_OK)
        check_data(op->counterpart, op->buffer);
}

static void data_received(void *request, ucs_status_t status, size_t length, void *op)
{
    op_end(op, status);
}

static void receive_data(op_t *send, void *descriptor)
{
    op_t *op = op_new(OP_AM_RECEIVE, send->peer, send->node, send->length);
    op->counterpart = send;
    op->check = check_received;
    call_t call = op_call(op, true);
    call.param.cb.recv_am = data_received;
    op_started(op, ucp_am_recv_data_nbx(op->node->worker, descriptor, call.buffer, call.count,
                                        &call.param));
}

static ucs_status_t handle(void *node, const void *header, size_t header_length, void *data,
                           size_t length, const ucp_am_recv_param_t *param)
{
    unsigned id;
    CHECK_FOREGROUND();
    CHECK(header_length == sizeof(id), "an active message's header changes its length");
    memcpy(&id, header, sizeof(id));
    op_t *send = &ops[id];
    CHECK(id < op_count && send->kind == OP_AM_SEND && send->peer == node && send->length == length,
          "an active message arrives that was not sent");
    note("op %u reaches its handler", id);
    for (const op_t *op = send; op < ops + op_count; op++)
        CHECK(!op->handled || op->node != send->node || op->peer != node,
              "op %u arrives twice, or after op %u", id, op->id);
    send->handled = true;

    bool rendezvous = param->recv_attr & UCP_AM_RECV_ATTR_FLAG_RNDV;
    if ((rendezvous || param->recv_attr & UCP_AM_RECV_ATTR_FLAG_DATA) && one_in(2)) {
        kept[id] = (typeof(*kept)){data, rendezvous};
        return UCS_INPROGRESS;
    }
    if (rendezvous)
        receive_data(send, data);
    else
        check_data(send, data);
    return UCS_OK;
}

void am_listen(node_t *node)
{
    ucp_am_handler_param_t param = {
        .field_mask = UCP_AM_HANDLER_PARAM_FIELD_ID | UCP_AM_HANDLER_PARAM_FIELD_CB |
                      UCP_AM_HANDLER_PARAM_FIELD_ARG | UCP_AM_HANDLER_PARAM_FIELD_FLAGS,
        .id = AM_ID,
        .flags = one_in(2) ? UCP_AM_FLAG_PERSISTENT_DATA : 0,
        .cb = handle,
        .arg = node};
    CHECK(ucp_worker_set_am_recv_handler(node->worker, &param) == UCS_OK, "cannot set a handler");
}

bool am_take_waiting(node_t *node)
{
    for_each_op (send) {
        void *data = kept[send->id].data;
        if (send->kind != OP_AM_SEND || send->peer != node || !data)
            continue;
        kept[send->id].data = NULL;
        if (kept[send->id].rendezvous) {
            receive_data(send, data);
        } else {
            check_data(send, data);
            ucp_am_data_release(node->worker, data);
        }
        return true;
    }
    return false;
}

void am_audit(void)
{
    for_each_op (op) {
        if (op->kind != OP_AM_SEND)
            continue;
        CHECK(op->received || !op_is_due(op), "op %u is lost", op->id);
        CHECK(!op->handled || op->status != UCS_ERR_CANCELED ||
                  world.disturbed[op->node->id][op->peer->id],
              "op %u was cancelled, and yet arrives", op->id);
    }
}
