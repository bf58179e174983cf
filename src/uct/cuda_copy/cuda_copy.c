/* The staging transport: copies between GPU memory and the host's. */

#include "uct/cuda/context.h"
#include "uct/cuda/gpus.h"
#include "uct/cuda/iface.h"
#include "uct/cuda_copy/buffers.h"
#include "uct/cuda_copy/exposure.h"
#include "uct/cuda_copy/markers.h"

#include "ucs/log/log.h"

typedef struct {
    uct_cuda_iface_t cuda;
    uct_cuda_buffers_t buffers;
    uct_cuda_markers_t markers;
} copy_iface_t;

/* Whether the process has given us any. */
static atomic_bool gpu_memory_seen;

static copy_iface_t *iface_of(uct_iface_t *iface)
{
    return container_of(iface, copy_iface_t, cuda.super);
}

static ucs_status_t open_iface(uct_iface_t *super)
{
    copy_iface_t *iface = iface_of(super);
    /* The worker has met its first GPU buffer, though it may be long before that is copied. */
    gpu_memory_seen = true;
    uct_cuda_context_prepare_current();
    uct_cuda_iface_init(&iface->cuda);
    uct_cuda_markers_init(&iface->markers, super->worker);
    return UCS_OK;
}

static void close_iface(uct_iface_t *super)
{
    copy_iface_t *iface = iface_of(super);
    uct_cuda_iface_cleanup(&iface->cuda);
    uct_cuda_buffers_destroy(&iface->buffers);
}

/* Starts a copy with `host` in place of its far buffer, under a ticket of its own. */
static ucs_status_t start(uct_cuda_stream_t *stream, uct_copy_t *copy, void *host)
{
    uct_cuda_gate_pass(stream->gate);
    uct_cuda_visit_t visit;
    CUresult result = uct_cuda_enter(stream->pinned.context, &visit);
    if (likely(!result)) {
        CUdeviceptr device = (uintptr_t)copy->local;
        result = copy->outbound ? cuMemcpyDtoHAsync(host, device, copy->length, stream->handle)
                                : cuMemcpyHtoDAsync(device, host, copy->length, stream->handle);
        if (likely(!result)) {
            if (copy->done)
                uct_cuda_stream_fly(stream, copy);
            uct_cuda_stream_issue(stream);
        }
        uct_cuda_leave(&visit);
    }
    return result ? uct_cuda_fail("copy between the GPU and the host", result) : UCS_INPROGRESS;
}

static ucs_status_t copy_and_wait(uct_cuda_stream_t *stream, uct_copy_t *copy)
{
    /* For a short copy, a detour through pinned memory beats the driver's own staging. */
    void *far = (void *)(uintptr_t)copy->far, *workspace = stream->board->workspace;
    bool detour = copy->length <= UCT_CUDA_WORKSPACE_SIZE;
    if (detour && !copy->outbound)
        ucs_copy(workspace, far, copy->length);

    ucs_status_t status = start(stream, copy, detour ? workspace : far);
    if (status == UCS_INPROGRESS)
        status = uct_cuda_stream_await(stream);

    if (detour && copy->outbound && status == UCS_OK)
        ucs_copy(far, workspace, copy->length);
    return status;
}

static ucs_status_t stage(uct_iface_t *super, uct_copy_t *copy)
{
    if (unlikely(!copy->length && !copy->done))
        return UCS_OK;

    uct_cuda_iface_t *iface = &iface_of(super)->cuda;
    uct_cuda_allocation_t memory;
    uct_cuda_stream_t *stream;
    CUresult result = uct_cuda_allocation_of(copy->local, copy->length, &memory);
    if (unlikely(result == CUDA_ERROR_INVALID_VALUE)) {
        ucs_error("the %zu bytes at %p are not within one GPU allocation", copy->length,
                  copy->local);
        return UCS_ERR_INVALID_ADDR;
    }
    if (unlikely(result || (result = uct_cuda_iface_stream(iface, &memory, &stream))))
        return uct_cuda_fail("prepare to copy GPU memory", result);
    if (!copy->done)
        return copy_and_wait(stream, copy);

    uct_cuda_iface_wake(iface);
    return start(stream, copy, (void *)(uintptr_t)copy->far);
}

