/* The caches of handles and mappings save driver calls, and never serve stale memory. */

#include "peer.h"
#include "spy.h"

#include "uct/cuda_ipc/key.h"

#include <signal.h>
#include <stdlib.h>
#include <unistd.h>

TestSuite(cache, .init = set_up, .fini = tear_down, .timeout = 60);
TestSuite(pools, .fini = tear_down, .timeout = 60);

static void reopen_rig(void)
{
    rig_close(&rig);
    rig_open(&rig);
}

Test(cache, exports_an_allocation_once)
{
    buffer_t buffer = allocate_with_key(UCS_MIB, 0);
    for (size_t offset = 0; offset < buffer.size; offset += 4096) {
        uct_key_t key;
        cr_assert_eq(pack_key((char *)buffer.address + offset, 8, &key), UCS_OK);
        cr_assert_arr_eq(key.bytes, buffer.key.bytes, key.length);
    }
    cr_assert_eq(spy.exports, 1);
}

Test(cache, opens_an_allocation_once_for_all_slices_and_workers)
{
    buffer_t far = peer_allocate(4 * UCS_MIB, 1);
    CUdeviceptr local = allocate(far.size, 0);
    rig_t other;
    job_t job;
    rig_open(&other);
    start_copy(&other, &job, local, &far, 0, far.size, false);
    for (int round = 0; round < 3; round++)
        get_slices(local, &far, 64);
    rig_finish(&other, &job, 1);
    rig_close(&other);
    cr_assert(holds(local, far.size, 1));
    cr_assert_eq(spy.opens, 1);
    rig_close(&rig);
    cr_assert_eq(spy.closes, 1);
}

Test(cache, follows_addresses_that_are_used_again)
{
    static const size_t sizes[] = {1000, 1000, 3000, 8192, 4 << 20, 4 << 20, 6 << 20, 100, 2 << 20};
    CUdeviceptr local = allocate(6 * UCS_MIB, 0), previous = 0;
    unsigned reused = 0;
    for (unsigned i = 0; i < 2 * countof(sizes); i++) {
        /* The second time round, a neighbour keeps the block of small allocations alive. */
        if (i == countof(sizes))
            peer_allocate(8, 0);
        buffer_t far = peer_allocate(sizes[i % countof(sizes)], i + 1);
        get(local, &far);
        cr_assert(holds(local, far.size, i + 1), "get %u", i);
        fill(local, far.size, i + 100);
        put(local, &far);
        cr_assert(peer_holds(&far, i + 100), "put %u", i);
        peer_free(&far);
        reused += far.address == previous;
        previous = far.address;
    }
    cr_assert_gt(reused, 0);
    EVENTUALLY(spy.closes == spy.opens);
}

Test(cache, makes_way_when_a_stale_neighbour_holds_the_block)
{
    CUdeviceptr local = allocate(1000, 0);
    buffer_t first = peer_allocate(1000, 0), second = peer_allocate(1000, 1);
    get(local, &second);
    peer_free(&first);
    peer_free(&second);
    buffer_t far = peer_allocate(1000, 2);
    get(local, &far);
    cr_assert(holds(local, far.size, 2));
}

static void write_with_key_of_freed_memory(size_t successors_size, bool owner_leaves)
{
    buffer_t freed = peer_allocate(32 * UCS_MIB, 1);
    peer_free(&freed);
    buffer_t successor = peer_allocate(successors_size, 2);
    if (on_stand_in()) /* a real driver takes the one handle for the other by itself */
        ((uct_cuda_key_t *)freed.key.bytes)->handle =
            ((uct_cuda_key_t *)successor.key.bytes)->handle;
    if (owner_leaves)
        peer_detach();

    job_t job;
    job_prepare(&job, allocate(8, 0), freed.address, 8, true);
    cr_assert_lt(direct_ops->copier.copy(rig.direct, &peer_link, &freed.key, &job.copy), UCS_OK);
    cr_assert(peer_holds(&successor, 2));
}

Test(cache, never_takes_freed_memory_for_its_successor)
{
    write_with_key_of_freed_memory(32 * UCS_MIB, false);
    cr_assert_eq(spy.closes, spy.opens);
}

