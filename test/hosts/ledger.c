#include "ledger.h"

#include <stdatomic.h>
#include <stdlib.h>

static _Atomic uint64_t bytes;
static _Thread_local uint64_t bytes_of_this_thread;

static void note(size_t size)
{
    bytes += size;
    bytes_of_this_thread += size;
}

ledger_t ledger(void)
{
    return (ledger_t){bytes, bytes_of_this_thread};
}

#ifdef __SANITIZE_ADDRESS__

void __sanitizer_malloc_hook(const volatile void *block, size_t size);

void __sanitizer_malloc_hook(const volatile void *block, size_t size)
{
    note(size);
}

#else

void *__libc_malloc(size_t size);
void *__libc_calloc(size_t count, size_t size);
void *__libc_realloc(void *block, size_t size);

void *malloc(size_t size)
{
    note(size);
    return __libc_malloc(size);
}

void *calloc(size_t count, size_t size)
{
    note(count * size);
    return __libc_calloc(count, size);
}

void *realloc(void *block, size_t size)
{
    note(size);
    return __libc_realloc(block, size);
}

#endif