static ucs_status_t get_buffer(uct_iface_t *iface, const void *device_memory, uct_buffer_t *buffer)
{
    uct_cuda_buffers_t *buffers = &iface_of(iface)->buffers;
    if (!(buffer->address = uct_cuda_buffers_take(buffers, device_memory)))
        return buffers->count ? UCS_ERR_BUSY : UCS_ERR_NO_MEMORY;
    buffer->length = ucs_min(buffer->length, UCT_STAGE_SIZE);
    buffer->far = (char *)buffer->address - buffers->segment;
    buffer->key.length = sizeof(buffers->handle);
    memcpy(buffer->key.bytes, &buffers->handle, sizeof(buffers->handle));
    return UCS_OK;
}

static void put_buffer(uct_iface_t *iface, void *address, size_t length)
{
    uct_cuda_buffers_put(&iface_of(iface)->buffers, address);
}

static ucs_status_t mark(uct_iface_t *super, void *stream, uct_copy_t *marker)
{
    copy_iface_t *iface = iface_of(super);
    ucs_status_t status = uct_cuda_marker_set(&iface->markers, stream, marker);
    if (status == UCS_INPROGRESS)
        uct_cuda_iface_wake(&iface->cuda);
    return status;
}

static void unmark(uct_iface_t *iface, uct_copy_t *marker)
{
    uct_cuda_marker_remove(&iface_of(iface)->markers, marker);
}

static unsigned progress(uct_iface_t *super)
{
    copy_iface_t *iface = iface_of(super);
    unsigned events = uct_cuda_markers_report(&iface->markers);
    iface->cuda.keep_polling = iface->markers.count;
    return events + uct_cuda_iface_progress(super);
}

static bool arm(uct_iface_t *iface)
{
    return !atomic_load(&iface_of(iface)->markers.any_passed) && uct_cuda_iface_arm(iface);
}

static void prepare(const void *device_memory, bool in_any_case)
{
    uct_cuda_allocation_t memory;
    if (device_memory) {
        gpu_memory_seen = true;
        uct_cuda_allocation_of(device_memory, 0, &memory);
    }
    if (in_any_case || gpu_memory_seen)
        uct_cuda_context_prepare_current();
}

/* The thread's context, or for a thread without one the first GPU's, as cudaMalloc chooses. */
static CUresult enter_default_context(uct_cuda_visit_t *visit)
{
    CUcontext context = NULL;
    CUresult result = cuInit(0) ?: cuCtxGetCurrent(&context);
    if (!result && !context)
        result = uct_cuda_device_context(0, &context);
    return result ?: uct_cuda_enter(context, visit);
}

static ucs_status_t allocate(ucs_memory_type_t type, size_t length, void **address)
{
    uct_cuda_visit_t visit;
    CUdeviceptr pointer = 0;
    CUresult result = enter_default_context(&visit);
    if (!result) {
        result = type == UCS_MEMORY_TYPE_CUDA_MANAGED
                     ? cuMemAllocManaged(&pointer, length, CU_MEM_ATTACH_GLOBAL)
                     : cuMemAlloc(&pointer, length);
        uct_cuda_leave(&visit);
    }
    *address = (void *)(uintptr_t)pointer;
    return result ? uct_cuda_fail("allocate GPU memory", result) : UCS_OK;
}

static void release(void *address)
{
    uct_cuda_allocation_t memory;
    uct_cuda_visit_t visit;
    if (uct_cuda_allocation_of(address, 0, &memory) || uct_cuda_enter(memory.context, &visit))
        return; /* it went with its context */
    cuMemFree(memory.base);
    uct_cuda_leave(&visit);
}

const uct_ops_t uct_cuda_copy_ops = {
    .progress = progress,
    .arm = arm,
    .iface_size = sizeof(copy_iface_t),
    .open = open_iface,
    .close = close_iface,
    .describe.devices = uct_cuda_devices,
    .memory.has_buffers = true,
    .memory.stage = stage,
    .memory.get_buffer = get_buffer,
    .memory.put_buffer = put_buffer,
    .memory.mark = mark,
    .memory.unmark = unmark,
    .memory.prepare = prepare,
    .memory.allocate = allocate,
    .memory.release = release,
    .memory.exposure = &uct_cuda_exposure,
};
