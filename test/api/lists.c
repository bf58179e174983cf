/* Puts and gets that are posted together: their order, their errors and their memory. Rank 0 is the
 * origin. */
#include "harness/harness.h"

#include <weft/weft.h>

#include <dlfcn.h>
#include <pthread.h>
#include <signal.h>

#define LIST_TEST(title, ...) TEST(lists, title, .weft_only = true, __VA_ARGS__)

#define WINDOW (8 * MIB)

/* Below and above the length from which a local origin copies by itself. */
static const size_t block_sizes[] = {3 * KIB, 64 * KIB};

/* Blocks have their own length between them, so that none merge. */
typedef struct {
    region_t region;
    char *memory; /* this rank's */
    ucp_mem_h handle;
    size_t size, count;
    bool put;
} blocks_t;

static int source_rank(const blocks_t *blocks)
{
    return blocks->put ? 0 : TARGET;
}

static blocks_t blocks_open(size_t size, size_t count, bool put)
{
    blocks_t blocks = {.size = size, .count = count, .put = put};
    blocks.memory = me.rank == source_rank(&blocks) ? buffer_filled(2 * size * count, 0)
                                                    : buffer_blank(2 * size * count);
    blocks.handle = map_memory(blocks.memory, 2 * size * count, 0);
    blocks.region = region_share(me.rank == TARGET ? blocks.handle : NULL);
    blocks.region.memh = blocks.handle;
    return blocks;
}

static void blocks_close(blocks_t *blocks)
{
    region_close(&blocks->region);
    buffer_free(blocks->memory);
}

static void for_each_kind_of_list(size_t bytes, void (*steps)(blocks_t *blocks))
{
    ROUND_TRIP(SMALL);
    for (size_t i = 0; i < 2 * COUNT_OF(block_sizes); i++) {
        size_t size = block_sizes[i / 2];
        blocks_t blocks = blocks_open(size, bytes / size / 2, i % 2);
        steps(&blocks);
        blocks_close(&blocks);
    }
}

static void *post_between(const blocks_t *blocks, size_t local, size_t far,
                          ucp_request_param_t *param)
{
    param->op_attr_mask |= UCP_OP_ATTR_FLAG_MULTI_SEND | UCP_OP_ATTR_FIELD_MEMH;
    param->memh = blocks->handle;
    char *buffer = blocks->memory + local;
    uint64_t address = blocks->region.address + far;
    ucp_rkey_h key = blocks->region.rkey;
    return blocks->put ? ucp_put_nbx(me.ep, buffer, blocks->size, address, key, param)
                       : ucp_get_nbx(me.ep, buffer, blocks->size, address, key, param);
}

static void *post(const blocks_t *blocks, size_t index, ucp_request_param_t *param)
{
    return post_between(blocks, 2 * blocks->size * index, 2 * blocks->size * index, param);
}

static void post_range(const blocks_t *blocks, size_t first, size_t end)
{
    for (size_t i = first; me.rank == 0 && i < end; i++) {
        forget(post(blocks, i, PLAIN));
    }
}

/* The first `count` blocks have come, from `shift` bytes further on, and nothing else has. */
static void check_arrived(const blocks_t *blocks, size_t count, size_t shift)
{
    BARRIER();
    size_t size = blocks->size, length = 2 * size * blocks->count;
    char *copy = malloc(length);
    buffer_read(copy, blocks->memory, length);
    if (me.rank == source_rank(blocks)) {
        CHECK_PATTERN(copy, length, 0);
    } else {
        for (size_t at = 0; at < 2 * size * count; at += 2 * size) {
            CHECK_PATTERN(copy + at, size, at + shift);
            CHECK_BLANK(copy + at + size, size);
        }
        CHECK_BLANK(copy + 2 * size * count, length - 2 * size * count);
    }
    free(copy);
}

static uint64_t transfers_so_far(void)
{
    __typeof__(weft_worker_traffic) *query = dlsym(RTLD_DEFAULT, "weft_worker_traffic");
    weft_traffic_t entries[64];
    uint64_t transfers = 0;
    for (size_t i = query(me.worker, entries, COUNT_OF(entries)); i--;) {
        transfers += entries[i].messages;
    }
    return transfers;
}

LIST_TEST(form_with_no_flag_or_handle, .on = ON_PEERS | ON_GPU, .env = NO_BACKGROUND)
{
    ROUND_TRIP(SMALL);
    for (int put = 0; put < 2; put++) {
        blocks_t blocks = blocks_open(KIB, 2000, put);
        uint64_t before = transfers_so_far();
        for (size_t at = 0; me.rank == 0 && at < 2 * KIB * blocks.count; at += 2 * KIB) {
            uint64_t address = blocks.region.address + at;
            ucp_rkey_h key = blocks.region.rkey;
            forget(put ? ucp_put_nbx(me.ep, blocks.memory + at, KIB, address, key, PLAIN)
                       : ucp_get_nbx(me.ep, blocks.memory + at, KIB, address, key, PLAIN));
        }
        CHECK_OK(flush());
        CHECK(transfers_so_far() - before <= 8);
        check_arrived(&blocks, blocks.count, 0);
        blocks_close(&blocks);
    }
}

