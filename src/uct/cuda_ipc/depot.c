#include "uct/cuda_ipc/depot.h"

#include "uct/cuda/sweeper.h"

#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>

/* The last of a card's memory is the application's. */
#define HEADROOM (256 * UCS_MIB)

enum {
    UNITS = 32
};
#define UNIT (UCT_CUDA_DEPOT_BLOCK / UNITS)

typedef struct {
    ucs_list_t node;
    CUdeviceptr address;
    unsigned long long id;
    CUcontext context;
    unsigned long long context_id;
    uint64_t taken; /* a bit for each unit */
    unsigned idle_sweeps;
} block_t;

/* Held while blocks are freed, which may be slow. It is taken before `lock`. */
static pthread_mutex_t freeing_lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static ucs_list_t blocks = UCS_LIST_INIT(blocks);
static atomic_uint block_count;

static uint64_t units_for(size_t length)
{
    return UCS_BIT((length + UNIT - 1) / UNIT) - 1;
}

/* Freeing waits for the context's kernels. Unless `insist`, a busy context keeps the block. */
static bool free_block(block_t *block, bool insist)
{
    uct_cuda_visit_t visit;
    if (uct_cuda_allocation_id(block->address) == block->id &&
        !uct_cuda_enter(block->context, &visit)) {
        bool go_ahead = insist || uct_cuda_context_idle();
        if (go_ahead)
            cuMemFree(block->address);
        uct_cuda_leave(&visit);
        if (!go_ahead)
            return false;
    }
    pthread_mutex_lock(&lock);
    ucs_list_remove(&block->node);
    block_count--;
    pthread_mutex_unlock(&lock);
    free(block);
    return true;
}

/* Takes the whole of a block that has been idle for long enough, so that nobody else does. */
static block_t *take_expired(void)
{
    block_t *expired = NULL;
    pthread_mutex_lock(&lock);
    ucs_list_for_each (block_t, block, &blocks, node)
        if (!block->taken && block->idle_sweeps >= UCT_CUDA_IDLE_SWEEPS)
            expired = block;
    if (expired)
        expired->taken = units_for(UCT_CUDA_DEPOT_BLOCK);
    pthread_mutex_unlock(&lock);
    return expired;
}

static void sweep(void)
{
    pthread_mutex_lock(&lock);
    ucs_list_for_each (block_t, block, &blocks, node)
        block->idle_sweeps++;
    pthread_mutex_unlock(&lock);

    if (pthread_mutex_trylock(&freeing_lock))
        return;
    for (block_t *block; (block = take_expired());)
        if (!free_block(block, false))
            uct_cuda_depot_put(block->address, UCT_CUDA_DEPOT_BLOCK);
    pthread_mutex_unlock(&freeing_lock);
}

static bool has_blocks(void)
{
    return block_count;
}

static uct_cuda_sweeper_t sweeper = {.needed = has_blocks, .sweep = sweep};

static CUresult allocate(CUcontext context, CUdeviceptr *address)
{
    uct_cuda_visit_t visit;
    CUresult result = uct_cuda_enter(context, &visit);
    if (result)
        return result;
    size_t available, total;
    result = cuMemGetInfo(&available, &total);
    if (!result)
        result = available < HEADROOM + UCT_CUDA_DEPOT_BLOCK
                     ? CUDA_ERROR_OUT_OF_MEMORY
                     : cuMemAlloc(address, UCT_CUDA_DEPOT_BLOCK);
    uct_cuda_leave(&visit);
    return result;
}

/* Needs `lock`, as does the next. */
static CUresult add_block(const uct_cuda_allocation_t *beside, block_t **added)
{
    block_t *block = *added = calloc(1, sizeof(*block));
    CUresult result = block ? allocate(beside->context, &block->address) : CUDA_ERROR_OUT_OF_MEMORY;
    if (result) {
        free(block);
        return result;
    }
    block->id = uct_cuda_allocation_id(block->address);
    block->context = beside->context;
    block->context_id = beside->context_id;
    ucs_list_append(&blocks, &block->node);
    block_count++;
    return CUDA_SUCCESS;
}

static bool take_units(block_t *block, uint64_t units, CUdeviceptr *address)
{
    for (unsigned first = 0; units << first < UCS_BIT(UNITS); first++) {
        if (!(block->taken & units << first)) {
            block->taken |= units << first;
            *address = block->address + first * UNIT;
            return true;
        }
    }
    return false;
}

CUresult uct_cuda_depot_take(const uct_cuda_allocation_t *beside, CUdeviceptr *address,
                             size_t *length)
{
    *length = ucs_min(*length, UCT_CUDA_DEPOT_BLOCK);
    uint64_t units = units_for(*length);
    unsigned full = 0;
    pthread_mutex_lock(&lock);
    ucs_list_for_each (block_t, block, &blocks, node) {
        if (block->context_id != beside->context_id)
            continue;
        if (take_units(block, units, address)) {
            pthread_mutex_unlock(&lock);
            return CUDA_SUCCESS;
        }
        full++;
    }

    block_t *block;
    CUresult result =
        full < UCT_CUDA_DEPOT_BLOCKS ? add_block(beside, &block) : CUDA_ERROR_NOT_READY;
    if (!result)
        take_units(block, units, address);
    pthread_mutex_unlock(&lock);
    if (!result)
        uct_cuda_sweeper_update(&sweeper);
    return result && full ? CUDA_ERROR_NOT_READY : result;
}

void uct_cuda_depot_put(CUdeviceptr address, size_t length)
{
    pthread_mutex_lock(&lock);
    ucs_list_for_each (block_t, block, &blocks, node) {
        size_t offset = address - block->address;
        /* A block that went with its context may have had the same addresses. */
        if (offset < UCT_CUDA_DEPOT_BLOCK && block->taken & UCS_BIT(offset / UNIT)) {
            block->taken &= ~(units_for(length) << offset / UNIT);
            block->idle_sweeps = 0;
            break;
        }
    }
    pthread_mutex_unlock(&lock);
}

void uct_cuda_depot_empty(void)
{
    pthread_mutex_lock(&freeing_lock);
    while (!ucs_list_empty(&blocks))
        free_block(ucs_list_first(&blocks, block_t, node), true);
    pthread_mutex_unlock(&freeing_lock);
    uct_cuda_sweeper_update(&sweeper);
}
