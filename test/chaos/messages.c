/* Tagged and active messages. A message's tag is also its position in the pattern. */
#include "life.h"

#include <string.h>

enum {
    KEPT_MAX = 8,
    HEADER_MAX = 8192,
    PLAIN_ID = 0,
    PERSISTENT_ID = 1,
};

/* An active message whose handler has returned, and that is yet to be taken. */
typedef struct {
    ucp_tag_t tag;
    void *handle;
    bool is_offer;
} kept_t;

static kept_t kept[KEPT_MAX];
static int kept_count;

static void message_sent(operation_t *send, ucs_status_t status)
{
    if (status == UCS_OK && send->entry->tag & TAG_SHY && !send->entry->wanted)
        FAIL("%s is synchronous, but ended before its receive", describe(me, send->entry));
}

static operation_t *new_send(kind_t kind, int connection, ucp_tag_t flags)
{
    ucp_tag_t tag = TAG_MARK | flags | (ucp_tag_t)random_below(4) << 24 | life_number(me) << 16 |
                    me->entry_count;
    payload_t *payload = random_payload(random_length());
    payload_fill(payload, tag);
    return operation_new((entry_t){.kind = kind, .connection = connection, .tag = tag}, payload,
                         message_sent);
}

/* The entry of a message that the library shows us. */
static entry_t *identify(ucp_tag_t tag, kind_t kind, size_t length)
{
    entry_t *message = tag_entry(tag);
    if (message->tag != tag || message->kind != kind || receiver_of(tag_sender(tag), message) != me)
        FAIL("a message came with tag %#llx, which nobody sent here", (unsigned long long)tag);
    if (message->arrival != UCS_INPROGRESS || length != message->length)
        FAIL("%s came twice, or with %zu bytes", describe(tag_sender(tag), message), length);
    return message;
}

static void judge_receive(operation_t *receive, entry_t *message, ucs_status_t status)
{
    const life_t *sender = tag_sender(message->tag);
    bool fits = message->length <= receive->payload->length;
    bool right = status == UCS_OK ? payload_holds(receive->payload, message->length, message->tag)
                 : status == UCS_ERR_MESSAGE_TRUNCATED
                     ? !fits
                     : sender->fate != ALIVE || message->cancel_asked ||
                           is_excused(sender, &sender->connections[message->connection]);
    if (!right)
        FAIL("%s of %s ended with \"%s\"", describe(me, receive->entry), describe(sender, message),
             status == UCS_OK ? "wrong data" : ucs_status_string(status));
    message->receive = operation_number(receive);
    message->arrival = status;
}

/* Tagged. */

void move_tag_send(void)
{
    int connection = random_connection();
    if (connection == NONE)
        return;
    bool synchronous = one_in(6);
    operation_t *send = new_send(TAG_SEND, connection, synchronous && one_in(2) ? TAG_SHY : 0);
    operation_started(send, (synchronous ? ucp_tag_send_sync_nbx : ucp_tag_send_nbx)(
                                endpoints[connection].ep, send->payload->buffer,
                                send->payload->count, send->entry->tag, &send->param));
}

static void tag_received(operation_t *receive, ucs_status_t status)
{
    ucp_tag_t tag = receive->info.sender_tag;
    if (status == UCS_ERR_CANCELED && receive->entry->cancel_asked)
        return;
    if ((tag ^ receive->entry->tag) & receive->entry->mask)
        FAIL("%s got a tag that does not match, and \"%s\"", describe(me, receive->entry),
             ucs_status_string(status));
    judge_receive(receive, identify(tag, TAG_SEND, receive->info.length), status);
}

static operation_t *new_receive(ucp_tag_t tag, ucp_tag_t mask, size_t length)
{
    return operation_new(
        (entry_t){.kind = TAG_RECEIVE, .connection = NONE, .tag = tag, .mask = mask},
        random_payload(length), tag_received);
}

static size_t room_for(const entry_t *message)
{
    return one_in(16) ? random_length() : message->length;
}

/* A tagged message for this life that has not arrived, or null. */
static entry_t *random_expected(void)
{
    for (int tries = 0; tries < 64; tries++) {
        life_t *sender = &ledger->lives[random_below(LIVES_MAX)];
        int number = sender->entry_count - 1 - (int)random_below(64);
        for (; number >= 0; number--) {
            entry_t *message = &sender->entries[number];
            if (message->kind == TAG_SEND && receiver_of(sender, message) == me &&
                message->arrival == UCS_INPROGRESS && !message->wanted)
                return message;
        }
    }
    return NULL;
}

static ucp_tag_t random_mask(void)
{
    return TAG_SHY | (one_in(2) ? TAG_SENDER : 0) | (one_in(2) ? TAG_COLOUR : 0);
}

void move_tag_receive(void)
{
    entry_t *message = random_expected();
    operation_t *receive;
    if (message && one_in(2)) {
        message->wanted = true;
        receive = new_receive(message->tag, ~0ULL, room_for(message));
    } else {
        receive = new_receive(message ? message->tag & ~TAG_SHY : 0, random_mask(),
                              one_in(4) ? 512 * KIB : 66 * KIB);
    }
    operation_started(receive,
                      ucp_tag_recv_nbx(worker, receive->payload->buffer, receive->payload->count,
                                       receive->entry->tag, receive->entry->mask, &receive->param));
}

