#include "uct/cuda/context.h"

#include "uct/cuda/kernel.h"
#include "uct/cuda/memops.h"

#include <pthread.h>

typedef struct {
    unsigned long long id;
    CUfunction kernel;
    CUmodule spare; /* an empty module, which is there to be unloaded */
} prepared_t;

/* Held while a context is prepared, which may be slow. It is taken before `lock`. */
static pthread_mutex_t preparing_lock = PTHREAD_MUTEX_INITIALIZER;

/* Nothing tells when a context is destroyed, so the newest takes the place of the oldest. If that
 * is still in use, it is prepared again. */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static prepared_t prepared[256];
static size_t prepared_ever;

/* Needs `lock`. */
static prepared_t *find(unsigned long long id)
{
    for (size_t i = 0; i < ucs_min(prepared_ever, countof(prepared)); i++)
        if (prepared[i].id == id)
            return &prepared[i];
    return NULL;
}

static bool is_prepared(unsigned long long id)
{
    pthread_mutex_lock(&lock);
    bool found = find(id);
    pthread_mutex_unlock(&lock);
    return found;
}

static CUmodule load_spare(void)
{
    CUmodule module;
    return cuModuleLoadData(&module, ".version 6.0\n.target sm_50\n.address_size 64\n") ? NULL
                                                                                        : module;
}

static void prepare(CUcontext context, unsigned long long id)
{
    uct_cuda_visit_t visit;
    if (uct_cuda_enter(context, &visit))
        return;
    CUfunction kernel = uct_cuda_kernel_load();
    CUmodule spare = load_spare();
    uct_cuda_memops_flag_context();
    uct_cuda_leave(&visit);

    pthread_mutex_lock(&lock);
    prepared[prepared_ever++ % countof(prepared)] = (prepared_t){id, kernel, spare};
    pthread_mutex_unlock(&lock);
}

void uct_cuda_context_prepare(CUcontext context, unsigned long long id)
{
    static __thread unsigned long long last_seen = ~0ULL;
    if (likely(id == last_seen))
        return;
    if (!is_prepared(id)) {
        pthread_mutex_lock(&preparing_lock);
        if (!is_prepared(id)) /* another thread may have been first */
            prepare(context, id);
        pthread_mutex_unlock(&preparing_lock);
    }
    last_seen = id;
}

void uct_cuda_context_prepare_current(void)
{
    CUcontext context;
    unsigned long long id;
    if (!cuCtxGetCurrent(&context) && context && !cuCtxGetId(context, &id))
        uct_cuda_context_prepare(context, id);
}

CUfunction uct_cuda_context_kernel(unsigned long long id)
{
    pthread_mutex_lock(&lock);
    const prepared_t *context = find(id);
    CUfunction kernel = context ? context->kernel : NULL;
    pthread_mutex_unlock(&lock);
    return kernel;
}

static CUmodule exchange_spare(unsigned long long id, CUmodule spare)
{
    pthread_mutex_lock(&lock);
    prepared_t *context = find(id);
    CUmodule previous = context ? context->spare : NULL;
    if (context)
        context->spare = spare;
    pthread_mutex_unlock(&lock);
    return previous;
}

/* Unloading a module is the one call that waits for all of a context's streams, and yet neither
 * holds up other threads nor spoils a capture. */
void uct_cuda_context_after_queued_work(unsigned long long id, void (*stalling)(void *),
                                        void *argument)
{
    CUmodule spare = exchange_spare(id, NULL);
    if (spare)
        cuModuleUnload(spare);
    stalling(argument);
    if (spare)
        exchange_spare(id, load_spare());
}
