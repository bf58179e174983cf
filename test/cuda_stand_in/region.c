/* The table of every address that the driver knows, and the questions that it answers. */

#include "stand_in.h"

#include <search.h>
#include <stdlib.h>

static void *tree;
static ucs_list_t regions = UCS_LIST_INIT(regions);

/* Regions that overlap are equal. */
static int compare(const void *left, const void *right)
{
    const region_t *one = left, *other = right;
    return one->base + one->size <= other->base ? -1 : one->base >= other->base + other->size;
}

CUresult region_add(region_t region)
{
    static unsigned long long last_id;
    region.id = ++last_id;
    if (!region.range_size) {
        region.range_base = region.base;
        region.range_size = region.size;
    }

    region_t *added = malloc(sizeof(*added));
    if (added)
        *added = region;
    if (!added || !tsearch(added, &tree, compare)) {
        if (region.release)
            region.release(&region);
        free(added);
        return CUDA_ERROR_OUT_OF_MEMORY;
    }
    ucs_list_append(&regions, &added->node);
    return CUDA_SUCCESS;
}

region_t *region_overlapping(CUdeviceptr address, size_t size)
{
    region_t **found = tfind(&(region_t){.base = address, .size = size}, &tree, compare);
    return found ? *found : NULL;
}

region_t *region_at(CUdeviceptr address)
{
    return region_overlapping(address, 1);
}

void region_remove(region_t *region)
{
    tdelete(region, &tree, compare);
    ucs_list_remove(&region->node);
    if (region->release)
        region->release(region);
    free(region);
}

void region_remove_all(CUcontext context)
{
    ucs_list_for_each (region_t, region, &regions, node)
        if (region->context == context)
            region_remove(region);
}

CUresult region_free(CUdeviceptr base, unsigned kinds)
{
    CUresult result = await_current() ?: capture_check_unsafe() ?: context_stall(current());
    if (result)
        return result;
    region_t *region = region_at(base);
    if (!region || region->base != base || !(kinds & 1U << region->kind))
        return CUDA_ERROR_INVALID_VALUE;
    region_remove(region);
    return CUDA_SUCCESS;
}

/* An unknown address has a region of zeros. */
static CUresult describe(const region_t *region, CUdeviceptr address, CUpointer_attribute attribute,
                         void *value)
{
    bool on_host = region->kind == PINNED || region->kind == REGISTERED;
    unsigned type = on_host ? CU_MEMORYTYPE_HOST : CU_MEMORYTYPE_DEVICE;
    switch (attribute) {
    case CU_POINTER_ATTRIBUTE_CONTEXT:
        *(CUcontext *)value = region->context;
        break;
    case CU_POINTER_ATTRIBUTE_MEMORY_TYPE:
        *(unsigned *)value = region->id ? type : 0;
        break;
    case CU_POINTER_ATTRIBUTE_DEVICE_POINTER:
        *(CUdeviceptr *)value = region->id ? address : 0;
        break;
    case CU_POINTER_ATTRIBUTE_SYNC_MEMOPS:
        *(unsigned *)value = region->sync_memops;
        break;
    case CU_POINTER_ATTRIBUTE_BUFFER_ID:
        *(unsigned long long *)value = region->id;
        break;
    case CU_POINTER_ATTRIBUTE_IS_MANAGED:
        *(unsigned *)value = region->kind == MANAGED;
        break;
    case CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL:
        *(int *)value = region->id ? region->device : CU_DEVICE_INVALID;
        break;
    case CU_POINTER_ATTRIBUTE_IS_LEGACY_CUDA_IPC_CAPABLE:
        *(unsigned *)value = region->id && region->kind == DEVICE;
        break;
    case CU_POINTER_ATTRIBUTE_RANGE_START_ADDR:
        *(CUdeviceptr *)value = region->range_base;
        break;
    case CU_POINTER_ATTRIBUTE_RANGE_SIZE:
        *(size_t *)value = region->range_size;
        break;
    case CU_POINTER_ATTRIBUTE_MAPPING_BASE_ADDR:
        *(CUdeviceptr *)value = region->base;
        break;
    case CU_POINTER_ATTRIBUTE_MAPPING_SIZE:
        *(size_t *)value = region->size;
        break;
    case CU_POINTER_ATTRIBUTE_ALLOWED_HANDLE_TYPES:
        *(unsigned long long *)value =
            region->kind == VIRTUAL ? ((const backing_t *)region->owner)->handle_types : 0;
        break;
    case CU_POINTER_ATTRIBUTE_MEMPOOL_HANDLE:
        *(const void **)value = region->kind == POOLED ? region : NULL;
        break;
    default:
        return CUDA_ERROR_NOT_SUPPORTED;
    }
    return CUDA_SUCCESS;
}

CUresult cuPointerGetAttributes(unsigned count, CUpointer_attribute *attributes, void **values,
                                CUdeviceptr address)
{
    static const region_t unknown;
    CUresult result = check_driver() ?: current() ? current()->fault : CUDA_SUCCESS;
    if (result)
        return result;
    HOLD_LOCK;
    const region_t *region = region_at(address) ?: &unknown;
    for (unsigned i = 0; i < count && !result; i++)
        result = describe(region, address, attributes[i], values[i]);
    return result;
}

CUresult cuPointerGetAttribute(void *value, CUpointer_attribute attribute, CUdeviceptr address)
{
    HOLD_LOCK;
    const region_t *region = region_at(address);
    return check_driver()
               ?: (region ? describe(region, address, attribute, value) : CUDA_ERROR_INVALID_VALUE);
}

CUresult cuPointerSetAttribute(const void *value, CUpointer_attribute attribute,
                               CUdeviceptr address)
{
    HOLD_LOCK;
    region_t *region = region_at(address);
    CUresult result = check_driver() ?: capture_check_unsafe();
    if (result || !region || attribute != CU_POINTER_ATTRIBUTE_SYNC_MEMOPS)
        return result ?: CUDA_ERROR_INVALID_VALUE;
    if (region->kind == VIRTUAL)
        return CUDA_ERROR_NOT_SUPPORTED;
    region->sync_memops = *(const unsigned *)value;
    return region->lagging ? queue_await(region->lagging, region->lagging_work) : CUDA_SUCCESS;
}

CUresult cuMemGetAddressRange(CUdeviceptr *base, size_t *size, CUdeviceptr address)
{
    HOLD_LOCK;
    const region_t *region = region_at(address);
    CUresult result = check_current();
    if (result || !region)
        return result ?: CUDA_ERROR_NOT_FOUND;
    if (base)
        *base = region->base;
    if (size)
        *size = region->size;
    return CUDA_SUCCESS;
}
