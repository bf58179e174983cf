/* Closing a handle stalls its context, so it waits for a moment when no kernel needs a transfer. */

#include "peer.h"
#include "spy.h"

#include "../../tools/weft_perf/spin_kernel.h"

#include <pthread.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

/* A kernel gives up in the end, so that a transfer which waits for it fails the test. */
#define UNTIL_RELEASED (20 * UCS_SECOND)

enum {
    KERNELS_MAX = 4096
};

static CUfunction spin;
static CUstream theirs;
static atomic_uint *released; /* a word for each kernel */
static CUdeviceptr local;
static buffer_t kept, doomed; /* both are mapped */

static void map_two_buffers(void)
{
    local = allocate(4 * UCS_MIB, 0);
    kept = peer_allocate(64, 1);
    doomed = peer_allocate(4 * UCS_MIB, 2);
    get(local, &doomed);
    get(local, &kept);
}

static void set_up_kernels(void)
{
    set_up();
    CUmodule module;
    CU(cuModuleLoadData(&module, SPIN_KERNEL_PTX));
    CU(cuModuleGetFunction(&spin, module, SPIN_KERNEL_NAME));
    CU(cuStreamCreate(&theirs, CU_STREAM_NON_BLOCKING));
    CU(cuMemHostAlloc((void **)&released, KERNELS_MAX * sizeof(*released), 0));
    memset(released, 0, KERNELS_MAX * sizeof(*released));
    map_two_buffers();
}

TestSuite(closing, .init = set_up_kernels, .fini = tear_down, .timeout = 60);
TestSuite(exiting, .init = load_module, .timeout = 60);

static void launch(unsigned kernel, uint64_t nanoseconds)
{
    atomic_uint *word = &released[kernel];
    CU(cuLaunchKernel(spin, 1, 1, 1, 32, 1, 1, 0, theirs, (void *[]){&word, &nanoseconds}, NULL));
}

static void release(unsigned kernel)
{
    cr_assert_eq(cuStreamQuery(theirs), CUDA_ERROR_NOT_READY, "kernel %u gave up", kernel);
    released[kernel] = true;
}

Test(closing, waits_for_a_kernel_that_is_launched_while_it_waits)
{
    launch(0, UNTIL_RELEASED);
    peer_free(&doomed);
    EVENTUALLY(spy.unloads_begun);
    usleep(100000); /* for the driver to take stock of the kernels */
    launch(1, UNTIL_RELEASED);
    release(0);
    usleep(100000); /* for a stall to begin */
    get(local, &kept);
    release(1);
    EVENTUALLY(spy.closes == 1);
}

Test(closing, keeps_out_of_a_loop_of_kernels_that_wait_for_transfers)
{
    unsigned kernel = 0;
    launch(kernel, UNTIL_RELEASED);
    peer_free(&doomed);
    for (; spy.unloads_ended < 3; kernel++) {
        cr_assert_lt(kernel + 1, KERNELS_MAX);
        launch(kernel + 1, UNTIL_RELEASED);
        usleep(5000);
        get(local, &kept);
        release(kernel);
    }
    cr_assert_eq(spy.closes, 0);
    release(kernel);
    EVENTUALLY(spy.closes == 1);
}

static void *keep_busy(void *gpu_context)
{
    CUevent events[16];
    CU(cuCtxSetCurrent(gpu_context));
    for (size_t i = 0; i < countof(events); i++)
        CU(cuEventCreate(&events[i], CU_EVENT_BLOCKING_SYNC));
    for (size_t i = 0; !released[0]; i = (i + 1) % countof(events)) {
        CU(cuEventSynchronize(events[i]));
        launch(0, 200 * UCS_MICROSECOND);
        CU(cuEventRecord(events[i], theirs));
    }
    return NULL;
}

Test(closing, goes_ahead_among_short_kernels_and_transfers)
{
    pthread_t feeder;
    cr_assert_eq(pthread_create(&feeder, NULL, keep_busy, current_context()), 0);
    peer_free(&doomed);
    EVENTUALLY((get(local, &kept), spy.closes == 1));
    released[0] = true;
    pthread_join(feeder, NULL);
}

Test(closing, of_pieces_does_not_queue_behind_a_handle)
{
    buffer_t pieces = pose_as_peers_pieces(4 * UCS_MIB, 3);
    get(local, &pieces);
    launch(0, UNTIL_RELEASED);
    peer_free(&doomed);
    EVENTUALLY(spy.unloads_begun);
    CU(cuMemUnmap(pieces.address, pieces.size));
    EVENTUALLY(spy.unmaps == 2);
    release(0);
}

Test(closing, that_has_to_wait_leaves_the_cache_bounded)
{
    if (!on_stand_in())
        cr_skip_test("a driver may refuse so many handles of one block, and wait for the kernel");
    context.settings.cuda_ipc_cache_regions = 1;
    rig_close(&rig);
    rig_open(&rig);
    launch(0, UNTIL_RELEASED);
    job_t job;
    buffer_t far;
    for (unsigned opened = 0;; opened++) {
        cr_assert_leq(opened, 1 + 1024);
        far = peer_allocate_pool(8);
        job_prepare(&job, local, far.address, far.size, false);
        if (direct_ops->copier.copy(rig.direct, &peer_link, &far.key, &job.copy) < 0)
            break;
        rig_finish(&rig, &job, 1);
    }
    release(0);
    EVENTUALLY(spy.closes == spy.opens - 1);
    get(local, &far);
}

Test(closing, is_left_to_the_workers_end_where_no_module_loads)
{
    rig_close(&rig);
    spy.refuse_modules = true;
    CU(cuDevicePrimaryCtxReset(0));
    use_gpu(0);
    rig_open(&rig);
    map_two_buffers();
    peer_free(&doomed);
    unsigned closes = spy.closes, questions = spy.questions;
    EVENTUALLY(spy.questions >= questions + 2);
    cr_assert_eq(spy.closes, closes);
    rig_close(&rig);
    cr_assert_eq(spy.closes, closes + 2);
}

Test(closing, loads_nothing_into_a_context_that_was_reset_meanwhile)
{
    spy.hold_unloads_until = UINT64_MAX;
    peer_free(&doomed);
    EVENTUALLY(spy.unloads_ended);
    unsigned loads = spy.loads;
    CU(cuDevicePrimaryCtxReset(0));
    use_gpu(0);
    spy.hold_unloads_until = 0;
    rig_close(&rig);
    cr_assert(spy.loads == loads && spy.unloads_begun == 1 && spy.closes == 0);
}

/* Registered before the driver's own exit handlers, it runs after them. */
static void see_that_the_driver_was_left(void)
{
    _exit(ucs_now() < spy.hold_unloads_until || spy.closes ? EXIT_FAILURE : EXIT_SUCCESS);
}

static void exit_during_a_drain(void)
{
    atexit(see_that_the_driver_was_left);
    peer_start();
    use_gpu(0);
    rig_open(&rig);
    map_two_buffers();
    spy.hold_unloads_until = UINT64_MAX;
    peer_free(&doomed);
    EVENTUALLY(spy.unloads_ended);
    spy.hold_unloads_until = ucs_after(800 * UCS_MILLISECOND);
    exit(EXIT_FAILURE);
}

Test(exiting, waits_for_a_call_of_the_driver_and_makes_no_more)
{
    if (!on_stand_in())
        cr_skip_test("only the stand-in is known to run the handlers of exit() in this order");
    int status;
    pid_t child = fork();
    if (child == 0)
        exit_during_a_drain();
    cr_assert_eq(waitpid(child, &status, 0), child);
    cr_assert_eq(status, 0);
}
