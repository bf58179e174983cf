#include "ucs/containers/map.h"

#include <stdlib.h>
#include <sys/mman.h>

#define HUGE_PAGE (2 * UCS_MIB)

/* Keys fall all over a table, so each look-up in a large one would miss the TLB. */
static ucs_map_slot_t *new_slots(size_t count)
{
    size_t size = count * sizeof(ucs_map_slot_t);
    if (size < HUGE_PAGE)
        return calloc(1, size);
    void *slots = aligned_alloc(HUGE_PAGE, size);
    if (slots)
        madvise(slots, size, MADV_HUGEPAGE);
    return slots ? memset(slots, 0, size) : NULL;
}

static bool grow(ucs_map_t *map)
{
    ucs_map_t larger = {.capacity = map->capacity ? 2 * map->capacity : 8, .count = map->count};
    larger.slots = larger.capacity ? new_slots(larger.capacity) : NULL;
    if (!larger.slots)
        return false;
    for (uint32_t i = 0; i < map->capacity; i++)
        if (map->slots[i].value)
            *ucs_map_slot(&larger, map->slots[i].key) = map->slots[i];
    free(map->slots);
    *map = larger;
    return true;
}

void *ucs_map_add(ucs_map_t *map, uint64_t key, void *value)
{
    if (map->count >= map->capacity / 2 && !ucs_map_get(map, key) && !grow(map))
        return NULL;
    ucs_map_slot_t *slot = ucs_map_slot(map, key);
    if (!slot->value) {
        *slot = (ucs_map_slot_t){key, value};
        map->count++;
    }
    return slot->value;
}

bool ucs_map_put(ucs_map_t *map, uint64_t key, void *value)
{
    void *held = ucs_map_add(map, key, value);
    if (held && held != value)
        ucs_map_slot(map, key)->value = value;
    return held;
}

void ucs_map_remove(ucs_map_t *map, uint64_t key)
{
    ucs_map_slot_t *slot = map->count ? ucs_map_slot(map, key) : NULL;
    if (!slot || !slot->value)
        return;

    /* Later entries of the probe run move back into the hole, so no tombstones build up. */
    size_t mask = map->capacity - 1, hole = slot - map->slots;
    for (size_t i = (hole + 1) & mask; map->slots[i].value; i = (i + 1) & mask) {
        size_t displacement = (i - ucs_map_home(map, map->slots[i].key)) & mask;
        if (displacement >= ((i - hole) & mask)) {
            map->slots[hole] = map->slots[i];
            hole = i;
        }
    }
    map->slots[hole].value = NULL;
    if (!--map->count && unlikely(map->capacity > UCS_MAP_KEPT_SLOTS))
        ucs_map_destroy(map);
}

void ucs_map_destroy(ucs_map_t *map)
{
    free(map->slots);
    *map = (ucs_map_t){0};
}

uint64_t ucs_checksum(const void *data, size_t length)
{
    uint64_t sum = length;
    for (size_t done = 0; done < length; done += sizeof(uint64_t)) {
        uint64_t word = 0;
        memcpy(&word, (const char *)data + done, ucs_min(sizeof(word), length - done));
        sum = ucs_mix(sum + word + 1);
    }
    return sum;
}
