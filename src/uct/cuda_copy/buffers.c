#include "uct/cuda_copy/buffers.h"

#include "ucs/log/log.h"
#include "ucs/sys/fd.h"
#include "uct/cuda/allocation.h"

#include <sys/mman.h>

static bool map_segment(uct_cuda_buffers_t *buffers)
{
    int fd = ucs_shmem_create("weft-staging", UCT_STAGE_SEGMENT_SIZE);
    buffers->handle = ucs_shmem_handle(fd);
    if (fd >= 0 && !(buffers->segment = ucs_shmem_map(fd, UCT_STAGE_SEGMENT_SIZE, NULL, true)))
        ucs_fd_close(&fd);
    return buffers->segment;
}

static void *pin_another(uct_cuda_buffers_t *buffers, const void *device_memory)
{
    uct_cuda_allocation_t memory;
    if (buffers->count == countof(buffers->pinned) || buffers->refused ||
        uct_cuda_allocation_of(device_memory, 0, &memory))
        return NULL;

    uct_cuda_pinned_t *pinned = &buffers->pinned[buffers->count];
    CUresult result = CUDA_ERROR_OPERATING_SYSTEM;
    if ((buffers->segment || map_segment(buffers)) &&
        ucs_shmem_commit(buffers->segment + buffers->count * UCT_STAGE_SIZE, UCT_STAGE_SIZE))
        result = uct_cuda_pinned_adopt(pinned, memory.context,
                                       buffers->segment + buffers->count * UCT_STAGE_SIZE,
                                       UCT_STAGE_SIZE);
    if (result) {
        buffers->refused = true;
        ucs_diag("cuda_copy cannot pin more than %u staging buffers (%s), and will be slower",
                 buffers->count, uct_cuda_error_name(result));
        return NULL;
    }
    buffers->count++;
    return pinned->host;
}

void *uct_cuda_buffers_take(uct_cuda_buffers_t *buffers, const void *device_memory)
{
    if (!buffers->idle)
        return pin_another(buffers, device_memory);
    unsigned first = __builtin_ctzll(buffers->idle);
    buffers->idle &= buffers->idle - 1;
    return buffers->pinned[first].host;
}

void uct_cuda_buffers_put(uct_cuda_buffers_t *buffers, void *buffer)
{
    buffers->idle |= UINT64_C(1) << ((char *)buffer - buffers->segment) / UCT_STAGE_SIZE;
}

void uct_cuda_buffers_destroy(uct_cuda_buffers_t *buffers)
{
    if (!buffers->segment)
        return;
    size_t adopted = buffers->count * UCT_STAGE_SIZE;
    if (adopted < UCT_STAGE_SEGMENT_SIZE)
        munmap(buffers->segment + adopted, UCT_STAGE_SEGMENT_SIZE - adopted);
    int fd = buffers->handle.fd;
    ucs_fd_close(&fd);
    while (buffers->count)
        uct_cuda_pinned_destroy(&buffers->pinned[--buffers->count]);
}
