#include "ucs/containers/ids.h"
#include "ucs/containers/list.h"
#include "ucs/containers/map.h"
#include "ucs/containers/pool.h"

#include <criterion/criterion.h>

Test(map, agrees_with_an_array_through_growth_and_removal)
{
    enum {
        KEYS = 3000
    };
    static char objects[2];
    void *model[KEYS] = {0};
    ucs_map_t map = {0};
    for (uint64_t step = 0; step < 200000; step++) {
        uint64_t index = ucs_mix(step) % KEYS, key = index << (index % 40) | index << 52;
        if (ucs_map_get(&map, key) != model[index])
            cr_assert_fail("step %d found the wrong value", (int)step);
        model[index] = ucs_mix(~step) % 5 < 2 ? NULL : &objects[step % 2];
        if (!model[index])
            ucs_map_remove(&map, key);
        else if (!ucs_map_put(&map, key, model[index]))
            cr_assert_fail("out of memory");
    }
    size_t expected = 0, visited = 0;
    for (size_t i = 0; i < KEYS; i++)
        expected += model[i] != NULL;
    ucs_map_for_each (char, object, &map)
        visited++;
    cr_assert_eq(map.count, expected);
    cr_assert_eq(visited, expected);
    ucs_map_destroy(&map);
}

Test(for_each, ends_at_a_break_and_goes_on_after_a_continue)
{
    typedef struct {
        ucs_list_t node;
    } item_t;
    item_t items[5];
    ucs_list_t list = UCS_LIST_INIT(list);
    ucs_map_t map = {0};
    for (size_t i = 0; i < countof(items); i++) {
        ucs_list_append(&list, &items[i].node);
        cr_assert(ucs_map_put(&map, i, &items[i]));
    }
    int in_list = 0, in_map = 0;
    ucs_list_for_each (item_t, item, &list, node) {
        cr_expect_eq(item, &items[in_list]);
        if (++in_list < 3)
            continue;
        break;
    }
    ucs_map_for_each (item_t, item, &map) {
        if (++in_map < 3)
            continue;
        break;
    }
    cr_expect_eq(in_list, 3);
    cr_expect_eq(in_map, 3);
    ucs_map_destroy(&map);
}

Test(ids, a_stale_or_invented_id_finds_nothing)
{
    ucs_ids_t ids = {0};
    char objects[100];
    uint64_t given[countof(objects)];
    cr_assert_null(ucs_ids_get(&ids, 0));
    for (size_t i = 0; i < countof(objects); i++)
        given[i] = ucs_ids_add(&ids, &objects[i]);

    ucs_ids_remove(&ids, given[40]);
    uint64_t successor = ucs_ids_add(&ids, &objects[0]);
    cr_assert_eq(ucs_id_index(successor), ucs_id_index(given[40]));
    cr_assert_eq(ucs_ids_get(&ids, successor), &objects[0]);
    for (size_t i = 0; i < countof(objects); i++)
        cr_assert_eq(ucs_ids_get(&ids, given[i]), i == 40 ? NULL : &objects[i]);
    cr_assert_null(ucs_ids_get(&ids, 0));
    cr_assert_null(ucs_ids_get(&ids, UINT64_MAX));

    uint64_t renewed = ucs_ids_renew(&ids, successor);
    cr_assert_null(ucs_ids_get(&ids, successor));
    cr_assert_eq(ucs_ids_get(&ids, renewed), &objects[0]);
    ucs_ids_destroy(&ids);
}

Test(ids, large_tables_are_freed_when_they_empty_and_old_ids_stay_stale)
{
    static uint64_t given[100000];
    ucs_ids_t ids = {0};
    ucs_map_t map = {0};
    for (size_t i = 0; i < countof(given); i++) {
        given[i] = ucs_ids_add(&ids, given);
        ucs_map_put(&map, given[i], given);
    }
    cr_assert_eq(map.count, countof(given));
    for (size_t i = 0; i < countof(given); i++) {
        ucs_ids_remove(&ids, given[i]);
        ucs_map_remove(&map, given[i]);
    }
    cr_assert_null(ids.slots);
    cr_assert_null(map.slots);
    cr_assert_eq(ucs_id_index(ucs_ids_add(&ids, given)), ucs_id_index(given[0]));
    cr_assert_null(ucs_ids_get(&ids, given[0]));
    ucs_ids_destroy(&ids);
}

static int living;

static void construct(ucs_pool_t *pool, void *object)
{
    ((long *)object)[1] = ++living;
}

static void destruct(ucs_pool_t *pool, void *object)
{
    living--;
}

Test(pool, objects_are_made_once_and_keep_their_contents)
{
    enum {
        COUNT = 5000
    };
    ucs_pools_t group = {0};
    ucs_pool_t pool;
    ucs_pool_init(&pool, &group, 3 * sizeof(long), construct, destruct);
    long *object = NULL;
    for (int i = 0; i < COUNT; i++)
        object = ucs_pool_get(&pool);
    int made = living;
    long serial = object[1];
    cr_assert_geq(made, COUNT);
    cr_assert_gt(serial, 0);

    ucs_pool_put(&pool, object);
    cr_assert_eq(ucs_pool_get(&pool), object);
    cr_assert_eq(object[1], serial);
    cr_assert_eq(living, made);
    ucs_pool_destroy(&pool);
    cr_assert_eq(living, 0);
}

Test(pool, trimming_spares_what_is_in_use_and_waits_until_growth_has_ended)
{
    enum {
        COUNT = 100000,
        KEPT_EVERY = 50000
    };
    static long *objects[COUNT];
    ucs_pools_t group = {0};
    ucs_pool_t pool;
    ucs_pool_init(&pool, &group, 100, construct, destruct);
    for (int round = 0; round < 2; round++) {
        for (int i = 0; i < COUNT; i++) {
            objects[i] = ucs_pool_get(&pool);
            cr_assert(objects[i][1] > 0, "it was not constructed");
            objects[i][2] = i;
        }
        for (int i = 0; i < COUNT; i++) {
            cr_assert(objects[i][2] == i, "it was given out twice");
            if (i % KEPT_EVERY)
                ucs_pool_put(&pool, objects[i]);
        }
        ucs_pools_trim(&group);
        cr_assert(group.is_unsettled && living >= COUNT);
        ucs_pools_trim(&group);
        cr_assert(!group.is_unsettled && living < COUNT / 4);
        for (int i = 0; i < COUNT; i += KEPT_EVERY) {
            cr_assert_eq(objects[i][2], i);
            ucs_pool_put(&pool, objects[i]);
        }
        ucs_pools_trim(&group);
    }
    ucs_pool_destroy(&pool);
    cr_assert_eq(living, 0);
}
