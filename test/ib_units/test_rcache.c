/* What the cache keeps, and for how long. */
#include "card.h"

#include <criterion/criterion.h>
#include <errno.h>
#include <unistd.h>

/* GPU addresses are never read, so any will do. */
#define GPU ((uintptr_t)1 << 20)

static card_t card;

TestSuite(rcache, .init = require_userfaultfd);

Test(rcache, a_region_serves_every_buffer_in_its_pages)
{
    card_open(&card, SIZE_MAX, SIZE_MAX);
    char *pages = map_pages(NULL, 5);
    cr_expect_not(card_hits(&card, pages + PAGE + 9, 2 * PAGE));
    cr_expect(card_hits(&card, pages + PAGE, 3 * PAGE));
    cr_expect(card_hits(&card, pages + 4 * PAGE - 1, 1));
    cr_expect_not(card_hits(&card, pages + 4 * PAGE - 1, 2));
    cr_expect_not(card_hits(&card, pages + PAGE - 1, 2));
    card_close(&card);
}

Test(rcache, overlapping_regions_stay_until_a_larger_one_replaces_them)
{
    card_open(&card, SIZE_MAX, SIZE_MAX);
    char *pages = map_pages(NULL, 103);
    for (size_t i = 0; i < 100; i++)
        cr_expect_not(card_hits(&card, pages + i * 37 % 100 * PAGE, 4 * PAGE));
    for (size_t i = 0; i < 100; i++)
        cr_expect(card_hits(&card, pages + i * PAGE, 4 * PAGE));

    const uct_ib_region_t *held = card_get(&card, pages, PAGE, UCT_IB_HOST_MEMORY);
    cr_expect_not(card_hits(&card, pages, 103 * PAGE));
    cr_expect_eq(card.regions, 2);
    uct_ib_rcache_put(card.cache, held);
    cr_expect_eq(card.regions, 1);
    card_close(&card);
}

Test(bounds, the_least_recently_used_goes_first)
{
    card_open(&card, 2, SIZE_MAX);
    card_hits_gpu(&card, 1 * GPU, 8, 1);
    card_hits_gpu(&card, 2 * GPU, 8, 2);
    card_hits_gpu(&card, 1 * GPU, 8, 1);
    card_hits_gpu(&card, 3 * GPU, 8, 3);
    cr_expect_eq(card.regions, 2);
    cr_expect(card_hits_gpu(&card, 1 * GPU, 8, 1));
    cr_expect(card_hits_gpu(&card, 3 * GPU, 8, 3));
    card_close(&card);
}

Test(bounds, host_bytes_are_bounded_and_an_oversized_buffer_evicts_nothing)
{
    require_userfaultfd();
    size_t page = getpagesize();
    char *pages = map_pages(NULL, 12);
    card_open(&card, SIZE_MAX, 4 * page);
    for (size_t i = 0; i < 4; i++)
        card_hits(&card, pages + i * page, page);
    cr_expect_not(card_hits(&card, pages + 4 * page, 5 * page));
    cr_expect_not(card_hits(&card, pages + 4 * page, 5 * page));
    cr_expect_eq(card.regions, 4);
    card_hits(&card, pages + 9 * page, 3 * page);
    cr_expect_eq(card.regions, 2);
    card_hits_gpu(&card, GPU, 100 * page, 1);
    cr_expect(card_hits_gpu(&card, GPU, 100 * page, 1));
    cr_expect(card_hits(&card, pages + 3 * page, page));
    card_close(&card);
}

Test(bounds, an_idle_cache_empties_so_that_sweeps_can_end)
{
    require_userfaultfd();
    card_open(&card, SIZE_MAX, SIZE_MAX);
    card_hits(&card, map_pages(NULL, 1), 8);
    for (int sweep = 0; sweep < 8; sweep++)
        cr_expect(uct_ib_rcache_sweep(card.cache));
    cr_expect_not(uct_ib_rcache_sweep(card.cache));
    cr_expect_eq(card.regions, 0);
    card_close(&card);
}

