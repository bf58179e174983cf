/* A put or a get that is cut short at each of its steps in turn. */
#include "harness/harness.h"

#define SIZE (7 * MIB + 3)

enum {
    STEPS = 6
};

/* Starts the access, and has the two ranks call progress by turns. */
static void *start_and_step(ucp_ep_h ep, const region_t *region, char *buffer, bool put, int steps)
{
    buffer_clear(me.rank == TARGET ? region->memory : buffer, SIZE);
    if (put != (me.rank == TARGET)) {
        buffer_fill(put ? buffer : region->memory, SIZE, 1);
    }
    BARRIER();
    IDLE_BARRIER();
    void *request = me.rank == TARGET ? NULL
                    : put ? ucp_put_nbx(ep, buffer, SIZE, region->address, region->rkey, PLAIN)
                          : ucp_get_nbx(ep, buffer, SIZE, region->address, region->rkey, PLAIN);
    for (int step = 0; step < steps; step++) {
        IDLE_BARRIER();
        for (int call = 0; call < 3 && step % 2 != me.rank; call++) {
            progress();
        }
    }
    IDLE_BARRIER();
    return request;
}

static void unmap_midway(char *buffer, bool put, int steps)
{
    region_t region = region_share(me.rank == TARGET ? map_memory(buffer, SIZE, 0) : NULL);
    void *request = start_and_step(me.ep, &region, buffer, put, steps);
    if (me.rank == TARGET) {
        CHECK_OK(ucp_mem_unmap(me.context, region.memh));
        region.memh = NULL;
        buffer_fill(buffer, SIZE, 2);
    }
    IDLE_BARRIER();
    if (me.rank != TARGET) {
        ucs_status_t status = finish(request), flushed = flush();
        CHECK(status == UCS_OK || status == UCS_ERR_INVALID_ADDR);
        CHECK(flushed == UCS_OK || flushed == UCS_ERR_INVALID_ADDR);
        if (!put && status == UCS_OK) {
            CHECK_PATTERN(buffer, SIZE, 1);
        }
    }
    region_close(&region);
    if (me.rank == TARGET) {
        CHECK_PATTERN(buffer, SIZE, 2);
    }
}

TEST(midway, an_unmapped_region_is_neither_written_nor_read, .on = ON_PEERS | ON_GPU,
     .weft_only = true, .logs = true, .env = NO_BACKGROUND)
{
    if (setup_is("rc_verbs") || (setup_is("sm") && setup.on_gpu[0] && setup.on_gpu[1])) {
        skip("the origin's hardware copies, whoever's turn it is");
    }
    char *buffer = buffer_blank(SIZE);
    for (int round = 0; round < 2 * STEPS; round++) {
        unmap_midway(buffer, round % 2, round / 2);
    }
}

/* Checks that each byte is blank, or is that of the first pattern. */
static void check_partly_filled(const char *buffer)
{
    char *found = malloc(3 * SIZE), *blank = found + SIZE, *filled = blank + SIZE;
    buffer_read(found, buffer, SIZE);
    buffer_clear(blank, SIZE);
    buffer_fill(filled, SIZE, 1);
    size_t i = 0;
    while (i < SIZE && (found[i] == blank[i] || found[i] == filled[i])) {
        i++;
    }
    CHECK_EQ(i, SIZE);
    free(found);
}

static void close_midway(const region_t *region, char *buffer, bool put, int steps)
{
    ucp_ep_h ep = me.rank == TARGET ? NULL : new_endpoint(TARGET);
    void *request = start_and_step(ep, region, buffer, put, steps);
    if (ep) {
        CHECK_OK(close_endpoint(ep, UCP_EP_CLOSE_FLAG_FORCE));
        ucs_status_t status = finish(request);
        CHECK(status == UCS_OK || status == UCS_ERR_CANCELED);
        buffer_fill(buffer, SIZE, 2);
    }
    BARRIER();
    ROUND_TRIP(LARGE);
    if (ep) {
        CHECK_PATTERN(buffer, SIZE, 2);
    } else if (put) {
        check_partly_filled(region->memory);
    }
}

TEST(midway, a_buffer_is_its_owners_again_after_a_forced_close, .on = ON_PEERS | ON_GPU,
     .weft_only = true, .env = NO_BACKGROUND)
{
    region_t region = region_open(REGION_MAPPED, SIZE);
    char *buffer = buffer_blank(SIZE);
    for (int round = 0; round < 2 * STEPS; round++) {
        close_midway(&region, buffer, round % 2, round / 2);
    }
    region_close(&region);
}
