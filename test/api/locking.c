/* UCP_MEM_MAP_LOCK. */
#include "harness/harness.h"

#include <errno.h>
#include <linux/capability.h>
#include <sys/mman.h>
#include <sys/resource.h>

#define ALONE .on = ON_DEFAULTS, .ranks = 1, .given = GIVEN_WORKER, .weft_only = true

static bool is_locked(char *page)
{
    return msync(page, getpagesize(), MS_ASYNC | MS_INVALIDATE) && errno == EBUSY;
}

/* A digit for each of four pages. */
static const char *locked_pages(char *pages)
{
    static char digits[5];
    size_t page = getpagesize();
    for (size_t i = 0; i < 4; i++) {
        digits[i] = is_locked(pages + i * page) ? '1' : '0';
    }
    return digits;
}

static char *map_pages(size_t count)
{
    size_t size = count * getpagesize();
    char *pages = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (setup.emulated || mlock(pages, size) || !is_locked(pages)) {
        skip("locking is refused here, or has no effect, as under a sanitizer");
    }
    CHECK_EQ(munlock(pages, size), 0);
    return pages;
}

TEST(locking, lasts_as_long_as_any_region_or_the_application_wants_it, ALONE)
{
    size_t page = getpagesize();
    char *pages = map_pages(4);
    ucp_mem_h first = map_memory(pages, page + 8, UCP_MEM_MAP_LOCK);
    ucp_mem_h second = map_memory(pages + page + 8, page, UCP_MEM_MAP_LOCK);
    unsigned char resident[4];
    CHECK_EQ(mincore(pages, 4 * page, resident), 0);
    CHECK(resident[0] & resident[1] & resident[2] & 1);
    CHECK_CONTAINS(locked_pages(pages), "1110");
    CHECK_OK(ucp_mem_unmap(me.context, first));
    CHECK_CONTAINS(locked_pages(pages), "0110");
    CHECK_OK(ucp_mem_unmap(me.context, second));
    CHECK_CONTAINS(locked_pages(pages), "0000");

    CHECK_EQ(mlock(pages, page), 0);
    CHECK_OK(ucp_mem_unmap(me.context, map_memory(pages, page, UCP_MEM_MAP_LOCK)));
    CHECK_CONTAINS(locked_pages(pages), "1000");
}

TEST(locking, covers_exactly_the_pages_of_regions_that_come_and_go_at_random, ALONE)
{
    enum {
        PAGES = 400,
        REGIONS = 8,
        ROUNDS = 200
    };
    struct {
        ucp_mem_h memh;
        size_t start, end;
    } regions[REGIONS] = {0};
    size_t page = getpagesize(), size = PAGES * page;
    char *pages = map_pages(PAGES);
    uint64_t dice = 1;
    for (unsigned round = 0; round < ROUNDS + REGIONS; round++) {
        size_t chosen = round < ROUNDS ? next_random(&dice) % REGIONS : round - ROUNDS;
        __auto_type region = &regions[chosen];
        if (region->memh) {
            CHECK_OK(ucp_mem_unmap(me.context, region->memh));
            region->memh = NULL;
        } else if (round < ROUNDS) {
            size_t length = 1 + next_random(&dice) % (size / 2 >> chosen);
            region->start = next_random(&dice) % (size - length);
            region->end = region->start + length;
            region->memh = map_memory(pages + region->start, length, UCP_MEM_MAP_LOCK);
        }
        for (size_t at = 0; at < size; at += page) {
            bool wanted = false;
            for (size_t i = 0; i < REGIONS; i++) {
                wanted |= regions[i].memh && regions[i].start < at + page && at < regions[i].end;
            }
            CHECK_EQ(is_locked(pages + at), wanted);
        }
    }
}

TEST(locking, that_cannot_be_had_is_an_error, ALONE, .logs = true)
{
    ucp_mem_map_params_t params = {.field_mask = UCP_MEM_MAP_PARAM_FIELD_ADDRESS |
                                                 UCP_MEM_MAP_PARAM_FIELD_LENGTH |
                                                 UCP_MEM_MAP_PARAM_FIELD_FLAGS,
                                   .address = map_pages(4),
                                   .length = 4 * getpagesize(),
                                   .flags = UCP_MEM_MAP_LOCK | UCP_MEM_MAP_NONBLOCK};
    ucp_mem_h memh;
    CHECK_STATUS(ucp_mem_map(me.context, &params, &memh), UCS_ERR_INVALID_PARAM);
    CHECK_LOGGED("NONBLOCK");

    drop_capability(CAP_IPC_LOCK);
    CHECK_EQ(setrlimit(RLIMIT_MEMLOCK, &(struct rlimit){getpagesize(), getpagesize()}), 0);
    params.flags = UCP_MEM_MAP_LOCK;
    CHECK_STATUS(ucp_mem_map(me.context, &params, &memh), UCS_ERR_NO_MEMORY);
    CHECK_LOGGED("ulimit -l");
}
