/* The cache and the monitor while other threads map, free and fork. */
#include "card.h"

#include "ucs/compiler.h"

#include <criterion/criterion.h>
#include <malloc.h>
#include <pthread.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

enum {
    THREADS = 6
};

static card_t card;
static atomic_uint faults;

TestSuite(threads, .init = require_userfaultfd);

static void run_threads(void *(*body)(void *), void *argument)
{
    pthread_t threads[THREADS];
    for (size_t i = 0; i < THREADS; i++)
        cr_assert_eq(pthread_create(&threads[i], NULL, body, argument), 0);
    for (size_t i = 0; i < THREADS; i++)
        pthread_join(threads[i], NULL);
    cr_expect_eq(faults, 0);
}

static void *map_and_unmap(void *unused)
{
    static _Atomic uint64_t stamps;
    for (int round = 0; round < 2000; round++) {
        uint64_t *page = (uint64_t *)map_pages(NULL, 1);
        *page = ++stamps;
        faults += card_sees(&card, page, PAGE) != *page;
        munmap(page, PAGE);
    }
    return NULL;
}

/* The kernel often hands one thread an address while another is still in munmap() for it. */
Test(threads, an_address_passes_between_threads)
{
    card_open(&card, SIZE_MAX, SIZE_MAX);
    run_threads(map_and_unmap, NULL);
    card_close(&card);
}

static void *use_slices(void *pages)
{
    unsigned seed = gettid();
    for (int round = 0; round < 3000; round++) {
        char *start = (char *)pages + rand_r(&seed) % 28 * PAGE;
        size_t length = 1 + rand_r(&seed) % (4 * PAGE);
        const uct_ib_region_t *region = card_get(&card, start, length, UCT_IB_HOST_MEMORY);
        if (round % 100 == 0)
            make_room(PAGE);
        if (round % 100 == 50)
            uct_ib_rcache_sweep(card.cache);
        faults += region->handle != region->address;
        uct_ib_rcache_put(card.cache, region);
    }
    return NULL;
}

Test(threads, slices_of_one_buffer_share_a_small_cache)
{
    card_open(&card, 8, 24 * PAGE);
    char *pages = map_pages(NULL, 32);
    for (char *page = pages; page < pages + 32 * PAGE; page += PAGE)
        *(void **)page = page;
    run_threads(use_slices, pages);
    cr_expect_leq(card.regions, 8);
    card_close(&card);
}

static void *allocate_and_fork(void *unused)
{
    for (int round = 0; round < 300; round++) {
        size_t length = (1 + round % 30) * 4 * UCS_KIB;
        char *buffer = calloc(1, length);
        card_hits(&card, buffer, length);
        free(buffer);
        malloc_trim(0);
        if (round % 100 == 0) {
            pid_t child = fork();
            if (child == 0)
                _exit(0);
            faults += waitpid(child, NULL, 0) != child;
        }
    }
    return NULL;
}

/* Trimming waits for the monitor with the one arena locked, and fork() takes every lock. */
Test(threads, malloc_and_fork_never_deadlock_with_the_monitor)
{
    mallopt(M_ARENA_MAX, 1);
    /* Under a sanitizer this is what starts glibc's malloc, which threads must not race to do. */
    malloc_trim(0);
    card_open(&card, 4, SIZE_MAX);
    card.opaque = true;
    run_threads(allocate_and_fork, NULL);
    card_close(&card);
}

static void *open_and_close(void *unused)
{
    char *page = map_pages(NULL, 1);
    for (int round = 0; round < 200; round++) {
        card_t own;
        card_open(&own, SIZE_MAX, SIZE_MAX);
        card_hits(&own, page, PAGE);
        madvise(page, PAGE, MADV_DONTNEED);
        faults += card_hits(&own, page, PAGE);
        uct_ib_rcache_destroy(own.cache);
        madvise(page, PAGE, MADV_DONTNEED);
    }
    return NULL;
}

Test(threads, the_monitor_starts_and_stops_amid_losses)
{
    run_threads(open_and_close, NULL);
}
