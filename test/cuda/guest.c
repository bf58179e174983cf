/* The module leaves the application's threads, contexts and kernels alone. */

#include "peer.h"
#include "spy.h"

#include <pthread.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

/* CUDA 13's header has only a later form, which CUDA 12's drivers lack. */
CUresult cuCtxCreate_v2(CUcontext *pctx, unsigned flags, CUdevice dev);

TestSuite(guest, .init = set_up, .fini = tear_down, .timeout = 60);
TestSuite(bare, .init = load_module, .timeout = 60);

/* Brings 64 bytes from the peer to the host by every operation that calls the driver. */
static bool exercise(CUdeviceptr local, const buffer_t *far, unsigned seed)
{
    uct_key_t key;
    uint8_t host[64], *expected = pattern(sizeof(host), seed);
    uct_segment_t segment = {(void *)local, (uintptr_t)host, sizeof(host)};
    uct_copy_t copy = uct_copy_of(&segment, true, NULL);
    get_slices(local, far, 4);
    uct_buffer_t buffer = {.length = UCT_STAGE_SIZE};
    if (staging_ops->memory.get_buffer(rig.staging, segment.local, &buffer) != UCS_OK)
        return false;
    staging_ops->memory.put_buffer(rig.staging, buffer.address, buffer.length);
    bool right = pack_key(segment.local, sizeof(host), &key) == UCS_OK &&
                 staging_ops->memory.stage(rig.staging, &copy) == UCS_OK &&
                 memcmp(host, expected, sizeof(host)) == 0;
    free(expected);
    return right;
}

typedef struct {
    CUdeviceptr local;
    buffer_t far;
    bool right;
    CUcontext left_behind;
} errand_t;

static void *run_errand(void *argument)
{
    errand_t *errand = argument;
    errand->right = exercise(errand->local, &errand->far, 1);
    rig_close(&rig);
    errand->left_behind = current_context();
    return NULL;
}

Test(guest, works_from_a_thread_that_never_called_cuda)
{
    errand_t errand = {.local = allocate(64, 0), .far = peer_allocate(64, 1)};
    pthread_t thread;
    cr_assert_eq(pthread_create(&thread, NULL, run_errand, &errand), 0);
    pthread_join(thread, NULL);
    cr_assert(errand.right);
    cr_assert_null(errand.left_behind);
}

Test(guest, uses_the_buffers_context_and_outlives_it)
{
    CUcontext primary = current_context(), own;
    CU(cuCtxCreate_v2(&own, 0, 0));
    CUdeviceptr local = allocate(64, 0);
    CU(cuCtxPopCurrent(&own));
    buffer_t far = peer_allocate(64, 1);
    cr_assert(exercise(local, &far, 1));
    cr_assert_eq(current_context(), primary);

    CU(cuCtxDestroy(own));
    cr_assert(exercise(allocate(64, 0), &far, 1));
    rig_close(&rig);
    cr_assert_eq(spy.closes, 1, "the first mapping went with its context");
}

/* The manual lets only one context of a GPU open a peer's handles. A driver may allow more. */
Test(guest, serves_a_second_context_once_the_first_has_let_go)
{
    buffer_t far = peer_allocate(64, 1);
    CUdeviceptr first = allocate(far.size, 0);
    CUcontext own;
    CU(cuCtxCreate_v2(&own, 0, 0));
    CUdeviceptr second = allocate(far.size, 0);

    job_t holding, job;
    start_copy(&rig, &holding, first, &far, 0, far.size, false);
    uct_copy_t *copy = job_prepare(&job, second, far.address, far.size, false);
    bool refused =
        direct_ops->copier.copy(rig.direct, &peer_link, &far.key, copy) != UCS_INPROGRESS;
    cr_assert(refused || !on_stand_in());
    rig_finish(&rig, &holding, 1);
    if (refused)
        EVENTUALLY(direct_ops->copier.copy(rig.direct, &peer_link, &far.key, copy) ==
                   UCS_INPROGRESS);
    rig_finish(&rig, &job, 1);
    cr_assert(holds(second, far.size, 1));
}

Test(guest, goes_on_after_the_application_resets_its_context)
{
    buffer_t far = peer_allocate(64, 1);
    cr_assert(exercise(allocate(64, 0), &far, 1));
    CU(cuDevicePrimaryCtxReset(0)); /* cudaDeviceReset: it ends this process's context only */
    use_gpu(0);
    cr_assert(exercise(allocate(64, 0), &far, 1));
}

static bool context_syncs_memops(void)
{
    unsigned flags;
    CU(cuCtxGetFlags(&flags));
    return flags & 0x80; /* CU_CTX_SYNC_MEMOPS, which older headers lack */
}

