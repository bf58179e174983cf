#include "ucs/containers/pool.h"

#include <malloc.h>
#include <stdalign.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

/* Slabs grow with their pool, as each keeps a page when it is trimmed. */
#define SLAB_MIN (32 * UCS_KIB)
#define SLAB_MAX UCS_MIB

/* A burst this large has also left free blocks between the slabs, which malloc() would keep. */
#define HEAP_TRIM_MIN (64 * UCS_MIB)

typedef struct ucs_pool_slab {
    struct ucs_pool_slab *next;
    size_t size;
    size_t free_size; /* while the pool is being trimmed */
    alignas(UCS_CACHE_LINE) char objects[];
} slab_t;

void ucs_pool_init(ucs_pool_t *pool, ucs_pools_t *group, size_t object_size,
                   ucs_pool_hook_t construct, ucs_pool_hook_t destruct)
{
    *pool = (ucs_pool_t){.object_size = ucs_round_up(object_size, alignof(max_align_t)),
                         .construct = construct,
                         .destruct = destruct,
                         .group = group,
                         .next = group->first};
    group->first = pool;
}

static void note_size(const ucs_pool_t *pool)
{
    if (pool->size < UCS_POOL_LARGE)
        return;
    pool->group->has_large = true;
    pool->group->is_unsettled |= pool->has_grown;
}

static void push(slab_t **list, slab_t *slab)
{
    slab->next = *list;
    *list = slab;
}

static slab_t *pop(slab_t **list)
{
    slab_t *slab = *list;
    if (slab)
        *list = slab->next;
    return slab;
}

static slab_t *new_slab(const ucs_pool_t *pool)
{
    size_t wanted = ucs_min(ucs_max(pool->size / 8, SLAB_MIN), SLAB_MAX);
    size_t size = ucs_max(wanted / pool->object_size, 1) * pool->object_size;
    slab_t *slab =
        aligned_alloc(alignof(slab_t), ucs_round_up(sizeof(slab_t) + size, alignof(slab_t)));
    if (slab)
        slab->size = size;
    return slab;
}

void *ucs_pool_grow(ucs_pool_t *pool)
{
    slab_t *slab = pop(&pool->trimmed) ?: new_slab(pool);
    if (!slab)
        return NULL;
    memset(slab->objects, 0, slab->size);
    push(&pool->slabs, slab);
    pool->size += slab->size;
    pool->has_grown = true;
    note_size(pool);
    for (size_t at = slab->size; at;) {
        at -= pool->object_size;
        if (pool->construct)
            pool->construct(pool, slab->objects + at);
        ucs_pool_put(pool, slab->objects + at);
    }
    return pool->free;
}

static void destruct_all(ucs_pool_t *pool, slab_t *slab)
{
    for (size_t at = 0; pool->destruct && at < slab->size; at += pool->object_size)
        pool->destruct(pool, slab->objects + at);
}

void ucs_pool_destroy(ucs_pool_t *pool)
{
    for (slab_t *slab; (slab = pop(&pool->slabs)); free(slab))
        destruct_all(pool, slab);
    while (pool->trimmed)
        free(pop(&pool->trimmed));
    pool->free = NULL;
}

/* Trimming. Getting and putting keep no counts, so it has to find out which slabs are unused. */

static int compare_slabs(const void *a, const void *b)
{
    uintptr_t first = (uintptr_t) * (slab_t *const *)a, second = (uintptr_t) * (slab_t *const *)b;
    return (first > second) - (first < second);
}

static slab_t *slab_of(const void *object, slab_t *const *sorted, size_t count)
{
    for (size_t half; (half = count / 2); count -= half)
        sorted += (uintptr_t)sorted[half] < (uintptr_t)object ? half : 0;
    return *sorted;
}

static void *next_free(const void *object)
{
    void *next;
    memcpy(&next, object, sizeof(next));
    return next;
}

static bool is_unused(const slab_t *slab)
{
    return slab->free_size == slab->size;
}

/* Its addresses stay ours, so that a client which looks at a request it has freed does not fault.
 */
static void give_back(ucs_pool_t *pool, slab_t *slab)
{
    destruct_all(pool, slab);
    size_t page = getpagesize();
    size_t skip = ucs_min(-(uintptr_t)slab->objects % page, slab->size);
    madvise(slab->objects + skip, (slab->size - skip) / page * page, MADV_DONTNEED);
    pool->size -= slab->size;
    push(&pool->trimmed, slab);
}

static void sweep(ucs_pool_t *pool, slab_t **sorted, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        sorted[i] = pop(&pool->slabs);
        sorted[i]->free_size = 0;
    }
    qsort(sorted, count, sizeof(slab_t *), compare_slabs);
    for (void *object = pool->free; object; object = next_free(object))
        slab_of(object, sorted, count)->free_size += pool->object_size;

    void *object = pool->free;
    pool->free = NULL;
    for (void *next; object; object = next) {
        next = next_free(object);
        if (!is_unused(slab_of(object, sorted, count)))
            ucs_pool_put(pool, object);
    }
    for (size_t i = 0; i < count; i++)
        is_unused(sorted[i]) ? give_back(pool, sorted[i]) : push(&pool->slabs, sorted[i]);
}

static void trim(ucs_pool_t *pool)
{
    size_t count = 0;
    for (const slab_t *slab = pool->slabs; slab; slab = slab->next)
        count++;
    slab_t **sorted = count ? malloc(count * sizeof(slab_t *)) : NULL;
    if (sorted)
        sweep(pool, sorted, count);
    free(sorted);
}

bool ucs_pools_trim(ucs_pools_t *group)
{
    size_t before = 0, after = 0;
    group->has_large = group->is_unsettled = false;
    for (ucs_pool_t *pool = group->first; pool; pool = pool->next) {
        before += pool->size;
        if (pool->size >= UCS_POOL_LARGE && !pool->has_grown)
            trim(pool);
        after += pool->size;
        note_size(pool);
        pool->has_grown = false;
    }
    if (before - after >= HEAP_TRIM_MIN)
        malloc_trim(0);
    return after <= before / 2;
}
