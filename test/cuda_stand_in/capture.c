/* Stream capture. No work can be captured, but a capture is spoiled by all that would spoil one. */

#include "stand_in.h"

#include <stdio.h>
#include <stdlib.h>

typedef struct {
    ucs_list_t node;
    CUstream stream;
    CUcontext context;
    CUstreamCaptureMode mode;
    pthread_t thread;
    bool blocking, spoiled;
} capture_t;

static ucs_list_t captures = UCS_LIST_INIT(captures);
static __thread CUstreamCaptureMode thread_mode;
static uintptr_t last_graph; /* a graph is only its number */

static bool is_legacy(CUstream stream)
{
    return !stream || stream == CU_STREAM_LEGACY;
}

/* The legacy stream takes in every blocking stream of its context. */
static bool covers(CUstream stream, const capture_t *capture)
{
    return is_legacy(stream) ? capture->blocking && capture->context == current()
                             : capture->stream == stream;
}

static capture_t *capture_of(CUstream stream)
{
    ucs_list_for_each (capture_t, capture, &captures, node)
        if (covers(stream, capture))
            return capture;
    return NULL;
}

static CUresult spoil(capture_t *capture)
{
    capture->spoiled = true;
    return CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED;
}

CUresult capture_check_stream(CUstream stream)
{
    CUresult result = CUDA_SUCCESS;
    ucs_list_for_each (capture_t, capture, &captures, node)
        if (covers(stream, capture))
            result = spoil(capture);
    return result && is_legacy(stream) ? CUDA_ERROR_STREAM_CAPTURE_IMPLICIT : result;
}

CUresult capture_check_context(CUcontext context)
{
    CUresult result = CUDA_SUCCESS;
    ucs_list_for_each (capture_t, capture, &captures, node)
        if (capture->context == context)
            result = spoil(capture);
    return result;
}

static bool binds_this_thread(const capture_t *capture)
{
    if (pthread_equal(capture->thread, pthread_self()))
        return capture->mode != CU_STREAM_CAPTURE_MODE_RELAXED &&
               thread_mode != CU_STREAM_CAPTURE_MODE_RELAXED;
    return capture->mode == CU_STREAM_CAPTURE_MODE_GLOBAL &&
           thread_mode == CU_STREAM_CAPTURE_MODE_GLOBAL;
}

CUresult capture_check_unsafe(void)
{
    CUresult result = CUDA_SUCCESS;
    ucs_list_for_each (capture_t, capture, &captures, node)
        if (binds_this_thread(capture))
            result = spoil(capture);
    return result;
}

CUresult cuThreadExchangeStreamCaptureMode(CUstreamCaptureMode *mode)
{
    CUstreamCaptureMode previous = thread_mode;
    thread_mode = *mode;
    *mode = previous;
    return check_driver();
}

CUresult cuStreamBeginCapture(CUstream stream, CUstreamCaptureMode mode)
{
    HOLD_LOCK;
    queue_t *queue;
    CUresult result = stream_queue(stream, &queue);
    if (result || is_legacy(stream))
        return result ?: CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED;
    capture_t *capture = malloc(sizeof(*capture));
    if (!capture)
        return CUDA_ERROR_OUT_OF_MEMORY;
    *capture = (capture_t){.stream = stream,
                           .context = current(),
                           .mode = mode,
                           .thread = pthread_self(),
                           .blocking = queue == &current()->legacy};
    ucs_list_append(&captures, &capture->node);
    last_graph++;
    return CUDA_SUCCESS;
}

CUresult cuStreamIsCapturing(CUstream stream, CUstreamCaptureStatus *status)
{
    HOLD_LOCK;
    queue_t *queue;
    const capture_t *capture = capture_of(stream);
    *status = CU_STREAM_CAPTURE_STATUS_NONE;
    if (!capture)
        return stream_queue(stream, &queue);
    if (is_legacy(stream))
        return CUDA_ERROR_STREAM_CAPTURE_IMPLICIT;
    *status =
        capture->spoiled ? CU_STREAM_CAPTURE_STATUS_INVALIDATED : CU_STREAM_CAPTURE_STATUS_ACTIVE;
    return CUDA_SUCCESS;
}

CUresult cuStreamEndCapture(CUstream stream, CUgraph *graph)
{
    HOLD_LOCK;
    capture_t *capture = is_legacy(stream) ? NULL : capture_of(stream);
    *graph = NULL;
    if (!capture)
        return CUDA_ERROR_ILLEGAL_STATE;
    CUresult result = capture->spoiled ? CUDA_ERROR_STREAM_CAPTURE_INVALIDATED : CUDA_SUCCESS;
    ucs_list_remove(&capture->node);
    free(capture);
    return result;
}

CUresult cuGraphCreate(CUgraph *graph, unsigned flags)
{
    HOLD_LOCK;
    *graph = (CUgraph)++last_graph;
    return check_driver();
}

CUresult cuGraphDestroy(CUgraph graph)
{
    return check_driver();
}

CUresult cuGraphDebugDotPrint(CUgraph graph, const char *path, unsigned flags)
{
    FILE *file = fopen(path, "we");
    if (!file)
        return CUDA_ERROR_OPERATING_SYSTEM;
    size_t number = (uintptr_t)graph;
    fprintf(file, "digraph dot {\nsubgraph cluster_%zu {\nlabel=\"graph_%zu\"\n}\n}\n", number,
            number);
    fclose(file);
    return check_driver();
}
