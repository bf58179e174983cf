#include "uct/cuda_ipc/mapping.h"

#include "uct/cuda_ipc/fd_client.h"

/* An owner that is stopped, or cannot be asked, gets the benefit of the doubt. */
static bool is_freed(const uct_cuda_key_t *key, bool same_network)
{
    if (!key->pass.server)
        return false;
    uct_cuda_question_t question = {.grants = {{uct_cuda_key_span(key), key->pass.proof}}};
    uint64_t alive = 0;
    ucs_status_t status = uct_cuda_fd_server_check(key->pass.server, true, &question, 1, &alive);
    return status == UCS_OK ? !alive : same_network && status == UCS_ERR_UNREACHABLE;
}

static CUresult open_handle(uct_cuda_mapping_t *mapping, const uct_cuda_key_t *key,
                            bool same_network)
{
    CUresult result =
        cuIpcOpenMemHandle(&mapping->address, key->handle, CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS);
    if (result)
        return result;
    CUdeviceptr base = 0;
    size_t size = 0;
    cuMemGetAddressRange(&base, &size, mapping->address);
    mapping->id = uct_cuda_allocation_id(mapping->address);

    /* The handle of memory that was freed opens whatever took its place, so the owner is asked now
     * that it is open. And copies are checked against the key's size, so that must be the truth. */
    if (is_freed(key, same_network))
        result = CUDA_ERROR_INVALID_VALUE;
    else if (!uct_range_holds(base, size, mapping->address, mapping->size))
        result = CUDA_ERROR_MAP_FAILED;
    if (result)
        cuIpcCloseMemHandle(mapping->address);
    return result;
}

static CUresult map_piece(int fd, CUdeviceptr address, size_t size)
{
    CUmemGenericAllocationHandle handle;
    CUresult result = cuMemImportFromShareableHandle(&handle, (void *)(uintptr_t)fd,
                                                     CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR);
    if (result)
        return result;
    result = cuMemMap(address, size, 0, handle, 0);
    cuMemRelease(handle); /* the mapping keeps it */
    return result;
}

/* Maps piece by piece, and counts the bytes in `mapped`. */
static CUresult map_pieces(const uct_cuda_key_t *key, CUdeviceptr address, size_t *mapped)
{
    const uct_cuda_grant_t grant = {uct_cuda_key_span(key), key->pass.proof};
    uct_cuda_line_t line = uct_cuda_fd_server_connect(key->pass.server, true);
    CUresult result = line.fd < 0 ? CUDA_ERROR_OPERATING_SYSTEM : CUDA_SUCCESS;
    while (!result && *mapped < key->size) {
        uct_cuda_span_t piece;
        uint64_t next = key->base + *mapped;
        int fd = uct_cuda_fd_server_fetch(line.fd, &grant, next, &piece);
        if (fd < 0)
            result = CUDA_ERROR_OPERATING_SYSTEM;
        else if (piece.base != next || !piece.size || piece.size > key->size - *mapped)
            result = CUDA_ERROR_INVALID_VALUE;
        else if (!(result = map_piece(fd, address + *mapped, piece.size)))
            *mapped += piece.size;
        ucs_fd_close(&fd);
    }
    uct_cuda_fd_server_hang_up(&line);
    return result;
}

static CUresult open_span(uct_cuda_mapping_t *mapping, const uct_cuda_key_t *key, CUdevice device)
{
    CUresult result = cuMemAddressReserve(&mapping->address, mapping->size, 0, 0, 0);
    if (result)
        return result;
    size_t mapped = 0;
    CUmemAccessDesc access = {{CU_MEM_LOCATION_TYPE_DEVICE, device},
                              CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
    result = map_pieces(key, mapping->address, &mapped)
                 ?: cuMemSetAccess(mapping->address, mapping->size, &access, 1);
    if (result && mapped)
        cuMemUnmap(mapping->address, mapped);
    if (result)
        cuMemAddressFree(mapping->address, mapping->size);
    return result;
}

CUresult uct_cuda_mapping_open(uct_cuda_mapping_t *mapping, const uct_cuda_key_t *key,
                               bool same_network, const uct_cuda_allocation_t *local)
{
    *mapping = (uct_cuda_mapping_t){.size = key->size,
                                    .in_pieces = key->in_pieces,
                                    .context = local->context,
                                    .context_id = local->context_id};
    uct_cuda_visit_t visit;
    CUresult result = uct_cuda_enter(local->context, &visit);
    if (result)
        return result;
    result = key->in_pieces ? open_span(mapping, key, local->device)
                            : open_handle(mapping, key, same_network);
    uct_cuda_leave(&visit);
    return result;
}

bool uct_cuda_mapping_enter(const uct_cuda_mapping_t *mapping, uct_cuda_visit_t *visit)
{
    return !mapping->in_pieces && uct_cuda_allocation_id(mapping->address) == mapping->id &&
           !uct_cuda_enter(mapping->context, visit);
}

void uct_cuda_mapping_close(const uct_cuda_mapping_t *mapping)
{
    uct_cuda_visit_t visit;
    if (mapping->in_pieces) { /* they outlive any context, and need none */
        uct_cuda_relax(&visit);
        cuMemUnmap(mapping->address, mapping->size);
        cuMemAddressFree(mapping->address, mapping->size);
        uct_cuda_restore(&visit);
    } else if (uct_cuda_mapping_enter(mapping, &visit)) {
        cuIpcCloseMemHandle(mapping->address);
        uct_cuda_leave(&visit);
    }
}
