#include "uct/link.h"

#include "ucs/log/log.h"
#include "ucs/memory/bulk_copy.h"
#include "uct/worker.h"

#include <inttypes.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>

static bool write_nothing(uct_link_t *link, unsigned id, const void *header, size_t header_length,
                          const void *body, size_t body_length)
{
    return false;
}

void uct_link_init(uct_link_t *link, uct_iface_t *iface, const uct_identity_t *peer,
                   const char *device)
{
    static const uint64_t uncounted = 0; /* for a link that can lose nothing */
    *link = (uct_link_t){.write = write_nothing,
                         .written = &uncounted,
                         .iface = iface,
                         .peer = *peer,
                         .lifeline = -1,
                         .nic = iface->worker->nics};
    link->handlers = iface->worker->upcalls->handlers;
    snprintf(link->device, sizeof(link->device), "%s", device);
    ucs_list_init(&link->queue);
    ucs_list_append(&iface->worker->links, &link->node);
}

static bool write_tapped(uct_link_t *link, unsigned id, const void *header, size_t header_length,
                         const void *body, size_t body_length)
{
    if (!link->lane_write(link, id, header, header_length, body, body_length))
        return false;
    uct_record_t record = {.id = id & ~UCT_RECORD_HINTS,
                           .header_length = header_length,
                           .header = header,
                           .body = body,
                           .body_length = body_length};
    link->tap->wrote(link->tap, &record, *link->lane_written);
    return true;
}

void uct_link_take_nothing(uct_link_t *link)
{
    static const uct_handler_t no_handlers[UCT_RECORD_IDS];
    link->handlers = no_handlers;
}

void uct_link_tap(uct_link_t *link, uct_tap_t *tap)
{
    link->tap = tap;
    link->lane_write = link->write;
    link->lane_written = link->written;
    if (link->status == UCS_OK)
        link->write = write_tapped;
    link->written = tap->written;
    uct_link_take_nothing(link);
}

void uct_link_break(uct_link_t *link, ucs_status_t status)
{
    if (status != UCS_ERR_CONNECTION_RESET)
        link->outage = UCT_OUTAGE_NONE; /* whatever broke it before, no other lane can help now */
    if (link->status != UCS_OK)
        return;
    uct_worker_t *worker = link->iface->worker;
    link->status = status;
    link->iface->ops.lane.halt(link);
    link->write = write_nothing;
    link->rx_cursor = NULL;
    ucs_list_remove(&link->node);
    ucs_list_append(&worker->broken_links, &link->node);
    uct_worker_notify(worker);
}

void uct_link_lose(uct_link_t *link, ucs_status_t status, uct_outage_t outage, const char *cause)
{
    if (link->status != UCS_OK)
        return;
    uct_link_break(link, status);
    link->outage = outage;
    link->cause = cause;
}

void uct_link_violation(uct_link_t *link, const char *what)
{
    if (link->status == UCS_OK)
        ucs_error("dropping the %s connection to worker %016" PRIx64 ", which sent %s",
                  uct_transports[link->iface->id]->name, link->peer.worker, what);
    uct_link_break(link, UCS_ERR_IO_ERROR);
}

void uct_link_post(uct_link_t *link, uct_record_t *record)
{
    bool first = ucs_list_empty(&link->queue);
    ucs_list_append(&link->queue, &record->node);
    if (first && link->status == UCS_OK) {
        link->iface->ops.lane.backlog(link);
        uct_worker_kick(link->iface->worker);
    }
}

static void free_copy(uct_record_t *copy, ucs_status_t status)
{
    free(copy);
}

void uct_record_copy(uct_record_t *copy, const uct_record_t *record, char *bytes,
                     void (*sent)(uct_record_t *, ucs_status_t))
{
    *copy = *record;
    copy->header = bytes;
    copy->body = bytes + record->header_length;
    copy->sent = sent;
    ucs_list_init(&copy->node);
    ucs_copy(bytes, record->header, record->header_length);
    ucs_copy(bytes + record->header_length, record->body, record->body_length);
}

/* Null if the link is over, or memory ran out. With a tap, a broken link may have a successor. */
static uct_record_t *copy_record(uct_link_t *link, const uct_record_t *record)
{
    if (link->status != UCS_OK && !link->tap)
        return NULL;
    uct_record_t *copy = malloc(sizeof(*copy) + record->header_length + record->body_length);
    if (!copy) {
        ucs_error("out of memory while queueing %zu bytes for worker %016" PRIx64,
                  record->body_length, link->peer.worker);
        uct_link_break(link, UCS_ERR_NO_MEMORY);
        return NULL;
    }
    uct_record_copy(copy, record, (char *)(copy + 1), free_copy);
    return copy;
}

