/* What gets done for a rank that makes no call, in each thread mode. A stall shows as a test that
 * never ends. */
#include "harness/absence.h"
#include "harness/harness.h"

#include <sys/mman.h>

#define ABSENT_TEST(title, ...)                                                                    \
    static void title(void);                                                                       \
    TEST(absent, title, .given = GIVEN_WORKER, .weft_only = true, __VA_ARGS__)                     \
    {                                                                                              \
        in_each_thread_mode(title);                                                                \
    }                                                                                              \
    static void title(void)

#define WORD   sizeof(uint64_t)
#define WINDOW (WORD + MIB)

static void *add(const region_t *region, uint64_t *fetched)
{
    static const uint64_t one = 1;
    return ucp_atomic_op_nbx(me.ep, UCP_ATOMIC_OP_ADD, &one, 1, region->address, region->rkey,
                             PARAM(.op_attr_mask = UCP_OP_ATTR_FIELD_DATATYPE |
                                                   (fetched ? UCP_OP_ATTR_FIELD_REPLY_BUFFER : 0),
                                   .datatype = ucp_dt_make_contig(WORD), .reply_buffer = fetched));
}

static region_t open_counter(size_t size)
{
    region_t region = region_open(REGION_MAPPED, size);
    if (me.rank == TARGET) {
        buffer_write(region.memory, &(uint64_t){0}, WORD);
    }
    IDLE_BARRIER();
    return region;
}

static void access_and_close(void (*await)(ucs_status_ptr_t))
{
    static const size_t sizes[] = {SMALL, 70 * KIB, MIB};
    region_t region = open_counter(WINDOW);
    for (size_t i = 0; me.rank != TARGET && i < COUNT_OF(sizes); i++) {
        char *out = buffer_filled(sizes[i], i), *in = buffer_blank(sizes[i]);
        uint64_t fetched;
        await(ucp_put_nbx(me.ep, out, sizes[i], region.address + WORD, region.rkey, PLAIN));
        await(add(&region, NULL));
        await(i % 2 ? ucp_worker_flush_nbx(me.worker, PLAIN) : ucp_ep_flush_nbx(me.ep, PLAIN));
        await(ucp_get_nbx(me.ep, in, sizes[i], region.address + WORD, region.rkey, PLAIN));
        CHECK_PATTERN(in, sizes[i], i);
        await(add(&region, &fetched));
        CHECK_EQ(fetched, 2 * i + 1);
    }
    if (me.rank != TARGET) {
        forget(add(&region, NULL));
        await(ucp_ep_close_nbx(take_endpoint(me.ep), PLAIN));
    }
    IDLE_BARRIER();
    if (me.rank == TARGET) {
        uint64_t count;
        buffer_read(&count, region.memory, WORD);
        CHECK_EQ(count, 2 * COUNT_OF(sizes) + 1);
        CHECK_PATTERN(region.memory + WORD, MIB, COUNT_OF(sizes) - 1);
    }
    region_close(&region);
}

static void await_polling(ucs_status_ptr_t operation)
{
    AWAIT(operation);
}

ABSENT_TEST(a_target_serves_accesses_flushes_and_a_close, .on = ON_PEERS | ON_GPU)
{
    access_and_close(await_polling);
}

ABSENT_TEST(an_origin_that_only_posts_sees_them_end_too, .on = ON_PEERS | ON_GPU)
{
    access_and_close(idle_await);
}

/* The endpoint is unused, so the first has a connection to make. The rest come in a burst. */
ABSENT_TEST(small_sends_leave_though_no_call_follows, .on = ON_PEERS | ON_GPU)
{
    for (size_t count = 1; count <= 64; count *= 8) {
        for (size_t i = 0; i < count; i++) {
            me.rank == 0 ? forget(post_send(buffer_filled(SMALL, i), SMALL, i)) : RECEIVE(SMALL, i);
        }
        IDLE_BARRIER();
    }
}

ABSENT_TEST(more_sends_than_the_path_holds_leave, .on = ON_PEERS)
{
    enum {
        COUNT = 1500,
        SIZE = 4000
    };
    char *buffer = me.rank == 0 ? buffer_filled(COUNT + SIZE, 0) : buffer_blank(SIZE);
    for (size_t i = 0; me.rank == 0 && i < COUNT; i++) {
        forget(i % 2 ? post_send(buffer + i, SIZE, i)
                     : ucp_stream_send_nbx(me.ep, buffer + i, SIZE, PLAIN));
    }
    IDLE_BARRIER();
    for (size_t i = 0, length; me.rank == 1 && i < COUNT; i++) {
        AWAIT(i % 2 ? post_recv(buffer, SIZE, i)
                    : ucp_stream_recv_nbx(me.ep, buffer, SIZE, &length,
                                          WITH_FLAGS(UCP_STREAM_RECV_FLAG_WAITALL)));
        CHECK_PATTERN(buffer, SIZE, i);
    }
    IDLE_BARRIER();
}