/* Order. */

/* The second list writes the first one's last block first. */
static void overwrite_across_a_fence(blocks_t *blocks)
{
    post_range(blocks, 0, blocks->count);
    if (me.rank == 0) {
        CHECK_OK(ucp_worker_fence(me.worker));
        for (size_t i = blocks->count; i--;) {
            size_t to = 2 * blocks->size * i, from = to + blocks->size;
            forget(post_between(blocks, blocks->put ? from : to, blocks->put ? to : from, PLAIN));
        }
        CHECK_OK(flush());
    }
    check_arrived(blocks, blocks->count, blocks->size);
}

LIST_TEST(are_divided_by_a_fence, .on = ON_ANY_PATH | ON_GPU)
{
    for_each_kind_of_list(300 * KIB, overwrite_across_a_fence);
    for_each_kind_of_list(WINDOW, overwrite_across_a_fence);
}

/* Errors. */

static void stray_outside_the_key(blocks_t *blocks)
{
    size_t half = blocks->count / 2, end = 2 * blocks->size * blocks->count;
    post_range(blocks, 0, half);
    if (me.rank == 0) {
        /* It begins inside, in the last gap. */
        void *stray = post_between(blocks, end - blocks->size, end - 1, PLAIN);
        CHECK_STATUS(refusal(stray), UCS_ERR_INVALID_ADDR);
        CHECK_LOGGED("outside the key");
        post_range(blocks, half, blocks->count);
        CHECK_STATUS(flush(), UCS_ERR_INVALID_ADDR);
        CHECK_OK(flush());
    }
    check_arrived(blocks, blocks->count, 0);
}

LIST_TEST(with_a_block_outside_its_key_move_the_others_and_fail_the_flush,
          .on = ON_ANY_PATH | ON_GPU, .logs = true)
{
    for_each_kind_of_list(MIB, stray_outside_the_key);
}

static completion_t *post_with_callbacks(const blocks_t *blocks)
{
    completion_t *completions = calloc(blocks->count, sizeof(*completions));
    for (size_t i = 0; i < blocks->count; i++) {
        void *request = post(blocks, i, record_send(&completions[i], UCP_OP_ATTR_FLAG_NO_IMM_CMPL));
        if (UCS_PTR_IS_PTR(request)) {
            ucp_request_release(request);
        } else {
            completions[i] = (completion_t){.calls = 1, .status = UCS_PTR_STATUS(request)};
        }
    }
    return completions;
}

/* Returns how many failed. */
static size_t await_callbacks(const blocks_t *blocks, completion_t *completions)
{
    size_t failed = 0;
    for (size_t i = 0; i < blocks->count; i++) {
        PROGRESS_UNTIL(completions[i].calls);
    }
    progress_a_while();
    for (size_t i = 0; i < blocks->count; i++) {
        CHECK_EQ(completions[i].calls, 1);
        failed += completions[i].status != UCS_OK;
    }
    free(completions);
    return failed;
}

static void use_a_dead_key(blocks_t *blocks)
{
    if (me.rank == TARGET) {
        CHECK_OK(ucp_mem_unmap(me.context, blocks->handle));
        blocks->region.memh = NULL;
    }
    BARRIER();
    if (me.rank == 0) {
        size_t failed = await_callbacks(blocks, post_with_callbacks(blocks));
        CHECK(blocks->put || failed == blocks->count); /* a put may end before it is refused */
        CHECK_STATUS(flush(), UCS_ERR_INVALID_ADDR);
    }
    check_arrived(blocks, 0, 0);
}

LIST_TEST(to_unmapped_memory_touch_nothing_and_fail_the_flush, .on = ON_ANY_PATH | ON_GPU,
          .logs = true)
{
    for_each_kind_of_list(WINDOW, use_a_dead_key);
}

/* An origin that has staged more than its target takes goes on to write the target's memory itself.
 */
