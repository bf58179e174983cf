/* Names for objects that a peer may quote back. A stale or invented id finds nothing. */
#pragma once

#include "ucs/compiler.h"

typedef struct {
    void *object;
    uint32_t generation;
    uint32_t next_free;
} ucs_id_slot_t;

/* Zeroed, it is empty. */
typedef struct {
    ucs_id_slot_t *slots;
    uint32_t capacity, count;
    uint32_t generation; /* of the newest id */
    uint32_t first_free; /* equal to capacity when no slot is free */
} ucs_ids_t;

/* Returns the object's new id, or zero if memory ran out. */
uint64_t ucs_ids_add(ucs_ids_t *ids, void *object);

/* Gives the object another id, so that this one is stale. */
uint64_t ucs_ids_renew(ucs_ids_t *ids, uint64_t id);
void ucs_ids_remove(ucs_ids_t *ids, uint64_t id);
void ucs_ids_destroy(ucs_ids_t *ids);

/* Indexes are small and reused, so they suit a parallel array. */
static inline uint32_t ucs_id_index(uint64_t id)
{
    return (uint32_t)id;
}

static inline void *ucs_ids_get(const ucs_ids_t *ids, uint64_t id)
{
    uint32_t index = ucs_id_index(id);
    if (index >= ids->capacity || ids->slots[index].generation != id >> 32)
        return NULL;
    return ids->slots[index].object;
}
