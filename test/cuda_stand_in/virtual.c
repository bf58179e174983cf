/* Virtual memory management: reserved addresses, with pieces from cuMemCreate mapped into them. */

#include "stand_in.h"

#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

typedef struct {
    ucs_list_t node;
    CUdeviceptr base;
    size_t size;
} reservation_t;

static ucs_list_t reservations = UCS_LIST_INIT(reservations);

static CUresult check_blocks(size_t size)
{
    return check_driver() ?: capture_check_unsafe()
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
    backing_t *backing = result ? NULL : backing_create(properties->location.id, size);
    if (!backing)
        return result ?: CUDA_ERROR_OUT_OF_MEMORY;
    backing->handle_types = properties->requestedHandleTypes;
    *handle = (uintptr_t)backing;
    return CUDA_SUCCESS;
}

CUresult cuMemRetainAllocationHandle(CUmemGenericAllocationHandle *handle, void *address)
{
    HOLD_LOCK;
    const region_t *region = region_at((uintptr_t)address);
    CUresult result = check_driver();
    if (result || !region || region->kind != VIRTUAL)
        return result ?: CUDA_ERROR_INVALID_VALUE;
    ((backing_t *)region->owner)->references++;
    *handle = (uintptr_t)region->owner;
    return CUDA_SUCCESS;
}

/* An exported descriptor is the process's own file, so it serves in any namespace. Its position
 * says which part of that. */
typedef union {
    off_t position;
    struct {
        uint64_t first_block : 32, blocks : 20, gpu : 8;
    };
} export_t;

CUresult cuMemExportToShareableHandle(void *shareable, CUmemGenericAllocationHandle handle,
                                      CUmemAllocationHandleType type, unsigned long long flags)
{
    HOLD_LOCK;
    const backing_t *backing = (backing_t *)(uintptr_t)handle;
    CUresult result = check_driver() ?: capture_check_unsafe();
    if (result || type != CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR ||
        !(backing->handle_types & type))
        return result ?: CUDA_ERROR_INVALID_VALUE;
    export_t exported = {0};
    exported.first_block = backing->offset / BLOCK_SIZE;
    exported.blocks = backing->size / BLOCK_SIZE;
    exported.gpu = gpu_number(backing->device);
    char path[32];
    snprintf(path, sizeof(path), "/proc/self/fd/%d", backing_locate(backing).descriptor);
    int fd = *(int *)shareable = open(path, O_RDWR | O_CLOEXEC);
    if (lseek(fd, exported.position, SEEK_SET) >= 0)
        return CUDA_SUCCESS;
    close(fd);
    return CUDA_ERROR_OPERATING_SYSTEM;
}

CUresult cuMemImportFromShareableHandle(CUmemGenericAllocationHandle *handle, void *shareable,
                                        CUmemAllocationHandleType type)
{
    HOLD_LOCK;
    int fd = (int)(uintptr_t)shareable;
    export_t exported = {lseek(fd, 0, SEEK_CUR)};
    struct stat file;
    CUresult result = check_current();
    if (result || type != CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR || exported.position <= 0 ||
        fstat(fd, &file))
        return result ?: CUDA_ERROR_INVALID_VALUE;
    if (!gpus_are_peers(exported.gpu, gpu_number(current()->device)))
        return CUDA_ERROR_INVALID_DEVICE;
    locator_t locator = {getpid(), fd, file.st_ino, (off_t)(exported.first_block * BLOCK_SIZE)};
    size_t size = exported.blocks * BLOCK_SIZE;
    backing_t *backing = malloc(sizeof(*backing));
    char *bytes = backing ? backing_attach(&locator, size) : NULL;
    if (!bytes) {
        free(backing);
        return CUDA_ERROR_INVALID_VALUE;
    }
    *backing = (backing_t){.bytes = bytes,
                           .size = size,
                           .device = current()->device,
                           .references = 1,
                           .foreign = true};
    *handle = (uintptr_t)backing;
    return CUDA_SUCCESS;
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
