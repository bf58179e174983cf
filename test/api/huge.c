/* Messages whose lengths and offsets overflow 31 and 32 bits. */
#include "harness/harness.h"

#include <sys/mman.h>

#define TILE (4 * MIB)

/* The tiles next to each gigabyte boundary are memory of their own, with patterns of their own.
 * All the others are one tile mapped again and again, which keeps the buffer small. */
static bool is_distinct(size_t offset)
{
    return offset % GIB == 0 || offset % GIB == GIB - TILE;
}

static uint64_t seed_at(size_t offset)
{
    return is_distinct(offset) ? offset / TILE + 1 : 0;
}

static char *map_tiles(size_t span)
{
    int common = memfd_create("tile", MFD_CLOEXEC);
    CHECK_EQ(ftruncate(common, TILE), 0);
    char *memory = mmap(NULL, span, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    CHECK(memory != MAP_FAILED);

    for (size_t offset = 0; offset < span; offset += TILE) {
        int flags =
            MAP_FIXED | MAP_POPULATE | MAP_SHARED | (is_distinct(offset) ? MAP_ANONYMOUS : 0);
        CHECK(mmap(memory + offset, TILE, PROT_READ | PROT_WRITE, flags, common, 0) != MAP_FAILED);
    }
    close(common);
    return memory;
}

static bool stands_for_itself(size_t offset)
{
    return is_distinct(offset) || offset == TILE;
}

static void transfer_huge(size_t size)
{
    size_t span = (size / TILE + 1) * TILE;
    char *memory = map_tiles(span);
    for (size_t offset = 0; offset < span; offset += TILE) {
        if (stands_for_itself(offset) && me.rank == 0) {
            buffer_fill(memory + offset, TILE, seed_at(offset));
        } else if (stands_for_itself(offset)) {
            buffer_clear(memory + offset, TILE);
        }
    }

    if (me.rank == 0) {
        AWAIT(post_send(memory, size, 1));
        CHECK_CARRIED_BY(setup.transport, size);
    } else {
        completion_t done;
        AWAIT(ucp_tag_recv_nbx(me.worker, memory, span, 1, EXACT_TAG,
                               record_tag_recv(&done, UCP_OP_ATTR_FLAG_NO_IMM_CMPL)));
        CHECK_EQ(done.length, size);
        for (size_t offset = 0; offset < span; offset += TILE) {
            if (stands_for_itself(offset)) {
                size_t length = size - offset < TILE ? size - offset : TILE;
                CHECK_PATTERN(memory + offset, length, seed_at(offset));
            }
        }
        CHECK_BLANK(memory + size, span - size);
    }
    munmap(memory, span);
}

TEST(huge, one_byte_under_2_gib, .on = ON_HUGE)
{
    transfer_huge(2 * GIB - 1);
}

TEST(huge, one_byte_over_2_gib, .on = ON_HUGE)
{
    transfer_huge(2 * GIB + 1);
}

TEST(huge, one_byte_over_4_gib, .on = ON_HUGE)
{
    transfer_huge(4 * GIB + 1);
}
