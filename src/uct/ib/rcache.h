/* A bounded cache of memory registrations, one for each protection domain. Any thread may use it.
 *
 * Host memory is cached while the monitor watches it. GPU memory is cached under the id of its
 * allocation. Anything else is registered for each use, which the caller need not know.
 *
 * In a forked child the parent's caches are lifeless: they refuse requests and run no callback. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* The allocation id of host memory. */
#define UCT_IB_HOST_MEMORY 0

typedef struct uct_ib_rcache uct_ib_rcache_t;

typedef struct {
    void *address; /* host memory is widened to whole pages */
    size_t length;
    uint64_t allocation_id;
    void *handle; /* the callbacks' own */
} uct_ib_region_t;

/* The callbacks run on any thread that calls any cache, several at once, and must not call one. */
typedef struct {
    /* Sets region->handle. Returns zero or an errno; ENOMEM has the cache make room and try again.
     * The region may serve later sends and receives alike, so ask for the access that both
     * need. Host memory that cannot be written is never cached. */
    int (*register_region)(void *owner, uct_ib_region_t *region);
    void (*deregister_region)(void *owner, uct_ib_region_t *region);
    void *owner;

    size_t max_regions; /* zero turns off the cache, and leaves the monitor unstarted */
    size_t max_bytes;   /* of host memory */
} uct_ib_rcache_params_t;

/* Null if memory ran out. The monitor starts with the first request for host memory. */
uct_ib_rcache_t *uct_ib_rcache_create(const uct_ib_rcache_params_t *params);

/* Every region must have been put back. */
void uct_ib_rcache_destroy(uct_ib_rcache_t *cache);

/* Lends a region that covers a buffer, which is not empty. Returns zero or an errno.
 *
 * For GPU memory, `allocation_id` is not zero and differs whenever the pages behind the buffer may.
 * The range is registered as given: pass the whole allocation to share one region among slices. */
int uct_ib_rcache_get(uct_ib_rcache_t *cache, const void *address, size_t length,
                      uint64_t allocation_id, const uct_ib_region_t **region);
void uct_ib_rcache_put(uct_ib_rcache_t *cache, const uct_ib_region_t *region);

/* A region keeps freed memory from being reused, so call this about once a second. It drops the
 * regions that were unmapped, the GPU regions that were not used since the last sweep, and the
 * others after eight. Returns whether any idle region is left. */
bool uct_ib_rcache_sweep(uct_ib_rcache_t *cache);

/* Drops every idle region, for an owner that will sweep no more. */
void uct_ib_rcache_evict_all(uct_ib_rcache_t *cache);

/* Whether to repeat a call that locks memory and has just set errno, which this keeps. For ENOMEM
 * it evicts `bytes` of idle regions from all caches, as they share one limit, and doubles that
 * number. That bounds the tries, however fast other threads fill the caches again. */
bool ib_made_room(size_t *bytes);
