/* Ringing for a peer's progress thread. A record in a ring wakes nobody, so it is the writer who
 * notices that the peer's application is not reading. A message alone is no reason to ring: it
 * waits for the application anyway. */
#include "uct/sm/sm.h"

#include "ucs/clock.h"

/* A peer that polls has read a record long before this. */
#define PATIENCE (30 * UCS_MICROSECOND)

void sm_ring_peer(sm_link_t *link, uct_ring_t wanted)
{
    _Atomic uint8_t *ring = &link->peer_bell->presence.ring;
    if (atomic_load_explicit(ring, memory_order_relaxed) >= wanted &&
        atomic_exchange(ring, UCT_RING_NEVER))
        sm_send_wake_up(link);
}

void sm_expect_reader(sm_link_t *link)
{
    link->work_until = link->tx.position;
    sm_ring_peer(link, UCT_RING_AT_ONCE);
    if (ucs_list_linked(&link->urge_node))
        return;
    link->awaited_since = 0;
    ucs_list_append(&sm_iface(link->link.iface)->urging, &link->urge_node);
    uct_pager_alert(&link->link.iface->worker->pager);
}

void sm_urge_readers(sm_iface_t *iface, bool at_once)
{
    uint64_t now = ucs_now();
    ucs_list_for_each (sm_link_t, link, &iface->urging, urge_node) {
        /* Looking takes a line from the reader's cache, so we seldom do. */
        if (!at_once && link->awaited_since && now - link->awaited_since < PATIENCE)
            continue;
        if (at_once || link->awaited_since) {
            uint64_t read = atomic_load(&link->tx_control->read);
            if (read >= link->work_until)
                ucs_list_remove(&link->urge_node);
            else if (at_once || read < link->awaited)
                sm_ring_peer(link, UCT_RING_IF_WAITING);
        }
        link->awaited = link->work_until;
        link->awaited_since = now;
    }
}
