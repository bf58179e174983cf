/* Writing to a peer's ring. */
#include "uct/sm/sm.h"

#include "ucs/log/log.h"
#include "ucs/sys/fd.h"
#include "ucs/sys/shmem.h"
#include "ucs/sys/socket.h"

#include <errno.h>
#include <inttypes.h>

/* A long body goes in pieces, so that the reader copies one out while the next is copied in. */
#define PIECE_MAX (8 * UCS_KIB)

/* A run of short records fills a line sooner than the reader's cache gives one up. */
#define STREAM_AHEAD      512
#define STREAM_RECORD_MAX 256

/* A full socket will wake the peer anyway, and a closed one is noticed elsewhere. If the kernel
 * refuses the byte, only hanging up keeps the peer from sleeping for ever. */
UCS_OUT_OF_LINE void sm_send_wake_up(sm_link_t *link)
{
    int error = ucs_socket_send(link->socket.fd, "", 1);
    if (!error || error == EAGAIN || error == EPIPE || error == ECONNRESET)
        return;
    ucs_error("sm: cannot wake a peer, so its connection is closed: %s", ucs_errno_text(error));
    shutdown(link->socket.fd, SHUT_RDWR);
}

void sm_wake_peer(sm_link_t *link)
{
    atomic_bool *asleep = &link->peer_bell->asleep;
    if (atomic_load(asleep) && atomic_exchange(asleep, false))
        sm_send_wake_up(link);
}

/* Tells a reader that is not looking. Only a reader that can sleep costs us a fence: one that
 * parks a ring goes on polling it for a while, which covers a store still on its way. */
UCS_HOT_INLINE void ring_bell(sm_link_t *link)
{
    if (link->peer_may_sleep)
        atomic_thread_fence(memory_order_seq_cst);
    else
        atomic_signal_fence(memory_order_seq_cst);
    uint64_t bit = atomic_load_explicit(&link->tx_control->parked_bit, memory_order_relaxed);
    if (unlikely(bit))
        atomic_fetch_or(&link->peer_bell->rung, bit);
    if (link->peer_may_sleep)
        sm_wake_peer(link);
}

/* The reader polls a record's first line, so a body's start is written last. */
UCS_HOT_INLINE void put_body(char *to, const char *body, size_t length)
{
    _Static_assert(UCS_CACHE_LINE <= UCS_SHORT_COPY_MAX, "a line is a short copy");
    if (length <= UCS_CACHE_LINE) {
        ucs_copy_short(to, body, length);
        return;
    }
    memcpy(to + UCS_CACHE_LINE, body + UCS_CACHE_LINE, length - UCS_CACHE_LINE);
    atomic_signal_fence(memory_order_seq_cst);
    memcpy(to, body, UCS_CACHE_LINE);
}

/* Returns whether this record is part of a run. */
UCS_HOT_INLINE bool stream_ahead(sm_link_t *link, size_t size)
{
    bool streams = link->tx_streams;
    link->tx_streams = true;
    for (size_t at = 0; streams && at < size; at += UCS_CACHE_LINE)
        ucs_prefetch_to_write(sm_ring_at(&link->tx, link->tx.position + STREAM_AHEAD + at));
    return streams;
}

UCS_HOT_INLINE void put_record(sm_link_t *link, unsigned id, const void *header,
                               size_t header_length, const void *body, size_t body_length)
{
    /* With the ring in registers, the stores to the polled line come last and back to back, so
     * that the reader cannot take the line away between them. */
    sm_ring_t ring = link->tx;
    size_t size = sm_record_size(header_length, body_length);
    char *record = sm_ring_at(&ring, ring.position);
    sm_ring_clear_ahead(&ring, size);
    put_body(record + sm_body_offset(header_length), body, body_length);
    ucs_copy(record + sizeof(sm_word_t), header, header_length);
    sm_ring_publish(&ring, id, header_length, body_length, size);
    link->tx.position = ring.position;
    link->tx.clean_from = ring.clean_from;
    ring_bell(link);
    if (size > SM_RECORD_ALIGN && size <= STREAM_RECORD_MAX && stream_ahead(link, size))
        return;
    link->tx_ahead = size > UCS_CACHE_LINE && size <= SM_AHEAD_MAX ? size : 0;
    sm_own_ahead(link);
}

/* The limit stops one slot short, so that there is always room to announce a larger ring. */
bool sm_learn_room(sm_link_t *link)
{
    uint64_t consumed = atomic_load_explicit(&link->tx_control->consumed, memory_order_acquire);
    uint64_t limit = consumed + link->tx.size - SM_RECORD_ALIGN;
    if (limit <= link->tx_limit)
        return false;
    link->tx_limit = limit;
    link->tx_full = false;
    return true;
}

