/* IPC handles. As on the real driver, opening one maps the whole block around its allocation. */

#include "stand_in.h"

#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

typedef struct {
    locator_t locator;
    CUdeviceptr block_address; /* in the exporter */
    size_t block_size, size;
    uint32_t offset;
    int gpu;
} handle_t;

_Static_assert(sizeof(handle_t) <= sizeof(CUipcMemHandle), "the handle must fit");

/* A peer's block in one of our contexts. */
typedef struct {
    ucs_list_t node;
    handle_t origin;
    CUcontext context;
    CUdeviceptr address;
    char *bytes;
    unsigned regions;
} mapping_t;

/* One allocation in it, which may have been opened several times. */
typedef struct {
    mapping_t *mapping;
    unsigned opens;
} import_t;

static ucs_list_t mappings = UCS_LIST_INIT(mappings);

CUresult cuIpcGetMemHandle(CUipcMemHandle *exported, CUdeviceptr address)
{
    HOLD_LOCK;
    const region_t *region = region_at(address);
    CUresult result = check_current();
    if (result || !region || region->kind != DEVICE)
        return result ?: CUDA_ERROR_INVALID_VALUE;

    const block_t *block = region->owner;
    handle_t handle = {.locator = backing_locate(block->backing),
                       .block_address = block->address,
                       .block_size = block->backing->size,
                       .size = region->size,
                       .offset = region->base - block->address,
                       .gpu = gpu_number(region->device)};
    *exported = (CUipcMemHandle){0};
    memcpy(exported, &handle, sizeof(handle));
    return CUDA_SUCCESS;
}

static CUresult create_mapping(const handle_t *handle, mapping_t **created)
{
    char *bytes = backing_attach(&handle->locator, handle->block_size);
    if (!bytes)
        return CUDA_ERROR_INVALID_VALUE;
    mapping_t *mapping = malloc(sizeof(*mapping));
    CUdeviceptr address = mapping ? addresses_take(handle->block_size) : 0;
    if (!address) {
        free(mapping);
        munmap(bytes, handle->block_size);
        return CUDA_ERROR_OUT_OF_MEMORY;
    }
    *mapping =
        (mapping_t){.origin = *handle, .context = current(), .address = address, .bytes = bytes};
    ucs_list_append(&mappings, &mapping->node);
    *created = mapping;
    return CUDA_SUCCESS;
}

static CUresult map_block(const handle_t *handle, mapping_t **found)
{
    ucs_list_for_each (mapping_t, mapping, &mappings, node) {
        const handle_t *origin = &mapping->origin;
        if (mapping->context->device != current()->device ||
            origin->locator.file != handle->locator.file)
            continue;
        if (mapping->context != current() && origin->gpu == handle->gpu)
            return CUDA_ERROR_INVALID_CONTEXT;
        if (mapping->context != current())
            continue;
        *found = mapping;
        if (origin->locator.offset == handle->locator.offset)
            return CUDA_SUCCESS;
        if (origin->block_address - handle->block_address < handle->block_size ||
            handle->block_address - origin->block_address < origin->block_size)
            return CUDA_ERROR_ALREADY_MAPPED;
    }
    return create_mapping(handle, found);
}

static void release_import(region_t *region)
{
    import_t *import = region->owner;
    mapping_t *mapping = import->mapping;
    free(import);
    if (--mapping->regions)
        return;
    munmap(mapping->bytes, mapping->origin.block_size);
    addresses_return(mapping->address, mapping->origin.block_size);
    ucs_list_remove(&mapping->node);
    free(mapping);
}

static CUresult open_handle(CUdeviceptr *address, const handle_t *handle, import_t **spare)
{
    mapping_t *mapping;
    CUresult result = map_block(handle, &mapping);
    if (result)
        return result;

    *address = mapping->address + handle->offset;
    const region_t *open = region_overlapping(*address, handle->size);
    if (open && (open->base != *address || open->size != handle->size))
        return CUDA_ERROR_ALREADY_MAPPED;
    if (open) {
        ((import_t *)open->owner)->opens++;
        return CUDA_SUCCESS;
    }

    import_t *import = *spare;
    *spare = NULL;
    *import = (import_t){mapping, 1};
    mapping->regions++;
    return region_add((region_t){.kind = IMPORTED,
                                 .base = *address,
                                 .size = handle->size,
                                 .bytes = mapping->bytes + handle->offset,
                                 .context = current(),
                                 .device = current()->device,
                                 .release = release_import,
                                 .owner = import});
}

CUresult cuIpcOpenMemHandle(CUdeviceptr *address, CUipcMemHandle exported, unsigned flags)
{
    HOLD_LOCK;
    handle_t handle;
    memcpy(&handle, &exported, sizeof(handle));
    CUresult result = await_current() ?: capture_check_unsafe();
    if (result || flags != CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS || !handle.size ||
        handle.size > handle.block_size || handle.offset > handle.block_size - handle.size)
        return result ?: CUDA_ERROR_INVALID_VALUE;
    if (handle.locator.process == getpid())
        return CUDA_ERROR_INVALID_CONTEXT;
    if (!gpus_are_peers(handle.gpu, gpu_number(current()->device)))
        return CUDA_ERROR_PEER_ACCESS_UNSUPPORTED;

    import_t *spare = malloc(sizeof(*spare));
    result = spare ? open_handle(address, &handle, &spare) : CUDA_ERROR_OUT_OF_MEMORY;
    free(spare);
    return result;
}

CUresult cuIpcCloseMemHandle(CUdeviceptr address)
{
    HOLD_LOCK;
    CUresult result = await_current();
    const region_t *region = region_at(address);
    if (result || !region || region->kind != IMPORTED || region->context != current())
        return result ?: CUDA_ERROR_INVALID_VALUE;
    import_t *import = region->owner;
    if (import->opens == 1)
        return region_free(address, 1U << IMPORTED);
    import->opens--;
    return CUDA_SUCCESS;
}
