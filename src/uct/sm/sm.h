/* Shared memory between the workers of one host. Each pair has a segment with a ring for each
 * direction, and a Unix socket that passed the segment, wakes a sleeper, and hangs up when the peer
 * dies. Each worker also has a doorbell page that all its peers map. */
#pragma once

#include "ucs/sys/socket_file.h"
#include "uct/sm/ring.h"
#include "uct/worker.h"

#include <sys/types.h>

enum {
    SM_BELL_BITS = 64,
    SM_QUIET_MAX = 64,
    SM_LARGE_RINGS_FREE = 2, /* that a worker gives to whichever links want them first */
    SM_RINGS_BUDGET =
        2560 * UCS_KIB, /* the bytes of ring that it writes to, which limit any more */
    /* Longer copies write whole lines, which is quicker than fetching them first. */
    SM_AHEAD_MAX = 2048 + UCS_CACHE_LINE,
};

typedef struct {
    /* Peers whose ring is parked set its bit here. */
    alignas(UCS_CACHE_LINE) _Atomic uint64_t rung;
    alignas(UCS_CACHE_LINE) atomic_bool asleep;
    bool may_sleep;
    uct_presence_t presence;
    uint64_t identity_address; /* where a peer can try out cross-memory attach */
} sm_bell_t;

/* Each line has one writer. */
typedef struct {
    alignas(UCS_CACHE_LINE) _Atomic uint64_t consumed;
    alignas(UCS_CACHE_LINE) _Atomic uint64_t parked_bit; /* zero while the reader polls the ring */
    alignas(UCS_CACHE_LINE) atomic_bool writer_waits;
    /* As `consumed`, but exact. The writer looks only once the reader has gone, so the line stays
     * in the reader's cache. */
    alignas(UCS_CACHE_LINE) _Atomic uint64_t read;
} sm_control_t;

/* Direction 0 is written by the side that connected. */
typedef struct {
    sm_control_t control[2];
    sm_rings_t rings[2];
    _Atomic uint64_t claims[2][UCT_CLAIM_WORDS];
} sm_segment_t;

_Static_assert(offsetof(sm_segment_t, rings) == 4096, "a quiet pair touches three pages");

typedef struct {
    uct_link_t link;

    sm_ring_t tx;
    uint64_t tx_limit; /* the position up to which the ring is known to be free */
    size_t tx_ahead;   /* the last record's size, if it is worth preparing for another */
    bool tx_streams;   /* a short record has been sent since one was last waited for */
    bool tx_full;      /* the last write found no room, and none has been learnt of since */
    sm_control_t *tx_control;
    sm_bell_t *peer_bell;
    bool peer_may_sleep;

    sm_ring_t rx;
    uint64_t rx_reported; /* the last value of `consumed` */
    bool rx_waited;       /* the last poll found nothing */
    sm_control_t *rx_control;
    ucs_list_t node; /* in the iface's polled links, or parked ones */

    /* See urge.c. */
    ucs_list_t urge_node;
    uint64_t work_until; /* the position after the last record that asks work of the peer */
    uint64_t awaited, awaited_since;

    uint64_t rx_swept; /* the position at the last sweep */
    enum {
        SM_POLLED,
        SM_DOZING,
        SM_PARKED
    } state;
    uint8_t bell_bit;

    sm_segment_t *segment;
    sm_rings_t *tx_rings, *rx_rings;
    size_t tx_refused;   /* the sizes of ring, as bits, for which the host had no memory */
    ucs_watch_t socket;  /* for the worker */
    ucs_watch_t hang_up; /* for the service thread */
    atomic_bool peer_gone;

    pid_t pid;
    enum {
        SM_ATTACH_UNTRIED,
        SM_ATTACH_WORKS,
        SM_ATTACH_DENIED
    } attach;
} sm_link_t;

/* A polled link that has nothing to do for as long as a word in its ring stays the same. */
typedef struct {
    const _Atomic uint64_t *slot;
    uint64_t word;
    sm_link_t *link;
} sm_quiet_t;

typedef struct {
    uct_iface_t iface;
    ucs_list_t polled;
    unsigned quiet_count;
    ucs_list_t urging; /* links whose peer may have work that it has not seen */
    sm_bell_t *bell;
    int until_sweep; /* in polls of a ring, or of the bell */

    unsigned link_count, polled_count, links_made, large_rings, next_parked;
    ucs_list_t parked[SM_BELL_BITS];
    int bell_fd;
    char folder[UCS_SOCKET_DIR_MAX]; /* WEFT_SOCKET_DIR, or the shared folder */
    ucs_socket_file_t file;          /* of the socket in it */
    sm_quiet_t quiet[SM_QUIET_MAX];  /* the first of the polled links, in their order */
} sm_iface_t;

static inline sm_link_t *sm_link(uct_link_t *link)
{
    return container_of(link, sm_link_t, link);
}

static inline sm_iface_t *sm_iface(uct_iface_t *iface)
{
    return container_of(iface, sm_iface_t, iface);
}

/* The next record is probably like the last. Taking its cache lines back from the reader now, all
 * but the one that is polled, leaves the next send only that one to wait for. */
UCS_HOT_INLINE void sm_own_ahead(const sm_link_t *link)
{
    if (likely(!link->tx_ahead))
        return;
    uint64_t end = ucs_min(link->tx.position + link->tx_ahead + UCS_CACHE_LINE, link->tx_limit);
    for (uint64_t at = link->tx.position + UCS_CACHE_LINE; at < end; at += UCS_CACHE_LINE)
        ucs_prefetch_to_write(sm_ring_at(&link->tx, at));
}

/* send.c */
bool sm_write(uct_link_t *link, unsigned id, const void *header, size_t header_length,
              const void *body, size_t body_length);
bool sm_write_gathered(uct_link_t *link, const uct_record_t *record, const uct_copy_t *body);
bool sm_has_room(uct_link_t *link, size_t body_length);
uint64_t sm_acknowledged(uct_link_t *link);
bool sm_learn_room(sm_link_t *link);
void sm_wake_peer(sm_link_t *link);
void sm_send_wake_up(sm_link_t *link);

/* urge.c */

/* The link has been written to for the peer's worker, or is full. */
void sm_expect_reader(sm_link_t *link);

/* Rings for the progress thread of peers that have kept us waiting, or with `at_once` would. */
void sm_urge_readers(sm_iface_t *iface, bool at_once);

/* Rings for the peer's progress thread, if it wants that at least so much. */
void sm_ring_peer(sm_link_t *link, uct_ring_t wanted);

/* receive.c */
unsigned sm_progress(uct_iface_t *iface);
uct_input_t sm_input(uct_iface_t *iface);
bool sm_arm(uct_iface_t *iface);
void sm_poll_link(uct_link_t *link);
void sm_forget_link(sm_link_t *link);
void sm_socket_ready(ucs_watch_t *watch, uint32_t events);

/* attach.c */
size_t sm_direct_from(void);
uct_copier_t sm_who_copies(uct_iface_t *iface, uct_link_t *link, const uct_key_t *key,
                           const void *local, size_t length);
ucs_status_t sm_copy(uct_iface_t *iface, uct_link_t *link, const uct_key_t *key, uct_copy_t *copy);
