/* UCC's pools of equal objects. It reads an object's header and a pool's `ops` itself, so the
 * layouts are those of UCX's ucs/datastruct/mpool.h. */
#include "ucs/log/log.h"

#include <ucs/type/status.h>

#include <limits.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

typedef struct pool pool_t;

/* Lies just before each object. */
typedef union header {
    union header *next; /* while it is free */
    pool_t *pool;       /* while it is taken */
} header_t;

typedef struct chunk {
    struct chunk *next;
    unsigned count;
} chunk_t;

typedef struct {
    ucs_status_t (*allocate_chunk)(pool_t *pool, size_t *size, void **chunk);
    void (*release_chunk)(pool_t *pool, void *chunk);
    void (*init_object)(pool_t *pool, void *object, void *chunk); /* or null */
    void (*clean_object)(pool_t *pool, void *object);             /* or null */
} ops_t;

typedef struct {
    size_t private_size;
    size_t object_size;
    size_t aligned_offset; /* the place in each object that is aligned */
    size_t alignment;
    int malloc_safe;
    unsigned objects_per_chunk;
    size_t max_chunk_size;
    unsigned max_objects;
    double grow_factor;
    const ops_t *ops;
    const char *name;
} params_t;

/* Every chunk is as large as the first, so there is no use for the members about growing. */
typedef struct {
    size_t stride;
    size_t alignment;
    size_t aligned_offset; /* from the header */
    double grow_factor;
    size_t max_chunk_size;
    unsigned objects_per_chunk;
    unsigned quota; /* how many more objects there may be */
    int malloc_safe;
    header_t *tail;
    chunk_t *chunks;
    const ops_t *ops;
    char *name;
} data_t;

struct pool {
    header_t *free;
    data_t *data;
};

void ucs_mpool_params_reset(params_t *params)
{
    *params = (params_t){.alignment = 64,
                         .objects_per_chunk = 128,
                         .max_chunk_size = SIZE_MAX,
                         .max_objects = UINT_MAX,
                         .grow_factor = 1,
                         .name = ""};
}

ucs_status_t ucs_mpool_init(const params_t *params, pool_t *pool)
{
    if (!params->object_size || !params->objects_per_chunk || !params->alignment ||
        !powerof2(params->alignment) || params->aligned_offset > params->object_size ||
        params->max_objects < params->objects_per_chunk || !params->ops) {
        ucs_error("ucs_mpool_init: the sizes or operations of '%s' make no sense", params->name);
        return UCS_ERR_INVALID_PARAM;
    }
    size_t alignment = MAX(params->alignment, sizeof(header_t));
    data_t *data = malloc(sizeof(*data) + params->private_size);
    char *name = strdup(params->name);
    if (!data || !name) {
        free(data);
        free(name);
        return UCS_ERR_NO_MEMORY;
    }
    *data = (data_t){.stride = roundup(sizeof(header_t) + params->object_size, alignment),
                     .alignment = alignment,
                     .aligned_offset = sizeof(header_t) + params->aligned_offset,
                     .objects_per_chunk = params->objects_per_chunk,
                     .quota = params->max_objects,
                     .ops = params->ops,
                     .name = name};
    *pool = (pool_t){.data = data};
    return UCS_OK;
}

static __attribute__((noinline)) bool grow(pool_t *pool)
{
    data_t *data = pool->data;
    unsigned count = MIN(data->objects_per_chunk, data->quota);
    if (!count)
        return false;
    size_t size;
    void *memory;
    if (__builtin_mul_overflow(count, data->stride, &size) ||
        __builtin_add_overflow(size, sizeof(chunk_t) + data->alignment, &size) ||
        data->ops->allocate_chunk(pool, &size, &memory) != UCS_OK) {
        ucs_error("out of memory for %u more objects in the pool '%s'", count, data->name);
        return false;
    }

    chunk_t *chunk = memory;
    *chunk = (chunk_t){data->chunks, count};
    data->chunks = chunk;
    data->quota -= count;

    char *first = (char *)(chunk + 1);
    first += -((uintptr_t)first + data->aligned_offset) & (data->alignment - 1);
    while (count--) {
        header_t *header = (header_t *)(first + count * data->stride);
        if (data->ops->init_object)
            data->ops->init_object(pool, header + 1, chunk);
        header->next = pool->free;
        pool->free = header;
    }
    return true;
}

void *ucs_mpool_get(pool_t *pool)
{
    if (!pool->free && !grow(pool))
        return NULL;
    header_t *header = pool->free;
    pool->free = header->next;
    header->pool = pool;
    return header + 1;
}

void ucs_mpool_put(void *object)
{
    header_t *header = (header_t *)object - 1;
    pool_t *pool = header->pool;
    header->next = pool->free;
    pool->free = header;
}

void ucs_mpool_cleanup(pool_t *pool, int check_for_leaks)
{
    data_t *data = pool->data;
    long taken = 0;
    for (header_t *header = pool->free; header; header = header->next, taken--)
        if (data->ops->clean_object)
            data->ops->clean_object(pool, header + 1);
    for (chunk_t *chunk = data->chunks, *next; chunk; chunk = next) {
        next = chunk->next;
        taken += chunk->count;
        data->ops->release_chunk(pool, chunk);
    }
    if (check_for_leaks && taken)
        ucs_warn("the program did not give %ld objects back to its pool '%s'", taken, data->name);
    free(data->name);
    free(data);
}

/* Huge pages are a wish, and the heap serves. */
ucs_status_t ucs_mpool_hugetlb_malloc(pool_t *pool, size_t *size, void **chunk)
{
    return (*chunk = malloc(*size)) ? UCS_OK : UCS_ERR_NO_MEMORY;
}

void ucs_mpool_hugetlb_free(pool_t *pool, void *chunk)
{
    free(chunk);
}
