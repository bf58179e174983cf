/* Reading rings, and choosing which are worth polling. */
#include "uct/sm/sm.h"

#include <errno.h>

enum {
    RECORDS_PER_POLL = 64,
    BYTES_PER_POLL = SM_RING_LARGE / 2, /* or a writer that keeps up would hold us for long */
    ALWAYS_POLLED = 8,                  /* so few rings are cheaper to poll than to park */
    POLLS_PER_SWEEP = 65536,
};

static UCS_OUT_OF_LINE void report_consumed(sm_link_t *link)
{
    link->rx_reported = link->rx.position;
    atomic_store_explicit(&link->rx_control->consumed, link->rx.position, memory_order_release);
    /* A progress thread that we miss for want of the fence looks again by itself. */
    if (link->peer_may_sleep)
        atomic_thread_fence(memory_order_seq_cst);
    atomic_bool *waits = &link->rx_control->writer_waits;
    if (atomic_load(waits) && atomic_exchange(waits, false)) {
        sm_wake_peer(link);
        sm_ring_peer(link, UCT_RING_AT_ONCE);
    }
}

static UCS_OUT_OF_LINE void take_any(sm_link_t *link, sm_word_t word)
{
    sm_ring_t *ring = &link->rx;
    const char *start = sm_ring_at(ring, ring->position);
    uct_arrival_t record = {start + sizeof(word), word.header_length,
                            start + sm_body_offset(word.header_length), word.body_length};
    size_t size = sm_record_size(word.header_length, word.body_length);

    if (word.id == SM_WRAP) {
        size = sm_ring_run(ring);
    } else if (word.id == SM_GROW) {
        ring->position += SM_RECORD_ALIGN;
        if (!sm_ring_select(ring, link->rx_rings, word.body_length * UCS_KIB))
            uct_link_violation(&link->link, "an impossible ring size");
        return;
    } else if (size > sm_ring_run(ring) || (link->link.rx_remaining && word.id != SM_PIECE)) {
        uct_link_violation(&link->link, "a record that does not fit its place");
    } else if (likely(word.id < UCT_RECORD_IDS)) {
        uct_link_deliver(&link->link, word.id, &record);
    } else if (word.id == SM_PIECE) {
        uct_link_continue(&link->link, record.body, record.body_length);
    } else if (word.id & SM_LONG && record.body_length == sizeof(uint64_t)) {
        memcpy(&record.body_length, record.body, sizeof(uint64_t));
        uct_link_begin(&link->link, word.id & ~SM_LONG, &record);
    } else {
        uct_link_violation(&link->link, "a malformed ring record");
    }
    ring->position += size;
}

UCS_HOT_INLINE void take_record(sm_link_t *link, sm_word_t word)
{
    /* With the size a constant, the next record's line is fetched before this one's has come. */
    if (likely(word.header_length == 8 && word.body_length <= 16 && word.id < UCT_RECORD_IDS &&
               !link->link.rx_remaining)) {
        const char *header = sm_ring_at(&link->rx, link->rx.position) + sizeof(word);
        uct_link_deliver(&link->link, word.id,
                         &(uct_arrival_t){header, 8, header + 8, word.body_length});
        link->rx.position += SM_RECORD_ALIGN;
    } else {
        take_any(link, word);
    }
    /* Room goes back in batches, as each report moves a cache line. */
    if (unlikely(link->rx.position - link->rx_reported >= link->rx.size / 8))
        report_consumed(link);
}

UCS_HOT_INLINE void report_read(sm_link_t *link)
{
    atomic_store_explicit(&link->rx_control->read, link->rx.position, memory_order_relaxed);
}

static unsigned read_ring(sm_link_t *link)
{
    sm_word_t word;
    unsigned count = 0;
    for (uint64_t end = link->rx.position + BYTES_PER_POLL;
         count < RECORDS_PER_POLL && link->rx.position < end && link->link.status == UCS_OK &&
         sm_ring_peek(&link->rx, &word);
         count++)
        take_record(link, word);
    report_read(link);
    return count;
}

/* A record that ends a wait is probably alone, and looking past it costs a cache miss. A reply
 * probably follows, so its lines are fetched meanwhile. */
