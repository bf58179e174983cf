/* Modules, and the two kernels that the stand-in can run. */

#include "stand_in.h"

#include "../../tools/weft_perf/spin_kernel.h"
#include "ucs/clock.h"
#include "uct/cuda/piece.h"

#include <stdatomic.h>
#include <unistd.h>

enum {
    THREADS_MAX = 1024
};

typedef enum {
    NO_KERNEL,
    COPY_KERNEL,
    SPIN_KERNEL,
    KERNELS
} kernel_t;

static const char *const names[KERNELS] = {"", UCT_CUDA_KERNEL_NAME, SPIN_KERNEL_NAME};

/* A module has one kernel at most, and no state. So the handle of each is its context's, plus the
 * kernel's number. */
static uintptr_t kernel_of(const void *handle)
{
    return (uintptr_t)handle - (uintptr_t)current();
}

static CUresult check_handle(const void *handle)
{
    return check_current()
               ?: kernel_of(handle) < KERNELS ? CUDA_SUCCESS
                                              : CUDA_ERROR_INVALID_HANDLE;
}

CUresult cuModuleLoadData(CUmodule *module, const void *image)
{
    HOLD_LOCK;
    CUresult result = await_current() ?: capture_check_unsafe() ?: context_stall(current());
    const char *entry = strstr(image, ".entry ");
    kernel_t kernel = NO_KERNEL;
    for (kernel_t known = COPY_KERNEL; entry && known < KERNELS; known++)
        if (strstr(entry, names[known]))
            kernel = known;
    if (result || setting("CUDA_STAND_IN_NO_PTX", 0) || (entry && !kernel))
        return result ?: CUDA_ERROR_INVALID_PTX;
    *module = (CUmodule)((char *)current() + kernel);
    return CUDA_SUCCESS;
}

CUresult cuModuleUnload(CUmodule module)
{
    HOLD_LOCK;
    return check_handle(module) ?: capture_check_unsafe() ?: context_drain(current());
}

CUresult cuModuleGetFunction(CUfunction *function, CUmodule module, const char *name)
{
    HOLD_LOCK;
    CUresult result = check_handle(module);
    if (result || strcmp(name, names[kernel_of(module)]) != 0)
        return result ?: CUDA_ERROR_NOT_FOUND;
    *function = (CUfunction)module;
    return CUDA_SUCCESS;
}

/* Unlike the driver's copies, a kernel reaches no other context's device memory. */
static bool reachable(CUdeviceptr address, CUcontext context)
{
    const region_t *region = region_at(address);
    if (!region || region->kind == MANAGED || region->kind == PINNED || region->kind == REGISTERED)
        return region;
    return region->context ? region->context == context : region->device == context->device;
}

static bool copy_piece(CUdeviceptr address, CUcontext context)
{
    uct_cuda_piece_t piece;
    const region_t *list = region_at(address);
    if (!list || address % sizeof(piece) || address + sizeof(piece) > list->base + list->size)
        return false;
    memcpy(&piece, list->bytes + (address - list->base), sizeof(piece));
    return reachable(piece.to, context) && reachable(piece.from, context) &&
           move_bytes(piece.to, piece.from, piece.length);
}

/* Blocks run in no set order, so the pieces go last first. */
static void copy_pieces(work_t *work, CUcontext context)
{
    uct_cuda_run_t run;
    memcpy(&run, work->payload, sizeof(run));
    for (uint32_t i = run.count; i-- && !context->fault;)
        if (!copy_piece(run.ring +
                            (run.first + i) % UCT_CUDA_RING_PIECES * sizeof(uct_cuda_piece_t),
                        context))
            context->fault = CUDA_ERROR_ILLEGAL_ADDRESS;
}

/* What the real kernel takes for granted. */
static bool fits_grid(const uct_cuda_run_t *run, unsigned blocks, unsigned threads)
{
    return run->team >= UCT_CUDA_TEAM_MIN && !(run->team & (run->team - 1)) &&
           threads % run->team == 0 && run->share &&
           run->share <= ucs_min(threads / 2, UCT_CUDA_SHARE_MAX) &&
           (blocks - 1) * run->share < run->count && run->count <= UCT_CUDA_RING_PIECES;
}

static void spin(work_t *work, CUcontext context)
{
    const region_t *region = region_at(work->from);
    if (!region) {
        context->fault = CUDA_ERROR_ILLEGAL_ADDRESS;
        return;
    }
    const atomic_uint *released = (atomic_uint *)(region->bytes + (work->from - region->base));
    unlock();
    for (uint64_t deadline = ucs_after(work->length); !*released && ucs_now() < deadline;)
        usleep(100);
    lock();
}

CUresult cuLaunchKernel(CUfunction function, unsigned blocks, unsigned grid_y, unsigned grid_z,
                        unsigned threads, unsigned block_y, unsigned block_z, unsigned shared_size,
                        CUstream stream, void **arguments, void **extra)
{
    HOLD_LOCK;
    queue_t *queue;
    CUresult result = stream_queue(stream, &queue) ?: check_handle(function);
    if (result || !blocks || !threads || threads > THREADS_MAX ||
        grid_y * grid_z * block_y * block_z != 1)
        return result ?: CUDA_ERROR_INVALID_VALUE;
    if (kernel_of(function) == SPIN_KERNEL) {
        work_t work = {
            .run = spin, .from = *(CUdeviceptr *)arguments[0], .length = *(uint64_t *)arguments[1]};
        return queue_submit(queue, work, NULL, 0);
    }
    if (!fits_grid(arguments[0], blocks, threads))
        return CUDA_ERROR_INVALID_VALUE;
    return queue_submit(queue, (work_t){.run = copy_pieces, .pauses = 1}, arguments[0],
                        sizeof(uct_cuda_run_t));
}
