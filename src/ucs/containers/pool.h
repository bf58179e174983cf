/* A single-threaded pool of equal objects. Only an object's first word changes while it is free. */
#pragma once

#include "ucs/compiler.h"

typedef struct ucs_pool ucs_pool_t;

/* Called once for each object: when the pool makes it, or when the pool is destroyed. */
typedef void (*ucs_pool_hook_t)(ucs_pool_t *pool, void *object);

struct ucs_pool {
    void *free;
    struct ucs_pool_slab *slabs;
    size_t object_size;
    ucs_pool_hook_t construct, destruct;
};

void ucs_pool_init(ucs_pool_t *pool, size_t object_size, ucs_pool_hook_t construct,
                   ucs_pool_hook_t destruct);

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

UCS_HOT_INLINE void ucs_pool_put(ucs_pool_t *pool, void *object)
{
    memcpy(object, &pool->free, sizeof(void *));
    pool->free = object;
}
