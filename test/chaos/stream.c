/* Streams. Each direction of each pair of endpoints carries a stretch of the pattern of its own. */
#include "life.h"

#include <string.h>

static uint64_t start_of(const life_t *sender, const connection_t *connection)
{
    return 7919 *
           (uint64_t)(life_number(sender) * CONNECTIONS_MAX + (connection - sender->connections));
}

static void stream_sent(operation_t *send, ucs_status_t status)
{
    connection_t *connection = &me->connections[send->entry->connection];
    if (status == UCS_OK && send->position > connection->stream_sent)
        connection->stream_sent = send->position;
}

void move_stream_send(void)
{
    int number = random_connection();
    if (number == NONE)
        return;
    connection_t *connection = &me->connections[number];
    payload_t *payload = random_payload(random_length());
    payload_fill(payload, start_of(me, connection) + connection->stream_started);
    operation_t *send =
        operation_new((entry_t){.kind = STREAM_SEND, .connection = number}, payload, stream_sent);
    connection->stream_started += payload->length;
    send->position = payload->length ? connection->stream_started : 0;
    operation_started(send, ucp_stream_send_nbx(endpoints[number].ep, payload->buffer,
                                                payload->count, &send->param));
}

/* Books bytes that have come, and returns where in the pattern they should be. */
static uint64_t advance(connection_t *connection, size_t length)
{
    const connection_t *partner = partner_of(me, connection);
    size_t before = atomic_fetch_add(&connection->stream_received, length);
    if (!partner || before + length > partner->stream_started)
        FAIL("endpoint %d got stream data that nobody sent", (int)(connection - me->connections));
    return start_of(&ledger->lives[connection->peer], partner) + before;
}

/* A receive that fails may have taken some bytes, and says how many. */
static void stream_received(operation_t *receive, ucs_status_t status)
{
    int number = receive->entry->connection;
    size_t length = receive->info.length;
    endpoints[number].receiving = false;
    if (status == UCS_OK && receive->param.flags & UCP_STREAM_RECV_FLAG_WAITALL)
        CHECK_EQ(length, receive->payload->length);
    if (length &&
        !payload_holds(receive->payload, length, advance(&me->connections[number], length)))
        FAIL("%s has wrong data", describe(me, receive->entry));
}

static bool borrow_data(int number)
{
    size_t length;
    ucs_status_ptr_t data = ucp_stream_recv_data_nb(endpoints[number].ep, &length);
    if (!UCS_PTR_IS_PTR(data))
        return false;
    CHECK(!memcmp(data, pattern_at(advance(&me->connections[number], length)), length));
    ucp_stream_data_release(endpoints[number].ep, data);
    return true;
}

void move_stream_receive(void)
{
    int number = random_connection();
    if (number == NONE || endpoints[number].receiving || (one_in(4) && borrow_data(number)))
        return;
    const connection_t *connection = &me->connections[number];
    const connection_t *partner = partner_of(me, connection);
    payload_t *payload = random_payload(random_length() + 1);
    operation_t *receive = operation_new((entry_t){.kind = STREAM_RECEIVE, .connection = number},
                                         payload, stream_received);
    /* Bytes in a receive that waits for more than was ever sent would count as lost. */
    if (partner && connection->stream_received + payload->length <= partner->stream_sent) {
        receive->param.op_attr_mask |= UCP_OP_ATTR_FIELD_FLAGS;
        receive->param.flags = one_in(2) ? UCP_STREAM_RECV_FLAG_WAITALL : 0;
    }
    endpoints[number].receiving = true;
    operation_started(receive,
                      ucp_stream_recv_nbx(endpoints[number].ep, payload->buffer, payload->count,
                                          &receive->info.length, &receive->param));
}

bool streams_drain(void)
{
    bool any = false;
    for (int i = 0; i < me->connection_count; i++)
        while (endpoints[i].ep && !endpoints[i].receiving && borrow_data(i))
            any = true;
    return any;
}
