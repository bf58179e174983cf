/* Every allocator's memory: the path that it takes, and what is held afterwards. */
#include "harness/allocators.h"
#include "harness/gpu.h"
#include "harness/harness.h"

/* Rank 0 sends a range of its memory into the same range of rank 1's, which is blank. */
static void transfer(const memory_t *memory, size_t offset, size_t size, uint64_t seed)
{
    if (me.rank == 0) {
        memory_fill(memory, seed);
        AWAIT(post_send(memory->bytes + offset, size, seed));
    } else {
        AWAIT(post_recv(memory->bytes + offset, size, seed));
        CHECK_MEMORY(memory, offset, size, seed);
    }
}

static void transfer_once(allocator_t allocator, size_t size, uint64_t seed)
{
    memory_t memory = memory_new(allocator, size + 2 * SMALL);
    transfer(&memory, SMALL + 1, size, seed);
    memory_free(&memory);
}

TEST(allocators, any_two_exchange_data_and_are_freed_at_random, .on = ON_GPU, .weft_only = true)
{
    uint64_t state = 1;
    for (unsigned pair = 0; pair < ALLOCATORS * ALLOCATORS; pair++) {
        allocator_t allocator = me.rank == 0 ? pair / ALLOCATORS : pair % ALLOCATORS;
        transfer_once(allocator, 1 + next_random(&state) % (96 * KIB), pair);
        transfer_once(allocator, 400 * KIB + next_random(&state) % (3 * MIB), pair);
    }
}

TEST(allocators, memory_from_before_the_library_is_recognised, .on = ON_GPU, .given = GIVEN_NOTHING,
     .weft_only = true)
{
    require_two_gpu_ranks_of_one_host();
    memory_t memory = memory_new(FROM_DEVICE, LARGE);
    start_worker();
    connect_all();
    transfer(&memory, 0, LARGE, 1);
    CHECK_EQ(traffic("cuda_ipc", NULL), me.rank == 0 ? LARGE : 0);
}

TEST(allocators, exportable_pieces_are_copied_directly_and_may_be_replaced, .on = ON_GPU,
     .weft_only = true)
{
    require_two_gpu_ranks_of_one_host();
    const size_t size = 2 * PIECE_SIZE; /* from the first piece into the third */
    memory_t memory = memory_new(FROM_PIECES, 4 * PIECE_SIZE);
    for (size_t round = 0; round < 4; round++) {
        transfer(&memory, SMALL, size, round);
        BARRIER();
        memory_replace_piece(&memory, round % 3);
        char *blank = malloc(memory.size);
        buffer_clear(blank, memory.size);
        gpu_write(memory.bytes, blank, memory.size);
        free(blank);
    }
    CHECK_EQ(traffic("cuda_ipc", "rndv_get") + traffic("cuda_ipc", "rndv_put"),
             me.rank == 0 ? 4 * size : 0);
}

TEST(allocators, what_cannot_be_exported_is_staged_on_the_device_with_one_notice, .on = ON_GPU,
     .weft_only = true, .logs = true, .env = "UCX_LOG_LEVEL=diag")
{
    require_two_gpu_ranks_of_one_host();
    transfer_once(FROM_POOL, LARGE, 1);
    transfer_once(FROM_PRIVATE_PIECES, 33 * MIB, 2);
    CHECK_EQ(traffic("cuda_ipc", "rndv_relay"), me.rank == 0 ? LARGE + 33 * MIB : 0);

    /* Under a forced scheme, only one side tries to export. */
    int own = occurrences(log_text(), "cannot export"), receivers = own;
    BROADCAST(1, receivers);
    CHECK(own <= 1 && (me.rank == 1 || own + receivers >= 1));
}

TEST(allocators, a_full_card_stages_through_the_host, .on = ON_GPU, .weft_only = true, .logs = true,
     .env = "UCX_LOG_LEVEL=diag")
{
    require_two_gpu_ranks_of_one_host();
    gpu_available();
    memory_t memory = memory_new(FROM_PRIVATE_PIECES, LARGE);
    ROUND_TRIP(SMALL);
    BARRIER();
    void *ballast = me.rank == 0 ? gpu_alloc(gpu_available() - 128 * MIB) : NULL;
    uint64_t before = traffic("sm", "rndv_copy"); /* the round trip may have gone that way */
    transfer(&memory, 0, LARGE, 1);
    transfer(&memory, 0, LARGE, 2);
    if (me.rank == 0) {
        CHECK_EQ(traffic("sm", "rndv_copy") - before, 2 * LARGE);
        CHECK_EQ(occurrences(log_text(), "no device memory to stage in"), 1);
        gpu_free(ballast);
    }
}

static void await_available(size_t bytes)
{
    while (gpu_available() < bytes) {
        usleep(10000);
    }
    IDLE_BARRIER();
}

/* Neither rank calls the library while the memory comes back. */
TEST(allocators, nothing_is_held_for_an_idle_peer, .on = ON_GPU, .weft_only = true)
{
    require_two_gpu_ranks_of_one_host();
    const size_t size = 24 * MIB;
    ROUND_TRIP(LARGE);
    BARRIER();
    size_t before = gpu_available();
    BARRIER();
    transfer_once(FROM_DEVICE, size, 1);
    transfer_once(FROM_PIECES, size, 2);
    BARRIER();
    await_available(before - size / 2);
}

TEST(allocators, staging_memory_goes_with_its_worker, .on = ON_GPU, .weft_only = true)
{
    require_two_gpu_ranks_of_one_host();
    const size_t size = 24 * MIB;
    ROUND_TRIP(LARGE); /* this worker uses the GPU too, and stays */
    BARRIER();
    size_t before = gpu_available();
    BARRIER();

    ucp_worker_h lasting = me.worker;
    ucp_ep_h lasting_ep = me.ep;
    if (me.rank == 0) {
        me.worker = new_worker();
        me.ep = new_endpoint(1);
    }
    transfer_once(FROM_PRIVATE_PIECES, size, 1);
    if (me.rank == 0) {
        CHECK_EQ(traffic("cuda_ipc", "rndv_relay"), size);
        ucp_worker_destroy(me.worker);
        me.worker = lasting;
        me.ep = me.eps[1] = lasting_ep;
    }
    IDLE_BARRIER();
    await_available(before - size / 2);
}