/* A link must first show that it is busy. By then the worker knows how many peers it has, each of
 * which may come to need a medium ring. */
static bool may_be_large(const sm_iface_t *iface, const sm_link_t *link)
{
    size_t total = iface->link_count * SM_RING_MEDIUM + (iface->large_rings + 1) * SM_RING_LARGE;
    return iface->large_rings < SM_LARGE_RINGS_FREE ||
           (link->tx.position >= SM_RING_LARGE && total <= SM_RINGS_BUDGET);
}

/* A link does not ask twice for a ring that it can do without. */
static bool commit_ring(sm_link_t *link, size_t size, bool needed)
{
    if (size <= link->tx.size || (link->tx_refused & size && !needed))
        return false;
    if (ucs_shmem_commit(size == SM_RING_LARGE ? link->tx_rings->large : link->tx_rings->medium,
                         size))
        return true;
    link->tx_refused |= size;
    ucs_log_line(needed ? UCS_LOG_LEVEL_ERROR : UCS_LOG_LEVEL_DIAG,
                 "sm: the ring to worker %016" PRIx64 " cannot grow to %zu KiB, so %s: %s",
                 link->link.peer.worker, size / UCS_KIB,
                 needed ? "its connection is closed" : "it will be slower", ucs_errno_text(errno));
    if (needed)
        uct_link_break(&link->link, ucs_errno_status(errno));
    return false;
}

/* Moves to a ring that suits a record of `size` bytes, if one is to be had. */
static UCS_OUT_OF_LINE bool grow(sm_link_t *link, size_t size, bool needed)
{
    sm_iface_t *iface = sm_iface(link->link.iface);
    bool wants_large = link->tx.size == SM_RING_MEDIUM || size > SM_RING_MEDIUM / 2;
    size_t larger = SM_RING_LARGE;
    if (!wants_large || !may_be_large(iface, link) || !commit_ring(link, larger, false)) {
        larger = SM_RING_MEDIUM;
        if (!commit_ring(link, larger, needed))
            return false;
    }
    iface->large_rings += larger == SM_RING_LARGE;
    sm_ring_publish(&link->tx, SM_GROW, 0, larger / UCS_KIB, SM_RECORD_ALIGN);
    sm_ring_select(&link->tx, link->tx_rings, larger);
    link->tx_limit = link->tx.position + larger - SM_RECORD_ALIGN;
    return true;
}

/* Makes `size` contiguous bytes free at the position, if the reader has kept up. */
static bool make_room(sm_link_t *link, size_t size)
{
    size_t run = sm_ring_run(&link->tx), skip = size > run ? run : 0;
    uint64_t end = link->tx.position + skip + size;
    if (end > link->tx_limit && (!sm_learn_room(link) || end > link->tx_limit)) {
        link->tx_full = !grow(link, size, false);
        return !link->tx_full;
    }
    link->tx_full = false;
    if (skip) {
        sm_ring_clear_ahead(&link->tx, skip);
        sm_ring_publish(&link->tx, SM_WRAP, 0, 0, skip);
    }
    return true;
}

bool sm_has_room(uct_link_t *base, size_t body_length)
{
    sm_link_t *link = sm_link(base);
    if (link->tx.size < SM_RING_LARGE)
        grow(link, SM_RING_LARGE, false);
    /* One more piece for the header, and one for what is skipped at the ring's end. */
    size_t needed = (body_length / PIECE_MAX + 2) * sm_record_size(SM_PIECE_GAP, PIECE_MAX);
    if (link->tx.position + needed > link->tx_limit)
        sm_learn_room(link);
    return link->tx.position + needed <= link->tx_limit;
}

/* What is in the ring is with the peer, unless that has gone. */
uint64_t sm_acknowledged(uct_link_t *base)
{
    const sm_link_t *link = sm_link(base);
    return uct_link_peer_is_gone(base) ? atomic_load(&link->tx_control->read) : link->tx.position;
}

/* From here on, tx_offset is one more than the number of body bytes written. */
static bool begin_long(sm_link_t *link, unsigned id, const void *header, size_t header_length,
                       uint64_t body_length)
{
    if (!make_room(link, sm_record_size(header_length, sizeof(body_length))))
        return false;
    put_record(link, id | SM_LONG, header, header_length, &body_length, sizeof(body_length));
    link->link.tx_offset = 1;
    return true;
}