UCS_HOT_INLINE unsigned take_awaited(sm_link_t *link, sm_word_t word)
{
    if (unlikely(link->link.status != UCS_OK))
        return 0;
    ucs_prefetch_to_write(sm_ring_at(&link->tx, link->tx.position));
    link->tx_streams = false;
    size_t wanted = ucs_min(word.body_length, UCS_KIB);
    for (size_t at = UCS_CACHE_LINE; unlikely(at <= wanted); at += UCS_CACHE_LINE)
        __builtin_prefetch(sm_ring_at(&link->rx, link->rx.position + at));
    sm_own_ahead(link); /* again, as the reader's prefetcher has run on into those lines */
    take_record(link, word);
    report_read(link);
    return 1;
}

static bool has_record(const sm_link_t *link)
{
    sm_word_t word;
    return sm_ring_peek(&link->rx, &word);
}

void sm_poll_link(uct_link_t *base)
{
    sm_link_t *link = sm_link(base);
    sm_iface_t *iface = sm_iface(base->iface);
    iface->quiet_count = 0; /* it may have a backlog */
    if (link->state == SM_PARKED) {
        ucs_list_remove(&link->node);
        ucs_list_append(&iface->polled, &link->node);
        iface->polled_count++;
    }
    if (link->state != SM_POLLED)
        atomic_store_explicit(&link->rx_control->parked_bit, 0, memory_order_relaxed);
    link->state = SM_POLLED;
}

void sm_forget_link(sm_link_t *link)
{
    sm_iface_t *iface = sm_iface(link->link.iface);
    iface->quiet_count = 0;
    iface->polled_count -= link->state != SM_PARKED;
    ucs_list_remove(&link->node);
}

static unsigned unpark_ready(sm_iface_t *iface, uint64_t bits)
{
    unsigned count = 0;
    ucs_for_each_bit (bit, bits) {
        /* A handler that writes to another of these links takes it off the list. */
        ucs_list_t unseen;
        ucs_list_move(&unseen, &iface->parked[bit]);
        while (!ucs_list_empty(&unseen)) {
            sm_link_t *link = container_of(ucs_list_pop(&unseen), sm_link_t, node);
            ucs_list_append(&iface->parked[bit], &link->node);
            if (has_record(link)) {
                sm_poll_link(&link->link);
                count += read_ring(link);
            }
        }
    }
    return count;
}

/* A quiet ring first dozes: its writer is asked to ring the bell, but it is still polled. If it is
 * as quiet at the next sweep, it is parked. */
static UCS_OUT_OF_LINE unsigned sweep(sm_iface_t *iface)
{
    iface->until_sweep = POLLS_PER_SWEEP;
    ucs_list_for_each (sm_link_t, link, &iface->polled, node) {
        bool quiet = link->rx.position == link->rx_swept && ucs_list_empty(&link->link.queue);
        link->rx_swept = link->rx.position;
        if (!quiet || iface->link_count <= ALWAYS_POLLED || has_record(link)) {
            sm_poll_link(&link->link);
        } else if (link->state == SM_POLLED) {
            link->state = SM_DOZING;
            atomic_store(&link->rx_control->parked_bit, UCS_BIT(link->bell_bit));
        } else {
            sm_forget_link(link);
            link->state = SM_PARKED;
            ucs_list_append(&iface->parked[link->bell_bit], &link->node);
        }
    }
    /* Parked rings are also looked at in turn, so delivery does not rest on that grace period. */
    return unpark_ready(iface, UCS_BIT(iface->next_parked++ % SM_BELL_BITS));
}

/* Attends to the polled links from `node` on, and then to the others. */
static UCS_OUT_OF_LINE unsigned serve(sm_iface_t *iface, ucs_list_t *node)
{
    unsigned events = 0;
    while (node != &iface->polled) {
        sm_link_t *link = container_of(node, sm_link_t, node);
        node = node->next;
        sm_word_t word;
        bool ready = sm_ring_peek(&link->rx, &word);
        if (ready)
            events += link->rx_waited ? take_awaited(link, word) : read_ring(link);
        link->rx_waited = !ready;
        if (unlikely(!ucs_list_empty(&link->link.queue))) {
            uint64_t before = link->tx.position;
            events += uct_link_flush(&link->link) ?: link->tx.position != before;
            sm_expect_reader(link);
        }
    }
    if (unlikely(atomic_load_explicit(&iface->bell->rung, memory_order_relaxed)))
        events += unpark_ready(iface, atomic_exchange(&iface->bell->rung, 0));
    if (unlikely(iface->until_sweep < 0))
        events += sweep(iface);
    if (unlikely(!ucs_list_empty(&iface->urging)) && !events)
        sm_urge_readers(iface, false);
    return events;
}

