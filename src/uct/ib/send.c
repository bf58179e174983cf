/* Writing records. Few sends ask for a completion: the next that does stands for all before it. */
#include "uct/ib/path.h"

#include <endian.h>

/* Beyond this the NIC had better start, while the rest is copied. */
#define CHAIN_BYTES_MAX (16 * UCS_KIB)

/* A peer that reads nothing keeps what was sent to it. So a link takes only a share of what is left
 * of the rail's buffers, and is sure of this many. */
enum {
    BUFFERS_ASSURED = 4
};

/* A link that may have to wait for its own sends must hear of their end. An idle one keeps what its
 * unsignalled sends hold, so those may take only half of the rail's. */
UCS_HOT_INLINE bool needs_signal(const ib_link_t *link)
{
    const ib_rail_t *rail = link->rail;
    return link->posted - link->signalled >= link->depth / 4 || rail->cq_room < rail->cq_low ||
           (link->sending_count &&
            (link->sending_count >= BUFFERS_ASSURED || rail->free_count < rail->buffer_count / 2));
}

UCS_HOT_INLINE void ring(ib_chain_t *chain, bool signal)
{
    ib_link_t *link = chain->link;
    struct ibv_send_wr *last = &chain->requests[chain->count - 1], *refused;
    last->next = NULL;
    if (signal || needs_signal(link)) {
        last->send_flags |= IBV_SEND_SIGNALED;
        link->signalled = link->posted;
    }
    chain->count = chain->bytes = 0;
    int error = ibv_post_send(link->qp, chain->requests, &refused);
    if (unlikely(error))
        ib_link_fail(link, UCS_ERR_UNREACHABLE, ib_errno_text(error));
}

/* In a completion queue that cannot grow, a link takes no more than it leaves. */
static UCS_OUT_OF_LINE bool has_share_of_cq(ib_link_t *link)
{
    ib_rail_t *rail = link->rail;
    int held = link->signalled == link->completed ? 0 : (int)(link->posted - link->completed);
    return ib_rail_grow_cq(rail) || rail->cq_room > held;
}

/* Whether one more send can join the chain. */
UCS_HOT_INLINE bool make_room(ib_chain_t *chain, ib_link_t *link)
{
    if (unlikely(chain->count) &&
        (chain->link != link || chain->count == IB_CHAIN_MAX || chain->bytes >= CHAIN_BYTES_MAX))
        ring(chain, false);
    return link->posted - link->completed < link->depth &&
           (likely(link->rail->cq_room >= link->rail->cq_low) || has_share_of_cq(link));
}

UCS_HOT_INLINE struct ibv_send_wr *number_next(ib_chain_t *chain, ib_link_t *link)
{
    struct ibv_send_wr *request = &chain->requests[chain->count++];
    request->wr_id = (uint64_t)++link->posted * IB_WORK_KINDS + IB_WORK_SEND;
    request->next = request + 1;
    chain->link = link;
    link->rail->cq_room--;
    return request;
}

UCS_HOT_INLINE void add(ib_chain_t *chain, ib_link_t *link, struct ibv_sge bytes, unsigned mark,
                        unsigned flags)
{
    struct ibv_sge *part = &chain->parts[chain->count];
    struct ibv_send_wr *request = number_next(chain, link);
    *part = bytes;
    request->sg_list = part;
    request->num_sge = bytes.length != 0;
    request->opcode = IBV_WR_SEND_WITH_IMM;
    request->send_flags = flags;
    request->imm_data = htobe32(mark | link->owed);
    chain->bytes += bytes.length;
    link->owed = 0;
    if (bytes.length) {
        link->credits--;
        link->messages++;
        link->last_message = link->posted;
    }
}

static void gather(char *to, const struct iovec parts[static 3], size_t offset, size_t length)
{
    for (unsigned i = 0; i < 3; i++) {
        size_t skipped = ucs_min(offset, parts[i].iov_len);
        size_t taken = ucs_min(length, parts[i].iov_len - skipped);
        if (taken)
            memcpy(to, (const char *)parts[i].iov_base + skipped, taken);
        to += taken;
        offset -= skipped;
        length -= taken;
    }
}

