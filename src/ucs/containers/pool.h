/* A single-threaded pool of equal objects. Only an object's first word changes while it is free. */
#pragma once

#include "ucs/compiler.h"

#include <stdbool.h>

typedef struct ucs_pool ucs_pool_t;

/* Called once for each object: when the pool makes it, or when the pool gives it up. */
typedef void (*ucs_pool_hook_t)(ucs_pool_t *pool, void *object);

/* A smaller pool is never trimmed. */
#define UCS_POOL_LARGE UCS_MIB

/* Pools that are trimmed together, and outlive the last trim. Zeroed, it has none. */
typedef struct {
    ucs_pool_t *first;
    bool has_large;
    bool is_unsettled; /* a large one has not been trimmed since it grew */
} ucs_pools_t;

struct ucs_pool {
    void *free;
    struct ucs_pool_slab *slabs, *trimmed;
    size_t object_size, size;
    bool has_grown;
    ucs_pool_hook_t construct, destruct;
    ucs_pools_t *group;
    ucs_pool_t *next;
};

void ucs_pool_init(ucs_pool_t *pool, ucs_pools_t *group, size_t object_size,
                   ucs_pool_hook_t construct, ucs_pool_hook_t destruct);

/* Gives the kernel the unused slabs of each large pool that has not grown since the last call.
 * Returns whether that was at least half of the group. */
bool ucs_pools_trim(ucs_pools_t *group);

/* Frees every object, in use or not. */
void ucs_pool_destroy(ucs_pool_t *pool);

void *ucs_pool_grow(ucs_pool_t *pool);

/* Null if memory ran out. */
UCS_HOT_INLINE void *ucs_pool_get(ucs_pool_t *pool)
{
    void *object = likely(pool->free) ? pool->free : ucs_pool_grow(pool);
    if (likely(object))
        memcpy(&pool->free, object, sizeof(void *));
    return object;
}

/* Among hundreds of objects in use, the next has left the nearest cache. */
UCS_HOT_INLINE void ucs_pool_fetch_next(const ucs_pool_t *pool, size_t size)
{
    for (size_t at = 0; pool->free && at < size; at += UCS_CACHE_LINE)
        ucs_prefetch_to_write((char *)pool->free + at);
}

UCS_HOT_INLINE void ucs_pool_put(ucs_pool_t *pool, void *object)
{
    memcpy(object, &pool->free, sizeof(void *));
    pool->free = object;
}