/* The first polled link that may have something to do, or the list's head. Those before it are
 * noted in an array, which is several times quicker to look through again than they are. */
UCS_HOT_INLINE ucs_list_t *skip_quiet(sm_iface_t *iface)
{
    sm_quiet_t *quiet = iface->quiet;
    for (const sm_quiet_t *end = quiet + iface->quiet_count; quiet < end; quiet++) {
        if (unlikely(atomic_load_explicit(quiet->slot, memory_order_relaxed) != quiet->word)) {
            iface->quiet_count = quiet - iface->quiet;
            return &quiet->link->node;
        }
    }
    ucs_list_t *node = iface->quiet_count ? quiet[-1].link->node.next : iface->polled.next;
    for (; node != &iface->polled; node = node->next) {
        sm_link_t *link = container_of(node, sm_link_t, node);
        sm_word_t word;
        if (!link->rx_waited || sm_ring_peek(&link->rx, &word) ||
            !ucs_list_empty(&link->link.queue))
            break;
        if (iface->quiet_count < SM_QUIET_MAX)
            iface->quiet[iface->quiet_count++] =
                (sm_quiet_t){sm_ring_slot(&link->rx), word.bits, link};
    }
    return node;
}

/* A poll that finds nothing saves no register and writes to no link. Its stores would queue behind
 * the cache misses of a caller that works between polls. */
unsigned sm_progress(uct_iface_t *base)
{
    sm_iface_t *iface = sm_iface(base);
    ucs_list_t *node = skip_quiet(iface);
    iface->until_sweep -= (int)iface->polled_count + 1;
    bool is_idle = node == &iface->polled && iface->until_sweep >= 0 &&
                   !atomic_load_explicit(&iface->bell->rung, memory_order_relaxed) &&
                   ucs_list_empty(&iface->urging);
    return is_idle ? 0 : serve(iface, node);
}

uct_input_t sm_input(uct_iface_t *base)
{
    sm_iface_t *iface = sm_iface(base);
    ucs_list_for_each (sm_link_t, link, &iface->polled, node)
        if (has_record(link))
            return UCT_INPUT_WAITS;
    return atomic_load(&iface->bell->rung) ? UCT_INPUT_WAITS : UCT_INPUT_NONE;
}

/* Each side raises its flag, fences, and then looks, so at least one of them sees the other. */
bool sm_arm(uct_iface_t *base)
{
    sm_iface_t *iface = sm_iface(base);
    bool in_background = base->worker->in_background, fresh = false;
    if (!in_background)
        atomic_store(&iface->bell->asleep, true);
    ucs_list_for_each (sm_link_t, link, &iface->polled, node) {
        if (ucs_list_empty(&link->link.queue))
            continue;
        fresh |= !atomic_exchange(&link->tx_control->writer_waits, true);
        atomic_thread_fence(memory_order_seq_cst);
        if (sm_learn_room(link) || !link->tx_full)
            return false;
    }
    atomic_thread_fence(memory_order_seq_cst);
    if (!ucs_list_empty(&iface->urging))
        sm_urge_readers(iface, true);
    return sm_input(base) == UCT_INPUT_NONE && !(fresh && in_background);
}

void sm_socket_ready(ucs_watch_t *watch, uint32_t events)
{
    sm_link_t *link = container_of(watch, sm_link_t, socket);
    char wake_ups[64];
    ssize_t got = recv(watch->fd, wake_ups, sizeof(wake_ups), MSG_DONTWAIT);
    if (got > 0 && atomic_load(&link->peer_gone))
        uct_worker_notify(link->link.iface->worker); /* the hang-up is behind these bytes */
    if (got > 0 || (got < 0 && (errno == EAGAIN || errno == EINTR)))
        return;

    /* What the peer wrote before it went is still delivered. It cannot be more than the rings. */
    for (size_t left = sizeof(sm_rings_t) / SM_RECORD_ALIGN; left && read_ring(link);)
        left -= ucs_min(left, RECORDS_PER_POLL);
    uct_link_break(&link->link, UCS_ERR_CONNECTION_RESET);
}
