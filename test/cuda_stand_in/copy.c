/* Copies and fills. Addresses are checked at the call, and again when the work runs. */

#include "stand_in.h"

/* How much later than usual a synchronous call's work is done, if the call need not wait. */
enum {
    LAG = 50
};

/* The bytes at an address, and how many of `*length` follow there. Unknown memory is the host's. */
static char *bytes_at(CUdeviceptr address, size_t *length)
{
    const region_t *region = region_at(address);
    if (!region)
        return (char *)(uintptr_t)address;
    *length = ucs_min(*length, region->base + region->size - address);
    return region->bytes + (address - region->base);
}

/* Only virtual memory goes on from one region into the next. */
static bool known(CUdeviceptr address, size_t length)
{
    for (const region_t *region; (region = region_at(address)) && !region->inaccessible;) {
        size_t rest = region->base + region->size - address;
        if (length <= rest || region->kind != VIRTUAL)
            return length <= rest;
        address += rest;
        length -= rest;
    }
    return false;
}

static void move_unchecked(CUdeviceptr to, CUdeviceptr from, size_t length)
{
    for (size_t done = 0, step; done < length; done += step) {
        step = length - done;
        char *target = bytes_at(to + done, &step);
        const char *source = bytes_at(from + done, &step);
        memmove(target, source, step);
    }
}

bool move_bytes(CUdeviceptr to, CUdeviceptr from, size_t length)
{
    bool valid = known(to, length) && known(from, length);
    if (valid)
        move_unchecked(to, from, length);
    return valid;
}

static bool may_touch(CUdeviceptr address, size_t length, CUcontext context)
{
    if (!known(address, length))
        context->fault = CUDA_ERROR_ILLEGAL_ADDRESS;
    return !context->fault;
}

static void run_copy(work_t *work, CUcontext context)
{
    if (may_touch(work->to, work->length, context) && may_touch(work->from, work->length, context))
        move_unchecked(work->to, work->from, work->length);
}

static void run_from_pageable(work_t *work, CUcontext context)
{
    if (may_touch(work->to, work->length, context))
        move_unchecked(work->to, (uintptr_t)work->payload, work->length);
}

static void run_to_pageable(work_t *work, CUcontext context)
{
    if (may_touch(work->from, work->length, context))
        move_unchecked(work->to, work->from, work->length);
}

static void run_fill(work_t *work, CUcontext context)
{
    if (!may_touch(work->to, work->length, context))
        return;
    for (size_t done = 0, step; done < work->length; done += step) {
        step = work->length - done;
        char *target = bytes_at(work->to + done, &step);
        memset(target, (int)work->from, step);
    }
}

/* Queues a write to known memory. A synchronous call waits only where the driver promises to. */
static CUresult submit(queue_t *queue, work_t work, const void *payload, bool synchronous)
{
    if (!known(work.to, work.length))
        return CUDA_ERROR_INVALID_VALUE;
    region_t *target = region_at(work.to);
    const region_t *source = work.run == run_copy ? region_at(work.from) : NULL;
    bool waits = synchronous && (target->sync_memops || (source && source->sync_memops) ||
                                 (current()->flags & CONTEXT_SYNC_MEMOPS));
    work.pauses = 1;
    if (synchronous && !waits) {
        work.pauses = LAG;
        target->lagging = queue;
        target->lagging_work = queue->submitted + 1;
    }
    CUresult result = queue_submit(queue, work, payload, payload ? work.length : 0);
    return !result && waits ? queue_drain(queue) : result;
}

/* Which ends of a copy may be pageable host memory. */
enum {
    TO_HOST = 1,
    FROM_HOST = 2
};

static CUresult copy(CUdeviceptr to, CUdeviceptr from, size_t length, unsigned ends,
                     CUstream stream, bool synchronous)
{
    HOLD_LOCK;
    queue_t *queue;
    CUresult result = stream_queue(stream, &queue);
    if (result || !length)
        return result;

    work_t work = {.run = run_copy, .to = to, .from = from, .length = length};
    if ((ends & FROM_HOST) && !region_at(from)) {
        work.run = run_from_pageable;
        return submit(queue, work, (const void *)(uintptr_t)from, synchronous);
    }
    if (!known(from, length))
        return CUDA_ERROR_INVALID_VALUE;
    if ((ends & TO_HOST) && !region_at(to)) {
        work.run = run_to_pageable;
        return queue_submit(queue, work, NULL, 0) ?: queue_drain(queue);
    }
    return submit(queue, work, NULL, synchronous);
}

static CUresult fill(CUdeviceptr to, unsigned char value, size_t length, CUstream stream,
                     bool synchronous)
{
    HOLD_LOCK;
    queue_t *queue;
    CUresult result = stream_queue(stream, &queue);
    if (result || !length)
        return result;
    work_t work = {.run = run_fill, .to = to, .from = value, .length = length};
    return submit(queue, work, NULL, synchronous);
}

CUresult cuMemcpy(CUdeviceptr to, CUdeviceptr from, size_t length)
{
    return copy(to, from, length, TO_HOST | FROM_HOST, NULL, true);
}

CUresult cuMemcpyHtoD(CUdeviceptr to, const void *from, size_t length)
{
    return copy(to, (uintptr_t)from, length, FROM_HOST, NULL, true);
}

CUresult cuMemcpyDtoH(void *to, CUdeviceptr from, size_t length)
{
    return copy((uintptr_t)to, from, length, TO_HOST, NULL, true);
}

CUresult cuMemcpyDtoD(CUdeviceptr to, CUdeviceptr from, size_t length)
{
    return copy(to, from, length, 0, NULL, true);
}

CUresult cuMemsetD8(CUdeviceptr to, unsigned char value, size_t length)
{
    return fill(to, value, length, NULL, true);
}

CUresult cuMemcpyAsync(CUdeviceptr to, CUdeviceptr from, size_t length, CUstream stream)
{
    return copy(to, from, length, TO_HOST | FROM_HOST, stream, false);
}

CUresult cuMemcpyHtoDAsync(CUdeviceptr to, const void *from, size_t length, CUstream stream)
{
    return copy(to, (uintptr_t)from, length, FROM_HOST, stream, false);
}

CUresult cuMemcpyDtoHAsync(void *to, CUdeviceptr from, size_t length, CUstream stream)
{
    return copy((uintptr_t)to, from, length, TO_HOST, stream, false);
}

CUresult cuMemcpyDtoDAsync(CUdeviceptr to, CUdeviceptr from, size_t length, CUstream stream)
{
    return copy(to, from, length, 0, stream, false);
}

CUresult cuMemsetD8Async(CUdeviceptr to, unsigned char value, size_t length, CUstream stream)
{
    return fill(to, value, length, stream, false);
}
