/* However pages go, their region goes too; and the application notices nothing. */
#include "card.h"

#include "ucs/compiler.h"

#include <criterion/criterion.h>
#include <errno.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <linux/userfaultfd.h>
#include <malloc.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/shm.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

static card_t card;

static void open_card(void)
{
    require_userfaultfd();
    card_open(&card, SIZE_MAX, SIZE_MAX);
}

static void close_card(void)
{
    if (card.cache)
        card_close(&card);
}

TestSuite(monitor, .init = open_card, .fini = close_card);

static bool gets_cached(const char *pages, size_t count)
{
    card_hits(&card, pages, count * PAGE);
    return card_hits(&card, pages, count * PAGE);
}

static char *cached_pages(size_t count)
{
    char *pages = map_pages(NULL, count);
    cr_assert(gets_cached(pages, count));
    return pages;
}

static void expect_registered_afresh(const char *pages, size_t count)
{
    cr_expect_not(card_hits(&card, pages, count * PAGE));
    cr_expect(card_hits(&card, pages, count * PAGE));
}

Test(monitor, munmap)
{
    char *pages = cached_pages(4);
    for (int round = 0; round < 1000; round++) {
        munmap(pages, 4 * PAGE);
        expect_registered_afresh(map_pages(pages, 4), 4);
    }
    cr_expect_eq(card.regions, 1);
}

Test(monitor, munmap_of_one_page_by_raw_system_call)
{
    char *pages = cached_pages(4);
    cr_assert_eq(syscall(SYS_munmap, pages + 2 * PAGE, PAGE), 0);
    map_pages(pages + 2 * PAGE, 1);
    expect_registered_afresh(pages, 4);
}

Test(monitor, mapping_over)
{
    expect_registered_afresh(map_pages(cached_pages(4), 4), 4);
}

Test(monitor, discarding)
{
    char *pages = cached_pages(4);
    cr_assert_eq(madvise(pages + 3 * PAGE, PAGE, MADV_DONTNEED), 0);
    expect_registered_afresh(pages, 4);
    cr_assert_eq(madvise(pages, PAGE, MADV_FREE), 0);
    expect_registered_afresh(pages, 4);
}

Test(monitor, mremap_onto_another_region)
{
    char *from = cached_pages(4), *to = cached_pages(4);
    cr_assert_eq(mremap(from, 4 * PAGE, 4 * PAGE, MREMAP_MAYMOVE | MREMAP_FIXED, to), to);
    expect_registered_afresh(map_pages(from, 4), 4);
    expect_registered_afresh(to, 4);
}

Test(monitor, mremap_that_leaves_the_mapping_but_takes_its_pages)
{
    char *from = cached_pages(4), *to = map_pages(NULL, 4);
    int flags = MREMAP_MAYMOVE | MREMAP_FIXED | MREMAP_DONTUNMAP;
    cr_assert_eq(mremap(from, 4 * PAGE, 4 * PAGE, flags, to), to);
    expect_registered_afresh(from, 4);
}

Test(monitor, mremap_that_shrinks_and_grows)
{
    char *pages = cached_pages(4);
    cr_assert_eq(mremap(pages, 4 * PAGE, PAGE, 0), pages);
    cr_assert_eq(mremap(pages, PAGE, 4 * PAGE, 0), pages);
    expect_registered_afresh(pages, 4);
}

Test(monitor, brk_that_shrinks_and_grows)
{
    /* Leaves malloc enough in hand that it will not move the break meanwhile. */
    mallopt(M_TRIM_THRESHOLD, -1);
    void *volatile reserve = malloc(100 * UCS_KIB);
    free(reserve);

    char *pages = (char *)ucs_round_up((uintptr_t)sbrk(5 * PAGE), PAGE);
    cr_assert(gets_cached(pages, 4));
    sbrk(-5 * PAGE);
    sbrk(5 * PAGE);
    expect_registered_afresh(pages, 4);
}

/* The kernel reports neither this nor the segment's going. */
static char *attach_over(char *page)
{
    int segment = shmget(IPC_PRIVATE, PAGE, 0600);
    cr_assert_eq(shmat(segment, page, SHM_REMAP), page);
    cr_assert_eq(shmctl(segment, IPC_RMID, NULL), 0);
    return page;
}

Test(monitor, a_segment_attached_over_any_page)
{
    for (size_t i = 0; i < 7; i++) {
        char *pages = cached_pages(7);
        attach_over(pages + i * PAGE);
        cr_expect_not(card_hits(&card, pages, 7 * PAGE));
        cr_expect_eq(card.regions, 0);
    }
}

