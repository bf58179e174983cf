#include "uct/cuda_ipc/staging_pool.h"

#include "ucs/containers/list.h"

#include <pthread.h>
#include <stdlib.h>

/* The last of a GPU's memory is the application's. */
#define HEADROOM (256 * UCS_MIB)

enum {
    UNITS = 32
};
#define UNIT (UCT_CUDA_POOL_BLOCK / UNITS)

typedef struct {
    ucs_list_t node;
    uct_cuda_allocation_t memory;
    uint64_t taken;          /* a bit for each unit */
    const uct_iface_t *user; /* who has those, or had the last of them */
} block_t;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static ucs_list_t blocks = UCS_LIST_INIT(blocks);

static uint64_t units_for(size_t length)
{
    return UCS_BIT((length + UNIT - 1) / UNIT) - 1;
}

static CUresult allocate(CUcontext context, CUdeviceptr *address)
{
    uct_cuda_visit_t visit;
    CUresult result = uct_cuda_enter(context, &visit);
    if (result)
        return result;
    size_t available, total;
    result = cuMemGetInfo(&available, &total);
    if (!result)
        result = available < HEADROOM + UCT_CUDA_POOL_BLOCK
                     ? CUDA_ERROR_OUT_OF_MEMORY
                     : cuMemAlloc(address, UCT_CUDA_POOL_BLOCK);
    uct_cuda_leave(&visit);
    return result;
}

/* Needs `lock`, as do the next two. */
static CUresult add_block(const uct_cuda_allocation_t *beside, block_t **added)
{
    block_t *block = *added = calloc(1, sizeof(*block));
    CUdeviceptr base;
    CUresult result = block ? allocate(beside->context, &base) : CUDA_ERROR_OUT_OF_MEMORY;
    if (result) {
        free(block);
        return result;
    }
    block->memory =
        (uct_cuda_allocation_t){uct_cuda_allocation_id(base), base, .context = beside->context,
                                .context_id = beside->context_id};
    ucs_list_append(&blocks, &block->node);
    return CUDA_SUCCESS;
}

static bool take_units(block_t *block, const uct_iface_t *user, uint64_t units,
                       CUdeviceptr *address)
{
    if (block->taken && block->user != user)
        return false;
    for (unsigned first = 0; units << first < UCS_BIT(UNITS); first++) {
        if (!(block->taken & units << first)) {
            block->taken |= units << first;
            block->user = user;
            *address = block->memory.base + first * UNIT;
            return true;
        }
    }
    return false;
}

static CUresult take(const uct_iface_t *user, const uct_cuda_allocation_t *beside, uint64_t units,
                     CUdeviceptr *address)
{
    unsigned full = 0;
    ucs_list_for_each (block_t, block, &blocks, node) {
        if (block->memory.context_id != beside->context_id)
            continue;
        if (take_units(block, user, units, address))
            return CUDA_SUCCESS;
        full++;
    }

    block_t *block;
    CUresult result =
        full < UCT_CUDA_POOL_BLOCKS ? add_block(beside, &block) : CUDA_ERROR_NOT_READY;
    if (!result)
        take_units(block, user, units, address);
    return result && full ? CUDA_ERROR_NOT_READY : result;
}

CUresult uct_cuda_pool_take(const uct_iface_t *user, const uct_cuda_allocation_t *beside,
                            CUdeviceptr *address, size_t *length)
{
    *length = ucs_min(*length, UCT_CUDA_POOL_BLOCK);
    pthread_mutex_lock(&lock);
    CUresult result = take(user, beside, units_for(*length), address);
    pthread_mutex_unlock(&lock);
    return result;
}

void uct_cuda_pool_put(uct_iface_t *user, void *address, size_t length)
{
    pthread_mutex_lock(&lock);
    ucs_list_for_each (block_t, block, &blocks, node) {
        size_t offset = (uintptr_t)address - block->memory.base;
        /* A block that went with its context may have had the same addresses. */
        if (block->user == user && offset < UCT_CUDA_POOL_BLOCK &&
            block->taken & UCS_BIT(offset / UNIT)) {
            block->taken &= ~(units_for(length) << offset / UNIT);
            break;
        }
    }
    pthread_mutex_unlock(&lock);
}

void uct_cuda_pool_leave(const uct_iface_t *user)
{
    ucs_list_t left = UCS_LIST_INIT(left);
    pthread_mutex_lock(&lock);
    ucs_list_for_each (block_t, block, &blocks, node) {
        if (block->user == user) {
            ucs_list_remove(&block->node);
            ucs_list_append(&left, &block->node);
        }
    }
    pthread_mutex_unlock(&lock);
    ucs_list_for_each (block_t, block, &left, node) {
        uct_cuda_allocation_free(&block->memory);
        free(block);
    }
}