Test(cache, closes_no_other_mapping_for_freed_memory_whose_successor_is_smaller)
{
    buffer_t other = peer_allocate(4 * UCS_MIB, 3);
    get(allocate(other.size, 0), &other);
    write_with_key_of_freed_memory(16 * UCS_MIB, false);
    cr_assert_eq(spy.closes, spy.opens - 1);
}

Test(cache, takes_no_key_of_an_owner_that_has_ended_its_workers)
{
    write_with_key_of_freed_memory(32 * UCS_MIB, true);
    cr_assert_eq(spy.closes, spy.opens);
}

Test(cache, frees_what_a_closing_worker_has_on_loan_and_nothing_of_anothers)
{
    void *beside = (void *)allocate(UCS_MIB, 0);
    uct_buffer_t forfeited = {.length = UCS_MIB}, kept = {.length = UCS_MIB};
    rig_t closing;
    rig_open(&closing);
    cr_assert_eq(direct_ops->memory.get_buffer(closing.direct, beside, &forfeited), UCS_OK);
    cr_assert_eq(direct_ops->memory.get_buffer(rig.direct, beside, &kept), UCS_OK);
    rig_close(&closing);
    size_t size;
    cr_assert_neq(cuMemGetAddressRange(NULL, &size, forfeited.far), CUDA_SUCCESS);
    CU(cuMemGetAddressRange(NULL, &size, kept.far));
}

static uct_buffer_t staging_buffer(void)
{
    uct_buffer_t buffer = {.length = UCS_MIB};
    cr_assert_eq(direct_ops->memory.get_buffer(rig.direct, (void *)allocate(UCS_MIB, 0), &buffer),
                 UCS_OK);
    direct_ops->memory.put_buffer(rig.direct, buffer.address, buffer.length);
    return buffer;
}

Test(cache, frees_the_staging_memory_of_a_destroyed_context)
{
    cr_assert(((const uct_cuda_key_t *)staging_buffer().key.bytes)->in_pieces);
    CU(cuDevicePrimaryCtxReset(0));
    use_gpu(0);
    cr_assert_eq(spy.unmaps, 0);
    staging_buffer();
    cr_assert_eq(spy.unmaps, 1);
}

Test(cache, stages_by_a_handle_if_it_can_serve_no_descriptors)
{
    spy.refuse_sockets = true;
    uct_buffer_t buffer = staging_buffer();
    cr_assert_not(((const uct_cuda_key_t *)buffer.key.bytes)->in_pieces);
    cr_assert_eq(spy.exports, 1);
    cr_assert_eq(spy.unmaps, 1, "the piece that it tried first");
}

Test(cache, shares_a_handle_with_the_application)
{
    buffer_t far = peer_allocate(4 * UCS_MIB, 1);
    CUdeviceptr local = allocate(far.size, 0), theirs;
    CU(cuIpcOpenMemHandle(&theirs, ((const uct_cuda_key_t *)far.key.bytes)->handle,
                          CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS));
    get(local, &far);
    rig_close(&rig);
    cr_assert(holds(local, far.size, 1));
    cr_assert(holds(theirs, far.size, 1));
}

Test(cache, refuses_a_key_whose_size_is_damaged)
{
    buffer_t far = peer_allocate(4 * UCS_MIB, 1);
    CUdeviceptr local = allocate(far.size, 0);
    uct_key_t damaged = far.key;
    ((uct_cuda_key_t *)damaged.bytes)->size *= 2;
    for (int cached = 0; cached <= 1; cached++) {
        job_t job;
        job_prepare(&job, local, far.address + far.size, 8, false);
        cr_assert_lt(direct_ops->copier.copy(rig.direct, &peer_link, &damaged, &job.copy), UCS_OK);
        get(local, &far);
    }
    cr_assert(holds(local, far.size, 1));
}

Test(cache, keeps_mappings_until_their_owner_frees_them)
{
    buffer_t far[150]; /* more than one question holds */
    CUdeviceptr local = allocate(2 * UCS_MIB, 0);
    for (size_t i = 0; i < countof(far); i++) {
        far[i] = peer_allocate_pool(2 * UCS_MIB);
        far[i].size = 8;
        get(local, &far[i]);
    }
    for (size_t i = 0; i < countof(far); i += 2)
        peer_free(&far[i]);
    EVENTUALLY(spy.closes >= countof(far) / 2);
    usleep(1200000); /* a mapping that is not kept would go meanwhile */
    for (size_t i = 1; i < countof(far); i += 2)
        get(local, &far[i]);
    cr_assert(spy.opens == countof(far) && spy.closes == countof(far) / 2);
}

