#include "uct/cuda_ipc/key.h"

#include "ucs/log/log.h"
#include "ucs/sys/shmem.h"
#include "uct/context.h"
#include "uct/cuda/allocation.h"
#include "uct/cuda/gpus.h"

#include <pthread.h>
#include <stdatomic.h>

/* Mapping more for one message would hold up the peer for longer than staging takes. A key for
 * both ways is a region's, which is mapped once and used often. */
enum {
    MESSAGE_PIECES_MAX = 256,
    REGION_PIECES_MAX = 8192
};

/* The driver counts allocation ids upwards, so recent ones do not share a slot. An entry holds no
 * resource, and one for freed memory can never match again. */
static uct_cuda_key_t exports[4096];
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

static uct_cuda_key_t *slot_of(uint64_t allocation)
{
    return &exports[allocation % countof(exports)];
}

static bool is_good_for(const uct_cuda_key_t *key, uint64_t allocation)
{
    return key->allocation == allocation && key->pass.server == uct_cuda_fd_server_name();
}

static bool recall(uint64_t allocation, uct_cuda_key_t *key)
{
    /* Most sends come from one pool, and a lock would wait for the last one's stores to a peer. */
    static __thread uct_cuda_key_t last;
    if (!is_good_for(&last, allocation)) {
        pthread_mutex_lock(&lock);
        last = *slot_of(allocation);
        pthread_mutex_unlock(&lock);
    }
    *key = last;
    return is_good_for(key, allocation);
}

static CUresult export(const uct_cuda_allocation_t *memory, uint64_t process, uct_cuda_key_t *key)
{
    uct_cuda_visit_t visit;
    CUipcMemHandle handle;
    CUresult result = uct_cuda_enter(memory->context, &visit);
    if (result)
        return result;
    result = cuIpcGetMemHandle(&handle, memory->base);
    uct_cuda_leave(&visit);
    if (result)
        return result;

    /* If the descriptor server cannot open, peers can still map it, but will not keep it mapped. */
    uct_cuda_span_t span = {memory->id, memory->base, memory->size};
    *key = (uct_cuda_key_t){.process = process,
                            .allocation = memory->id,
                            .base = memory->base,
                            .size = memory->size,
                            .gpu = uct_cuda_gpus()->uuids[memory->device],
                            .pass = uct_cuda_fd_server_grant(&span),
                            .handle = handle,
                            .pid_namespace = ucs_pid_namespace()};
    pthread_mutex_lock(&lock);
    *slot_of(memory->id) = *key;
    pthread_mutex_unlock(&lock);
    return CUDA_SUCCESS;
}

/* Any piece may be mapped anew at any time, so these keys are not remembered. */
static CUresult export_pieces(CUdevice device, const void *address, size_t length, unsigned access,
                              uint64_t process, uct_cuda_key_t *key)
{
    size_t pieces_max =
        access == (UCT_ACCESS_READ | UCT_ACCESS_WRITE) ? REGION_PIECES_MAX : MESSAGE_PIECES_MAX;
    uct_cuda_span_t span;
    CUresult result = uct_cuda_span_of((uintptr_t)address, length, pieces_max, &span);
    if (result)
        return result;
    *key = (uct_cuda_key_t){.process = process,
                            .gpu = uct_cuda_gpus()->uuids[device],
                            .allocation = span.id,
                            .base = span.base,
                            .size = span.size,
                            .in_pieces = true,
                            .pass = uct_cuda_fd_server_grant(&span)};
    return key->pass.server ? CUDA_SUCCESS : CUDA_ERROR_OPERATING_SYSTEM;
}

CUresult uct_cuda_key_pack_piece(const uct_context_t *context, CUdevice device, CUdeviceptr base,
                                 uct_key_t *key)
{
    if (device >= uct_cuda_gpus()->count)
        return CUDA_ERROR_NOT_SUPPORTED;
    key->length = sizeof(uct_cuda_key_t);
    return export_pieces(device, (void *)(uintptr_t)base, 1, UCT_ACCESS_READ | UCT_ACCESS_WRITE,
                         context->process, (uct_cuda_key_t *)key->bytes);
}

static void explain_once(const void *address, CUresult result)
{
    static atomic_bool explained;
    if (result == CUDA_ERROR_DEINITIALIZED || atomic_exchange(&explained, true))
        return;
    ucs_diag("cuda_ipc cannot export the GPU memory at %p (%s). Between two such buffers, long "
             "messages, puts and gets are staged on the device, and the rest goes through the host",
             address, uct_cuda_error_name(result));
}

ucs_status_t uct_cuda_key_pack(const uct_context_t *context, const void *address, size_t length,
                               unsigned access, uct_key_t *key)
{
    uct_cuda_key_t *packed = (uct_cuda_key_t *)key->bytes;
    uct_cuda_allocation_t memory;
    CUresult result = uct_cuda_allocation_of(address, length, &memory);
    if (unlikely(result))
        return uct_cuda_status(result);
    if (unlikely(memory.device >= uct_cuda_gpus()->count))
        result = CUDA_ERROR_NOT_SUPPORTED;
    else if (!memory.exportable)
        result = export_pieces(memory.device, address, length, access, context->process, packed);
    else if (unlikely(!recall(memory.id, packed)))
        result = export(&memory, context->process, packed);
    if (unlikely(result)) {
        explain_once(address, result);
        return uct_cuda_status(result);
    }
    key->length = sizeof(*packed);
    return UCS_OK;
}
