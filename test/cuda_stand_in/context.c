/* Contexts, and each thread's stack of them. A primary context keeps its handle across a reset. */

#include "stand_in.h"

enum {
    STACK_MAX = 16,
    CREATED_MAX = 64
};

static struct CUctx_st primaries[GPUS_MAX], created[CREATED_MAX];
static __thread CUcontext stack[STACK_MAX];
static __thread unsigned depth;

static void start(CUcontext context, CUdevice device)
{
    static unsigned long long last_id;
    *context = (struct CUctx_st){.id = ++last_id, .device = device, .retained = context->retained};
    ucs_list_init(&context->queues);
    queue_init(&context->legacy, context);
}

/* Streams are left allocated: using one afterwards must be an error that a test can see. */
static void stop(CUcontext context)
{
    if (!context->id)
        return;
    while (!ucs_list_empty(&context->queues))
        queue_destroy(ucs_list_first(&context->queues, queue_t, node));
    region_remove_all(context);
    context->id = 0;
}

static CUresult check_alive(CUcontext context)
{
    if (!context)
        return check_driver() ?: CUDA_ERROR_INVALID_CONTEXT;
    return check_driver() ?: (context->id ? CUDA_SUCCESS : CUDA_ERROR_CONTEXT_IS_DESTROYED);
}

CUcontext current(void)
{
    return depth ? stack[depth - 1] : NULL;
}

CUresult check_current(void)
{
    return check_alive(current()) ?: current()->fault;
}

static pthread_cond_t stall_ended = PTHREAD_COND_INITIALIZER;

CUresult context_stall(CUcontext context)
{
    unsigned long long id = context->id;
    context->stalls++;
    CUresult result = context_drain(context);
    context->stalls -= context->id == id; /* a reset begins the count anew */
    pthread_cond_broadcast(&stall_ended);
    return result;
}

CUresult await_current(void)
{
    while (!check_current() && current()->stalls)
        wait_for(&stall_ended);
    return check_current();
}

CUresult cuDevicePrimaryCtxRetain(CUcontext *context, CUdevice device)
{
    HOLD_LOCK;
    CUresult result = check_device(device);
    if (result || (!primaries[device].id && (result = capture_check_unsafe())))
        return result;
    *context = &primaries[device];
    if (!primaries[device].id)
        start(*context, device);
    primaries[device].retained++;
    return CUDA_SUCCESS;
}

CUresult cuDevicePrimaryCtxRelease(CUdevice device)
{
    HOLD_LOCK;
    CUresult result = check_device(device);
    if (result || !primaries[device].retained)
        return result ?: CUDA_ERROR_INVALID_CONTEXT;
    if (--primaries[device].retained == 0)
        stop(&primaries[device]);
    return CUDA_SUCCESS;
}

CUresult cuDevicePrimaryCtxReset(CUdevice device)
{
    HOLD_LOCK;
    CUresult result = check_device(device);
    if (!result)
        stop(&primaries[device]);
    return result;
}

CUresult cuDevicePrimaryCtxGetState(CUdevice device, unsigned *flags, int *active)
{
    HOLD_LOCK;
    CUresult result = check_device(device);
    if (!result) {
        *flags = primaries[device].flags;
        *active = primaries[device].id != 0;
    }
    return result;
}

CUresult cuCtxCreate_v2(CUcontext *context, unsigned flags, CUdevice device)
{
    HOLD_LOCK;
    CUresult result = check_device(device);
    for (size_t i = 0; !result && i < countof(created); i++) {
        if (!created[i].id) {
            *context = &created[i];
            start(*context, device);
            return cuCtxPushCurrent(*context);
        }
    }
    return result ?: CUDA_ERROR_OUT_OF_MEMORY;
}

CUresult cuCtxDestroy(CUcontext context)
{
    HOLD_LOCK;
    CUresult result = check_alive(context);
    if (!result) {
        stop(context);
        depth -= current() == context;
    }
    return result;
}

CUresult cuCtxPushCurrent(CUcontext context)
{
    CUresult result = check_alive(context);
    if (result || depth == STACK_MAX)
        return result ?: CUDA_ERROR_OUT_OF_MEMORY;
    stack[depth++] = context;
    return CUDA_SUCCESS;
}

CUresult cuCtxPopCurrent(CUcontext *context)
{
    CUresult result = check_driver();
    if (result || !depth)
        return result ?: CUDA_ERROR_INVALID_CONTEXT;
    if (context)
        *context = current();
    depth--;
    return CUDA_SUCCESS;
}

CUresult cuCtxSetCurrent(CUcontext context)
{
    CUresult result = check_driver();
    if (result)
        return result;
    depth -= depth > 0;
    if (context)
        stack[depth++] = context;
    return CUDA_SUCCESS;
}

CUresult cuCtxGetCurrent(CUcontext *context)
{
    *context = current();
    return check_driver();
}

CUresult cuCtxGetDevice(CUdevice *device)
{
    CUresult result = check_alive(current());
    if (!result)
        *device = current()->device;
    return result;
}

CUresult cuCtxGetId(CUcontext context, unsigned long long *id)
{
    context = context ?: current();
    CUresult result = check_alive(context);
    if (!result)
        *id = context->id;
    return result;
}

CUresult cuCtxGetFlags(unsigned *flags)
{
    HOLD_LOCK;
    CUresult result = check_current();
    if (!result)
        *flags = current()->flags;
    return result;
}

CUresult cuCtxSetFlags(unsigned flags)
{
    HOLD_LOCK;
    CUresult result = await_current();
    if (!result && (flags ^ current()->flags) & CONTEXT_SYNC_MEMOPS)
        result = capture_check_context(current()) ?: context_stall(current());
    if (!result)
        current()->flags = flags;
    return result;
}

CUresult cuCtxSynchronize(void)
{
    HOLD_LOCK;
    return check_current() ?: capture_check_context(current()) ?: context_drain(current());
}