LIST_TEST(from_a_gpu_leave_host_memory_alone_that_is_unmapped_midway, .on = ON_GPU, .logs = true,
          .env = NO_BACKGROUND)
{
    if (!setup_is("sm") || setup.on_gpu[TARGET]) {
        skip("this is about host memory of a local peer");
    }
    ROUND_TRIP(SMALL);
    blocks_t blocks = blocks_open(MIB, 8, true);
    post_range(&blocks, 1, blocks.count);
    void *request = me.rank == 0 ? post(&blocks, 0, PLAIN) : NULL;
    if (me.rank == 0) {
        progress();
    }
    IDLE_BARRIER();
    if (me.rank == TARGET) {
        progress_a_while(); /* it clears the list to be sent */
        CHECK_OK(ucp_mem_unmap(me.context, blocks.handle));
        blocks.region.memh = NULL;
    }
    IDLE_BARRIER();
    if (me.rank == 0) {
        CHECK_STATUS(finish(request), UCS_ERR_INVALID_ADDR);
    }
    IDLE_BARRIER();
    if (me.rank == 0) {
        CHECK_STATUS(flush(), UCS_ERR_INVALID_ADDR);
    }
    check_arrived(&blocks, 0, 0);
    blocks_close(&blocks);
}

static void close_by_force(blocks_t *blocks)
{
    if (me.rank == 0) {
        completion_t *completions = post_with_callbacks(blocks);
        CHECK_OK(close_endpoint(me.ep, UCP_EP_CLOSE_FLAG_FORCE));
        await_callbacks(blocks, completions);
        buffer_clear(blocks->memory, WINDOW);
    }
    BARRIER();
    progress_a_while();
    if (me.rank == 0) {
        CHECK_BLANK(blocks->memory, WINDOW);
    }
}

LIST_TEST(that_are_closed_by_force_end_once_and_let_go_of_their_buffers, .on = ON_PEERS | ON_GPU,
          .handles_errors = true)
{
    for (size_t i = 0; i < 2 * COUNT_OF(block_sizes); i++) {
        size_t size = block_sizes[i / 2];
        ROUND_TRIP(SMALL);
        blocks_t blocks = blocks_open(size, WINDOW / size / 2 + 1, i % 2);
        close_by_force(&blocks);
        blocks_close(&blocks);
        if (me.rank == TARGET) {
            CHECK_OK(close_endpoint(me.ep, UCP_EP_CLOSE_FLAG_FORCE));
        }
        connect_all();
    }
}

LIST_TEST(to_a_target_that_dies_end_once, .on = ON_PEERS | ON_GPU, .handles_errors = true,
          .logs = true)
{
    ROUND_TRIP(SMALL);
    blocks_t gets = blocks_open(3 * KIB, 1500, false), puts = blocks_open(64 * KIB, 100, true);
    if (me.rank == TARGET) {
        die();
    }
    completion_t *got = post_with_callbacks(&gets), *put = post_with_callbacks(&puts);
    await_callbacks(&gets, got);
    await_callbacks(&puts, put);
    PROGRESS_UNTIL(me.error.calls);
    CHECK(is_connection_error(flush()));
    blocks_close(&gets);
    blocks_close(&puts);
}

/* Moving without progress. */

static void await_block(const blocks_t *blocks, size_t index, bool progressing)
{
    size_t last = 2 * blocks->size * index + blocks->size - 1;
    char expected;
    buffer_fill(&expected, 1, last);
    for (HERE(); buffer_peek(blocks->memory + last) != expected;) {
        progressing ? progress() : give_way(true);
    }
}

/* Whatever fills a list must send it: here there is no progress call, and no thread to make one. */
LIST_TEST(leave_while_a_loop_only_posts, .on = ON_PEERS, .env = NO_BACKGROUND)
{
    ROUND_TRIP(LARGE); /* over verbs, the first RDMA takes both workers */
    for (size_t i = 0; i < COUNT_OF(block_sizes); i++) {
        blocks_t blocks = blocks_open(block_sizes[i], WINDOW / block_sizes[i] / 2, true);
        post_range(&blocks, 0, blocks.count);
        if (me.rank == TARGET) {
            await_block(&blocks, 0, true);
        }
        IDLE_BARRIER();
        if (me.rank == 0) {
            CHECK_OK(flush());
        }
        check_arrived(&blocks, blocks.count, 0);
        blocks_close(&blocks);
    }
}

static void walk_away(blocks_t *blocks)
{
    post_range(blocks, 0, blocks->count);
    for (size_t i = 0; me.rank != source_rank(blocks) && i < blocks->count; i++) {
        await_block(blocks, i, false);
    }
    IDLE_BARRIER();
    if (me.rank == 0) {
        CHECK_OK(flush());
    }
    check_arrived(blocks, blocks->count, 0);
}

LIST_TEST(that_are_left_open_move_with_no_call_at_either_end, .on = ON_PEERS | ON_GPU)
{
    if (UNDER_THREAD_SANITIZER) {
        skip("it watches memory while the progress thread writes it");
    }
    for_each_kind_of_list(300 * KIB, walk_away);
    for_each_kind_of_list(3 * MIB, walk_away);
}