/* A queued record has lost its hints, and may be anything. */
UCS_HOT_INLINE unsigned mark_of(const ib_link_t *link, unsigned id)
{
    bool is_work = id & (UCT_RECORD_URGENT | UCT_RECORD_WORK) || link->iface->chain.corked;
    return unlikely(is_work) && link->urge.peer_has_thread ? IB_MARK_WORK : 0;
}

static ib_buffer_t *take_buffer(ib_link_t *link)
{
    ib_rail_t *rail = link->rail;
    if (rail->free_count <= link->sending_count &&
        (link->sending_count >= BUFFERS_ASSURED ||
         !(rail->free_count || ib_rail_add_buffers(rail))))
        return NULL;
    ib_buffer_t *buffer = container_of(ucs_list_pop(&rail->free_buffers), ib_buffer_t, node);
    buffer->number = link->posted + 1;
    ucs_list_append(&link->sending, &buffer->node);
    link->sending_count++;
    rail->free_count--;
    return buffer;
}

/* Adds a message of between `least` and `most` bytes, and returns how many, or none. A link that
 * has none of its assured buffers goes on inline. */
static size_t add_message(ib_link_t *link, const struct iovec parts[static 3], size_t offset,
                          size_t least, size_t most, unsigned mark)
{
    ib_chain_t *chain = &link->iface->chain;
    if (!link->credits || !make_room(chain, link))
        return 0;
    const ib_buffer_t *buffer = most > link->max_inline ? take_buffer(link) : NULL;
    size_t length = ucs_min(most, buffer ? link->max_message : link->max_inline);
    if (!buffer && length < most && (length < least || link->sending_count >= BUFFERS_ASSURED))
        return 0;
    char *bytes = buffer ? buffer->bytes : chain->inlined[chain->count];
    gather(bytes, parts, offset, length);
    add(chain, link, (struct ibv_sge){(uintptr_t)bytes, length, buffer ? buffer->key : 0}, mark,
        buffer ? 0 : IBV_SEND_INLINE);
    return length;
}

static UCS_OUT_OF_LINE bool write_in_pieces(ib_link_t *link, const struct iovec parts[static 3],
                                            size_t total, unsigned id)
{
    ib_chain_t *chain = &link->iface->chain;
    size_t offset = link->link.tx_offset, length = 1;
    while (offset < total && length)
        offset += length =
            add_message(link, parts, offset, sizeof(ib_frame_t), total - offset, mark_of(link, id));
    if (chain->count && !chain->corked)
        ring(chain, id & UCT_RECORD_LAST_WORD);
    if (mark_of(link, id))
        ib_expect_reader(link);
    link->link.tx_offset = offset < total ? offset : 0;
    return offset == total;
}

bool ib_write(uct_link_t *base, unsigned id, const void *header, size_t header_length,
              const void *body, size_t body_length)
{
    ib_link_t *link = ib_link(base);
    ib_chain_t *chain = &link->iface->chain;
    ib_frame_t frame = {id & ~UCT_RECORD_HINTS, header_length, body_length};
    size_t total = sizeof(frame) + header_length + body_length;
    if (total > link->max_inline) {
        struct iovec parts[] = {
            {&frame, sizeof(frame)}, {(void *)header, header_length}, {(void *)body, body_length}};
        return write_in_pieces(link, parts, total, id);
    }
    if (unlikely(!link->credits || !make_room(chain, link)))
        return false;
    char *bytes = chain->inlined[chain->count];
    memcpy(bytes, &frame, sizeof(frame));
    ucs_copy(bytes + sizeof(frame), header, header_length);
    ucs_copy(bytes + sizeof(frame) + header_length, body, body_length);
    unsigned mark = mark_of(link, id);
    add(chain, link, (struct ibv_sge){(uintptr_t)bytes, total, 0}, mark, IBV_SEND_INLINE);
    if (likely(!chain->corked))
        ring(chain, id & UCT_RECORD_LAST_WORD);
    if (unlikely(mark))
        ib_expect_reader(link);
    return true;
}

/* Only while the backlog is flushed, which rings the doorbell. */
bool ib_send_whole(ib_link_t *link, unsigned mark, const void *bytes, size_t length)
{
    struct iovec parts[3] = {{(void *)bytes, length}};
    unsigned work = mark_of(link, UCT_RECORD_WORK);
    bool sent = add_message(link, parts, 0, length, length, mark | work);
    if (work)
        ib_expect_reader(link);
    return sent;
}

