#include "uct/cuda_ipc/staging_pool.h"

#include "ucs/containers/list.h"
#include "uct/cuda_ipc/staging_block.h"
#include "uct/worker.h"

#include <pthread.h>
#include <stdlib.h>

enum {
    UNITS = 32
};
#define UNIT (UCT_CUDA_POOL_BLOCK / UNITS)

typedef struct {
    ucs_list_t node;
    uct_cuda_block_t memory;
    uint64_t taken;          /* a bit for each unit */
    const uct_iface_t *user; /* who has those, or had the last of them */
} block_t;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static ucs_list_t blocks = UCS_LIST_INIT(blocks);

static uint64_t units_for(size_t length)
{
    return UCS_BIT((length + UNIT - 1) / UNIT) - 1;
}

static void free_block(block_t *block)
{
    ucs_list_remove(&block->node);
    uct_cuda_block_destroy(&block->memory);
    free(block);
}

/* Nothing tells when a context is destroyed, and a piece outlives it. Needs `lock`, as do the next
 * three. */
static void free_orphans(void)
{
    ucs_list_for_each (block_t, block, &blocks, node)
        if (!block->taken && uct_cuda_block_is_orphan(&block->memory))
            free_block(block);
}

static CUresult add_block(const uct_iface_t *user, const uct_cuda_allocation_t *beside,
                          block_t **added)
{
    free_orphans();
    block_t *block = *added = calloc(1, sizeof(*block));
    CUresult result = block ? uct_cuda_block_create(&block->memory, user->worker->context, beside,
                                                    UCT_CUDA_POOL_BLOCK)
                            : CUDA_ERROR_OUT_OF_MEMORY;
    if (result)
        free(block);
    else
        ucs_list_append(&blocks, &block->node);
    return result;
}

static bool take_units(block_t *block, const uct_iface_t *user, uint64_t units,
                       uct_buffer_t *buffer)
{
    if (block->taken && block->user != user)
        return false;
    for (unsigned first = 0; units << first < UCS_BIT(UNITS); first++) {
        if (!(block->taken & units << first)) {
            block->taken |= units << first;
            block->user = user;
            buffer->far = block->memory.base + first * UNIT;
            buffer->address = (void *)(uintptr_t)buffer->far;
            buffer->key.length = block->memory.key.length;
            memcpy(buffer->key.bytes, block->memory.key.bytes, sizeof(uct_cuda_key_t));
            return true;
        }
    }
    return false;
}

static CUresult take(const uct_iface_t *user, const uct_cuda_allocation_t *beside, uint64_t units,
                     uct_buffer_t *buffer)
{
    unsigned full = 0;
    ucs_list_for_each (block_t, block, &blocks, node) {
        if (block->memory.anchor.context_id != beside->context_id)
            continue;
        if (take_units(block, user, units, buffer))
            return CUDA_SUCCESS;
        full++;
    }

    block_t *block;
    CUresult result =
        full < UCT_CUDA_POOL_BLOCKS ? add_block(user, beside, &block) : CUDA_ERROR_NOT_READY;
    if (!result)
        take_units(block, user, units, buffer);
    return result && full ? CUDA_ERROR_NOT_READY : result;
}

CUresult uct_cuda_pool_take(const uct_iface_t *user, const uct_cuda_allocation_t *beside,
                            uct_buffer_t *buffer)
{
    buffer->length = ucs_min(buffer->length, UCT_CUDA_POOL_BLOCK);
    pthread_mutex_lock(&lock);
    CUresult result = take(user, beside, units_for(buffer->length), buffer);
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
    ucs_list_for_each (block_t, block, &left, node)
        free_block(block);
}
