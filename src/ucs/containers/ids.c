#include "ucs/containers/ids.h"

#include <stdbool.h>
#include <stdlib.h>

static bool grow(ucs_ids_t *ids)
{
    uint32_t capacity = ids->capacity ? 2 * ids->capacity : 16;
    ucs_id_slot_t *slots = capacity ? reallocarray(ids->slots, capacity, sizeof(*slots)) : NULL;
    if (!slots)
        return false;
    for (uint32_t i = ids->capacity; i < capacity; i++)
        slots[i] = (ucs_id_slot_t){.generation = 1, .next_free = i + 1};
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
    slot->object = object;
    return (uint64_t)slot->generation << 32 | index;
}

void ucs_ids_remove(ucs_ids_t *ids, uint64_t id)
{
    ucs_id_slot_t *slot = &ids->slots[ucs_id_index(id)];
    uint32_t generation = slot->generation + 1;
    *slot = (ucs_id_slot_t){.generation = generation ?: 1, .next_free = ids->first_free};
    ids->first_free = ucs_id_index(id);
}

void ucs_ids_destroy(ucs_ids_t *ids)
{
    free(ids->slots);
    *ids = (ucs_ids_t){0};
}
