/* A worker's link to itself. Records wait in an inbox for progress, like anyone else's. */
#include "ucs/memory/bulk_copy.h"
#include "uct/worker.h"

#include <stdlib.h>

/* Longer bodies stay queued in the sender's buffer, and are copied only once. */
#define INBOX_BODY_MAX (16 * UCS_KIB)

typedef struct {
    ucs_list_t node;
    unsigned id;
    uct_arrival_t record;
    char bytes[];
} letter_t;

typedef struct {
    uct_iface_t iface;
    uct_link_t link;
    bool connected;
    ucs_list_t inbox;
    _Atomic uint64_t claims[UCT_CLAIM_WORDS];
} self_t;

static bool self_write(uct_link_t *link, unsigned id, const void *header, size_t header_length,
                       const void *body, size_t body_length)
{
    self_t *self = container_of(link, self_t, link);
    size_t header_room = ucs_round_up(header_length, 8);
    letter_t *letter =
        body_length <= INBOX_BODY_MAX ? malloc(sizeof(*letter) + header_room + body_length) : NULL;
    if (!letter)
        return false;
    letter->id = id & ~UCT_RECORD_HINTS;
    letter->record =
        (uct_arrival_t){letter->bytes, header_length, letter->bytes + header_room, body_length};
    ucs_copy(letter->bytes, header, header_length);
    ucs_copy(letter->bytes + header_room, body, body_length);
    ucs_list_append(&self->inbox, &letter->node);
    uct_iface_poll(&self->iface, true);
    return true;
}

static void self_backlog(uct_link_t *link)
{
    uct_iface_poll(link->iface, true);
}

/* The body is placed and the record retired before the handler runs, as that may send or close. */
static void deliver_queued(uct_link_t *link)
{
    const uct_record_t *record = ucs_list_first(&link->queue, uct_record_t, node);
    size_t length = record->body_length;
    uct_link_begin(link, record->id,
                   &(uct_arrival_t){record->header, record->header_length, NULL, length});
    uct_link_fill(link, record->body, length);
    uct_link_retire(link, link->status);
    uct_link_continue(link, NULL, length);
}

static bool idle(const self_t *self)
{
    return !self->connected || (ucs_list_empty(&self->inbox) && ucs_list_empty(&self->link.queue));
}

static unsigned self_progress(uct_iface_t *iface)
{
    self_t *self = container_of(iface, self_t, iface);
    uct_link_t *link = &self->link;
    unsigned count = 0;
    for (; count < 64 && self->connected && link->status == UCS_OK; count++) {
        if (!ucs_list_empty(&self->inbox)) {
            letter_t *letter = container_of(ucs_list_pop(&self->inbox), letter_t, node);
            uct_link_deliver(link, letter->id, &letter->record);
            free(letter);
        } else if (ucs_list_empty(&link->queue)) {
            break;
        } else if (!uct_link_flush(link)) {
            if (!ucs_list_first(&link->queue, uct_record_t, node)->body_length)
                break; /* out of memory, for now */
            deliver_queued(link);
        }
    }
    if (idle(self))
        uct_iface_poll(iface, false);
    return count;
}

static bool self_arm(uct_iface_t *iface)
{
    return idle(container_of(iface, self_t, iface));
}

static uct_link_t *self_connect(uct_iface_t *iface, uct_handshake_t *handshake)
{
    self_t *self = container_of(iface, self_t, iface);
    uct_link_init(&self->link, iface, &handshake->peer, "memory");
    self->link.write = self_write;
    self->link.own_claims = self->link.peer_claims = self->claims;
    self->connected = true;
    return &self->link;
}

static void self_disconnect(uct_link_t *link)
{
    self_t *self = container_of(link, self_t, link);
    while (!ucs_list_empty(&self->inbox))
        free(container_of(ucs_list_pop(&self->inbox), letter_t, node));
    self->connected = false;
}

static uct_copier_t self_who_copies(uct_iface_t *iface, uct_link_t *link, const uct_key_t *key,
                                    const void *local, size_t length)
{
    return UCT_COPIER_LOCAL;
}

static ucs_status_t self_copy(uct_iface_t *iface, uct_link_t *link, const uct_key_t *key,
                              uct_copy_t *copy)
{
    for (size_t i = 0; i < copy->count; i++) {
        void *local = copy->segments[i].local, *far = (void *)(uintptr_t)copy->segments[i].far;
        ucs_long_copy(copy->outbound ? far : local, copy->outbound ? local : far,
                      copy->segments[i].length);
    }
    return UCS_OK;
}

static unsigned self_devices(const uct_context_t *context, uct_device_t *devices, uct_reason_t why)
{
    devices[0] = (uct_device_t){"memory", "this process"};
    return 1;
}

static ucs_status_t self_open(uct_iface_t *iface)
{
    ucs_list_init(&container_of(iface, self_t, iface)->inbox);
    return UCS_OK;
}

static const uct_ops_t ops = {
    .progress = self_progress,
    .arm = self_arm,
    .iface_size = sizeof(self_t),
    .open = self_open,
    .describe.devices = self_devices,
    .lane.connect = self_connect,
    .lane.disconnect = self_disconnect,
    .lane.backlog = self_backlog,
    .copier.who_copies = self_who_copies,
    .copier.copy = self_copy,
};

const uct_transport_t uct_self = {
    .name = "self",
    .reach = UCT_REACH_WORKER,
    .links = true,
    .direct_types = UCS_BIT(UCS_MEMORY_TYPE_HOST),
    .shares_mappings = true,
    .latency_ns = 30,
    .bandwidth_mb = 15000,
    .eager_max = INBOX_BODY_MAX,
    .ops = &ops,
};
