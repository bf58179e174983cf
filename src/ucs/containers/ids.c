#include "ucs/containers/ids.h"

#include <stdbool.h>
#include <stdlib.h>

/* A larger table is freed when it empties. */
#define KEPT_SLOTS_MAX (UCS_MIB / sizeof(ucs_id_slot_t))

static bool grow(ucs_ids_t *ids)
{
    uint32_t capacity = ids->capacity ? 2 * ids->capacity : 16;
    ucs_id_slot_t *slots = capacity ? reallocarray(ids->slots, capacity, sizeof(*slots)) : NULL;
    if (!slots)
        return false;
    for (uint32_t i = ids->capacity; i < capacity; i++)
        slots[i] = (ucs_id_slot_t){.next_free = i + 1};
    ids->slots = slots;
    ids->capacity = capacity;
    return true;
}

uint64_t ucs_ids_add(ucs_ids_t *ids, void *object)
{
    if (ids->first_free == ids->capacity && !grow(ids))
        return 0;
    uint32_t index = ids->first_free;
    ucs_id_slot_t *slot = &ids->slots[index];
    ids->first_free = slot->next_free;
    ids->count++;
    slot->object = object;
    return ucs_ids_renew(ids, index);
}

uint64_t ucs_ids_renew(ucs_ids_t *ids, uint64_t id)
{
    uint32_t index = ucs_id_index(id), generation = ++ids->generation ?: ++ids->generation;
    ids->slots[index].generation = generation;
    return (uint64_t)generation << 32 | index;
}

void ucs_ids_remove(ucs_ids_t *ids, uint64_t id)
{
    ids->slots[ucs_id_index(id)] = (ucs_id_slot_t){.next_free = ids->first_free};
    ids->first_free = ucs_id_index(id);
    if (!--ids->count && unlikely(ids->capacity > KEPT_SLOTS_MAX))
        ucs_ids_destroy(ids);
}

void ucs_ids_destroy(ucs_ids_t *ids)
{
    free(ids->slots);
    *ids = (ucs_ids_t){.generation = ids->generation};
}
