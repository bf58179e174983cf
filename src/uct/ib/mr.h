/* A memory region (MR), registered with a domain's rails so that their NICs may copy it. */
#pragma once

#include "uct/ib/domain.h"

/* Beside the peers' UCT_ACCESS_ bits: our own reads may land in it. */
enum {
    IB_ACCESS_OWN_WRITE = 4
};

typedef struct {
    struct ibv_mr *rails[IB_RAILS_MAX]; /* null for a NIC that cannot reach it */
    uint64_t address, length;
    unsigned access;
    bool on_gpu;
    const uct_ib_region_t *region; /* null unless it is the cache's */
} ib_mr_t;

uct_ib_rcache_t *ib_mr_cache_create(ib_domain_t *domain);

/* These return null if no rail can reach the buffer, and say why the first time. */

/* A registration that covers the buffer, and may outlast it in the cache. No peer can write it. */
const ib_mr_t *ib_mr_get(ib_domain_t *domain, const void *address, size_t length);

/* One for a peer to fill a receive buffer: those very bytes, until it is put back. The peer may
 * read them too, as a read is what pushes its writes home. */
const ib_mr_t *ib_mr_get_for_peer(ib_domain_t *domain, const void *address, size_t length);

/* One of its own, which allows no more than it is asked to. */
const ib_mr_t *ib_mr_get_exact(ib_domain_t *domain, const void *address, size_t length,
                               unsigned access);

void ib_mr_put(ib_domain_t *domain, const ib_mr_t *mr);
