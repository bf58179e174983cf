#include "ledger.h"

#include "network.h"

#include <stdlib.h>

/* What a buffer holds once its operation has ended. No payload has this byte. */
enum {
    RETURNED = 0xee
};

op_t ops[OPS_MAX];
unsigned op_count;

static const char *const kind_names[] = {
    [OP_TAG_SEND] = "tagged send",
    [OP_TAG_RECEIVE] = "tagged receive",
    [OP_AM_SEND] = "active message",
    [OP_AM_RECEIVE] = "active-message receive",
    [OP_STREAM_WRITE] = "stream write",
    [OP_STREAM_READ] = "stream read",
    [OP_PUT] = "put",
    [OP_GET] = "get",
    [OP_ATOMIC] = "atomic",
    [OP_FLUSH] = "flush",
    [OP_CLOSE] = "close",
    [OP_FORCED_CLOSE] = "forced close",
};

op_t *op_new(op_kind_t kind, node_t *node, node_t *peer, size_t length)
{
    CHECK(op_count < OPS_MAX, "the run does not come to an end");
    op_t *op = &ops[op_count];
    *op = (op_t){.id = op_count++, .kind = kind, .node = node, .peer = peer, .length = length};
    op->buffer = malloc(length ?: 1);
    note("op %u: %s of %zu bytes, by node %u with %c", op->id, kind_names[kind], length, node->id,
         peer ? '0' + (int)peer->id : '*');
    return op;
}

void op_fill(op_t *op, const char *content)
{
    op->content = content ?: pattern + op->id;
    memcpy(op->buffer, op->content, op->length);
}

static void sent(void *request, ucs_status_t status, void *op)
{
    op_end(op, status);
}

/* A generic datatype whose buffer is an operation. */

static unsigned generic_states;

static void *start_unpack(void *context, void *op, size_t count)
{
    generic_states++;
    return op;
}

static void *start_pack(void *context, const void *op, size_t count)
{
    return start_unpack(context, (void *)op, count);
}

static size_t packed_size(void *op)
{
    return ((op_t *)op)->length;
}

static size_t pack(void *op, size_t offset, void *to, size_t room)
{
    CHECK_FOREGROUND();
    size_t length = room - below(room) / 2;
    memcpy(to, ((op_t *)op)->buffer + offset, length);
    return length;
}

static ucs_status_t unpack(void *op, size_t offset, const void *from, size_t length)
{
    CHECK_FOREGROUND();
    memcpy(((op_t *)op)->buffer + offset, from, length);
    return UCS_OK;
}

static void finish(void *op)
{
    CHECK_FOREGROUND();
    generic_states--;
}

static ucp_datatype_t generic_datatype(void)
{
    static const ucp_generic_dt_ops_t generic = {start_pack, start_unpack, packed_size,
                                                 pack,       unpack,       finish};
    static ucp_datatype_t datatype;
    if (!datatype)
        ucp_dt_create_generic(&generic, NULL, &datatype);
    return datatype;
}

call_t op_call(op_t *op, bool may_scatter)
{
    call_t call = {op->buffer,
                   op->length,
                   {.op_attr_mask = UCP_OP_ATTR_FIELD_CALLBACK | UCP_OP_ATTR_FIELD_USER_DATA,
                    .cb.send = sent,
                    .user_data = op}};
    if (one_in(6))
        call.param.op_attr_mask |= UCP_OP_ATTR_FLAG_NO_IMM_CMPL;
    if (may_scatter && one_in(4)) {
        size_t offset = 0;
        for (size_t i = 0; i < countof(op->pieces); i++) {
            size_t left = op->length - offset;
            size_t length = i + 1 < countof(op->pieces) ? below(left + 1) : left;
            op->pieces[i] = (ucp_dt_iov_t){op->buffer + offset, length};
            offset += length;
        }
        call.buffer = op->pieces;
        call.count = countof(op->pieces);
        call.param.op_attr_mask |= UCP_OP_ATTR_FIELD_DATATYPE;
        call.param.datatype = ucp_dt_make_iov();
    } else if (may_scatter && one_in(6)) {
        call.buffer = op;
        call.count = 1;
        call.param.op_attr_mask |= UCP_OP_ATTR_FIELD_DATATYPE;
        call.param.datatype = generic_datatype();
    }
    return call;
}

