#include "card.h"

#include <criterion/criterion.h>
#include <errno.h>
#include <fcntl.h>
#include <linux/userfaultfd.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

size_t locked_limit = SIZE_MAX;
static atomic_size_t locked;

static int register_region(void *owner, uct_ib_region_t *region)
{
    card_t *card = owner;
    if (card->error)
        return card->error;
    if (atomic_fetch_add(&locked, region->length) + region->length > locked_limit) {
        locked -= region->length;
        return ENOMEM;
    }
    if (region->allocation_id == UCT_IB_HOST_MEMORY && !card->opaque)
        region->handle = *(void **)region->address;
    card->registrations++;
    card->regions++;
    return 0;
}

static void deregister_region(void *owner, uct_ib_region_t *region)
{
    card_t *card = owner;
    locked -= region->length;
    card->regions--;
}

void card_open(card_t *card, size_t max_regions, size_t max_bytes)
{
    uct_ib_rcache_params_t params = {register_region, deregister_region, card, max_regions,
                                     max_bytes};
    *card = (card_t){.cache = uct_ib_rcache_create(&params)};
    if (!card->cache)
        cr_assert_fail("no cache");
}

void card_close(card_t *card)
{
    uct_ib_rcache_destroy(card->cache);
    cr_assert_eq(card->regions, 0);
}

/* Criterion hears only of failures here, so that threads and forked children may call this. */
const uct_ib_region_t *card_get(card_t *card, const void *address, size_t length, uint64_t id)
{
    const uct_ib_region_t *region;
    int error = uct_ib_rcache_get(card->cache, address, length, id, &region);
    if (error)
        cr_assert_fail("registration failed with errno %d", error);
    else if (region->address > address || region->allocation_id != id ||
             (char *)region->address + region->length < (char *)address + length)
        cr_assert_fail("the region does not cover the buffer");
    return region;
}

bool card_hits_gpu(card_t *card, uintptr_t address, size_t length, uint64_t id)
{
    unsigned before = card->registrations;
    uct_ib_rcache_put(card->cache, card_get(card, (void *)address, length, id));
    return card->registrations == before;
}

bool card_hits(card_t *card, const void *address, size_t length)
{
    return card_hits_gpu(card, (uintptr_t)address, length, UCT_IB_HOST_MEMORY);
}

uint64_t card_sees(card_t *card, const void *address, size_t length)
{
    const uct_ib_region_t *region = card_get(card, address, length, UCT_IB_HOST_MEMORY);
    uint64_t word = (uintptr_t)region->handle;
    uct_ib_rcache_put(card->cache, region);
    return word;
}

char *map_pages(void *address, size_t count)
{
    char *pages = mmap(address, count * PAGE, PROT_READ | PROT_WRITE,
                       MAP_PRIVATE | MAP_ANONYMOUS | (address ? MAP_FIXED : 0), -1, 0);
    if (pages == MAP_FAILED)
        cr_assert_fail("mmap failed with errno %d", errno);
    return pages;
}

int open_userfaultfd(void)
{
    int fd = syscall(SYS_userfaultfd, O_CLOEXEC | UFFD_USER_MODE_ONLY);
    struct uffdio_api api = {.api = UFFD_API};
    if (fd < 0 || ioctl(fd, UFFDIO_API, &api) || !(api.features & UFFD_FEATURE_PAGEFAULT_FLAG_WP))
        cr_skip_test("skipped: this host allows no userfaultfd with write protection");
    return fd;
}

void require_userfaultfd(void)
{
    close(open_userfaultfd());
}
