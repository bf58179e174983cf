/* cuda_ipc moves the right bytes, and says so at the right time. */

#include "peer.h"
#include "spy.h"

#include <stdlib.h>

TestSuite(direct, .init = set_up, .fini = tear_down, .timeout = 60);

Test(direct, gets_and_puts_every_size)
{
    for (size_t size = 1; size < 32 * UCS_MIB; size = size * 11 + 1) {
        buffer_t far = peer_allocate(size, 1);
        CUdeviceptr local = allocate(size, 0);
        get(local, &far);
        cr_assert(holds(local, size, 1), "get of %zu bytes", size);
        fill(local, size, 2);
        put(local, &far);
        cr_assert(peer_holds(&far, 2), "put of %zu bytes", size);
    }
    cr_assert_not(rig.polled[rig.direct->id]);
}

Test(direct, delivers_what_the_peer_has_just_written)
{
    buffer_t far = peer_allocate(4096, 0);
    CUdeviceptr local = allocate(far.size, 0);
    for (unsigned seed = 1; seed <= 50; seed++) {
        peer_fill(&far, seed);
        get(local, &far);
        cr_assert(holds(local, far.size, seed));
    }
}

Test(direct, moves_a_window_with_one_kernel)
{
    buffer_t far = peer_allocate(256 * 8, 1);
    CUdeviceptr local = allocate(far.size, 0);
    get_slices(local, &far, 256);
    cr_assert(holds(local, far.size, 1));
    cr_assert_eq(spy.kernels, 1);
}

Test(direct, batches_any_alignment_and_touches_nothing_else)
{
    static const size_t lengths[] = {1,  2,  3,  4,  5,   15,  16,   17,
                                     19, 20, 31, 47, 511, 513, 8209, 65555};
    static job_t jobs[16 * 16];
    for (size_t l = 0; l < countof(lengths); l++) {
        size_t stride = ucs_round_up(lengths[l] + 32, 16), size = stride * countof(jobs);
        buffer_t far = peer_allocate(size, 1);
        CUdeviceptr local = allocate(size, 2);

        uint8_t *source = pattern(size, 1), *expected = pattern(size, 2);
        for (size_t i = 0; i < countof(jobs); i++) {
            size_t to = i * stride + i / 16, from = i * stride + i % 16;
            start_copy(&rig, &jobs[i], local + to, &far, from, lengths[l], false);
            memcpy(expected + to, source + from, lengths[l]);
        }
        rig_finish(&rig, jobs, countof(jobs));
        cr_assert_eq(spy.kernels, l + 1);
        uint8_t *found = download(local, size);
        cr_assert_eq(memcmp(found, expected, size), 0, "length %zu", lengths[l]);
        free(source);
        free(expected);
        free(found);
    }
}

Test(direct, takes_more_copies_than_one_kernel_lists)
{
    buffer_t far = peer_allocate(10000 * 24, 1);
    CUdeviceptr local = allocate(far.size, 0);
    get_slices(local, &far, 10000);
    cr_assert(holds(local, far.size, 1));
}

Test(direct, mixes_sizes_while_earlier_batches_run)
{
    buffer_t far = peer_allocate(24 * UCS_MIB, 1);
    CUdeviceptr local = allocate(far.size, 0);
    job_t jobs[64];
    size_t count = 0;
    for (size_t offset = 0, length; offset < far.size; offset += length, count++) {
        length = ucs_min(count % 8 == 7 ? 5 * UCS_MIB : 40001 * (count % 8) + 1, far.size - offset);
        start_copy(&rig, &jobs[count], local + offset, &far, offset, length, false);
        if (count % 3 == 2)
            rig_progress(&rig);
    }
    rig_finish(&rig, jobs, count);
    cr_assert(holds(local, far.size, 1));
}

Test(direct, does_without_the_kernel_and_stream_writes)
{
    spy.refuse_modules = spy.refuse_stream_writes = true;
    CU(cuDevicePrimaryCtxReset(0)); /* the kernel goes with it */
    use_gpu(0);
    buffer_t far = peer_allocate(UCS_MIB, 1);
    CUdeviceptr local = allocate(far.size, 0);
    get_slices(local, &far, 16);
    cr_assert(holds(local, far.size, 1));
    cr_assert_eq(spy.kernels, 0);
}

Test(direct, copies_within_the_process_by_plain_pointers)
{
    peer_link.peer.process = context.process;
    buffer_t far = allocate_with_key(UCS_MIB, 1);
    CUdeviceptr local = allocate(far.size, 0);
    cr_assert_eq(
        direct_ops->copier.who_copies(rig.direct, &peer_link, &far.key, (void *)local, far.size),
        UCT_COPIER_LOCAL);
    get_slices(local, &far, 16);
    cr_assert(holds(local, far.size, 1));
    cr_assert_eq(spy.opens, 0);

    CU(cuMemFree(far.address));
    allocate(far.size, 2);
    job_t job;
    cr_assert_eq(direct_ops->copier.copy(rig.direct, &peer_link, &far.key,
                                         job_prepare(&job, local, far.address, 8, false)),
                 UCS_ERR_INVALID_ADDR);
}

