#include "ledger.h"

#include <errno.h>
#include <pthread.h>
#include <semaphore.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <unistd.h>

static _Atomic uint64_t bytes;

uint64_t bytes_allocated(void)
{
    return bytes;
}

#ifdef __SANITIZE_ADDRESS__

void __sanitizer_malloc_hook(const volatile void *block, size_t size);
__typeof__(pthread_create) __interceptor_pthread_create;

void __sanitizer_malloc_hook(const volatile void *block, size_t size)
{
    bytes += size;
}

typedef struct {
    void *(*body)(void *);
    void *argument;
    sem_t running;
} launch_t;

static void *announce_and_run(void *argument)
{
    launch_t *launch = argument;
    void *(*body)(void *) = launch->body;
    argument = launch->argument;
    sem_post(&launch->running);
    return body(argument);
}

/* The sanitizer allocates as a thread starts. Waiting for that keeps it out of later counts. */
int pthread_create(pthread_t *thread, const pthread_attr_t *attributes, void *(*body)(void *),
                   void *argument)
{
    launch_t launch = {.body = body, .argument = argument};
    sem_init(&launch.running, 0, 0);
    int error = __interceptor_pthread_create(thread, attributes, announce_and_run, &launch);
    if (!error) {
        TEMP_FAILURE_RETRY(sem_wait(&launch.running));
    }
    sem_destroy(&launch.running);
    return error;
}

#elif !defined(__SANITIZE_THREAD__) /* which has its own allocator, and runs no test that counts   \
                                     */

void *__libc_malloc(size_t size);
void *__libc_calloc(size_t count, size_t size);
void *__libc_realloc(void *block, size_t size);

void *malloc(size_t size)
{
    bytes += size;
    return __libc_malloc(size);
}

void *calloc(size_t count, size_t size)
{
    bytes += count * size;
    return __libc_calloc(count, size);
}

void *realloc(void *block, size_t size)
{
    bytes += size;
    return __libc_realloc(block, size);
}

#endif
