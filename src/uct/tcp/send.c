/* Writing records. A system call costs as much as a hundred small records, and ends in a short
 * segment, so a burst of records is queued and written together. Nothing that was reported as
 * written is ever held back. */
#include "uct/tcp/tcp.h"

#include "ucs/log/assert.h"
#include "ucs/sys/fd.h"

#include <errno.h>

enum {
    BURST_MAX = 3,
    SMALL_BODY_MAX = 2048, /* cheaper to copy beside its header than to point at */
    PARTS_MAX = 256,
};

/* Records laid out for one system call. */
typedef struct {
    struct iovec parts[PARTS_MAX];
    size_t part_count, length;
    char *scratch, *scratch_end;
    size_t skip; /* bytes of the first record that were written before */
} batch_t;

static void batch_begin(batch_t *batch, const tcp_link_t *link)
{
    batch->part_count = batch->length = 0;
    batch->scratch = tcp_iface(link->link.iface)->tx_scratch;
    batch->scratch_end = batch->scratch + TCP_SCRATCH_SIZE;
    batch->skip = link->link.tx_offset;
}

static void batch_point_at(batch_t *batch, const char *bytes, size_t length)
{
    size_t skipped = ucs_min(batch->skip, length);
    batch->skip -= skipped;
    if (skipped == length)
        return;
    struct iovec *last = batch->part_count ? &batch->parts[batch->part_count - 1] : NULL;
    if (last && (char *)last->iov_base + last->iov_len == bytes)
        last->iov_len += length;
    else
        batch->parts[batch->part_count++] =
            (struct iovec){(char *)bytes + skipped, length - skipped};
    batch->length += length - skipped;
}

/* Returns its length. */
static size_t write_prefix(char *to, const uct_record_t *record, size_t body_length)
{
    tcp_frame_t frame = {record->id, record->header_length, body_length};
    if (unlikely(body_length >= TCP_BULKY_BODY))
        memset(to, 0, UCS_CACHE_LINE);
    memcpy(to, &frame, sizeof(frame));
    ucs_copy(to + sizeof(frame), record->header, record->header_length);
    return tcp_prefix_length(record->header_length, body_length);
}

static bool batch_add(batch_t *batch, const uct_record_t *record)
{
    size_t copied_body = record->body_length <= SMALL_BODY_MAX ? record->body_length : 0;
    size_t copied = tcp_prefix_length(record->header_length, record->body_length) + copied_body;
    if (batch->part_count + 2 > PARTS_MAX || copied > (size_t)(batch->scratch_end - batch->scratch))
        return false;
    char *start = batch->scratch;
    batch->scratch += copied;
    ucs_copy(start + write_prefix(start, record, record->body_length), record->body, copied_body);
    batch_point_at(batch, start, copied);
    batch_point_at(batch, record->body, record->body_length - copied_body);
    return true;
}

/* The kernel tells only one call why a connection ended, so a read would not learn it. */
static UCS_OUT_OF_LINE void write_failed(tcp_link_t *link, int error)
{
    if (error == EFAULT)
        tcp_fail(link, error);
    else if (error != EAGAIN && error != EINTR && !ucs_errno_is_shortage(error))
        tcp_give_up(link, error);
}

/* Returns how many bytes the socket took. A dead socket takes none: the reading side reports that,
 * once it has delivered what the peer sent. */
static size_t batch_write(batch_t *batch, tcp_link_t *link)
{
    const int flags = MSG_DONTWAIT | MSG_NOSIGNAL;
    struct msghdr message = {.msg_iov = batch->parts, .msg_iovlen = batch->part_count};
    ssize_t sent = batch->part_count == 1
                       ? send(link->socket.fd, batch->parts->iov_base, batch->length, flags)
                       : sendmsg(link->socket.fd, &message, flags);
    link->blocked = sent < 0;
    if (sent < 0) {
        write_failed(link, errno);
        return 0;
    }
    link->written += sent;
    tcp_pulse_watch(link);
    return sent;
}

static size_t wire_length(const uct_record_t *record)
{
    return tcp_prefix_length(record->header_length, record->body_length) + record->body_length;
}

