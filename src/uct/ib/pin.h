/* Memory that is registered with a domain's rails, so that their cards may copy to and from it. */
#pragma once

#include "uct/ib/domain.h"

typedef struct {
    struct ibv_mr *rails[IB_RAILS_MAX]; /* null for a card that cannot reach it */
    unsigned access;                    /* the peers', as UCT_ACCESS_ bits */
    bool on_gpu;
    const uct_ib_region_t *region; /* null unless it is the cache's */
} ib_pin_t;

uct_ib_rcache_t *ib_pin_cache_create(ib_domain_t *domain);

/* Both return null if no rail can reach the buffer, and say why the first time. */

/* A registration that covers the buffer, with all the access that the memory allows. */
const ib_pin_t *ib_pin(ib_domain_t *domain, const void *address, size_t length);

/* One of its own, which allows no more than it is asked to. */
const ib_pin_t *ib_pin_exactly(ib_domain_t *domain, const void *address, size_t length,
                               unsigned access);

void ib_unpin(ib_domain_t *domain, const ib_pin_t *pin);
