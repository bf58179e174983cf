/* GCC's AddressSanitizer does not lock its allocator across fork(). If another thread is inside it,
 * the child hangs at its first malloc(), and Criterion's runner forks beside such a thread for each
 * test. So the runner enters the allocator through a gate, which a fork shuts.
 *
 * The tests' own processes jump straight in: the leak checker excuses the dynamic loader's blocks
 * only if it sees the loader as their caller. */
#include <criterion/criterion.h>
#include <criterion/hooks.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>

#pragma GCC visibility push(default)

void *__interceptor_malloc(size_t size);
void *__interceptor_realloc(void *block, size_t size);
void __interceptor_free(void *block);

static pthread_rwlock_t gate = PTHREAD_RWLOCK_INITIALIZER;
static atomic_bool gated;

static void shut_gate(void)
{
    pthread_rwlock_wrlock(&gate);
}

static void open_gate(void)
{
    pthread_rwlock_unlock(&gate);
}

static void remove_gate(void)
{
    gated = false;
}

ReportHook(PRE_ALL)(struct criterion_test_set *tests)
{
    pthread_atfork(shut_gate, open_gate, remove_gate);
    gated = true;
}

/* These three are all that the other thread, nanomsg's, calls. */

void *malloc(size_t size)
{
    if (!gated) {
        return __interceptor_malloc(size);
    }
    pthread_rwlock_rdlock(&gate);
    void *block = __interceptor_malloc(size);
    pthread_rwlock_unlock(&gate);
    return block;
}

void *realloc(void *block, size_t size)
{
    if (!gated) {
        return __interceptor_realloc(block, size);
    }
    pthread_rwlock_rdlock(&gate);
    void *moved = __interceptor_realloc(block, size);
    pthread_rwlock_unlock(&gate);
    return moved;
}

void free(void *block)
{
    if (!gated) {
        __interceptor_free(block);
        return;
    }
    pthread_rwlock_rdlock(&gate);
    __interceptor_free(block);
    pthread_rwlock_unlock(&gate);
}
