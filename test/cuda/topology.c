/* Which side copies, on one GPU and on several. */

#include "peer.h"
#include "spy.h"

#include "uct/cuda_ipc/key.h"

#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

TestSuite(topology, .fini = tear_down, .timeout = 60);

static uct_copier_t copier(CUdeviceptr local, const buffer_t *far)
{
    return direct_ops->copier.who_copies(rig.direct, &peer_link, &far->key, (void *)local,
                                         far->size);
}

/* Eight GPUs, with peer access among 0 to 3 and among 4 to 7. The peer uses the first it sees. */
static void simulate(const char *visible_to_peer, const char *visible_here)
{
    if (!on_stand_in())
        cr_skip_test("it needs the stand-in driver's simulated GPUs");
    setenv("CUDA_STAND_IN_GPUS", "8", 1);
    setenv("CUDA_STAND_IN_ISLAND", "4", 1);
    setenv("CUDA_VISIBLE_DEVICES", visible_to_peer, 1);
    load_module();
    peer_start();
    setenv("CUDA_VISIBLE_DEVICES", visible_here, 1);
    rig_open(&rig);
}

static void expect_path(CUdevice device, const buffer_t *far, uct_copier_t expected)
{
    use_gpu(device);
    CUdeviceptr local = allocate(far->size, 0);
    for (int remembered = 0; remembered <= 1; remembered++)
        cr_assert_eq(copier(local, far), expected, "from GPU %d", device);
    if (expected != UCT_COPIER_NONE) {
        get_slices(local, far, 4);
        cr_assert(holds(local, far->size, 1));
    }
}

Test(topology, gives_all_copies_on_a_shared_gpu_to_the_lower_process, .init = set_up)
{
    buffer_t far = peer_allocate(64, 1);
    CUdeviceptr local = allocate(far.size, 0);
    cr_assert_eq(copier(local, &far), UCT_COPIER_LOCAL);
    context.process = peer_link.peer.process + 1;
    cr_assert_eq(copier(local, &far), UCT_COPIER_PEER);
    cr_assert(spy.opens == 0 && spy.pins == 0, "choosing does no GPU work");
    get(local, &far);
    cr_assert(holds(local, far.size, 1));
}

Test(topology, matches_gpus_by_uuid_when_their_order_is_rotated)
{
    simulate("3,4,5,6,7,0,1,2", "1,2,3,4,5,6,7,0");
    context.process = peer_link.peer.process + 1;
    buffer_t far = peer_allocate(64, 1);
    expect_path(0, &far, UCT_COPIER_LOCAL);
    expect_path(2, &far, UCT_COPIER_PEER);
    expect_path(3, &far, UCT_COPIER_NONE);

    for (CUdevice device = 0; device < 8; device++) {
        unsigned flags;
        int active;
        CU(cuDevicePrimaryCtxGetState(device, &flags, &active));
        cr_assert_eq(active, device == 0 || device == 2 || device == 3, "GPU %d", device);
    }
}

Test(topology, names_each_link_once)
{
    char path[32], text[1024] = "";
    int log = memfd_create("log", 0);
    snprintf(path, sizeof(path), "/proc/self/fd/%d", log);
    setenv("UCX_LOG_FILE", path, 1);
    setenv("UCX_LOG_LEVEL", "info", 1);
    simulate("0", "0,1,2");
    buffer_t far = peer_allocate(64, 1);
    expect_path(1, &far, UCT_COPIER_LOCAL);
    expect_path(2, &far, UCT_COPIER_LOCAL);

    cr_assert_gt(pread(log, text, sizeof(text) - 1, 0), 0);
    char *rest = text;
    const char *first = strsep(&rest, "\n"), *second = strsep(&rest, "\n");
    cr_assert(strstr(first, "cuda1") && strstr(first, "over NVLink"), "%s", first);
    cr_assert(strstr(second, "cuda2") && strstr(second, "over PCIe"), "%s", second);
    cr_assert_str_empty(rest);
}

Test(topology, reaches_a_hidden_gpu_with_peer_access)
{
    simulate("1", "2");
    buffer_t far = peer_allocate(64, 1);
    expect_path(0, &far, UCT_COPIER_LOCAL);
    cr_assert_eq(spy.opens, 1);
}

Test(topology, does_not_reach_a_hidden_gpu_without_peer_access)
{
    simulate("1", "6");
    buffer_t far = peer_allocate(64, 1);
    expect_path(0, &far, UCT_COPIER_NONE);
}

static ucs_status_t try_get(CUdeviceptr local, const buffer_t *far)
{
    job_t job;
    job_prepare(&job, local, far->address, far->size, false);
    return direct_ops->copier.copy(rig.direct, &peer_link, &far->key, &job.copy);
}

/* Pods mostly see only their own GPUs. With no copier, the protocol would not try to stage. */
Test(topology, tries_one_handle_of_another_pid_namespace_and_leaves_a_hidden_gpu_in_reach)
{
    simulate("1", "2");
    use_gpu(0);
    buffer_t sound = peer_allocate(64, 1), foreign = sound;
    uct_cuda_key_t *key = (uct_cuda_key_t *)foreign.key.bytes;
    key->handle = (CUipcMemHandle){0};
    key->pid_namespace++;
    CUdeviceptr local = allocate(sound.size, 0);
    cr_assert_eq(copier(local, &foreign), UCT_COPIER_LOCAL);
    cr_assert_lt(try_get(local, &sound), UCS_OK);
    cr_assert_eq(spy.opens, 0);

    buffer_t pieces = pose_as_peers_pieces(4 * UCS_MIB, 1);
    expect_path(0, &pieces, UCT_COPIER_LOCAL);
    direct_ops->copier.forget(rig.direct, &peer_link.peer);
    expect_path(0, &sound, UCT_COPIER_LOCAL);
}

Test(topology, copies_between_two_gpus_of_one_process)
{
    simulate("0", "0,7");
    peer_link.peer.process = context.process;
    use_gpu(0);
    buffer_t far = allocate_with_key(64, 1);
    expect_path(1, &far, UCT_COPIER_LOCAL);
    cr_assert_eq(spy.kernels, 0, "a kernel would need peer access, which nobody has enabled");
}