Test(monitor, a_new_mapping_where_a_segment_was_attached)
{
    char *pages = cached_pages(2);
    cr_assert_eq(shmdt(attach_over(pages)), 0);
    cr_assert_eq(shmdt(attach_over(pages + PAGE)), 0);
    map_pages(pages, 2);

    /* Another cache has the new mapping watched first. */
    card_t other;
    card_open(&other, SIZE_MAX, SIZE_MAX);
    card_hits(&other, pages, PAGE);
    expect_registered_afresh(pages, 2);
    card_close(&other);
}

Test(monitor, a_watched_mapping_moved_to_where_a_segment_was_attached)
{
    char *from = cached_pages(1), *to = attach_over(cached_pages(1));
    cr_assert_eq(mremap(from, PAGE, PAGE, MREMAP_MAYMOVE | MREMAP_FIXED, to), to);
    expect_registered_afresh(to, 1);
}

Test(monitor, a_loss_spares_the_neighbours)
{
    char *pages = map_pages(NULL, 3);
    for (size_t i = 0; i < 3; i++)
        cr_assert(gets_cached(pages + i * PAGE, 1));
    munmap(pages + PAGE, PAGE);
    cr_expect(uct_ib_rcache_sweep(card.cache));
    cr_expect(uct_ib_rcache_sweep(card.cache));
    cr_expect_eq(card.regions, 2);
    cr_expect(card_hits(&card, pages, PAGE));
    cr_expect(card_hits(&card, pages + 2 * PAGE, PAGE));
}

Test(monitor, a_lost_region_lasts_for_its_user_alone)
{
    char *pages = cached_pages(1);
    const uct_ib_region_t *held = card_get(&card, pages, PAGE, UCT_IB_HOST_MEMORY);
    expect_registered_afresh(map_pages(pages, 1), 1);
    cr_expect_eq(card.regions, 2);
    uct_ib_rcache_put(card.cache, held);
    cr_expect_eq(card.regions, 1);
}

Test(monitor, a_loss_survives_more_events_than_the_log_holds)
{
    char *pages = cached_pages(1), *noise = cached_pages(1);
    map_pages(pages, 1);
    for (int i = 0; i < 3000; i++)
        madvise(noise, PAGE, MADV_DONTNEED);
    expect_registered_afresh(pages, 1);
}

Test(monitor, each_cache_hears_of_a_loss)
{
    card_t other;
    card_open(&other, SIZE_MAX, SIZE_MAX);
    char *pages = cached_pages(1);
    card_hits(&other, pages, PAGE);
    expect_registered_afresh(map_pages(pages, 1), 1);
    cr_expect_not(card_hits(&other, pages, PAGE));
    card_close(&other);
    expect_registered_afresh(map_pages(pages, 1), 1);
}

Test(monitor, stacks_and_the_heap_are_cached)
{
    char stack[64] = "", *heap = calloc(1, 64);
    card.opaque = true;
    for (int round = 0; round < 2; round++) {
        cr_expect_eq(card_hits(&card, stack, sizeof(stack)), round == 1);
        cr_expect_eq(card_hits(&card, heap, 64), round == 1);
    }
    free(heap);
}

/* A file can be truncated, and a segment detached, without an event. */
Test(monitor, only_private_anonymous_writable_memory_is_cached)
{
    int file = memfd_create("pages", MFD_CLOEXEC), access = PROT_READ | PROT_WRITE;
    cr_assert_eq(ftruncate(file, PAGE), 0);
    cr_expect_not(gets_cached(mmap(NULL, PAGE, access, MAP_SHARED, file, 0), 1));
    cr_expect_not(gets_cached(mmap(NULL, PAGE, access, MAP_PRIVATE, file, 0), 1));
    cr_expect_not(gets_cached(mmap(NULL, PAGE, access, MAP_SHARED | MAP_ANONYMOUS, -1, 0), 1));
    cr_expect_not(gets_cached(mmap(NULL, PAGE, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0), 1));

    int segment = shmget(IPC_PRIVATE, PAGE, 0600);
    char *attached = shmat(segment, NULL, 0);
    cr_assert_eq(shmctl(segment, IPC_RMID, NULL), 0);
    cr_expect_not(gets_cached(attached, 1));

    char *mixed = map_pages(NULL, 3);
    cr_assert_eq(mmap(mixed + PAGE, PAGE, access, MAP_SHARED | MAP_FIXED, file, 0), mixed + PAGE);
    cr_expect_not(gets_cached(mixed, 3));
    munmap(mixed + PAGE, PAGE);
    cr_expect_not(gets_cached(mixed, 3));
    cr_expect_eq(card.regions, 0);
}

