#include "uct/cuda/context.h"

#include "uct/cuda/allocation.h"
#include "uct/cuda/kernel.h"
#include "uct/cuda/memops.h"

#include <pthread.h>

typedef struct {
    unsigned long long id;
    CUfunction kernel;
    uct_cuda_gate_t gate;

    /* Unless the context is a primary one: a byte of its memory, whose id shows that it lives. */
    CUcontext context;
    CUdevice device;
    void *witness;
    unsigned long long witness_id;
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

/* Null if nobody is using it. */
static CUcontext primary_context(CUdevice device)
{
    unsigned flags;
    int active = 0;
    CUcontext context;
    if (cuDevicePrimaryCtxGetState(device, &flags, &active) || !active ||
        cuDevicePrimaryCtxRetain(&context, device))
        return NULL;
    cuDevicePrimaryCtxRelease(device);
    return context;
}

/* Null if no prepared context of the device has a living witness. */
static CUcontext witnessed_context(CUdevice device)
{
    CUcontext context = NULL;
    pthread_mutex_lock(&lock);
    for (const prepared_t *each = prepared; each < prepared + countof(prepared) && !context; each++)
        if (each->witness_id && each->device == device &&
            uct_cuda_allocation_id((uintptr_t)each->witness) == each->witness_id)
            context = each->context;
    pthread_mutex_unlock(&lock);
    return context;
}

CUresult uct_cuda_device_context(CUdevice device, CUcontext *context)
{
    if ((*context = primary_context(device)))
        return CUDA_SUCCESS;
    CUdevice current;
    if (!cuCtxGetDevice(&current) && current == device)
        return cuCtxGetCurrent(context);
    if ((*context = witnessed_context(device)))
        return CUDA_SUCCESS;
    /* A primary context that we had to start is kept, since nobody else holds it. */
    uct_cuda_visit_t visit;
    uct_cuda_relax(&visit);
    CUresult result = cuDevicePrimaryCtxRetain(context, device);
    uct_cuda_restore(&visit);
    return result;
}

static void prepare(CUcontext context, unsigned long long id)
{
    uct_cuda_visit_t visit;
    if (uct_cuda_enter(context, &visit))
        return;
    prepared_t made = {id, uct_cuda_kernel_load(), .gate.context_id = id, .context = context};
    uct_cuda_gate_restock(&made.gate);
    uct_cuda_memops_flag_context();
    if (!cuCtxGetDevice(&made.device) && context != primary_context(made.device) &&
        !cuMemHostAlloc(&made.witness, 1, CU_MEMHOSTALLOC_PORTABLE))
        made.witness_id = uct_cuda_allocation_id((uintptr_t)made.witness);
    uct_cuda_leave(&visit);

    pthread_mutex_lock(&lock);
    prepared[prepared_ever++ % countof(prepared)] = made;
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
