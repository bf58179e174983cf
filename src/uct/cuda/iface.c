#include "uct/cuda/iface.h"

#include "ucs/clock.h"

#include <stdlib.h>

/* Most copies are over sooner than a sleeper could be woken, and an alarm stalls its stream. */
#define STAY_AWAKE (200 * UCS_MICROSECOND)

void uct_cuda_iface_init(uct_cuda_iface_t *iface)
{
    ucs_list_init(&iface->streams);
    iface->markers.worker = iface->super.worker;
    ucs_list_init(&iface->markers.passed);
}

static void stop_polling(uct_cuda_iface_t *iface)
{
    iface->polled = false;
    uct_iface_poll(&iface->super, false);
}

static void retire(uct_cuda_iface_t *iface, uct_copy_t *copy)
{
    ucs_list_remove(&copy->node);
    if (iface->retire)
        iface->retire(iface, copy);
}

void uct_cuda_iface_cleanup(uct_cuda_iface_t *iface)
{
    ucs_list_for_each (uct_cuda_stream_t, stream, &iface->streams, node) {
        if (stream->alarm.done)
            uct_cuda_marker_remove(&iface->markers, &stream->alarm);
        uct_cuda_stream_close(stream);
        ucs_list_for_each (uct_copy_t, copy, &stream->queued, node)
            retire(iface, copy);
        ucs_list_for_each (uct_copy_t, copy, &stream->flying, node)
            retire(iface, copy);
        free(stream);
    }
    stop_polling(iface);
}

static CUresult stream_for(uct_cuda_iface_t *iface, const uct_cuda_allocation_t *memory,
                           uct_cuda_stream_t **stream)
{
    ucs_list_for_each (uct_cuda_stream_t, known, &iface->streams, node) {
        if (likely(known->context_id == memory->context_id)) {
            *stream = known;
            return CUDA_SUCCESS;
        }
    }
    *stream = calloc(1, sizeof(**stream));
    CUresult result = *stream ? uct_cuda_stream_open(*stream, memory) : CUDA_ERROR_OUT_OF_MEMORY;
    if (result)
        free(*stream);
    else
        ucs_list_append(&iface->streams, &(*stream)->node);
    return result;
}

static bool holds(const uct_cuda_allocation_t *memory, const uct_segment_t *segment)
{
    return uct_range_holds(memory->base, memory->size, (uintptr_t)segment->local, segment->length);
}

/* A list may alternate between a few allocations, such as a layer's keys and its values. */
static CUresult check_others(const uct_cuda_allocation_t *first, const uct_copy_t *copy,
                             unsigned *route)
{
    uct_cuda_allocation_t seen[8];
    seen[0] = *first;
    for (size_t i = 1, found = 1, last = 0; i < copy->count; i++) {
        const uct_segment_t *segment = &copy->segments[i];
        if (likely(holds(&seen[last], segment)))
            continue;
        size_t known = ucs_min(found, countof(seen));
        for (last = 0; last < known && !holds(&seen[last], segment);)
            last++;
        if (last < known)
            continue;
        last = found++ % countof(seen);
        CUresult result = uct_cuda_allocation_of(segment->local, segment->length, &seen[last]);
        if (result)
            return result;
        if (seen[last].context_id != first->context_id)
            *route |= UCT_CUDA_UNMAPPED;
    }
    return CUDA_SUCCESS;
}

CUresult uct_cuda_iface_locate(uct_cuda_iface_t *iface, const uct_copy_t *copy,
                               uct_cuda_stream_t **stream, unsigned *route)
{
    const uct_segment_t *first = copy->segments;
    CUresult result = CUDA_SUCCESS;
    *stream = iface->recent_stream;
    iface->recent_stream = NULL;
    if (!*stream || !holds(&iface->recent, first))
        result = uct_cuda_allocation_of(first->local, first->length, &iface->recent)
                     ?: stream_for(iface, &iface->recent, stream);
    return result || copy->count == 1 ? result : check_others(&iface->recent, copy, route);
}

