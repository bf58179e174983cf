#include "uct/cuda_ipc/staging_block.h"

#include "ucs/log/log.h"
#include "uct/context.h"
#include "uct/cuda/gpus.h"

/* The last of a GPU's memory is the application's. */
#define HEADROOM (256 * UCS_MIB)

static CUresult admit(const uct_cuda_block_t *block, CUdevice device)
{
    CUmemAccessDesc access = {{CU_MEM_LOCATION_TYPE_DEVICE, device},
                              CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
    return cuMemSetAccess(block->base, block->size, &access, 1);
}

/* Peer access between contexts does not extend to pieces. A GPU that is refused is still served by
 * the driver's copy. Other processes admit their own GPUs to their own mappings. */
static void admit_other_gpus(const uct_cuda_block_t *block, CUdevice owner)
{
    for (CUdevice device = 0; device < uct_cuda_gpus()->count; device++) {
        int reaches = 0;
        if (device != owner && !cuDeviceCanAccessPeer(&reaches, device, owner) && reaches)
            admit(block, device);
    }
}

static CUresult allocate_anchor(uct_cuda_block_t *block, size_t size)
{
    CUresult result = cuMemAlloc(&block->anchor.base, size);
    if (!result)
        block->anchor.id = uct_cuda_allocation_id(block->anchor.base);
    return result;
}

static CUresult create_piece(uct_cuda_block_t *block, const uct_context_t *context, CUdevice device)
{
    const CUmemAllocationProp properties = {.type = CU_MEM_ALLOCATION_TYPE_PINNED,
                                            .requestedHandleTypes =
                                                CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR,
                                            .location = {CU_MEM_LOCATION_TYPE_DEVICE, device}};
    CUresult result = cuMemCreate(&block->piece, block->size, &properties, 0);
    if (result)
        return result;
    if ((result = cuMemAddressReserve(&block->base, block->size, 0, 0, 0)))
        goto release;
    if ((result = cuMemMap(block->base, block->size, 0, block->piece, 0)))
        goto unreserve;
    if ((result = admit(block, device)) ||
        (result = uct_cuda_key_pack_piece(context, device, block->base, &block->key)) ||
        (result = allocate_anchor(block, 1)))
        goto unmap;
    admit_other_gpus(block, device);
    block->is_piece = true;
    return CUDA_SUCCESS;

unmap:
    cuMemUnmap(block->base, block->size);
unreserve:
    cuMemAddressFree(block->base, block->size);
release:
    cuMemRelease(block->piece);
    return result;
}

static CUresult create_plain(uct_cuda_block_t *block, const uct_context_t *context)
{
    CUresult result = allocate_anchor(block, block->size);
    if (result)
        return result;
    block->base = block->anchor.base;
    if (uct_cuda_key_pack(context, (void *)(uintptr_t)block->base, block->size,
                          UCT_ACCESS_READ | UCT_ACCESS_WRITE, &block->key) == UCS_OK)
        return CUDA_SUCCESS;
    cuMemFree(block->base);
    return CUDA_ERROR_NOT_SUPPORTED;
}

CUresult uct_cuda_block_create(uct_cuda_block_t *block, const uct_context_t *context,
                               const uct_cuda_allocation_t *beside, size_t size)
{
    *block = (uct_cuda_block_t){
        .size = size, .anchor = {.context = beside->context, .context_id = beside->context_id}};
    uct_cuda_visit_t visit;
    CUresult result = uct_cuda_enter(beside->context, &visit);
    if (result)
        return result;
    size_t available, total;
    result = cuMemGetInfo(&available, &total);
    if (!result && available < HEADROOM + size)
        result = CUDA_ERROR_OUT_OF_MEMORY;
    if (!result && (result = create_piece(block, context, beside->device))) {
        ucs_debug("cuda_ipc cannot stage in cuMemCreate memory (%s), and tries cuMemAlloc",
                  uct_cuda_error_name(result));
        result = create_plain(block, context);
    }
    uct_cuda_leave(&visit);
    return result;
}

void uct_cuda_block_destroy(const uct_cuda_block_t *block)
{
    /* This comes first, as unmapping need not wait for another worker's copy from the block. */
    uct_cuda_allocation_free(&block->anchor);
    if (!block->is_piece)
        return;
    uct_cuda_visit_t visit;
    uct_cuda_relax(&visit);
    cuMemUnmap(block->base, block->size);
    cuMemAddressFree(block->base, block->size);
    cuMemRelease(block->piece);
    uct_cuda_restore(&visit);
}
