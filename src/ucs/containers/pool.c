#include "ucs/containers/pool.h"

#include <stdalign.h>
#include <stdlib.h>

#define SLAB_BYTES (32 * UCS_KIB)

typedef struct ucs_pool_slab {
    struct ucs_pool_slab *next;
    alignas(UCS_CACHE_LINE) char objects[];
} slab_t;

static size_t objects_per_slab(const ucs_pool_t *pool)
{
    return ucs_max(SLAB_BYTES / pool->object_size, 1);
}

void ucs_pool_init(ucs_pool_t *pool, size_t object_size, ucs_pool_hook_t construct,
                   ucs_pool_hook_t destruct)
{
    *pool = (ucs_pool_t){.object_size = ucs_round_up(object_size, alignof(max_align_t)),
                         .construct = construct,
                         .destruct = destruct};
}

void *ucs_pool_grow(ucs_pool_t *pool)
{
    size_t count = objects_per_slab(pool);
    size_t bytes = ucs_round_up(sizeof(slab_t) + count * pool->object_size, alignof(slab_t));
    slab_t *slab = aligned_alloc(alignof(slab_t), bytes);
    if (!slab)
        return NULL;
    memset(slab, 0, bytes);
    slab->next = pool->slabs;
    pool->slabs = slab;
    while (count--) {
        void *object = slab->objects + count * pool->object_size;
        if (pool->construct)
            pool->construct(pool, object);
        ucs_pool_put(pool, object);
    }
    return pool->free;
}

void ucs_pool_destroy(ucs_pool_t *pool)
{
    while (pool->slabs) {
        slab_t *slab = pool->slabs;
        pool->slabs = slab->next;
        for (size_t i = 0; pool->destruct && i < objects_per_slab(pool); i++)
            pool->destruct(pool, slab->objects + i * pool->object_size);
        free(slab);
    }
    pool->free = NULL;
}
