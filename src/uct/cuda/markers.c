#include "uct/cuda/markers.h"

#include "ucs/log/log.h"

#include <pthread.h>

/* The words of uct_copy_t.scratch. */
enum {
    NUMBER,
    RESULT,
    OWNER /* the set that it belongs to */
};

/* Never held across a driver call, since the driver's own thread takes it. */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static ucs_list_t waiting = UCS_LIST_INIT(waiting);
static uintptr_t last_number;

/* A callback cannot be taken back, so it finds its marker by number, if that is still there. */
static void pass(CUstream stream, CUresult result, void *number)
{
    pthread_mutex_lock(&lock);
    ucs_list_for_each (uct_copy_t, marker, &waiting, node) {
        if (marker->scratch[NUMBER] != (uintptr_t)number)
            continue;
        uct_cuda_markers_t *markers = (uct_cuda_markers_t *)(uintptr_t)marker->scratch[OWNER];
        marker->scratch[RESULT] = result;
        ucs_list_remove(&marker->node);
        ucs_list_append(&markers->passed, &marker->node);
        atomic_store(&markers->any_passed, true);
        uct_worker_notify(markers->worker);
        break;
    }
    pthread_mutex_unlock(&lock);
}

static ucs_status_t set_marker(uct_cuda_markers_t *markers, CUstream stream, uct_copy_t *marker)
{
    /* Any other question to a stream that is being captured would spoil the graph. */
    CUstreamCaptureStatus capture = CU_STREAM_CAPTURE_STATUS_NONE;
    CUresult result = cuStreamIsCapturing(stream, &capture);
    if (result == CUDA_ERROR_STREAM_CAPTURE_IMPLICIT || capture != CU_STREAM_CAPTURE_STATUS_NONE) {
        ucs_error("a transfer cannot be captured in a CUDA graph");
        return UCS_ERR_UNSUPPORTED;
    }
    /* With others unreported, even an idle stream's must wait its turn. */
    if (!result && !markers->count)
        result = cuStreamQuery(stream);
    if (!result && !markers->count)
        return UCS_OK;
    if (result && result != CUDA_ERROR_NOT_READY)
        return uct_cuda_fail("follow a CUDA stream", result);

    marker->scratch[OWNER] = (uintptr_t)markers;
    markers->count++;
    pthread_mutex_lock(&lock);
    uintptr_t number = marker->scratch[NUMBER] = ++last_number;
    ucs_list_append(&waiting, &marker->node);
    pthread_mutex_unlock(&lock);

    /* Unlike cuLaunchHostFunc's, this callback also runs if the context fails. */
    if (!(result = cuStreamAddCallback(stream, pass, (void *)number, 0)))
        return UCS_INPROGRESS;
    uct_cuda_marker_remove(markers, marker);
    return uct_cuda_fail("follow a CUDA stream", result);
}

ucs_status_t uct_cuda_marker_set(uct_cuda_markers_t *markers, CUstream stream, uct_copy_t *marker)
{
    uct_cuda_visit_t visit;
    uct_cuda_relax(&visit);
    ucs_status_t status = set_marker(markers, stream, marker);
    uct_cuda_restore(&visit);
    return status;
}

void uct_cuda_marker_remove(uct_cuda_markers_t *markers, uct_copy_t *marker)
{
    pthread_mutex_lock(&lock);
    ucs_list_remove(&marker->node);
    pthread_mutex_unlock(&lock);
    markers->count--;
}

unsigned uct_cuda_markers_report(uct_cuda_markers_t *markers)
{
    unsigned count = 0;
    while (atomic_load(&markers->any_passed)) {
        pthread_mutex_lock(&lock);
        bool any = !ucs_list_empty(&markers->passed);
        atomic_store(&markers->any_passed, any);
        uct_copy_t *marker =
            any ? container_of(ucs_list_pop(&markers->passed), uct_copy_t, node) : NULL;
        pthread_mutex_unlock(&lock);
        if (marker) {
            CUresult result = marker->scratch[RESULT];
            markers->count--;
            count++;
            marker->done(marker, result ? uct_cuda_fail("follow a CUDA stream", result) : UCS_OK);
        }
    }
    return count;
}
