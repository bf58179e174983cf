/* A memory region (MR). It is registered with each port when that is first to copy it. */
#pragma once

#include "uct/ib/domain.h"

/* Beside the peers' UCT_ACCESS_ bits: our own reads may land in it. */
enum {
    IB_ACCESS_OWN_WRITE = 4
};

typedef struct {
    struct ibv_mr *_Atomic ports[IB_PORTS_MAX];
    uint64_t address, length;
    unsigned access;
    bool on_gpu;
    ib_locality_t *locality;
    const uct_ib_region_t *region; /* null unless it is the cache's */
    atomic_uint holders;
} ib_mr_t;

uct_ib_rcache_t *ib_mr_cache_create(ib_domain_t *domain);

/* These return null if no port can reach the buffer, and say why the first time. */

/* A registration that covers the buffer, and may outlast it in the cache. No peer can write it. */
ib_mr_t *ib_mr_get(ib_domain_t *domain, const void *address, size_t length);

/* One for a peer to fill a receive buffer: those very bytes, until it is put back. The peer may
 * read them too, as a read is what pushes its writes home. */
ib_mr_t *ib_mr_get_for_peer(ib_domain_t *domain, const void *address, size_t length);

/* One of its own, which allows no more than it is asked to. */
ib_mr_t *ib_mr_get_exact(ib_domain_t *domain, const void *address, size_t length, unsigned access);

void ib_mr_put(ib_domain_t *domain, ib_mr_t *mr);

/* Between these two, one that another has got stays registered though it is put back. */
static inline void ib_mr_hold(ib_mr_t *mr)
{
    mr->holders++;
}
void ib_mr_let_go(ib_mr_t *mr);

bool ib_mr_extend(ib_domain_t *domain, ib_mr_t *mr, unsigned port);

/* Whether it is registered with a port, now if not before. */
static inline bool ib_mr_reaches(ib_domain_t *domain, ib_mr_t *mr, unsigned port)
{
    return likely(mr->ports[port]) || ib_mr_extend(domain, mr, port);
}