Test(cache, drops_an_unused_mapping_whose_owner_cannot_be_asked)
{
    buffer_t far = peer_allocate(4 * UCS_MIB, 1);
    CUdeviceptr local = allocate(far.size, 0);
    peer_detach();
    peer_link.peer.network++; /* which looks the same from here */
    get(local, &far);
    EVENTUALLY(spy.closes == 1);
    get(local, &far);
    cr_assert_eq(spy.opens, 2);
}

Test(pools, of_a_stopped_peer_stay_mapped_and_keep_no_other_from_closing)
{
    buffer_t far[2];
    load_module();
    for (unsigned i = 0; i < countof(far); i++) {
        peer_choose(i);
        peer_start();
    }
    use_gpu(0);
    rig_open(&rig);
    CUdeviceptr local = allocate(4 * UCS_MIB, 0);
    for (unsigned i = 0; i < countof(far); i++) {
        peer_choose(i);
        far[i] = peer_allocate(4 * UCS_MIB, i + 1);
        get(local, &far[i]);
    }
    peer_signal(SIGSTOP);
    peer_choose(0);
    peer_free(&far[0]);
    EVENTUALLY(spy.closes == 1);

    peer_choose(1);
    peer_signal(SIGCONT);
    get(local, &far[1]);
    cr_assert(spy.opens == 2 && spy.closes == 1);
}

static void await_sweeps(unsigned count)
{
    unsigned questions = spy.questions;
    EVENTUALLY(spy.questions >= questions + count);
}

Test(cache, keeps_the_mappings_of_a_peer_that_has_only_lost_a_link)
{
    buffer_t far = peer_allocate(4 * UCS_MIB, 1);
    get(allocate(far.size, 0), &far);
    direct_ops->copier.forget(rig.direct, &peer_link.peer);
    await_sweeps(2);
    cr_assert_eq(spy.closes, 0);
}

Test(cache, keeps_its_mappings_when_descriptors_run_out_and_asks_less_often_when_idle)
{
    buffer_t far = peer_allocate(4 * UCS_MIB, 1);
    CUdeviceptr local = allocate(far.size, 0);
    spy.refuse_sockets = true;
    get(local, &far);
    await_sweeps(3);
    EVENTUALLY(spy.between_questions >= 2 * UCS_SECOND);
    cr_assert_eq(spy.closes, 0);
}

Test(cache, waits_for_a_stopped_owner_once_and_asks_again_when_it_goes_on)
{
    if (!on_stand_in())
        cr_skip_test("a driver may itself wait for the owner of a handle");
    buffer_t far[100];
    CUdeviceptr local = allocate(8, 0);
    for (size_t i = 0; i < countof(far); i++)
        far[i] = peer_allocate(8, 1);
    peer_signal(SIGSTOP);
    for (size_t i = 0; i < countof(far); i++)
        get(local, &far[i]);
    cr_assert_lt(spy.questions, countof(far) / 2);

    peer_signal(SIGCONT);
    peer_free(&far[0]);
    EVENTUALLY(spy.closes == 1);
}

Test(cache, forgets_a_peer_but_lets_its_copies_end)
{
    buffer_t idle = peer_allocate(4 * UCS_MIB, 1), busy = peer_allocate(4 * UCS_MIB, 2);
    CUdeviceptr local = allocate(idle.size, 0);
    job_t job;
    get(local, &idle);
    start_copy(&rig, &job, local, &busy, 0, busy.size, false);
    peer_detach();
    direct_ops->copier.forget(rig.direct, &peer_link.peer);
    EVENTUALLY(spy.closes == 1);
    rig_finish(&rig, &job, 1);
    cr_assert(holds(local, busy.size, 2));
    EVENTUALLY(spy.closes == 2);
}