static bool write_pieces(sm_link_t *link, const char *bytes, size_t length)
{
    for (size_t piece; length; bytes += piece, length -= piece) {
        piece = ucs_min(length, PIECE_MAX);
        if (!make_room(link, sm_record_size(SM_PIECE_GAP, piece)))
            return false;
        static const char blanks[SM_PIECE_GAP];
        size_t gap = SM_PIECE_GAP - link->tx.position % UCS_CACHE_LINE;
        put_record(link, SM_PIECE, blanks, gap, bytes, piece);
        link->link.tx_offset += piece;
    }
    return true;
}

static UCS_OUT_OF_LINE bool write_long(sm_link_t *link, unsigned id, const void *header,
                                       size_t header_length, const char *body, size_t body_length)
{
    size_t *offset = &link->link.tx_offset;
    if ((!*offset && !begin_long(link, id, header, header_length, body_length)) ||
        !write_pieces(link, body + *offset - 1, body_length - (*offset - 1)))
        return false;
    *offset = 0;
    return true;
}

/* It writes all or nothing, so that a short record is never left half written. */
bool sm_write_gathered(uct_link_t *base, const uct_record_t *record, const uct_copy_t *body)
{
    sm_link_t *link = sm_link(base);
    size_t overhead = record->header_length + body->count * 2 * UCS_CACHE_LINE;
    if (!sm_has_room(base, ucs_round_up(body->length + overhead, PIECE_MAX)))
        return false;
    begin_long(link, record->id, record->header, record->header_length, body->length);
    for (size_t i = 0; i < body->count; i++) {
        if (i + 1 < body->count)
            __builtin_prefetch(body->segments[i + 1].local);
        write_pieces(link, body->segments[i].local, body->segments[i].length);
    }
    base->tx_offset = 0;
    sm_expect_reader(link);
    return true;
}

UCS_HOT_INLINE bool fits(const sm_link_t *link, size_t size)
{
    return size <= SM_RING_SMALL / 4 && size <= sm_ring_run(&link->tx) &&
           link->tx.position + size <= link->tx_limit;
}

static UCS_OUT_OF_LINE bool write_any(sm_link_t *link, unsigned id, const void *header,
                                      size_t header_length, const void *body, size_t body_length)
{
    size_t size = sm_record_size(header_length, body_length);
    if (unlikely(!fits(link, size))) {
        if (link->tx.size == SM_RING_SMALL && size > SM_RING_SMALL / 4 && !grow(link, size, true))
            return false;
        if (size > link->tx.size / 2)
            grow(link, size, false);
        /* A longer header goes alone, so that no record exceeds a third of the medium ring. */
        if (body_length && size > PIECE_MAX + 256)
            return write_long(link, id, header, header_length, body, body_length);
        if (!make_room(link, size))
            return false;
    }
    put_record(link, id, header, header_length, body, body_length);
    return true;
}

/* A tag and up to a line: still no call. */
static UCS_OUT_OF_LINE bool write_short(sm_link_t *link, unsigned id, const void *header,
                                        size_t header_length, const void *body, size_t body_length)
{
    if (header_length != 8 || body_length > UCS_SHORT_COPY_MAX ||
        !fits(link, sm_record_size(8, body_length)))
        return write_any(link, id, header, header_length, body, body_length);
    put_record(link, id, header, 8, body, body_length);
    return true;
}

static UCS_OUT_OF_LINE bool write_work(sm_link_t *link, unsigned id, const void *header,
                                       size_t header_length, const void *body, size_t body_length)
{
    bool whole = write_any(link, id & ~UCT_RECORD_HINTS, header, header_length, body, body_length);
    if (!whole || !(id & UCT_RECORD_PATIENT) || !uct_presence_hint(&link->peer_bell->presence))
        sm_expect_reader(link);
    return whole;
}

bool sm_write(uct_link_t *base, unsigned id, const void *header, size_t header_length,
              const void *body, size_t body_length)
{
    sm_link_t *link = sm_link(base);
    if (unlikely(id & UCT_RECORD_HINTS))
        return write_work(link, id, header, header_length, body, body_length);
    /* A tag and a word or two: with the sizes known, this compiles to a few stores and no call. */
    if (likely(header_length == 8 && body_length - 8 <= 8 && fits(link, SM_RECORD_ALIGN))) {
        put_record(link, id, header, 8, body, body_length);
        stream_ahead(link, SM_RECORD_ALIGN);
        return true;
    }
    return write_short(link, id, header, header_length, body, body_length);
}
