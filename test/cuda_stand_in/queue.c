#include "stand_in.h"

#include <signal.h>
#include <stdlib.h>
#include <unistd.h>

static void *serve(void *argument)
{
    queue_t *queue = argument;
    useconds_t delay = setting("CUDA_STAND_IN_DELAY_US", 20);
    HOLD_LOCK;
    for (;;) {
        while (ucs_list_empty(&queue->work) && !queue->stopping)
            wait_for(&queue->changed);
        if (ucs_list_empty(&queue->work))
            return NULL;

        work_t *work = ucs_list_first(&queue->work, work_t, node);
        if (work->pauses && delay) {
            unlock();
            usleep(work->pauses * delay);
            lock();
        }
        work->run(work, queue->context);
        ucs_list_pop(&queue->work);
        free(work);
        queue->finished++;
        pthread_cond_broadcast(&queue->changed);
    }
}

static bool start_thread(queue_t *queue)
{
    sigset_t all, previous;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &previous);
    queue->started = pthread_create(&queue->thread, NULL, serve, queue) == 0;
    pthread_sigmask(SIG_SETMASK, &previous, NULL);
    if (queue->started)
        pthread_setname_np(queue->thread, "cuda-stand-in");
    return queue->started;
}

void queue_init(queue_t *queue, CUcontext context)
{
    *queue = (queue_t){.context = context, .changed = PTHREAD_COND_INITIALIZER};
    ucs_list_init(&queue->work);
    ucs_list_append(&context->queues, &queue->node);
}

void queue_destroy(queue_t *queue)
{
    queue->stopping = true;
    pthread_cond_broadcast(&queue->changed);
    if (queue->started) {
        unlock();
        pthread_join(queue->thread, NULL);
        lock();
    }
    ucs_list_remove(&queue->node);
}

CUresult queue_submit(queue_t *queue, work_t work, const void *payload, size_t payload_size)
{
    work_t *queued =
        queue->started || start_thread(queue) ? malloc(sizeof(work) + payload_size) : NULL;
    if (!queued)
        return CUDA_ERROR_OUT_OF_MEMORY;
    *queued = work;
    ucs_copy(queued->payload, payload, payload_size);
    ucs_list_append(&queue->work, &queued->node);
    queue->submitted++;
    pthread_cond_broadcast(&queue->changed);
    return CUDA_SUCCESS;
}

CUresult queue_await(queue_t *queue, uint64_t count)
{
    while (queue->finished < ucs_min(count, queue->submitted))
        wait_for(&queue->changed);
    return queue->context->fault;
}

CUresult queue_drain(queue_t *queue)
{
    return queue_await(queue, queue->submitted);
}