Test(guest, prepares_each_context_once_for_all_workers)
{
    buffer_t far = peer_allocate(64, 1);
    unsigned loads = spy.loads;
    cr_assert(loads && context_syncs_memops());
    cr_assert(exercise(allocate(64, 0), &far, 1));
    rig_close(&rig);
    rig_open(&rig);
    cr_assert(exercise(allocate(64, 0), &far, 1));
    cr_assert_eq(spy.loads, loads);

    CUcontext own;
    CU(cuCtxCreate_v2(&own, 0, 0));
    cr_assert_not(context_syncs_memops());
    cr_assert(stages_as(allocate(64, 2), 2));
    cr_assert(spy.loads == 2 * loads && context_syncs_memops());
}

Test(guest, keeps_the_memory_of_a_trial_for_the_next)
{
    const uct_exposure_t *exposure = staging_ops->memory.exposure;
    void *beside = (void *)allocate(64, 0);
    CUstream theirs;
    CU(cuStreamCreate(&theirs, CU_STREAM_NON_BLOCKING));
    gate_close(theirs);
    void *scratch = exposure->allocate_beside(beside, 256);
    cr_assert_not_null(scratch);
    exposure->release(scratch);
    cr_assert_eq(exposure->allocate_beside(beside, 256), scratch);
    cr_assert_eq(cuStreamQuery(theirs), CUDA_ERROR_NOT_READY);
    gate_open();
}

Test(guest, exports_and_maps_pieces_beside_the_applications_work)
{
    CUdeviceptr local = allocate(4 * UCS_MIB, 0);
    CUstream theirs;
    CU(cuStreamCreate(&theirs, CU_STREAM_NON_BLOCKING));
    buffer_t far = pose_as_peers_pieces(4 * UCS_MIB, 1);
    gate_close(theirs);
    get(local, &far);
    cr_assert_eq(cuStreamQuery(theirs), CUDA_ERROR_NOT_READY);
    gate_open();
    cr_assert(holds(local, far.size, 1));
}

Test(guest, never_waits_behind_the_applications_work)
{
    buffer_t far = peer_allocate(64, 1), other = peer_allocate(64, 2);
    CUdeviceptr local = allocate(64, 0);
    CUstream theirs;
    CU(cuStreamCreate(&theirs, CU_STREAM_NON_BLOCKING));
    gate_close(theirs);

    cr_assert(exercise(local, &far, 1));
    peer_free(&far);
    EVENTUALLY(spy.unloads_begun);
    cr_assert(exercise(local, &other, 2));
    cr_assert_eq(cuStreamQuery(theirs), CUDA_ERROR_NOT_READY);
    cr_assert(spy.kernels == 2 && spy.closes == 0);

    gate_open();
    EVENTUALLY(spy.closes == 1);
}

Test(bare, starts_no_driver_without_gpu_memory)
{
    int count;
    uct_key_t key;
    rig_open(&rig);
    staging_ops->memory.prepare(NULL, true);
    cr_assert_neq(pack_key(&count, sizeof(count), &key), UCS_OK);
    direct_ops->copier.forget(rig.direct, &peer_link.peer);
    rig_close(&rig);
    cr_assert_eq(cuDeviceGetCount(&count), CUDA_ERROR_NOT_INITIALIZED);
}

Test(bare, lists_devices_without_making_a_context)
{
    uct_device_t devices[UCT_DEVICES_MAX];
    uct_reason_t why;
    if (!direct_ops->describe.devices(&context, devices, why))
        cr_skip_test("%s", why);
    cr_assert_str_eq(devices[0].name, "cuda0");
    unsigned flags;
    int active;
    CU(cuDevicePrimaryCtxGetState(0, &flags, &active));
    cr_assert_not(active);
}

static uct_copy_t last_copy;

/* Registered before the driver's own exit handlers, it runs after them. */
static void use_after_shutdown(void)
{
    ucs_status_t status = staging_ops->memory.stage(rig.staging, &last_copy);
    staging_ops->close(rig.staging);
    direct_ops->close(rig.direct);
    _exit(status == UCS_INPROGRESS);
}

static void exit_with_ifaces_open(void)
{
    static char host[8];
    in_peer = true;
    atexit(use_after_shutdown);
    use_gpu(0);
    static uct_segment_t segment;
    segment = (uct_segment_t){(void *)allocate(8, 1), (uintptr_t)host, 8};
    last_copy = uct_copy_of(&segment, true, NULL);
    if (staging_ops->memory.stage(rig.staging, &last_copy) != UCS_OK)
        _exit(EXIT_FAILURE);
    exit(EXIT_SUCCESS);
}

Test(bare, is_silent_after_the_driver_has_shut_down)
{
    int output[2], status;
    rig_open(&rig);
    cr_assert_eq(pipe(output), 0);
    pid_t child = fork();
    if (child == 0) {
        dup2(output[1], STDOUT_FILENO);
        dup2(output[1], STDERR_FILENO);
        exit_with_ifaces_open();
    }
    close(output[1]);
    char said[256] = "";
    ssize_t length = read(output[0], said, sizeof(said) - 1);
    cr_assert_eq(waitpid(child, &status, 0), child);
    rig_close(&rig);
    use_gpu(0);
    cr_assert_eq(length, 0, "it said: %s", said);
    cr_assert_eq(status, 0);
}