Test(direct, uses_memory_that_it_cannot_export_as_the_local_side)
{
    buffer_t far = peer_allocate(4 * UCS_MIB, 1);
    CUdeviceptr pooled;
    CU(cuMemAllocAsync(&pooled, far.size, NULL));
    CU(cuStreamSynchronize(NULL));
    CUdeviceptr locals[] = {pooled, allocate_virtual(far.size)};
    for (unsigned i = 0; i < countof(locals); i++) {
        uct_key_t key;
        fill(locals[i], far.size, 2 + i);
        cr_assert_eq(pack_key((void *)locals[i], far.size, &key), UCS_ERR_UNSUPPORTED);
        put(locals[i], &far);
        cr_assert(peer_holds(&far, 2 + i));
        peer_fill(&far, 1);
        get_slices(locals[i], &far, 4);
        cr_assert(holds(locals[i], far.size, 1));
    }
}

Test(direct, refuses_ranges_and_keys_that_are_not_right)
{
    buffer_t far = peer_allocate(1000, 1);
    CUdeviceptr local = allocate(2000, 0);
    uct_key_t key, cut = far.key;
    cut.length--;
    const struct {
        const uct_key_t *key;
        CUdeviceptr local, far;
        size_t length;
    } cases[] = {
        {&far.key, local, far.address - 1, 8},       {&far.key, local, far.address + 993, 8},
        {&far.key, local, far.address, SIZE_MAX},    {&far.key, local + 1993, far.address, 8},
        {&far.key, (uintptr_t)&key, far.address, 8}, {&cut, local, far.address, 8},
    };
    for (size_t i = 0; i < countof(cases); i++) {
        job_t job;
        job_prepare(&job, cases[i].local, cases[i].far, cases[i].length, true);
        cr_assert_eq(direct_ops->copier.copy(rig.direct, &peer_link, cases[i].key, &job.copy),
                     UCS_ERR_INVALID_ADDR, "case %zu", i);
    }
    cr_assert_eq(direct_ops->copier.who_copies(rig.direct, &peer_link, &cut, (void *)local, 8),
                 UCT_COPIER_NONE);
    cr_assert_eq(pack_key((void *)local, 2001, &key), UCS_ERR_INVALID_ADDR);
    cr_assert(peer_holds(&far, 1));
}

Test(direct, completes_copies_that_the_driver_fails)
{
    buffer_t far = peer_allocate(8, 1);
    CUdeviceptr local = allocate(far.size, 0);
    atomic_bool *faults[] = {&spy.refuse_copies, &spy.fail_streams};
    for (size_t i = 0; i < countof(faults); i++) {
        job_t job;
        *faults[i] = true;
        start_copy(&rig, &job, local, &far, 0, far.size, false);
        EVENTUALLY((rig_progress(&rig), job.status != UCS_INPROGRESS));
        cr_assert_lt(job.status, UCS_OK);
        *faults[i] = false;
    }
    cr_assert_not(rig.polled[rig.direct->id]);
}

Test(direct, wakes_an_armed_worker)
{
    buffer_t far = peer_allocate(8, 0);
    CUdeviceptr local = allocate(far.size, 0);
    for (unsigned round = 1; round <= 3; round++) {
        job_t job;
        peer_fill(&far, round);
        spy.gate_next_copy = true;
        start_copy(&rig, &job, local, &far, 0, far.size, false);
        cr_assert_not(direct_ops->arm(rig.direct), "the copy has yet to be launched");
        EVENTUALLY((rig_progress(&rig), direct_ops->arm(rig.direct)));
        cr_assert_eq(job.status, UCS_INPROGRESS);
        cr_assert_eq(rig.notified, round - 1);

        gate_open();
        EVENTUALLY(rig.notified == round);
        rig_progress(&rig);
        cr_assert_eq(job.status, UCS_OK);
        cr_assert(holds(local, far.size, round));
    }
}

Test(direct, waits_for_copies_at_close_without_completing_them)
{
    buffer_t far = peer_allocate(UCS_MIB, 1);
    CUdeviceptr local = allocate(far.size, 0);
    job_t flying, queued;
    spy.gate_next_copy = true;
    start_copy(&rig, &flying, local, &far, 0, far.size, false);
    EVENTUALLY((rig_progress(&rig), direct_ops->arm(rig.direct)));
    start_copy(&rig, &queued, local, &far, 0, far.size, false);
    gate_open();
    rig_close(&rig);
    cr_assert(flying.status == UCS_INPROGRESS && queued.status == UCS_INPROGRESS);
    cr_assert(holds(local, far.size, 1));
    cr_assert_eq(spy.closes, 1);
}