/* A local target is offered some of the lists of long blocks. */

static void connect_with_cross_memory_attach(void)
{
    if (setup.denies_cma || setup.emulated) {
        skip("there is no cross-memory attach");
    }
    ROUND_TRIP(SMALL);
}

/* The origin posts one full list, and then only the target calls progress. */
static void offer_one_list(bool put, bool target_can_copy)
{
    blocks_t blocks = blocks_open(128 * KIB, 8, put);
    post_range(&blocks, 0, blocks.count);
    IDLE_BARRIER();
    if (me.rank == TARGET) {
        progress_a_while();
    }
    IDLE_BARRIER();
    if (me.rank != source_rank(&blocks) && target_can_copy) {
        CHECK_PATTERN(blocks.memory, blocks.size, 0);
    }
    IDLE_BARRIER();
    if (me.rank == 0) {
        CHECK_OK(flush());
    }
    check_arrived(&blocks, blocks.count, 0);
    blocks_close(&blocks);
}

LIST_TEST(are_copied_by_a_target_that_polls_or_after_it_has_failed_to, .on = ON_SM,
          .env = NO_BACKGROUND)
{
    connect_with_cross_memory_attach();
    offer_one_list(false, true);
    offer_one_list(true, true);
    if (me.rank == TARGET) {
        deny_cross_memory_attach();
    }
    offer_one_list(false, false); /* it claims this one */
    offer_one_list(true, false);
}

LIST_TEST(on_offer_do_not_wait_for_a_target_that_has_stopped, .on = ON_SM)
{
    connect_with_cross_memory_attach();
    pid_t target = getpid();
    BROADCAST(TARGET, target);
    for (int put = 0; put < 2; put++) {
        blocks_t blocks = blocks_open(128 * KIB, 64, put);
        if (me.rank == TARGET) {
            raise(SIGSTOP);
        } else {
            PROGRESS_UNTIL(is_stopped(target));
            post_range(&blocks, 0, blocks.count);
            CHECK_OK(flush());
            kill(target, SIGCONT);
        }
        check_arrived(&blocks, blocks.count, 0);
        blocks_close(&blocks);
    }
}

/* NIXL has such a thread. */

static atomic_bool spinning;

static void *spin_on_progress(void *unused)
{
    while (spinning) {
        progress();
    }
    return NULL;
}

static void post_beside_progress(blocks_t *blocks)
{
    post_range(blocks, 0, blocks->count);
    if (me.rank != source_rank(blocks)) {
        await_block(blocks, blocks->count - 1, false);
    }
    IDLE_BARRIER();
    if (me.rank == 0) {
        CHECK_OK(flush());
    }
    check_arrived(blocks, blocks->count, 0);
}

TEST(threads, a_list_that_is_left_open_is_sent_by_another_threads_progress, .on = ON_PEERS,
     .threaded = true, .env = NO_BACKGROUND, .weft_only = true)
{
    pthread_t spinner;
    spinning = true;
    CHECK_EQ(pthread_create(&spinner, NULL, spin_on_progress, NULL), 0);
    for_each_kind_of_list(3 * MIB, post_beside_progress);
    spinning = false;
    CHECK_EQ(pthread_join(spinner, NULL), 0);
}

/* Memory. */

/* Each rank's heap must stay within the bound, while it has all the blocks or their requests. */
static void post_a_great_many(size_t size, size_t count, bool put)
{
    const size_t per_block = 48, per_list = 2 * KIB, staging = 4 * MIB;
    size_t lists = count / 512 + count * size / MIB;
    size_t bound = count * per_block + lists * per_list + staging;

    blocks_t blocks = blocks_open(size, 64, put);
    size_t before = heap_in_use();
    IDLE_BARRIER();
    for (size_t i = 0; me.rank == 0 && i < count; i++) {
        forget(post(&blocks, i % blocks.count, PLAIN));
    }
    CHECK(heap_in_use() < before + bound);
    IDLE_BARRIER();
    /* The target takes what it can while the origin reads nothing. */
    for (int i = 0; me.rank == TARGET && i < 1000; i++) {
        progress();
    }
    CHECK(heap_in_use() < before + bound);
    IDLE_BARRIER();
    if (me.rank == 0) {
        CHECK_OK(flush());
    }
    check_arrived(&blocks, blocks.count, 0);
    blocks_close(&blocks);
}

LIST_TEST(of_a_million_blocks_take_bounded_memory, .on = ON_PEERS, .env = NO_BACKGROUND)
{
    ROUND_TRIP(SMALL);
    for (int put = 0; put < 2; put++) {
        post_a_great_many(put ? 260 : 8, setup_is("rc_verbs") ? 30000 : 1000000, put);
        post_a_great_many(4 * KIB, 20000, put);
    }
}
