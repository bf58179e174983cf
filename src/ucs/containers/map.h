/* A growable hash table from 64-bit keys to pointers that are not null. Zeroed, it is empty. */
#pragma once

#include "ucs/compiler.h"

#include <stdbool.h>

typedef struct {
    uint64_t key;
    void *value;
} ucs_map_slot_t;

typedef struct {
    ucs_map_slot_t *slots;
    uint32_t capacity; /* zero or a power of two */
    uint32_t count;
} ucs_map_t;

/* A larger table is freed when it empties. */
#define UCS_MAP_KEPT_SLOTS (UCS_MIB / sizeof(ucs_map_slot_t))

/* The body must not add or remove keys. */
#define ucs_map_for_each(type, item, map)                                                          \
    for (uint32_t item##_index = 0, item##_once = 1; item##_once; item##_once = 0)                 \
        for (type * item; (item = ucs_map_next(map, &item##_index));)

/* The first value from a slot on, or null. */
static inline void *ucs_map_next(const ucs_map_t *map, uint32_t *index)
{
    void *value = NULL;
    while (!value && *index < map->capacity)
        value = map->slots[(*index)++].value;
    return value;
}

static inline uint64_t ucs_mix(uint64_t word)
{
    word = (word ^ (word >> 32)) * 0x9e3779b97f4a7c15;
    word = (word ^ (word >> 29)) * 0xbf58476d1ce4e5b9;
    return word ^ (word >> 32);
}

/* One multiplication, whose top bits depend on all of the key, and spread a run of keys evenly. */
static inline size_t ucs_map_home(const ucs_map_t *map, uint64_t key)
{
    return (key * 0x9e3779b97f4a7c15) >> (64 - __builtin_ctz(map->capacity));
}

static inline void ucs_map_prefetch(const ucs_map_t *map, uint64_t key)
{
    if (map->capacity)
        ucs_prefetch_to_write(&map->slots[ucs_map_home(map, key)]);
}

/* The slot that holds `key`, or the free one where it belongs. The map must have slots. */
static inline ucs_map_slot_t *ucs_map_slot(const ucs_map_t *map, uint64_t key)
{
    for (size_t index = ucs_map_home(map, key);; index++) {
        ucs_map_slot_t *slot = &map->slots[index & (map->capacity - 1)];
        if (!slot->value || slot->key == key)
            return slot;
    }
}

static inline void *ucs_map_get(const ucs_map_t *map, uint64_t key)
{
    return map->count ? ucs_map_slot(map, key)->value : NULL;
}

/* Adds or replaces. False if memory ran out, which replacing never does. */
bool ucs_map_put(ucs_map_t *map, uint64_t key, void *value);

/* Adds the key unless it is there. Returns its value either way, or null if memory ran out. */
void *ucs_map_add(ucs_map_t *map, uint64_t key, void *value);
void ucs_map_remove(ucs_map_t *map, uint64_t key);
void ucs_map_destroy(ucs_map_t *map);

/* Tells damaged bytes from whole ones. It is no defence against forgery. */
uint64_t ucs_checksum(const void *data, size_t length);