static void post_copy(uct_link_t *link, const uct_record_t *record)
{
    uct_record_t *copy = copy_record(link, record);
    if (copy)
        uct_link_post(link, copy);
}

void uct_link_send(uct_link_t *link, unsigned id, const void *header, size_t header_length,
                   const void *body, size_t body_length)
{
    if (!uct_link_try(link, id | UCT_RECORD_URGENT, header, header_length, body, body_length))
        post_copy(link, &(uct_record_t){.id = id & ~UCT_RECORD_HINTS,
                                        .header_length = header_length,
                                        .header = header,
                                        .body = body,
                                        .body_length = body_length});
}

bool uct_link_back_out(uct_link_t *link, const uct_record_t *record)
{
    bool begun = link->tx_offset && ucs_list_empty(&link->queue);
    if (begun)
        post_copy(link, record);
    return !begun;
}

bool uct_link_withdraw(uct_link_t *link, uct_record_t *record)
{
    if (record->is_borrowed)
        link->tap->release(link->tap, record);
    else if (link->queue.next == &record->node)
        link->iface->ops.lane.halt(link);
    if (!ucs_list_linked(&record->node))
        return false; /* it has left */
    bool begun = uct_link_has_begun(link, record);
    uct_record_t *copy = begun ? copy_record(link, record) : NULL;
    if (copy)
        ucs_list_append(&record->node, &copy->node);
    ucs_list_remove(&record->node);
    return !begun;
}

bool uct_link_has_delivered(uct_link_t *link, uint64_t position)
{
    if (link->acknowledged < position) {
        uint64_t acknowledged = link->tap ? link->tap->acknowledged(link->tap)
                                          : link->iface->ops.lane.acknowledged(link);
        link->acknowledged = ucs_max(link->acknowledged, acknowledged);
    }
    return link->acknowledged >= position;
}

bool uct_link_peer_is_gone(const uct_link_t *link)
{
    struct pollfd hang_up = {.fd = link->lifeline, .events = POLLRDHUP};
    return link->status != UCS_OK || link->role == UCT_LANE_STAND_IN || poll(&hang_up, 1, 0) > 0;
}

void uct_link_retire(uct_link_t *link, ucs_status_t status)
{
    uct_record_t *record = container_of(ucs_list_pop(&link->queue), uct_record_t, node);
    record->sent(record, status);
}

unsigned uct_link_flush(uct_link_t *link)
{
    /* A completion may post more, so the bound keeps one sender from holding up progress. */
    unsigned count = 0;
    for (; count < 256 && !ucs_list_empty(&link->queue); count++) {
        const uct_record_t *record = ucs_list_first(&link->queue, uct_record_t, node);
        if (!link->write(link, record->id, record->header, record->header_length, record->body,
                         record->body_length))
            break;
        uct_link_retire(link, UCS_OK);
    }
    return count;
}

static void refuse(uct_link_t *link)
{
    uct_link_violation(link, "a record of an unknown kind, or with a short header");
}

UCS_OUT_OF_LINE void uct_link_divert(uct_link_t *link, unsigned id, const uct_arrival_t *record)
{
    if (link->tap)
        link->tap->deliver(link->tap, id, record);
    else
        refuse(link);
}

void uct_link_begin(uct_link_t *link, unsigned id, const uct_arrival_t *record)
{
    if (!record->body_length) /* no piece would ever end it */
        uct_link_violation(link, "a long record with no body");
    if (!link->tap && !uct_handlers_admit(link->handlers, id, record))
        refuse(link);
    if (link->status != UCS_OK)
        return;
    link->rx_remaining = record->body_length;
    link->rx_in_bulk = link->rx_in_pieces = false;
    link->rx_cursor = link->tap ? link->tap->body_begins(link->tap, id, record)
                                : link->iface->worker->upcalls->body_begins(link, id, record);
}

void uct_link_fill(uct_link_t *link, const void *data, size_t length)
{
    if (link->rx_cursor && link->rx_in_bulk)
        ucs_bulk_copy(link->rx_cursor, data, length);
    else if (link->rx_cursor)
        ucs_long_copy(link->rx_cursor, data, length);
    else if (link->rx_in_pieces)
        link->iface->worker->upcalls->body_piece(link, data, length);
}

void uct_link_continue(uct_link_t *link, const void *data, size_t length)
{
    if (link->status != UCS_OK || !length)
        return;
    if (length > link->rx_remaining) {
        uct_link_violation(link, "more data than it announced");
        return;
    }
    if (data)
        uct_link_fill(link, data, length);
    if (link->rx_cursor)
        link->rx_cursor += length;
    link->rx_remaining -= length;
    if (!link->rx_remaining && link->tap)
        link->tap->body_ends(link->tap);
    else if (!link->rx_remaining)
        link->iface->worker->upcalls->body_ends(link);
}