Test(bounds, a_region_in_use_is_never_evicted)
{
    card_open(&card, 1, SIZE_MAX);
    const uct_ib_region_t *held = card_get(&card, (void *)GPU, 8, 1);
    cr_expect(card_hits_gpu(&card, GPU, 8, 1));
    cr_expect_not(card_hits_gpu(&card, 2 * GPU, 8, 2));
    cr_expect_not(card_hits_gpu(&card, 2 * GPU, 8, 2));
    cr_expect_not(make_room(SIZE_MAX));
    cr_expect_eq(card.regions, 1);
    uct_ib_rcache_put(card.cache, held);
    cr_expect(card_hits_gpu(&card, GPU, 8, 1));
    card_close(&card);
}

Test(bounds, the_locked_memory_limit_evicts_from_any_cache)
{
    card_t other;
    card_open(&other, SIZE_MAX, SIZE_MAX);
    card_open(&card, SIZE_MAX, SIZE_MAX);
    locked_limit = 400;
    for (uint64_t id = 1; id <= 4; id++)
        card_hits_gpu(&other, id * GPU, 100, id);

    const uct_ib_region_t *held = card_get(&card, (void *)(5 * GPU), 200, 5), *refused;
    cr_expect_eq(other.regions, 2);
    cr_expect_eq(uct_ib_rcache_get(card.cache, (void *)(6 * GPU), 201, 6, &refused), ENOMEM);
    uct_ib_rcache_put(card.cache, held);
    cr_expect_not(card_hits_gpu(&card, 6 * GPU, 400, 6));
    card_close(&card);
    card_close(&other);
}

Test(bounds, other_failures_evict_nothing)
{
    card_open(&card, SIZE_MAX, SIZE_MAX);
    card_hits_gpu(&card, GPU, 8, 1);
    card.error = EFAULT;
    const uct_ib_region_t *region;
    cr_expect_eq(uct_ib_rcache_get(card.cache, (void *)(2 * GPU), 8, 2, &region), EFAULT);
    cr_expect_eq(uct_ib_rcache_get(card.cache, (void *)GPU, 0, 1, &region), EINVAL);
    cr_expect_eq(uct_ib_rcache_get(card.cache, (void *)GPU, SIZE_MAX, 1, &region), EINVAL);
    cr_expect_eq(uct_ib_rcache_get(card.cache, (void *)-9, 8, UCT_IB_HOST_MEMORY, &region), EINVAL);
    cr_expect(card_hits_gpu(&card, GPU, 8, 1));
    card_close(&card);
}

Test(gpu, an_address_that_is_allocated_again_is_registered_again)
{
    card_open(&card, SIZE_MAX, SIZE_MAX);
    cr_expect_not(card_hits_gpu(&card, GPU, 1000, 1));
    cr_expect(card_hits_gpu(&card, GPU + 10, 990, 1));
    cr_expect_not(card_hits_gpu(&card, GPU, 1000, 2));
    cr_expect_not(card_hits_gpu(&card, GPU + 500, 1000, 3));
    cr_expect_eq(card.regions, 1);
    card_close(&card);
}

Test(gpu, an_address_may_become_host_memory)
{
    card_open(&card, SIZE_MAX, SIZE_MAX);
    char *page = map_pages(NULL, 1);
    cr_expect_not(card_hits_gpu(&card, (uintptr_t)page, PAGE, 1));
    cr_expect_not(card_hits(&card, page, PAGE));
    card_close(&card);
}

Test(gpu, sweeping_drops_what_was_not_used_since_the_last_time)
{
    card_open(&card, SIZE_MAX, SIZE_MAX);
    card_hits_gpu(&card, 1 * GPU, 8, 1);
    card_hits_gpu(&card, 2 * GPU, 8, 2);
    cr_expect(uct_ib_rcache_sweep(card.cache));
    cr_expect(card_hits_gpu(&card, 2 * GPU, 8, 2));
    cr_expect(uct_ib_rcache_sweep(card.cache));
    cr_expect_eq(card.regions, 1);
    cr_expect_not(uct_ib_rcache_sweep(card.cache));
    cr_expect_eq(card.regions, 0);
    card_close(&card);
}
