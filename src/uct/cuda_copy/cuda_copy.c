/* The staging transport: copies between GPU memory and the host's. */

#include "uct/cuda/context.h"
#include "uct/cuda/gpus.h"
#include "uct/cuda/iface.h"
#include "uct/cuda_copy/buffers.h"
#include "uct/cuda_copy/exposure.h"

#include "ucs/log/log.h"

enum {
    BOUNCED_MAX = 256 /* segments at once */
};

typedef struct {
    uct_cuda_iface_t cuda;
    uct_cuda_buffers_t buffers;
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
    return UCS_OK;
}

static void close_iface(uct_iface_t *super)
{
    copy_iface_t *iface = iface_of(super);
    uct_cuda_iface_cleanup(&iface->cuda);
    uct_cuda_buffers_destroy(&iface->buffers);
}

/* Whether the far sides all lie in one range of pinned memory, which kernels see `shift` on. */
static bool is_pinned(const uct_cuda_stream_t *stream, const uct_copy_t *copy, uint64_t *shift)
{
    static CUpointer_attribute attributes[] = {CU_POINTER_ATTRIBUTE_DEVICE_POINTER,
                                               CU_POINTER_ATTRIBUTE_RANGE_START_ADDR,
                                               CU_POINTER_ATTRIBUTE_RANGE_SIZE};
    uint64_t host = copy->segments->far, device = 0, base = 0, size = 0;
    uct_cuda_visit_t visit;
    if (uct_cuda_enter(stream->pinned.context, &visit))
        return false;
    CUresult result = cuPointerGetAttributes(countof(attributes), attributes,
                                             (void *[]){&device, &base, &size}, host);
    uct_cuda_leave(&visit);
    *shift = device - host;
    return !result && device && uct_copy_far_within(copy, base, size);
}

/* For pageable memory: a detour through the stream's workspace beats the driver's own staging,
 * except for a segment that is too long for it. Each call takes some segments, and waits. */
static ucs_status_t bounce(uct_cuda_iface_t *iface, uct_cuda_stream_t *stream,
                           const uct_copy_t *copy, size_t *next, unsigned route)
{
    const uct_segment_t *segments = copy->segments + *next;
    uct_segment_t detours[BOUNCED_MAX];
    uct_copy_t part = {detours, .outbound = copy->outbound};
    for (size_t i = 0; i < ucs_min(copy->count - *next, BOUNCED_MAX) &&
                       segments[i].length <= UCT_CUDA_WORKSPACE_SIZE - part.length;
         i = ++part.count) {
        char *place = stream->board->workspace + part.length;
        detours[i] = (uct_segment_t){segments[i].local, (uintptr_t)place, segments[i].length};
        part.length += ucs_round_up(segments[i].length, 16);
        if (!copy->outbound)
            ucs_copy(place, (void *)(uintptr_t)segments[i].far, segments[i].length);
    }
    *next += ucs_max(part.count, 1);
    if (!part.count) {
        part = uct_copy_of(segments, copy->outbound, NULL);
        return uct_cuda_iface_start(iface, stream, &part, route | UCT_CUDA_UNMAPPED, 0);
    }
    ucs_status_t status = uct_cuda_iface_start(iface, stream, &part, route,
                                               stream->pinned.device - (uintptr_t)stream->board);
    for (size_t i = 0; i < part.count && copy->outbound && status == UCS_OK; i++)
        ucs_copy((void *)(uintptr_t)segments[i].far, (void *)(uintptr_t)detours[i].far,
                 segments[i].length);
    return status;
}

static ucs_status_t stage(uct_iface_t *super, uct_copy_t *copy)
{
    uct_cuda_iface_t *iface = &iface_of(super)->cuda;
    uct_cuda_stream_t *stream;
    unsigned route = UCT_CUDA_FAR_ON_HOST;
    CUresult result = uct_cuda_iface_locate(iface, copy, &stream, &route);
    if (unlikely(result == CUDA_ERROR_INVALID_VALUE)) {
        ucs_error("the %zu bytes at %p%s are not within one GPU allocation", copy->segments->length,
                  copy->segments->local, copy->count > 1 ? ", or others in their list," : "");
        return UCS_ERR_INVALID_ADDR;
    }
    if (unlikely(result))
        return uct_cuda_fail("prepare to copy GPU memory", result);

    uint64_t shift;
    if (copy->count > 1 && is_pinned(stream, copy, &shift))
        return uct_cuda_iface_start(iface, stream, copy, route, shift);
    if (copy->count == 1 && copy->done)
        return uct_cuda_iface_start(iface, stream, copy, route | UCT_CUDA_UNMAPPED, 0);

    ucs_status_t status = UCS_OK;
    for (size_t next = 0; next < copy->count && status == UCS_OK;)
        status = bounce(iface, stream, copy, &next, route);
    if (status != UCS_OK || !copy->done)
        return status;
    /* It is over, but only progress may say so. */
    copy->scratch[UCT_CUDA_TICKET] = stream->issued;
    copy->scratch[UCT_CUDA_STATUS] = UCS_OK;
    ucs_list_append(&stream->flying, &copy->node);
    uct_cuda_iface_wake(iface);
    return UCS_INPROGRESS;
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
    ucs_status_t status = uct_cuda_marker_set(&iface->cuda.markers, stream, marker);
    if (status == UCS_INPROGRESS)
        uct_cuda_iface_wake(&iface->cuda);
    return status;
}

static void unmark(uct_iface_t *iface, uct_copy_t *marker)
{
    uct_cuda_marker_remove(&iface_of(iface)->cuda.markers, marker);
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
    if (!uct_cuda_allocation_of(address, 0, &memory))
        uct_cuda_allocation_free(&memory);
}

const uct_ops_t uct_cuda_copy_ops = {
    .progress = uct_cuda_iface_progress,
    .arm = uct_cuda_iface_arm,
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