static bool probe(ucp_tag_t tag, ucp_tag_t mask)
{
    ucp_tag_recv_info_t info;
    bool remove = me->resting || !one_in(4);
    ucp_tag_message_h handle = ucp_tag_probe_nb(worker, tag, mask, remove, &info);
    entry_t *message = handle ? identify(info.sender_tag, TAG_SEND, info.length) : NULL;
    if (!message || !remove)
        return message;
    message->wanted = true;
    operation_t *receive = new_receive(tag, mask, room_for(message));
    operation_started(receive,
                      ucp_tag_msg_recv_nbx(worker, receive->payload->buffer,
                                           receive->payload->count, handle, &receive->param));
    return true;
}

void move_probe(void)
{
    const entry_t *message = random_expected();
    probe(message ? message->tag : 0, one_in(2) ? 0 : random_mask());
}

/* Active. The header is the tag, and then more of the pattern. */

void move_active_send(void)
{
    static const unsigned protocols[] = {0, 0, UCP_AM_SEND_FLAG_EAGER, UCP_AM_SEND_FLAG_RNDV};
    int connection = random_connection();
    if (connection == NONE)
        return;
    operation_t *send = new_send(AM_SEND, connection, 0);
    ucp_tag_t tag = send->entry->tag;
    char header[HEADER_MAX];
    size_t extra = random_below(one_in(8) ? HEADER_MAX - sizeof(tag) + 1 : 64);
    memcpy(header, &tag, sizeof(tag));
    memcpy(header + sizeof(tag), pattern_at(tag), extra);
    send->param.op_attr_mask |= UCP_OP_ATTR_FIELD_FLAGS;
    send->param.flags = UCP_AM_SEND_FLAG_COPY_HEADER | protocols[random_below(4)] |
                        (one_in(4) ? UCP_AM_SEND_FLAG_REPLY : 0);
    operation_started(send, ucp_am_send_nbx(endpoints[connection].ep,
                                            one_in(2) ? PLAIN_ID : PERSISTENT_ID, header,
                                            sizeof(tag) + extra, send->payload->buffer,
                                            send->payload->count, &send->param));
}

static void active_received(operation_t *receive, ucs_status_t status)
{
    judge_receive(receive, tag_entry(receive->entry->tag), status);
}

static void check_data(ucp_tag_t tag, const void *data)
{
    entry_t *message = tag_entry(tag);
    if (message->length && memcmp(data, pattern_at(tag), message->length) != 0)
        FAIL("%s has wrong data", describe(tag_sender(tag), message));
    message->arrival = UCS_OK;
}

static void receive_data(ucp_tag_t tag, void *handle)
{
    operation_t *receive =
        operation_new((entry_t){.kind = AM_RECEIVE, .connection = NONE, .tag = tag},
                      random_payload(tag_entry(tag)->length), active_received);
    operation_started(receive, ucp_am_recv_data_nbx(worker, handle, receive->payload->buffer,
                                                    receive->payload->count, &receive->param));
}

static void check_order(const life_t *sender, const entry_t *message)
{
    static const entry_t *latest[LIVES_MAX][CONNECTIONS_MAX];
    const entry_t **previous = &latest[life_number(sender)][message->connection];
    if (*previous && *previous >= message)
        FAIL("%s came after %s", describe(sender, message), describe(sender, *previous));
    *previous = message;
}

static ucs_status_t handle(void *unused, const void *header, size_t header_length, void *data,
                           size_t length, const ucp_am_recv_param_t *param)
{
    ucp_tag_t tag;
    CHECK(header_length >= sizeof(tag));
    memcpy(&tag, header, sizeof(tag));
    entry_t *message = identify(tag, AM_SEND, length);
    check_order(tag_sender(tag), message);
    maybe_move();
    CHECK(
        !memcmp((const char *)header + sizeof(tag), pattern_at(tag), header_length - sizeof(tag)));

    bool is_offer = param->recv_attr & UCP_AM_RECV_ATTR_FLAG_RNDV;
    bool keepable = is_offer || param->recv_attr & UCP_AM_RECV_ATTR_FLAG_DATA;
    if (keepable && !me->resting && kept_count < KEPT_MAX && one_in(3)) {
        kept[kept_count++] = (kept_t){tag, data, is_offer};
        return UCS_INPROGRESS;
    }
    if (!is_offer) {
        check_data(tag, data);
    } else if (one_in(8) || ledger->phase == FINISH) {
        message->arrival = UCS_ERR_NO_MESSAGE;
    } else {
        receive_data(tag, data);
        return UCS_INPROGRESS;
    }
    return UCS_OK;
}

void move_take_kept(void)
{
    if (!kept_count)
        return;
    kept_t *place = &kept[random_below(kept_count)], taken = *place;
    *place = kept[--kept_count];
    if (!one_in(4)) {
        receive_data(taken.tag, taken.handle);
        return;
    }
    if (taken.is_offer)
        tag_entry(taken.tag)->arrival = UCS_ERR_NO_MESSAGE;
    else
        check_data(taken.tag, taken.handle);
    ucp_am_data_release(worker, taken.handle);
}

void messages_set_handlers(void)
{
    for (unsigned id = PLAIN_ID; id <= PERSISTENT_ID; id++) {
        ucp_am_handler_param_t param = {.field_mask = UCP_AM_HANDLER_PARAM_FIELD_ID |
                                                      UCP_AM_HANDLER_PARAM_FIELD_CB |
                                                      UCP_AM_HANDLER_PARAM_FIELD_FLAGS,
                                        .id = id,
                                        .cb = handle,
                                        .flags = id == PLAIN_ID ? 0 : UCP_AM_FLAG_PERSISTENT_DATA};
        CHECK_OK(ucp_worker_set_am_recv_handler(worker, &param));
    }
}

bool messages_drain(void)
{
    bool any = kept_count;
    move_take_kept();
    return probe(0, 0) || any;
}
