#include "ucp/core/fork.h"

#include "ucp/core/worker.h"

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static ucs_list_t workers = UCS_LIST_INIT(workers);

static void lock_workers(void)
{
    pthread_mutex_lock(&lock);
}

static void unlock_workers(void)
{
    pthread_mutex_unlock(&lock);
}

/* A worker's lock may be held by a thread that the child does not have, so it goes unused. */
static void disable_workers_in_child(void)
{
    while (!ucs_list_empty(&workers)) {
        ucp_worker_t *worker = container_of(ucs_list_pop(&workers), ucp_worker_t, process_node);
        worker->features = 0;
        worker->guards = 0;
    }
    unlock_workers();
}

static void register_fork_handlers(void)
{
    pthread_atfork(lock_workers, unlock_workers, disable_workers_in_child);
}

void ucp_fork_watch(ucp_worker_t *worker)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, register_fork_handlers);
    lock_workers();
    ucs_list_append(&workers, &worker->process_node);
    unlock_workers();
}

const ucs_list_t *ucp_fork_workers(void)
{
    return &workers;
}

void ucp_fork_unwatch(ucp_worker_t *worker)
{
    lock_workers();
    ucs_list_remove(&worker->process_node);
    unlock_workers();
}
