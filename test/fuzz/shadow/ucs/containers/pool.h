/* Stands before the library's header, so that ASan sees a pooled object used after its return. */
#pragma once

#define ucs_pool_get ucs_pool_get_unchecked
#define ucs_pool_put ucs_pool_put_unchecked
#include_next "ucs/containers/pool.h"
#undef ucs_pool_get
#undef ucs_pool_put

#include <sanitizer/asan_interface.h>

static inline void *ucs_pool_get(ucs_pool_t *pool)
{
    void *object = ucs_pool_get_unchecked(pool);
    if (object)
        ASAN_UNPOISON_MEMORY_REGION(object, pool->object_size);
    return object;
}

static inline void ucs_pool_put(ucs_pool_t *pool, void *object)
{
    ucs_pool_put_unchecked(pool, object);
    ASAN_POISON_MEMORY_REGION((void **)object + 1, pool->object_size - sizeof(void *));
}
