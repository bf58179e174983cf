#include "life.h"

/* Never reused, so that a second callback finds the record of the first. */
static operation_t operations[ENTRIES_MAX];
static operation_t *pending[ENTRIES_MAX];
static int pending_count;

int operation_number(const operation_t *operation)
{
    return (int)(operation - operations);
}

int operations_pending(void)
{
    return pending_count;
}

static bool any_excused(void)
{
    for (int i = 0; i < me->connection_count; i++)
        if (is_excused(me, &me->connections[i]))
            return true;
    return false;
}

/* A message's receive is judged by its `ended`, which knows the sender. */
static bool may_end_with(const entry_t *entry, ucs_status_t status)
{
    if (status == UCS_OK || entry->kind == TAG_RECEIVE || entry->kind == AM_RECEIVE)
        return true;
    if (entry->kind == WORKER_FLUSH)
        return any_excused();
    const connection_t *connection = &me->connections[entry->connection];
    if (status == UCS_ERR_CANCELED)
        return entry->cancel_asked || connection->closure == FORCED ||
               (entry->kind == STREAM_RECEIVE && connection->closure == CLOSED);
    return is_cut_off(me, connection);
}

static void end(operation_t *operation, ucs_status_t status)
{
    entry_t *entry = operation->entry;
    if (operation->over || me->fate == LEFT)
        FAIL("%s ended twice, or during the worker's destruction", describe(me, entry));
    if (status == UCS_INPROGRESS || !may_end_with(entry, status))
        FAIL("%s ended with \"%s\"", describe(me, entry), ucs_status_string(status));
    operation->over = true;
    for (int i = 0; i < pending_count; i++)
        if (pending[i] == operation)
            pending[i] = pending[--pending_count];
    if (operation->ended)
        operation->ended(operation, status);
    if (operation->payload)
        payload_retire(operation->payload);
    if (operation->request)
        ucp_request_free(operation->request);
    entry->status = status;
}

static void sent(void *request, ucs_status_t status, void *operation)
{
    end(operation, status);
    maybe_move();
}

static void received_tagged(void *request, ucs_status_t status, const ucp_tag_recv_info_t *info,
                            void *operation)
{
    ((operation_t *)operation)->info = *info;
    sent(request, status, operation);
}

static void received(void *request, ucs_status_t status, size_t length, void *operation)
{
    ((operation_t *)operation)->info.length = length;
    sent(request, status, operation);
}

static void choose_completion(operation_t *operation)
{
    ucp_request_param_t *param = &operation->param;
    param->user_data = operation;
    param->op_attr_mask = UCP_OP_ATTR_FIELD_USER_DATA;
    param->op_attr_mask |= one_in(4) ? 0 : UCP_OP_ATTR_FIELD_CALLBACK;
    param->op_attr_mask |= one_in(6) ? UCP_OP_ATTR_FLAG_NO_IMM_CMPL : 0;
    if (operation->entry->kind == TAG_RECEIVE) {
        param->op_attr_mask |= UCP_OP_ATTR_FIELD_RECV_INFO;
        param->recv_info.tag_info = &operation->info;
        param->cb.recv = received_tagged;
    } else if (operation->entry->kind > TAG_RECEIVE) {
        param->op_attr_mask |= UCP_OP_ATTR_FIELD_RECV_INFO;
        param->recv_info.length = &operation->info.length;
        param->cb.recv_stream = received;
    } else {
        param->cb.send = sent;
    }
}

operation_t *operation_new(entry_t entry, payload_t *payload,
                           void (*ended)(operation_t *, ucs_status_t))
{
    int number = me->entry_count;
    CHECK(number < ENTRIES_MAX);
    entry.status = entry.arrival = UCS_INPROGRESS;
    entry.length = payload ? payload->length : 0;
    me->entries[number] = entry;
    me->entry_count++;

    operation_t *operation = &operations[number];
    *operation = (operation_t){.entry = &me->entries[number], .payload = payload, .ended = ended};
    choose_completion(operation);
    if (payload) {
        operation->param.op_attr_mask |= UCP_OP_ATTR_FIELD_DATATYPE;
        operation->param.datatype = payload->datatype;
    }
    return operation;
}

void operation_started(operation_t *operation, ucs_status_ptr_t result)
{
    if (!UCS_PTR_IS_PTR(result)) {
        end(operation, UCS_PTR_STATUS(result));
    } else if (operation->over) { /* a receive may call back inside its call */
        CHECK(operation->entry->kind >= TAG_RECEIVE);
        ucp_request_free(result);
    } else {
        operation->request = result;
        pending[pending_count++] = operation;
    }
}

static ucs_status_t test(operation_t *operation)
{
    if (operation->entry->kind == TAG_RECEIVE)
        return ucp_tag_recv_request_test(operation->request, &operation->info);
    if (operation->entry->kind > TAG_RECEIVE)
        return ucp_stream_recv_request_test(operation->request, &operation->info.length);
    return ucp_request_check_status(operation->request);
}

unsigned operations_poll(void)
{
    unsigned count = 0;
    for (int i = pending_count; i--;) {
        operation_t *operation = pending[i];
        ucs_status_t status;
        if (!(operation->param.op_attr_mask & UCP_OP_ATTR_FIELD_CALLBACK) &&
            (status = test(operation)) != UCS_INPROGRESS) {
            end(operation, status);
            count++;
        }
    }
    return count;
}

static void cancel(operation_t *operation)
{
    operation->entry->cancel_asked = true;
    ucp_request_cancel(worker, operation->request);
}

void move_cancel(void)
{
    operation_t *operation = pending_count ? pending[random_below(pending_count)] : NULL;
    kind_t kind = operation ? operation->entry->kind : KINDS;
    if (kind == TAG_SEND || kind == AM_SEND || kind == TAG_RECEIVE)
        cancel(operation);
}

void operations_cancel_receives(void)
{
    for (operation_t *each = operations; each < operations + me->entry_count; each++)
        if (!each->over && each->entry->kind == TAG_RECEIVE)
            cancel(each);
}

void operations_abandon(void)
{
    /* If the library gave up on a peer, that peer may yet write to these. */
    for (int i = 0; i < pending_count; i++)
        if (pending[i]->payload)
            (me->impatient ? payload_spoil : payload_retire)(pending[i]->payload);
}