bool tcp_write(uct_link_t *base, unsigned id, const void *header, size_t header_length,
               const void *body, size_t body_length)
{
    tcp_link_t *link = tcp_link(base);
    if (unlikely(link->porter))
        return false;
    if (!(id & UCT_RECORD_URGENT) && tcp_iface(base->iface)->burst++ >= BURST_MAX)
        return false;

    uct_record_t record = {.id = id & ~UCT_RECORD_HINTS,
                           .header_length = header_length,
                           .header = header,
                           .body = body,
                           .body_length = body_length};
    batch_t batch;
    batch_begin(&batch, link);
    batch_add(&batch, &record);
    size_t written = base->tx_offset + batch_write(&batch, link);
    base->tx_offset = written < wire_length(&record) ? written : 0;
    return written == wire_length(&record);
}

bool tcp_write_gathered(uct_link_t *base, const uct_record_t *record, const uct_copy_t *body)
{
    tcp_link_t *link = tcp_link(base);
    if (body->count >= PARTS_MAX || link->porter)
        return false;
    batch_t batch;
    batch_begin(&batch, link);
    batch_point_at(&batch, batch.scratch, write_prefix(batch.scratch, record, body->length));
    for (size_t i = 0; i < body->count; i++)
        batch_point_at(&batch, body->segments[i].local, body->segments[i].length);
    size_t written = batch_write(&batch, link);
    base->tx_offset = written < batch.length ? written : 0;
    return written == batch.length;
}

void tcp_unload_output(tcp_link_t *link)
{
    uct_link_t *base = &link->link;
    int error;
    size_t sent = tcp_porter_unload(link->porter, &error);
    link->written += sent;
    base->tx_offset += sent;
    link->blocked = error;
    if (sent) {
        tcp_pulse_watch(link);
        if (base->tx_offset == wire_length(ucs_list_first(&base->queue, uct_record_t, node))) {
            base->tx_offset = 0;
            uct_link_retire(base, UCS_OK);
        }
    }
    if (error)
        write_failed(link, error);
}

static unsigned flush_by_porter(tcp_link_t *link)
{
    uct_link_t *base = &link->link;
    if (tcp_porter_is_busy(link->porter))
        return 0;
    tcp_unload_output(link);
    if (base->status != UCS_OK || ucs_list_empty(&base->queue) || atomic_load(&link->cause))
        return 1;
    const uct_record_t *record = ucs_list_first(&base->queue, uct_record_t, node);
    ucs_assert(sizeof(tcp_frame_t) + record->header_length <= sizeof(link->head));
    batch_t batch;
    batch_begin(&batch, link);
    batch_point_at(&batch, link->head, write_prefix(link->head, record, record->body_length));
    batch_point_at(&batch, record->body, record->body_length);
    tcp_porter_load(link->porter, batch.parts, batch.part_count);
    tcp_pulse_watch(link);
    return 1;
}

unsigned tcp_flush(tcp_link_t *link)
{
    uct_link_t *base = &link->link;
    if (base->status != UCS_OK || ucs_list_empty(&base->queue))
        return 0;
    if (unlikely(link->porter))
        return flush_by_porter(link);
    batch_t batch;
    batch_begin(&batch, link);
    for (ucs_list_t *node = base->queue.next; node != &base->queue; node = node->next)
        if (!batch_add(&batch, container_of(node, uct_record_t, node)))
            break;
    size_t sent = batch_write(&batch, link);

    /* Completions may write or withdraw records, so they run once the queue is in order again. */
    ucs_list_t finished;
    ucs_list_init(&finished);
    base->tx_offset += sent;
    while (!ucs_list_empty(&base->queue)) {
        size_t length = wire_length(ucs_list_first(&base->queue, uct_record_t, node));
        if (base->tx_offset < length)
            break;
        base->tx_offset -= length;
        uct_record_t *record = container_of(ucs_list_pop(&base->queue), uct_record_t, node);
        if (uct_link_wrote(base, record))
            ucs_list_append(&finished, &record->node);
    }
    while (!ucs_list_empty(&finished)) {
        uct_record_t *record = container_of(ucs_list_pop(&finished), uct_record_t, node);
        record->sent(record, UCS_OK);
    }
    return sent > 0;
}
