#include "uct/cuda/context.h"

#include "uct/cuda/kernel.h"
#include "uct/cuda/memops.h"

#include <pthread.h>

typedef struct {
    unsigned long long id;
    CUfunction kernel;
    uct_cuda_gate_t gate;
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

static void prepare(CUcontext context, unsigned long long id)
{
    uct_cuda_visit_t visit;
    if (uct_cuda_enter(context, &visit))
        return;
    CUfunction kernel = uct_cuda_kernel_load();
    uct_cuda_gate_t gate = {.context_id = id};
    uct_cuda_gate_restock(&gate);
    uct_cuda_memops_flag_context();
    uct_cuda_leave(&visit);

    pthread_mutex_lock(&lock);
    prepared[prepared_ever++ % countof(prepared)] = (prepared_t){id, kernel, gate};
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

uct_cuda_gate_t *uct_cuda_context_gate(unsigned long long id)
{
    static uct_cuda_gate_t always_open;
    pthread_mutex_lock(&lock);
    prepared_t *context = find(id);
    pthread_mutex_unlock(&lock);
    return context ? &context->gate : &always_open;
}