/* Neither rank ever calls progress. Each is the first to post in its turn. */
ABSENT_TEST(a_posted_rendezvous_runs_to_its_end, .on = ON_PEERS | ON_RNDV | ON_GPU)
{
    for (ucp_tag_t tag = 0; tag < 4; tag++) {
        layout_kind_t kind = tag < 2 ? LAYOUT_CONTIGUOUS : LAYOUT_IOV;
        layout_t *data = me.rank == 0 ? layout_filled(kind, LARGE, tag) : layout_blank(kind, LARGE);
        ucp_request_param_t *param = WITH_DATATYPE(data->datatype);
        bool first = (int)tag % 2 != me.rank;
        if (!first) {
            IDLE_BARRIER();
        }
        void *request =
            me.rank == 0
                ? ucp_tag_send_nbx(me.ep, data->buffer, data->count, tag, param)
                : ucp_tag_recv_nbx(me.worker, data->buffer, data->count, tag, EXACT_TAG, param);
        if (first) {
            IDLE_BARRIER();
        }
        IDLE_AWAIT(request);
        CHECK_LAYOUT(data, LARGE, tag);
        layout_free(data);
    }
    weft_background_t report = background();
    CHECK(report.runs && report.turns > 0 && report.events >= report.turns && report.busy_ns > 0);
}

/* Ranks that stay for their long messages leave their threads aloof. The send comes before the
 * receiver's thread has noticed its absence, after that, and once the thread has gone to sleep. */
ABSENT_TEST(a_rendezvous_ends_after_many_that_were_waited_for, .on = ON_PEERS | ON_GPU)
{
    static const useconds_t delays[] = {0, 20000, 70000};
    char *buffer = me.rank == 0 ? buffer_filled(MIB, 1) : buffer_blank(MIB);
    for (size_t i = 0; i < COUNT_OF(delays); i++) {
        double until = now() + 0.1;
        for (bool goes_on = true; goes_on;) {
            AWAIT(me.rank == 0 ? post_send(buffer, MIB, 1) : post_recv(buffer, MIB, 1));
            goes_on = now() < until;
            BROADCAST(0, goes_on);
        }
        char *fresh = me.rank == 0 ? buffer_filled(MIB, 2 + i) : buffer_blank(MIB);
        void *request = me.rank == 0 ? NULL : post_recv(fresh, MIB, 2);
        IDLE_BARRIER();
        if (me.rank == 0) {
            usleep(delays[i]);
            request = post_send(fresh, MIB, 2);
        }
        IDLE_AWAIT(request);
        CHECK_PATTERN(fresh, MIB, 2 + i);
    }
}

/* The target adds to the word all the while, and calls progress for the second half only. */
ABSENT_TEST(atomics_are_atomic_with_the_targets_own, .on = ON_PEERS)
{
    enum {
        ADDS = 4000,
        OWN = 1 << 16
    };
    region_t region = open_counter(WORD);
    for (int i = 0; me.rank != TARGET && i < ADDS; i++) {
        AWAIT(add(&region, NULL));
    }
    CHECK(me.rank == TARGET || flush() == UCS_OK);

    _Atomic uint64_t *word = (_Atomic uint64_t *)region.memory;
    for (uint64_t own = 0, seen = 0; me.rank == TARGET && seen % OWN < ADDS; own++) {
        seen = atomic_fetch_add(word, OWN);
        CHECK_EQ(seen / OWN, own);
        if (seen % OWN >= ADDS / 2) {
            progress();
        }
    }
    region_close(&region);
}

/* A write that came later would find the pages gone. */
ABSENT_TEST(memory_may_go_at_once_when_it_is_unmapped, .on = ON_PEERS, .logs = true,
            .env = "UCX_RNDV_SCHEME=am")
{
    char *pages = mmap(NULL, WINDOW, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    region_t region = region_share(me.rank == TARGET ? map_memory(pages, WINDOW, 0) : NULL);
    if (me.rank == TARGET) {
        IDLE_UNTIL(atomic_load((_Atomic uint64_t *)pages) >= 2);
        CHECK_OK(ucp_mem_unmap(me.context, region.memh));
        CHECK_EQ(mprotect(pages, WINDOW, PROT_NONE), 0);
        region.memh = NULL;
    }
    for (ucs_status_t status = UCS_OK; me.rank != TARGET && status != UCS_ERR_INVALID_ADDR;) {
        CHECK_OK(status);
        status = finish(ucp_put_nbx(me.ep, pages, MIB, region.address + WORD, region.rkey, PLAIN));
        status = status ?: finish(add(&region, NULL));
        status = status ?: flush();
    }
    IDLE_BARRIER();
    region_close(&region);
    munmap(pages, WINDOW);
}
