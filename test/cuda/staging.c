/* cuda_copy, between the host and each kind of GPU memory. */

#include "peer.h"
#include "spy.h"

#include "uct/cuda_copy/buffers.h"

#include <stdlib.h>

TestSuite(staging, .init = set_up, .fini = tear_down, .timeout = 60);

static ucs_status_t stage_now(CUdeviceptr device, void *host, size_t length, bool outbound)
{
    uct_segment_t segment = {(void *)device, (uintptr_t)host, length};
    uct_copy_t copy = uct_copy_of(&segment, outbound, NULL);
    return staging_ops->memory.stage(rig.staging, &copy);
}

Test(staging, copies_at_once_for_every_allocator)
{
    const size_t size = 4 * UCS_MIB;
    CUdeviceptr kinds[] = {allocate(size, 0), allocate_virtual(size), 0, 0};
    CU(cuMemAllocManaged(&kinds[2], size, CU_MEM_ATTACH_GLOBAL));
    CU(cuMemAllocAsync(&kinds[3], size, NULL));
    CU(cuStreamSynchronize(NULL));

    for (size_t kind = 0; kind < countof(kinds); kind++) {
        for (size_t length = 1; length < size; length = length * 19 + 2) {
            CUdeviceptr device = kinds[kind] + 1;
            uint8_t *host = pattern(length, 0), *expected = pattern(length, 1);
            fill(device, length, 1);
            cr_assert_eq(stage_now(device, host, length, true), UCS_OK);
            cr_assert_eq(memcmp(host, expected, length), 0, "kind %zu, %zu bytes", kind, length);
            fill(device, length, 2);
            cr_assert_eq(stage_now(device, host, length, false), UCS_OK);
            cr_assert(holds(device, length, 1), "kind %zu, %zu bytes", kind, length);
            free(host);
            free(expected);
        }
    }
    cr_assert_not(rig.polled[rig.staging->id]);
}

/* Null while all are in use. */
static void *pinned_buffer(CUdeviceptr device)
{
    uct_buffer_t buffer = {.length = UCT_STAGE_SIZE};
    ucs_status_t status = staging_ops->memory.get_buffer(rig.staging, (void *)device, &buffer);
    cr_assert(status == UCS_OK || status == UCS_ERR_BUSY);
    return status == UCS_OK ? buffer.address : NULL;
}

Test(staging, pipelines_in_order_through_a_bounded_number_of_pinned_buffers)
{
    enum {
        COUNT = UCT_CUDA_PINNED_BUFFERS + 3
    };
    const size_t size = COUNT * UCT_STAGE_SIZE;
    CUdeviceptr ends[] = {allocate(size, 0), allocate(size, 1)};
    void *buffers[COUNT];
    job_t jobs[COUNT];
    for (int outbound = 1; outbound >= 0; outbound--) {
        for (size_t i = 0; i < COUNT; i++) {
            CUdeviceptr device = ends[outbound] + i * UCT_STAGE_SIZE;
            if (outbound) {
                buffers[i] = pinned_buffer(device);
                cr_assert_eq(!buffers[i], i >= UCT_CUDA_PINNED_BUFFERS);
                buffers[i] = buffers[i] ?: malloc(UCT_STAGE_SIZE);
            }
            job_prepare(&jobs[i], device, (uintptr_t)buffers[i], UCT_STAGE_SIZE, outbound);
            cr_assert_eq(staging_ops->memory.stage(rig.staging, &jobs[i].copy), UCS_INPROGRESS);
        }
        cr_assert_eq(jobs[0].status, UCS_INPROGRESS, "only progress completes a copy");
        rig_finish(&rig, &jobs[COUNT - 1], 1);
        for (size_t i = 0; i < COUNT; i++)
            cr_assert_eq(jobs[i].status, UCS_OK);
    }
    cr_assert(holds(ends[0], size, 1));
    cr_assert_not(rig.polled[rig.staging->id]);

    for (size_t i = 0; i < COUNT; i++) {
        if (i < UCT_CUDA_PINNED_BUFFERS)
            staging_ops->memory.put_buffer(rig.staging, buffers[i], UCT_STAGE_SIZE);
        else
            free(buffers[i]);
    }
    for (size_t i = 0; i < UCT_CUDA_PINNED_BUFFERS; i++)
        cr_assert_eq(pinned_buffer(ends[0]), buffers[i]);
    cr_assert_eq(spy.pins, UCT_CUDA_PINNED_BUFFERS + 1, "the buffers, and one stream");
}

Test(staging, refuses_a_range_beyond_the_allocation)
{
    char host[16];
    CUdeviceptr device = allocate(8, 0);
    cr_assert_eq(stage_now(device, host, sizeof(host), true), UCS_ERR_INVALID_ADDR);
}

Test(staging, does_not_wait_for_ever_on_a_failed_stream)
{
    char host[8];
    CUdeviceptr device = allocate(sizeof(host), 0);
    spy.fail_streams = true;
    cr_assert_eq(stage_now(device, host, sizeof(host), true), UCS_ERR_IO_ERROR);
}

Test(staging, allocates_for_a_thread_without_a_context)
{
    CU(cuCtxSetCurrent(NULL));
    for (unsigned managed = 0; managed <= 1; managed++) {
        void *address;
        unsigned answer;
        ucs_memory_type_t type = managed ? UCS_MEMORY_TYPE_CUDA_MANAGED : UCS_MEMORY_TYPE_CUDA;
        cr_assert_eq(staging_ops->memory.allocate(type, 1000, &address), UCS_OK);
        CU(cuPointerGetAttribute(&answer, CU_POINTER_ATTRIBUTE_IS_MANAGED, (uintptr_t)address));
        cr_assert_eq(answer, managed);
        staging_ops->memory.release(address);
        cr_assert_neq(
            cuPointerGetAttribute(&answer, CU_POINTER_ATTRIBUTE_MEMORY_TYPE, (uintptr_t)address),
            CUDA_SUCCESS);
        cr_assert_null(current_context());
    }
}