Test(cache, refuses_the_key_of_a_dead_peer)
{
    buffer_t far = peer_allocate(4 * UCS_MIB, 1);
    job_t job;
    job_prepare(&job, allocate(far.size, 0), far.address, far.size, false);
    peer_stop();
    cr_assert_lt(direct_ops->copier.copy(rig.direct, &peer_link, &far.key, &job.copy), UCS_OK);
}

Test(cache, drops_the_mapping_of_a_dead_peer_without_being_called)
{
    buffer_t far = peer_allocate(4 * UCS_MIB, 1);
    get(allocate(far.size, 0), &far);
    peer_stop();
    EVENTUALLY(spy.closes == 1);
}

Test(cache, keeps_to_its_bound_by_evicting_only_the_idle)
{
    context.settings.cuda_ipc_cache_regions = 2;
    reopen_rig();
    buffer_t far[5];
    job_t jobs[countof(far)];
    CUdeviceptr local = allocate(countof(far) * 1024, 0);
    for (unsigned i = 0; i < countof(far); i++) {
        far[i] = peer_allocate(1024, i + 1);
        start_copy(&rig, &jobs[i], local + i * 1024, &far[i], 0, 1024, false);
    }
    cr_assert(spy.opens == countof(far) && spy.closes == 0);
    rig_finish(&rig, jobs, countof(jobs));
    EVENTUALLY(spy.closes == countof(far) - 2);
    for (unsigned i = 0; i < countof(far); i++)
        cr_assert(holds(local + i * 1024, 1024, i + 1));
}

Test(cache, keeps_nothing_when_turned_off)
{
    context.settings.cuda_ipc_cache = false;
    reopen_rig();
    buffer_t far = peer_allocate(1024, 1);
    CUdeviceptr local = allocate(far.size, 0);
    for (unsigned round = 1; round <= 3; round++) {
        get_slices(local, &far, 4);
        cr_assert(spy.opens == round && spy.closes == round);
    }
    cr_assert(holds(local, far.size, 1));
}

/* Each peer has a simulated GPU to itself. On a real card they share the 90%. */
static size_t start_pool_owners(void)
{
    if (!on_stand_in() && !getenv("TEST_GPU_IS_OURS"))
        cr_skip_test("it fills the card; set TEST_GPU_IS_OURS");
    setenv("CUDA_STAND_IN_GPUS", "8", 1);
    load_module();
    for (unsigned i = 0; i < PEERS_MAX; i++) {
        if (on_stand_in())
            setenv("CUDA_VISIBLE_DEVICES", (char[]){(char)('1' + i), '\0'}, 1);
        peer_choose(i);
        peer_start();
    }
    if (on_stand_in())
        unsetenv("CUDA_VISIBLE_DEVICES");
    use_gpu(0);
    for (unsigned i = 0; i < PEERS_MAX; i++) {
        peer_choose(i);
        peer_allocate(8, 0); /* its context takes memory too */
    }
    size_t available, total;
    CU(cuMemGetInfo(&available, &total));
    return available / 10 * 9 / (on_stand_in() ? 1 : PEERS_MAX);
}

Test(pools, of_seven_peers_stay_mapped_with_one_open_each)
{
    const size_t size = start_pool_owners(), slice = 64 * UCS_KIB;
    buffer_t pools[PEERS_MAX];
    CUdeviceptr local = allocate(slice, 0);
    rig_open(&rig);
    for (unsigned i = 0; i < PEERS_MAX; i++) {
        peer_choose(i);
        pools[i] = peer_allocate_pool(size);
    }

    for (unsigned turn = 0; turn < 3 * PEERS_MAX; turn++) {
        buffer_t far = pools[turn % PEERS_MAX];
        far.address += (size - slice) / 2 * (turn / PEERS_MAX); /* its start, middle and end */
        far.size = slice;
        if (turn == PEERS_MAX)
            sleep(2); /* they are kept however long they go unused */
        peer_choose(turn % PEERS_MAX);
        peer_fill(&far, turn + 1);
        cr_assert(peer_holds(&far, turn + 1));
        get(local, &far);
        cr_assert(holds(local, slice, turn + 1), "turn %u", turn);
    }
    cr_assert(spy.opens == PEERS_MAX && spy.closes == 0, "%u opens, %u closes", spy.opens,
              spy.closes);
    rig_close(&rig);
    cr_assert_eq(spy.closes, PEERS_MAX);
}