ucs_status_t uct_cuda_iface_start(uct_cuda_iface_t *iface, uct_cuda_stream_t *stream,
                                  uct_copy_t *copy, unsigned route, uint64_t shift)
{
    copy->scratch[UCT_CUDA_ROUTE] = route;
    copy->scratch[UCT_CUDA_SHIFT] = shift;
    ucs_list_append(&stream->queued, &copy->node);
    stream->gathered++;
    if (!copy->done) {
        ucs_status_t status = uct_cuda_batch_finish(stream, copy);
        retire(iface, copy);
        return status;
    }
    if (copy->count > 1 || route & UCT_CUDA_FAR_ON_HOST)
        uct_cuda_batch_launch(stream, true);
    else
        iface->recent_stream = stream;
    uct_cuda_iface_wake(iface);
    return UCS_INPROGRESS;
}

static unsigned land(uct_cuda_iface_t *iface, uct_cuda_stream_t *stream)
{
    unsigned landed = 0;
    /* Copies that the completions start wait for the next call, so that this one ends. */
    for (uint32_t last = stream->issued; !ucs_list_empty(&stream->flying); landed++) {
        uct_copy_t *copy = ucs_list_first(&stream->flying, uct_copy_t, node);
        uint32_t ticket = copy->scratch[UCT_CUDA_TICKET];
        ucs_status_t status =
            (int32_t)(ticket - last) > 0 ? UCS_INPROGRESS : uct_cuda_stream_poll(stream, ticket);
        if (status == UCS_INPROGRESS)
            break;
        retire(iface, copy);
        copy->done(copy, status ?: (ucs_status_t)copy->scratch[UCT_CUDA_STATUS]);
    }
    return landed;
}

static bool has_work(const uct_cuda_iface_t *iface)
{
    ucs_list_for_each (uct_cuda_stream_t, stream, &iface->streams, node)
        if (!ucs_list_empty(&stream->flying) || !ucs_list_empty(&stream->queued))
            return true;
    return iface->markers.count;
}

unsigned uct_cuda_iface_progress(uct_iface_t *super)
{
    uct_cuda_iface_t *iface = container_of(super, uct_cuda_iface_t, super);
    unsigned events = iface->markers.count ? uct_cuda_markers_report(&iface->markers) : 0;
    ucs_list_for_each (uct_cuda_stream_t, stream, &iface->streams, node) {
        if (!ucs_list_empty(&stream->queued) && uct_cuda_batch_due(stream)) {
            iface->recent_stream = NULL;
            uct_cuda_batch_launch(stream, false);
        }
        events += land(iface, stream);
    }
    if (!has_work(iface))
        stop_polling(iface);
    return events;
}

static void alarm_rang(uct_copy_t *alarm, ucs_status_t status)
{
    alarm->done = NULL;
}

/* Returns false if the worker cannot count on being woken when the stream has drained. */
static bool set_alarm(uct_cuda_iface_t *iface, uct_cuda_stream_t *stream)
{
    uct_cuda_visit_t visit;
    if (!stream->alarm.done && !uct_cuda_pinned_enter(&stream->pinned, &visit)) {
        if (uct_cuda_marker_set(&iface->markers, stream->handle, &stream->alarm) == UCS_INPROGRESS)
            stream->alarm.done = alarm_rang;
        uct_cuda_leave(&visit);
    }
    return stream->alarm.done;
}

static bool arm_stream(uct_cuda_iface_t *iface, uct_cuda_stream_t *stream)
{
    if (ucs_list_empty(&stream->flying))
        return ucs_list_empty(&stream->queued);
    if (ucs_now() - stream->issued_at < STAY_AWAKE)
        return false;
    uct_cuda_stream_examine(stream);
    const uct_copy_t *oldest = ucs_list_first(&stream->flying, uct_copy_t, node);
    return uct_cuda_stream_poll(stream, oldest->scratch[UCT_CUDA_TICKET]) == UCS_INPROGRESS &&
           set_alarm(iface, stream);
}

bool uct_cuda_iface_arm(uct_iface_t *super)
{
    uct_cuda_iface_t *iface = container_of(super, uct_cuda_iface_t, super);
    ucs_list_for_each (uct_cuda_stream_t, stream, &iface->streams, node)
        if (!arm_stream(iface, stream))
            return false;
    return !atomic_load(&iface->markers.any_passed);
}
