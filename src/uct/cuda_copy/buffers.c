#include "uct/cuda_copy/buffers.h"

#include "ucs/log.h"
#include "uct/cuda/allocation.h"
#include "uct/transport.h"

#include <stdlib.h>

static void *pin_another(uct_cuda_buffers_t *buffers, const void *device_memory)
{
    uct_cuda_allocation_t memory;
    if (buffers->count == countof(buffers->pinned) || buffers->refused ||
        uct_cuda_allocation_of(device_memory, 0, &memory))
        return NULL;

    uct_cuda_pinned_t *pinned = &buffers->pinned[buffers->count];
    CUresult result = uct_cuda_pinned_create(pinned, memory.context, UCT_STAGE_SIZE);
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
        return pin_another(buffers, device_memory) ?: malloc(UCT_STAGE_SIZE);
    unsigned first = __builtin_ctzll(buffers->idle);
    buffers->idle &= buffers->idle - 1;
    return buffers->pinned[first].host;
}

void uct_cuda_buffers_put(uct_cuda_buffers_t *buffers, void *buffer)
{
    for (unsigned i = 0; i < buffers->count; i++) {
        if (buffers->pinned[i].host == buffer) {
            buffers->idle |= UINT64_C(1) << i;
            return;
        }
    }
    free(buffer);
}

void uct_cuda_buffers_destroy(uct_cuda_buffers_t *buffers)
{
    while (buffers->count)
        uct_cuda_pinned_destroy(&buffers->pinned[--buffers->count]);
}
