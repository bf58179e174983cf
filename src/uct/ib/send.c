/* Writing records. Few sends ask for a completion: the next that does stands for all before it. */
#include "uct/ib/ib.h"

#include <endian.h>

/* Beyond this the NIC had better start, while the rest is copied. */
#define CHAIN_BYTES_MAX (16 * UCS_KIB)

/* An idle link keeps the buffers and the room of its unsignalled sends, so those may take only half
 * of each. */
UCS_HOT_INLINE bool needs_signal(const ib_link_t *link)
{
    const ib_rail_t *rail = link->rail;
    return link->posted - link->signalled >= link->depth / 4 || rail->cq_room < rail->cq_low ||
           (!ucs_list_empty(&link->sending) && rail->free_count < rail->outbox.count / 2);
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
        ib_link_fail(link, UCS_ERR_IO_ERROR, ib_errno_text(error));
}

/* Whether one more send can join the chain. */
UCS_HOT_INLINE bool make_room(ib_chain_t *chain, ib_link_t *link)
{
    if (unlikely(chain->count) &&
        (chain->link != link || chain->count == IB_CHAIN_MAX || chain->bytes >= CHAIN_BYTES_MAX))
        ring(chain, false);
    return link->posted - link->completed < link->depth && link->rail->cq_room > 0;
}

UCS_HOT_INLINE void add(ib_chain_t *chain, ib_link_t *link, const char *bytes, size_t length,
                        unsigned flags)
{
    struct ibv_sge *part = &chain->parts[chain->count];
    struct ibv_send_wr *request = &chain->requests[chain->count++];
    *part = (struct ibv_sge){(uintptr_t)bytes, length, link->rail->outbox.mr->lkey};
    request->wr_id = (uint64_t)++link->posted * IB_WORK_KINDS + IB_WORK_SEND;
    request->next = request + 1;
    request->sg_list = part;
    request->num_sge = length != 0;
    request->opcode = IBV_WR_SEND_WITH_IMM;
    request->send_flags = flags;
    request->imm_data = htobe32((uint32_t)link->steps << 16 | link->owed);
    chain->link = link;
    chain->bytes += length;
    link->rail->cq_room--;
    link->credits -= length != 0;
    link->messages += length != 0;
    link->owed = 0;
    link->has_news = false;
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

static UCS_OUT_OF_LINE bool write_buffered(ib_link_t *link, const struct iovec parts[static 3],
                                           size_t total, bool signal)
{
    ib_chain_t *chain = &link->iface->chain;
    ib_rail_t *rail = link->rail;
    size_t offset = link->link.tx_offset;
    while (offset < total && link->credits && rail->free_count && make_room(chain, link)) {
        ib_buffer_t *buffer = container_of(ucs_list_pop(&rail->free_buffers), ib_buffer_t, node);
        size_t length = ucs_min(total - offset, link->max_message);
        gather(buffer->bytes, parts, offset, length);
        add(chain, link, buffer->bytes, length, 0);
        buffer->number = link->posted;
        ucs_list_append(&link->sending, &buffer->node);
        rail->free_count--;
        offset += length;
    }
    if (chain->count && !chain->corked)
        ring(chain, signal);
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
        return write_buffered(link, parts, total, id & UCT_RECORD_LAST_WORD);
    }
    if (unlikely(!link->credits || !make_room(chain, link)))
        return false;
    char *bytes = chain->inlined[chain->count];
    memcpy(bytes, &frame, sizeof(frame));
    ucs_copy(bytes + sizeof(frame), header, header_length);
    ucs_copy(bytes + sizeof(frame) + header_length, body, body_length);
    add(chain, link, bytes, total, IBV_SEND_INLINE);
    if (likely(!chain->corked))
        ring(chain, id & UCT_RECORD_LAST_WORD);
    return true;
}

static void send_empty(ib_link_t *link, bool signal)
{
    ib_chain_t *chain = &link->iface->chain;
    if (make_room(chain, link)) {
        add(chain, link, NULL, 0, 0);
        ring(chain, signal);
    }
}

void ib_backlog(uct_link_t *base)
{
    ib_link_t *link = ib_link(base);
    if (!ucs_list_linked(&link->backlog_node))
        ucs_list_append(&link->iface->backlog, &link->backlog_node);
    link->iface->stirred = true;
}

static bool must_speak(const ib_link_t *link)
{
    return link->owed >= link->window / 2 || link->has_news;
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
        uct_link_flush(&link->link);
        if (must_speak(link))
            send_empty(link, false);
        ib_copies_advance(link);
        events += link->posted != posted;
        if (ucs_list_empty(&link->link.queue) && !must_speak(link) &&
            ucs_list_empty(&link->waiting_copies))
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
    unsigned doubtful = ucs_min(link->posted - link->completed, link->peer_window - link->credits);
    if (doubtful && base->status == UCS_OK && link->completed == link->signalled)
        send_empty(link, true);
    return link->messages - doubtful;
}

/* The last credits tell the peer that its own messages were read. */
bool ib_lingering(uct_link_t *base)
{
    ib_link_t *link = ib_link(base);
    if (link->signalled != link->posted || link->owed)
        send_empty(link, true);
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
        rail->free_count++;
    }
}