Test(monitor, a_buffer_may_span_mappings)
{
    char *pages = map_pages(NULL, 3);
    cr_assert_eq(madvise(pages + PAGE, PAGE, MADV_DONTDUMP), 0);
    cr_assert(gets_cached(pages, 3));
    map_pages(pages + 2 * PAGE, 1);
    expect_registered_afresh(pages, 3);
}

Test(monitor, mremap_still_grows_a_mapping_of_which_a_part_is_cached)
{
    char *pages = map_pages(NULL, 8);
    pages[0] = 42;
    cr_assert(gets_cached(pages + 2 * PAGE, 2));
    pages = mremap(pages, 8 * PAGE, 1024 * PAGE, MREMAP_MAYMOVE);
    cr_assert_neq(pages, MAP_FAILED);
    cr_expect_eq(pages[0], 42);
    cr_expect_eq(pages[1023 * PAGE], 0);
}

static bool handle_faults(int userfaultfd, const char *page)
{
    struct uffdio_register request = {{(uintptr_t)page, PAGE}, UFFDIO_REGISTER_MODE_MISSING, 0};
    return ioctl(userfaultfd, UFFDIO_REGISTER, &request) == 0;
}

Test(monitor, the_application_keeps_its_own_userfaultfd)
{
    char *ours = cached_pages(1), *theirs = map_pages(NULL, 1);
    int userfaultfd = open_userfaultfd();
    cr_assert(handle_faults(userfaultfd, theirs));
    card.opaque = true;
    cr_expect_not(gets_cached(theirs, 1));

    ours[0] = 42;
    struct uffdio_copy fill = {.dst = (uintptr_t)theirs, .src = (uintptr_t)ours, .len = PAGE};
    cr_assert_eq(ioctl(userfaultfd, UFFDIO_COPY, &fill), 0);
    cr_expect_eq(theirs[0], 42);
}

Test(monitor, the_last_cache_to_go_lets_go_of_every_mapping)
{
    char *page = cached_pages(1);
    card_close(&card);
    cr_expect(handle_faults(open_userfaultfd(), page));

    card_open(&card, SIZE_MAX, SIZE_MAX);
    expect_registered_afresh(map_pages(cached_pages(1), 1), 1);
}

static bool child_is_independent(char *page, const uct_ib_region_t *held)
{
    const uct_ib_region_t *region;
    bool refused = uct_ib_rcache_get(card.cache, page, 1, UCT_IB_HOST_MEMORY, &region) == ENODEV;
    uct_ib_rcache_put(card.cache, held);
    uct_ib_rcache_sweep(card.cache);
    make_room(SIZE_MAX);
    uct_ib_rcache_destroy(card.cache);
    bool untouched = card.regions == 2;

    card_open(&card, SIZE_MAX, SIZE_MAX);
    return refused && untouched && gets_cached(page, 1) &&
           !card_hits(&card, map_pages(page, 1), PAGE);
}

Test(monitor, a_forked_child_neither_uses_nor_harms_the_parents_cache)
{
    char *idle = cached_pages(1), *busy = cached_pages(1);
    const uct_ib_region_t *held = card_get(&card, busy, PAGE, UCT_IB_HOST_MEMORY);
    pid_t child = fork();
    if (child == 0)
        _exit(!child_is_independent(idle, held));
    int status;
    cr_assert_eq(waitpid(child, &status, 0), child);
    cr_expect_eq(status, 0);

    uct_ib_rcache_put(card.cache, held);
    cr_expect(card_hits(&card, idle, PAGE));
    expect_registered_afresh(map_pages(idle, 1), 1);
}

/* As container runtimes do by default. */
static void deny_userfaultfd(void)
{
    struct sock_filter steps[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_userfaultfd, 0, 1),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | EPERM),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
    };
    struct sock_fprog filter = {countof(steps), steps};
    if (prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) ||
        prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &filter))
        cr_skip_test("skipped: this host has no seccomp with which to deny userfaultfd");
}

Test(no_monitor, only_gpu_memory_is_cached, .init = deny_userfaultfd, .fini = close_card)
{
    card_open(&card, SIZE_MAX, SIZE_MAX);
    cr_expect_not(gets_cached(map_pages(NULL, 1), 1));
    cr_expect_eq(card.regions, 0);
    card_hits_gpu(&card, PAGE, 8, 1);
    cr_expect(card_hits_gpu(&card, PAGE, 8, 1));
}

Test(no_monitor, a_cache_that_is_off_watches_nothing, .fini = close_card)
{
    int userfaultfd = open_userfaultfd();
    card_open(&card, 0, SIZE_MAX);
    char *page = map_pages(NULL, 1);
    cr_expect_not(gets_cached(page, 1));
    cr_expect(handle_faults(userfaultfd, page));
}
