/* Streams, their callbacks, and events. */

#include "stand_in.h"

#include <stdatomic.h>
#include <stdlib.h>

/* A blocking stream shares the legacy stream's queue, which orders it at least as CUDA does. */
struct CUstream_st {
    ucs_list_t node;
    unsigned long long context_id;
    queue_t *queue;
    queue_t own;
};

struct CUevent_st {
    unsigned pending; /* queues that have yet to reach it */
    bool destroyed;
};

/* It keeps the streams of a destroyed context from counting as leaks. */
static ucs_list_t streams = UCS_LIST_INIT(streams);
static pthread_cond_t event_reached = PTHREAD_COND_INITIALIZER;

CUresult stream_queue(CUstream stream, queue_t **queue)
{
    CUresult result = await_current();
    if (result)
        return result;
    bool implicit = !stream || stream == CU_STREAM_LEGACY || stream == CU_STREAM_PER_THREAD;
    if (!implicit && stream->context_id != current()->id)
        return CUDA_ERROR_INVALID_HANDLE;
    *queue = implicit ? &current()->legacy : stream->queue;
    return capture_check_stream(stream);
}

CUresult cuStreamCreateWithPriority(CUstream *created, unsigned flags, int priority)
{
    HOLD_LOCK;
    CUresult result = check_current();
    CUstream stream = result ? NULL : malloc(sizeof(*stream));
    if (!stream)
        return result ?: CUDA_ERROR_OUT_OF_MEMORY;
    stream->context_id = current()->id;
    stream->queue = &current()->legacy;
    if (flags & CU_STREAM_NON_BLOCKING) {
        stream->queue = &stream->own;
        queue_init(stream->queue, current());
    }
    ucs_list_append(&streams, &stream->node);
    *created = stream;
    return CUDA_SUCCESS;
}

CUresult cuStreamCreate(CUstream *created, unsigned flags)
{
    return cuStreamCreateWithPriority(created, flags, 0);
}

CUresult cuStreamDestroy(CUstream stream)
{
    HOLD_LOCK;
    CUresult result = check_driver();
    if (result || !stream || stream->context_id != stream->queue->context->id)
        return result ?: CUDA_ERROR_INVALID_HANDLE;
    if (stream->queue == &stream->own)
        queue_destroy(stream->queue);
    ucs_list_remove(&stream->node);
    free(stream);
    return CUDA_SUCCESS;
}

CUresult cuStreamQuery(CUstream stream)
{
    HOLD_LOCK;
    queue_t *queue;
    return stream_queue(stream, &queue) ?: capture_check_unsafe()
               ?: (ucs_list_empty(&queue->work) ? CUDA_SUCCESS : CUDA_ERROR_NOT_READY);
}

CUresult cuStreamSynchronize(CUstream stream)
{
    HOLD_LOCK;
    queue_t *queue;
    return stream_queue(stream, &queue) ?: capture_check_unsafe() ?: queue_drain(queue);
}

static CUresult submit(CUstream stream, work_t work)
{
    HOLD_LOCK;
    queue_t *queue;
    return stream_queue(stream, &queue) ?: queue_submit(queue, work, NULL, 0);
}

static void call_host(work_t *work, CUcontext context)
{
    static pthread_mutex_t one_at_a_time = PTHREAD_MUTEX_INITIALIZER;
    CUresult fault = context->fault;
    unlock();
    pthread_mutex_lock(&one_at_a_time);
    in_callback = true;
    if (work->callback)
        work->callback((CUstream)(uintptr_t)work->from, fault, work->argument);
    else if (!fault)
        work->function(work->argument);
    in_callback = false;
    pthread_mutex_unlock(&one_at_a_time);
    lock();
}

CUresult cuLaunchHostFunc(CUstream stream, CUhostFn function, void *argument)
{
    return submit(stream, (work_t){.run = call_host, .function = function, .argument = argument});
}

CUresult cuStreamAddCallback(CUstream stream, CUstreamCallback callback, void *argument,
                             unsigned flags)
{
    return submit(stream, (work_t){.run = call_host,
                                   .callback = callback,
                                   .from = (uintptr_t)stream,
                                   .argument = argument});
}

static void write_value(work_t *work, CUcontext context)
{
    const region_t *region = region_at(work->to);
    if (!region)
        context->fault = CUDA_ERROR_ILLEGAL_ADDRESS;
    else if (!context->fault)
        atomic_store((_Atomic uint32_t *)(region->bytes + (work->to - region->base)), work->from);
}

CUresult cuStreamWriteValue32(CUstream stream, CUdeviceptr to, cuuint32_t value, unsigned flags)
{
    if (to % sizeof(value))
        return CUDA_ERROR_INVALID_VALUE;
    return submit(stream, (work_t){.run = write_value, .to = to, .from = value});
}

static void reach_event(work_t *work, CUcontext context)
{
    CUevent event = work->argument;
    if (--event->pending == 0 && event->destroyed)
        free(event);
    pthread_cond_broadcast(&event_reached);
}

static CUresult record(CUevent event, queue_t *queue)
{
    if (ucs_list_empty(&queue->work))
        return CUDA_SUCCESS;
    CUresult result = queue_submit(queue, (work_t){.run = reach_event, .argument = event}, NULL, 0);
    event->pending += !result;
    return result;
}

static CUresult record_everywhere(CUevent event, CUcontext context)
{
    CUresult result = CUDA_SUCCESS;
    ucs_list_for_each (queue_t, queue, &context->queues, node)
        result = result ?: record(event, queue);
    return result;
}

static void await(CUevent event)
{
    while (event->pending)
        wait_for(&event_reached);
}

CUresult context_drain(CUcontext context)
{
    struct CUevent_st everything = {0};
    CUresult result = record_everywhere(&everything, context);
    await(&everything);
    return result ?: context->fault;
}

CUresult cuEventCreate(CUevent *event, unsigned flags)
{
    HOLD_LOCK;
    CUresult result = check_current();
    if (!result && !(*event = calloc(1, sizeof(**event))))
        result = CUDA_ERROR_OUT_OF_MEMORY;
    return result;
}

CUresult cuEventDestroy(CUevent event)
{
    HOLD_LOCK;
    event->destroyed = true;
    if (!event->pending)
        free(event);
    return check_driver();
}

CUresult cuEventRecord(CUevent event, CUstream stream)
{
    HOLD_LOCK;
    queue_t *queue;
    return stream_queue(stream, &queue) ?: record(event, queue);
}

CUresult cuCtxRecordEvent(CUcontext context, CUevent event)
{
    HOLD_LOCK;
    return check_driver() ?: capture_check_context(context) ?: record_everywhere(event, context);
}

CUresult cuEventQuery(CUevent event)
{
    HOLD_LOCK;
    return check_driver() ?: capture_check_unsafe() ?: (event->pending ? CUDA_ERROR_NOT_READY : CUDA_SUCCESS);
}

CUresult cuEventSynchronize(CUevent event)
{
    HOLD_LOCK;
    CUresult result = check_driver() ?: capture_check_unsafe();
    if (!result)
        await(event);
    return result;
}
