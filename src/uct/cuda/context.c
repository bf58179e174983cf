#include "uct/cuda/context.h"

#include "ucs/log/log.h"
#include "ucs/sys/exit.h"
#include "uct/cuda/allocation.h"
#include "uct/cuda/memops.h"
#include "uct/cuda/piece.h"

#include <pthread.h>

extern const char uct_cuda_kernel_ptx[] __attribute__((visibility("hidden")));
__asm__(".pushsection .rodata\n"
        "uct_cuda_kernel_ptx:\n"
        ".incbin \"" KERNEL_PTX "\"\n"
        ".byte 0\n"
        ".popsection");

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
static prepared_t prepared[256], unprepared;
static size_t prepared_ever;

static prepared_t *find(unsigned long long id)
{
    prepared_t *found = &unprepared;
    pthread_mutex_lock(&lock);
    for (size_t i = 0; i < ucs_min(prepared_ever, countof(prepared)); i++)
        if (prepared[i].id == id)
            found = &prepared[i];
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

/* The driver compiles it for whichever GPU it finds. Null if it refuses. */
static CUfunction load_kernel(void)
{
    CUmodule module;
    CUfunction kernel;
    CUresult result = cuModuleLoadData(&module, uct_cuda_kernel_ptx);
    if (!result)
        result = cuModuleGetFunction(&kernel, module, UCT_CUDA_KERNEL_NAME);
    if (!result)
        return kernel;
    ucs_diag("cannot load the GPU copy kernel (%s), so segments will be copied one by one",
             uct_cuda_error_name(result));
    return NULL;
}

static void prepare(CUcontext context, unsigned long long id)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, ucs_exit_watch); /* the driver has registered its exit handlers by now */
    uct_cuda_visit_t visit;
    if (uct_cuda_enter(context, &visit))
        return;
    prepared_t made = {id, load_kernel(), .gate.context_id = id, .context = context};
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
    if (find(id) == &unprepared) {
        pthread_mutex_lock(&preparing_lock);
        if (find(id) == &unprepared) /* another thread may have been first */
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
    return find(id)->kernel;
}

uct_cuda_gate_t *uct_cuda_context_gate(unsigned long long id)
{
    return &find(id)->gate;
}
