#include "uct/cuda_ipc/span.h"

#include "ucs/sys/fd.h"
#include "uct/cuda/allocation.h"

/* Keeps spans' ids apart from the driver's, which count up from one. */
#define SPAN_MARK UCS_BIT(63)

static CUresult piece_at(CUdeviceptr address, uct_cuda_span_t *piece)
{
    static CUpointer_attribute attributes[] = {
        CU_POINTER_ATTRIBUTE_BUFFER_ID,      CU_POINTER_ATTRIBUTE_MAPPING_BASE_ADDR,
        CU_POINTER_ATTRIBUTE_MAPPING_SIZE,   CU_POINTER_ATTRIBUTE_ALLOWED_HANDLE_TYPES,
        CU_POINTER_ATTRIBUTE_MEMPOOL_HANDLE,
    };
    uint64_t id = 0, base = 0, size = 0, handle_types = 0;
    CUmemoryPool pool = NULL;
    void *values[] = {&id, &base, &size, &handle_types, &pool};
    CUresult result = cuPointerGetAttributes(countof(attributes), attributes, values, address);
    *piece = (uct_cuda_span_t){id, base, size};
    bool exportable = size && !pool && handle_types & CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR;
    return result ?: exportable ? CUDA_SUCCESS : CUDA_ERROR_NOT_SUPPORTED;
}

static void extend(uct_cuda_span_t *span, const uct_cuda_span_t *piece)
{
    span->id = (span->id + piece->id) * UINT64_C(0x9e3779b97f4a7c15) | SPAN_MARK;
    span->size += piece->size;
}

CUresult uct_cuda_span_of(CUdeviceptr address, size_t length, size_t pieces_max,
                          uct_cuda_span_t *span)
{
    CUdeviceptr end = address + length;
    for (size_t count = 0; count < pieces_max; count++) {
        uct_cuda_span_t piece;
        CUresult result = piece_at(address, &piece);
        if (result)
            return result;
        if (!count)
            *span = (uct_cuda_span_t){.base = piece.base};
        extend(span, &piece);
        if ((address = piece.base + piece.size) >= end)
            return CUDA_SUCCESS;
    }
    return CUDA_ERROR_NOT_SUPPORTED;
}

bool uct_cuda_span_is_alive(const uct_cuda_span_t *span)
{
    if (!(span->id & SPAN_MARK))
        return uct_cuda_allocation_id(span->base) == span->id;
    uct_cuda_span_t now = {0};
    return !uct_cuda_span_of(span->base, span->size, SIZE_MAX, &now) && now.id == span->id;
}

CUresult uct_cuda_piece_export(CUdeviceptr address, uct_cuda_span_t *piece, int *fd)
{
    CUmemGenericAllocationHandle handle;
    uct_cuda_visit_t visit;
    uct_cuda_relax(&visit);
    CUresult result = piece_at(address, piece)
                          ?: cuMemRetainAllocationHandle(&handle, (void *)(uintptr_t)address);
    if (!result) {
        result =
            cuMemExportToShareableHandle(fd, handle, CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR, 0);
        cuMemRelease(handle);
    }
    uct_cuda_restore(&visit);
    if (!result && (*fd = ucs_fd_track(*fd)) < 0)
        result = CUDA_ERROR_OUT_OF_MEMORY;
    return result;
}
