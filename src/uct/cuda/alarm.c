#include "uct/cuda/alarm.h"

#include <pthread.h>

/* Never held across a driver call, since the driver's own thread takes it. */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static ucs_list_t waiting = UCS_LIST_INIT(waiting);

/* A failed context may ring after its stream was synchronised and freed, so the pointer
 * is only compared. */
static void ring(CUstream handle, CUresult result, void *rung)
{
    pthread_mutex_lock(&lock);
    ucs_list_for_each (uct_cuda_stream_t, stream, &waiting, alarm_node) {
        if (stream == rung) {
            ucs_list_remove(&stream->alarm_node);
            atomic_store(&stream->alarm_set, false);
            uct_worker_notify(stream->worker);
        }
    }
    pthread_mutex_unlock(&lock);
}

bool uct_cuda_alarm_set(uct_cuda_stream_t *stream)
{
    if (atomic_load(&stream->alarm_set))
        return true;
    uct_cuda_visit_t visit;
    if (uct_cuda_pinned_enter(&stream->pinned, &visit))
        return false;

    pthread_mutex_lock(&lock);
    ucs_list_append(&waiting, &stream->alarm_node);
    atomic_store(&stream->alarm_set, true);
    pthread_mutex_unlock(&lock);

    /* Unlike cuLaunchHostFunc's, this callback also runs if the context fails. */
    CUresult result = cuStreamAddCallback(stream->handle, ring, stream, 0);
    uct_cuda_leave(&visit);
    if (result)
        uct_cuda_alarm_cancel(stream);
    return !result;
}

void uct_cuda_alarm_cancel(uct_cuda_stream_t *stream)
{
    pthread_mutex_lock(&lock);
    ucs_list_remove(&stream->alarm_node);
    atomic_store(&stream->alarm_set, false);
    pthread_mutex_unlock(&lock);
}
