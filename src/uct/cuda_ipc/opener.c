#include "uct/cuda_ipc/opener.h"

#include <pthread.h>

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t opener_left = PTHREAD_COND_INITIALIZER;
static ucs_list_t openers = UCS_LIST_INIT(openers);

/* Needs `lock`. */
static bool has_opener(uint64_t process)
{
    ucs_list_for_each (uct_cuda_opener_t, opener, &openers, node)
        if (opener->process == process)
            return true;
    return false;
}

void uct_cuda_opener_begin(uct_cuda_opener_t *opener)
{
    pthread_mutex_lock(&lock);
    while (has_opener(opener->process))
        pthread_cond_wait(&opener_left, &lock);
    ucs_list_append(&openers, &opener->node);
    pthread_mutex_unlock(&lock);
}

void uct_cuda_opener_end(uct_cuda_opener_t *opener)
{
    pthread_mutex_lock(&lock);
    ucs_list_remove(&opener->node);
    pthread_cond_broadcast(&opener_left);
    pthread_mutex_unlock(&lock);
}
