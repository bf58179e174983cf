/* What UCX's macros for classes, locks and allocation expect of libucs. */
#include <ucs/type/status.h>

#include <pthread.h>
#include <stdlib.h>

typedef struct class
{
    const char *name;
    size_t size;
    const struct class *base;
    void *init;
    void (*cleanup)(void *object);
} class_t;

void ucs_empty_function(void)
{
}

ucs_status_t ucs_empty_function_return_success(void)
{
    return UCS_OK;
}

/* The base of all classes. */
class_t void_class = {.name = "void"};

/* Only the first `limit` classes, counted from the base, were initialised; -1 stands for all. */
void ucs_class_call_cleanup_chain(const class_t *class, void *object, int limit)
{
    int depth = 0;
    for (const class_t *each = class; each; each = each->base)
        depth++;
    for (; class; class = class->base, depth--)
        if (class->cleanup && (limit < 0 || depth <= limit))
            class->cleanup(object);
}

void *ucs_class_malloc(const class_t *class)
{
    return malloc(class->size);
}

void ucs_class_free(void *object)
{
    free(object);
}

/* It exists for UCX's debugging builds to assert in. */
void ucs_class_check_new_func_result(ucs_status_t status, void *object)
{
}

void *ucs_malloc(size_t size, const char *purpose)
{
    return malloc(size);
}

void ucs_free(void *memory)
{
    free(memory);
}

/* Both kinds begin with libc's lock. */

void ucs_spinlock_destroy(pthread_spinlock_t *lock)
{
    pthread_spin_destroy(lock);
}

void ucs_recursive_spinlock_destroy(pthread_spinlock_t *lock)
{
    pthread_spin_destroy(lock);
}