bool ib_send_empty(ib_link_t *link, unsigned mark, unsigned send_flags)
{
    ib_chain_t *chain = &link->iface->chain;
    if (!make_room(chain, link))
        return false;
    add(chain, link, (struct ibv_sge){0}, mark, send_flags);
    ring(chain, send_flags & IBV_SEND_SIGNALED);
    return true;
}

/* The peer's NIC answers a read by itself, and with no receive buffer. A signalled send that is on
 * its way does as well. */
void ib_probe(ib_link_t *link)
{
    ib_chain_t *chain = &link->iface->chain;
    if (link->signalled != link->completed || !make_room(chain, link))
        return;
    ib_rail_prepare_read(link->rail, link->peer.landmark, &chain->requests[chain->count],
                         &chain->parts[chain->count]);
    number_next(chain, link);
    ring(chain, true);
}

void ib_backlog(uct_link_t *base)
{
    ib_link_t *link = ib_link(base);
    if (!ucs_list_linked(&link->backlog_node))
        ucs_list_append(&link->iface->backlog, &link->backlog_node);
    link->iface->stirred = true;
}

/* One that lacks only credit comes back with that, so stalled peers do not slow the others. */
static bool stays_in_backlog(const ib_link_t *link)
{
    bool lacks_credit = link->state == IB_LINK_OPEN && !link->credits;
    return link->owed >= link->window / 2 || !ucs_list_empty(&link->waiting_copies) ||
           (ib_has_output(link) && !lacks_credit);
}

unsigned ib_flush_backlog(ib_iface_t *iface)
{
    ib_chain_t *chain = &iface->chain;
    unsigned events = 0;
    iface->stirred = false;
    chain->corked = true;
    ucs_list_for_each (ib_link_t, link, &iface->backlog, backlog_node) {
        if (link->link.status != UCS_OK)
            continue;
        uint32_t posted = link->posted;
        ib_copies_advance(link);
        if (link->has_path_news)
            ib_paths_speak(link);
        uct_link_flush(&link->link);
        if (link->owed >= link->window / 2)
            ib_send_empty(link, 0, 0);
        if (!link->credits && !ucs_list_empty(&link->link.queue) && link->urge.peer_has_thread)
            ib_expect_reader(link);
        events += link->posted != posted;
        if (!stays_in_backlog(link))
            ucs_list_remove(&link->backlog_node);
    }
    chain->corked = false;
    if (chain->count)
        ring(chain, false);

    /* The first in line takes what the links share, so they take turns at being first. */
    if (events && !ucs_list_empty(&iface->backlog)) {
        ucs_list_append(&iface->backlog, ucs_list_pop(&iface->backlog));
        iface->stirred = true;
    }
    return events;
}

/* A message is with the peer once a completion says so, or the peer has returned its credit. */
uint64_t ib_acknowledged(uct_link_t *base)
{
    ib_link_t *link = ib_link(base);
    int32_t behind = (int32_t)(link->last_message - link->delivered);
    unsigned doubtful = behind > 0 ? ucs_min(behind, link->peer_window - link->credits) : 0;
    if (doubtful && base->status == UCS_OK)
        ib_probe(link);
    return link->messages - doubtful;
}

/* The last credits tell the peer that its own messages were read. */
bool ib_lingering(uct_link_t *base)
{
    ib_link_t *link = ib_link(base);
    if (link->owed)
        ib_send_empty(link, 0, IBV_SEND_SIGNALED);
    else if (link->signalled != link->posted)
        ib_probe(link);
    return link->completed != link->posted;
}

void ib_sent(ib_link_t *link, uint32_t number)
{
    ib_rail_t *rail = link->rail;
    rail->cq_room += (int32_t)(number - link->completed);
    link->completed = number;
    while (!ucs_list_empty(&link->sending)) {
        ib_buffer_t *buffer = ucs_list_first(&link->sending, ib_buffer_t, node);
        if ((int32_t)(buffer->number - number) > 0)
            break;
        /* At the front, as it is still in the cache. */
        ucs_list_remove(&buffer->node);
        ucs_list_append(rail->free_buffers.next, &buffer->node);
        link->sending_count--;
        rail->free_count++;
    }
}