void op_started(op_t *op, ucs_status_ptr_t result)
{
    if (!UCS_PTR_IS_PTR(result))
        op_end(op, UCS_PTR_STATUS(result));
    else if (op->state == OP_PENDING)
        op->request = result;
    else /* its callback ran inside the call */
        ucp_request_free(result);
}

static bool is_disturbed(const op_t *op)
{
    for_each_node (peer)
        if ((!op->peer || op->peer == peer) && world.disturbed[op->node->id][peer->id])
            return true;
    return false;
}

void op_end(op_t *op, ucs_status_t status)
{
    CHECK_FOREGROUND();
    note("op %u ends: %s", op->id, ucs_status_string(status));
    CHECK(op->state == OP_PENDING && !op->node->leaving, "op %u ends twice, or too late", op->id);
    CHECK(status == UCS_OK || (status == UCS_ERR_CANCELED && op->cancelled) ||
              (status == UCS_ERR_MESSAGE_TRUNCATED && op->kind == OP_TAG_RECEIVE) ||
              is_disturbed(op),
          "op %u fails with no cause: %s", op->id, ucs_status_string(status));
    op->state = OP_ENDED;
    op->status = status;
    if (op->check)
        op->check(op);
    memset(op->buffer, RETURNED, op->length);
    if (!op->request)
        return;
    ucp_request_free(op->request);
    op->request = NULL;
    if (!world.winding_down && one_in(8))
        call_something(op->node);
}

void ledger_meddle(node_t *node)
{
    op_t *op = op_count ? &ops[op_count - 1 - below(ucs_min(op_count, 16U))] : NULL;
    if (!op || op->node != node || !op->request)
        return;
    bool sends = op->kind == OP_TAG_SEND || op->kind == OP_AM_SEND || op->kind == OP_PUT;
    if (sends && one_in(2)) {
        note("op %u has its request freed", op->id);
        op->state = OP_FREED;
        ucp_request_free(op->request);
        op->request = NULL;
    } else if (sends || op->kind == OP_TAG_RECEIVE) {
        note("op %u is cancelled", op->id);
        op->cancelled = true;
        ucp_request_cancel(node->worker, op->request);
    }
}

void ledger_drop(node_t *node)
{
    for_each_op (op) {
        if (op->node != node)
            continue;
        op->owed = op->state == OP_ENDED && !op->flush;
        if (op->state == OP_PENDING)
            op->state = OP_DROPPED;
        if (op->state != OP_ENDED)
            memset(op->buffer, RETURNED, op->length);
        op->request = NULL;
    }
}

bool op_is_due(const op_t *op)
{
    if (op->status != UCS_OK || (op->cancelled && op->state != OP_ENDED))
        return false;
    if (!is_disturbed(op))
        return true;
    if (!op->peer->worker || !op->peer->eps[op->node->id])
        return false;
    if (op->owed && op->kind != OP_PUT && op->kind != OP_ATOMIC)
        return !wire_between(op->node, op->peer)->severed;
    return op->covered && op->flush->state == OP_ENDED && op->flush->status == UCS_OK;
}

const op_t *ledger_first_pending(bool receives_too)
{
    for_each_op (op)
        if (op->state == OP_PENDING &&
            (receives_too || (op->kind != OP_TAG_RECEIVE && op->kind != OP_STREAM_READ)))
            return op;
    return NULL;
}

void ledger_close(void)
{
    for_each_op (op) {
        CHECK(!op->length || ((uint8_t)op->buffer[0] == RETURNED &&
                              !memcmp(op->buffer, op->buffer + 1, op->length - 1)),
              "the buffer of op %u was written after its end", op->id);
        free(op->buffer);
    }
    op_count = 0;
    CHECK(!generic_states, "a generic datatype is never finished");
}
