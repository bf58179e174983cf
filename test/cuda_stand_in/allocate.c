/* Device, pooled, managed and pinned memory. */

#include "stand_in.h"

#include <stdlib.h>
#include <sys/mman.h>

#define UNIT         ((size_t)512)
#define BLOCK_UNITS  (BLOCK_SIZE / UNIT)
#define SHARED_UP_TO (BLOCK_SIZE / 2)

static ucs_list_t shared_blocks = UCS_LIST_INIT(shared_blocks);

static size_t units_in(size_t size)
{
    return ucs_round_up(size, UNIT) / UNIT;
}

static block_t *create_block(size_t size, CUcontext context)
{
    block_t *block = calloc(1, sizeof(*block) + BLOCK_UNITS);
    if (!block)
        return NULL;
    ucs_list_init(&block->node);
    block->context = context;
    block->backing = backing_create(current()->device, size);
    block->address = block->backing ? addresses_take(size) : 0;
    if (block->address)
        return block;
    if (block->backing)
        backing_release(block->backing);
    free(block);
    return NULL;
}

static void release_from_block(region_t *region)
{
    block_t *block = region->owner;
    if (region->size <= SHARED_UP_TO)
        memset(block->taken + (region->base - block->address) / UNIT, false,
               units_in(region->size));
    if (--block->allocations)
        return;
    ucs_list_remove(&block->node);
    addresses_return(block->address, block->backing->size);
    backing_release(block->backing);
    free(block);
}

static block_t *share_block(size_t size, CUcontext context, size_t *offset)
{
    ucs_list_for_each (block_t, block, &shared_blocks, node) {
        if (block->context != context || block->backing->device != current()->device)
            continue;
        long unit = take_run(block->taken, BLOCK_UNITS, units_in(size));
        if (unit >= 0) {
            *offset = unit * UNIT;
            return block;
        }
    }
    block_t *block = create_block(BLOCK_SIZE, context);
    if (block) {
        take_run(block->taken, BLOCK_UNITS, units_in(size));
        ucs_list_append(&shared_blocks, &block->node);
    }
    return block;
}

static CUresult check_size(size_t size)
{
    if (size > GPU_MEMORY)
        return check_current() ?: CUDA_ERROR_OUT_OF_MEMORY;
    return check_current() ?: capture_check_unsafe() ?: (size ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE);
}

static CUresult allocate_on_device(CUdeviceptr *address, size_t size, kind_t kind)
{
    HOLD_LOCK;
    CUresult result = check_size(size);
    if (result)
        return result;
    CUcontext context = kind == POOLED ? NULL : current();
    size_t offset = 0;
    block_t *block = size <= SHARED_UP_TO ? share_block(size, context, &offset)
                                          : create_block(ucs_round_up(size, BLOCK_SIZE), context);
    if (!block)
        return CUDA_ERROR_OUT_OF_MEMORY;
    block->allocations++;
    *address = block->address + offset;
    return region_add((region_t){.kind = kind,
                                 .base = *address,
                                 .size = size,
                                 .bytes = block->backing->bytes + offset,
                                 .context = context,
                                 .device = current()->device,
                                 .release = release_from_block,
                                 .owner = block});
}

CUresult cuMemAlloc(CUdeviceptr *address, size_t size)
{
    return allocate_on_device(address, size, DEVICE);
}

CUresult cuMemAllocAsync(CUdeviceptr *address, size_t size, CUstream stream)
{
    return allocate_on_device(address, size, POOLED);
}

CUresult cuMemFree(CUdeviceptr address)
{
    HOLD_LOCK;
    return address ? region_free(address, 1U << DEVICE | 1U << POOLED | 1U << MANAGED)
                   : check_current();
}

CUresult cuMemFreeAsync(CUdeviceptr address, CUstream stream)
{
    return cuMemFree(address);
}

CUresult cuMemGetInfo(size_t *available, size_t *total)
{
    HOLD_LOCK;
    CUresult result = check_current();
    if (!result) {
        *total = GPU_MEMORY;
        *available = GPU_MEMORY - backing_used(current()->device);
    }
    return result;
}

static void unmap_from_host(region_t *region)
{
    munmap(region->bytes, region->size);
}

static CUresult add_host_region(void *host, size_t size, kind_t kind)
{
    return region_add((region_t){.kind = kind,
                                 .base = (uintptr_t)host,
                                 .size = size,
                                 .bytes = host,
                                 .context = current(),
                                 .device = current()->device,
                                 .release = kind == REGISTERED ? NULL : unmap_from_host,
                                 .sync_memops = true});
}

static CUresult allocate_on_host(void **host, size_t size, kind_t kind)
{
    HOLD_LOCK;
    CUresult result = check_size(size);
    if (result)
        return result;
    *host = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    return *host == MAP_FAILED ? CUDA_ERROR_OUT_OF_MEMORY : add_host_region(*host, size, kind);
}

CUresult cuMemAllocManaged(CUdeviceptr *address, size_t size, unsigned flags)
{
    void *host = NULL;
    CUresult result = allocate_on_host(&host, size, MANAGED);
    *address = (uintptr_t)host;
    return result;
}

CUresult cuMemHostAlloc(void **host, size_t size, unsigned flags)
{
    return allocate_on_host(host, size, PINNED);
}

CUresult cuMemAllocHost(void **host, size_t size)
{
    return allocate_on_host(host, size, PINNED);
}

CUresult cuMemFreeHost(void *host)
{
    HOLD_LOCK;
    return region_free((uintptr_t)host, 1U << PINNED);
}

CUresult cuMemHostRegister(void *host, size_t size, unsigned flags)
{
    HOLD_LOCK;
    CUresult result = check_size(size);
    if (!result && region_overlapping((uintptr_t)host, size))
        result = CUDA_ERROR_HOST_MEMORY_ALREADY_REGISTERED;
    return result ?: add_host_region(host, size, REGISTERED);
}

CUresult cuMemHostUnregister(void *host)
{
    HOLD_LOCK;
    return region_free((uintptr_t)host, 1U << REGISTERED);
}

CUresult cuMemHostGetDevicePointer(CUdeviceptr *address, void *host, unsigned flags)
{
    HOLD_LOCK;
    *address = (uintptr_t)host;
    const region_t *region = region_at(*address);
    bool pinned = region && (region->kind == PINNED || region->kind == REGISTERED);
    return check_current() ?: (pinned ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE);
}
