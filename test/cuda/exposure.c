/* What a network card is given of GPU memory. */

#include "peer.h"

#include "../cuda_stand_in/rdma.h"

#include <linux/magic.h>
#include <sys/vfs.h>
#include <unistd.h>

static void set_up_dma_bufs(void)
{
    set_up();
    int supported = on_stand_in();
    if (!supported)
        CU(cuDeviceGetAttribute(&supported, CU_DEVICE_ATTRIBUTE_DMA_BUF_SUPPORTED, 0));
    if (!supported)
        cr_skip_test("this GPU or its kernel module exports no dma-bufs");
}

TestSuite(exposure, .init = set_up_dma_bufs, .fini = tear_down, .timeout = 60);

/* Only the stand-in's tell where they begin. */
static size_t dma_buf_size(int fd, CUdeviceptr start)
{
    if (on_stand_in()) {
        stand_in_dma_buf_t buffer;
        cr_assert_eq(pread(fd, &buffer, sizeof(buffer), 0), sizeof(buffer));
        cr_assert_eq(buffer.address, start);
        return buffer.length;
    }
    struct statfs system;
    cr_assert(!fstatfs(fd, &system) && system.f_type == DMA_BUF_MAGIC);
    return lseek(fd, 0, SEEK_END);
}

/* A card takes a dma-buf only if the offset and the address agree within a page. */
static void check_export(CUdeviceptr address, size_t length)
{
    size_t page = sysconf(_SC_PAGESIZE);
    uint64_t offset = UINT64_MAX;
    int fd = staging_ops->memory.exposure->export_range((void *)address, length, &offset);
    cr_assert_geq(fd, 0, "%zu bytes at %#llx", length, address);
    cr_assert_eq(offset, address % page);
    cr_assert_eq(dma_buf_size(fd, address - offset), ucs_round_up(offset + length, page));
    close(fd);
}

Test(exposure, exports_aligned_ranges)
{
    size_t page = sysconf(_SC_PAGESIZE), size = 4 * UCS_MIB;
    CUdeviceptr whole = allocate(size, 1);
    check_export(whole, size);
    check_export(whole, page);
    check_export(whole + size - page, page);
}

Test(exposure, exports_the_pages_around_unaligned_ranges)
{
    size_t page = sysconf(_SC_PAGESIZE), size = 4 * UCS_MIB + 5;
    CUdeviceptr whole = allocate(size, 1);
    check_export(whole, size);
    check_export(whole + 1, 1);
    check_export(whole + page - 1, 2);
    check_export(whole + 3 * page + 7, UCS_MIB);
    check_export(whole + size - 1, 1);

    /* Small allocations share a page. */
    for (int i = 0; i < 2; i++)
        check_export(allocate(256, 1), 256);
}

Test(exposure, exports_a_range_across_two_pieces)
{
    check_export(allocate_virtual(4 * UCS_MIB) + UCS_MIB + 3, 2 * UCS_MIB);
}

Test(exposure, exports_no_memory_that_was_freed)
{
    uint64_t offset;
    CUdeviceptr freed = allocate(4 * UCS_MIB, 1);
    CU(cuMemFree(freed));
    cr_assert_eq(staging_ops->memory.exposure->export_range((void *)freed, 1, &offset), -1);
}
