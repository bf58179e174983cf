/* Virtual memory management: reserved addresses, with pieces from cuMemCreate mapped into them. */

#include "stand_in.h"

#include <stdlib.h>

typedef struct {
    ucs_list_t node;
    CUdeviceptr base;
    size_t size;
} reservation_t;

static ucs_list_t reservations = UCS_LIST_INIT(reservations);

static CUresult check_blocks(size_t size)
{
    return check_driver()
               ?: (size && size % BLOCK_SIZE == 0 ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE);
}

static reservation_t *reservation_holding(CUdeviceptr address, size_t size)
{
    ucs_list_for_each (reservation_t, reservation, &reservations, node)
        if (size <= reservation->size && address - reservation->base <= reservation->size - size)
            return reservation;
    return NULL;
}

CUresult cuMemGetAllocationGranularity(size_t *granularity, const CUmemAllocationProp *properties,
                                       CUmemAllocationGranularity_flags option)
{
    *granularity = BLOCK_SIZE;
    return check_device(properties->location.id);
}

CUresult cuMemAddressReserve(CUdeviceptr *address, size_t size, size_t alignment, CUdeviceptr hint,
                             unsigned long long flags)
{
    HOLD_LOCK;
    CUresult result = check_blocks(size);
    reservation_t *reservation = result ? NULL : malloc(sizeof(*reservation));
    if (!reservation || !(*address = addresses_take(size))) {
        free(reservation);
        return result ?: CUDA_ERROR_OUT_OF_MEMORY;
    }
    *reservation = (reservation_t){.base = *address, .size = size};
    ucs_list_append(&reservations, &reservation->node);
    return CUDA_SUCCESS;
}

CUresult cuMemAddressFree(CUdeviceptr address, size_t size)
{
    HOLD_LOCK;
    reservation_t *reservation = reservation_holding(address, size);
    CUresult result = check_blocks(size);
    if (result || !reservation || reservation->size != size || region_overlapping(address, size))
        return result ?: CUDA_ERROR_INVALID_VALUE;
    addresses_return(address, size);
    ucs_list_remove(&reservation->node);
    free(reservation);
    return CUDA_SUCCESS;
}

CUresult cuMemCreate(CUmemGenericAllocationHandle *handle, size_t size,
                     const CUmemAllocationProp *properties, unsigned long long flags)
{
    HOLD_LOCK;
    CUresult result = check_blocks(size) ?: check_device(properties->location.id);
    if (!result && !(*handle = (uintptr_t)backing_create(properties->location.id, size)))
        result = CUDA_ERROR_OUT_OF_MEMORY;
    return result;
}

CUresult cuMemRelease(CUmemGenericAllocationHandle handle)
{
    HOLD_LOCK;
    CUresult result = check_driver();
    if (!result)
        backing_release((backing_t *)(uintptr_t)handle);
    return result;
}

static void release_piece(region_t *region)
{
    backing_release(region->owner);
}

CUresult cuMemMap(CUdeviceptr address, size_t size, size_t offset,
                  CUmemGenericAllocationHandle handle, unsigned long long flags)
{
    HOLD_LOCK;
    backing_t *backing = (backing_t *)(uintptr_t)handle;
    const reservation_t *reservation = reservation_holding(address, size);
    CUresult result = check_blocks(size) ?: check_blocks(address);
    if (result || !reservation || offset || size != backing->size ||
        region_overlapping(address, size))
        return result ?: CUDA_ERROR_INVALID_VALUE;
    backing->references++;
    return region_add((region_t){.kind = VIRTUAL,
                                 .base = address,
                                 .size = size,
                                 .bytes = backing->bytes,
                                 .device = backing->device,
                                 .release = release_piece,
                                 .owner = backing,
                                 .range_base = reservation->base,
                                 .range_size = reservation->size,
                                 .inaccessible = true});
}

/* The range must be made of whole pieces. */
static CUresult for_each_piece(CUdeviceptr address, size_t size, void (*action)(region_t *))
{
    HOLD_LOCK;
    CUresult result = check_blocks(size);
    for (CUdeviceptr end = address + size; !result && address < end;) {
        region_t *piece = region_at(address);
        if (!piece || piece->kind != VIRTUAL || piece->base != address ||
            piece->size > end - address)
            return CUDA_ERROR_INVALID_VALUE;
        address += piece->size;
        action(piece);
    }
    return result;
}

static void grant_access(region_t *piece)
{
    piece->inaccessible = false;
}

CUresult cuMemSetAccess(CUdeviceptr address, size_t size, const CUmemAccessDesc *access,
                        size_t count)
{
    return for_each_piece(address, size, grant_access);
}

CUresult cuMemUnmap(CUdeviceptr address, size_t size)
{
    return for_each_piece(address, size, region_remove);
}
