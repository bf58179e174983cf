/* The stand-in driver is as strict as the other tests rely on it to be. */

#include "peer.h"

#include "uct/cuda_ipc/key.h"

#include <signal.h>
#include <sys/wait.h>
#include <unistd.h>

static void set_up_stand_in(void)
{
    if (!on_stand_in())
        cr_skip_test("this is a real driver");
    set_up();
}

TestSuite(stand_in, .init = set_up_stand_in, .fini = tear_down, .timeout = 60);

static CUresult open_handle(const buffer_t *buffer, CUdeviceptr *mapped)
{
    return cuIpcOpenMemHandle(mapped, ((const uct_cuda_key_t *)buffer->key.bytes)->handle,
                              CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS);
}

Test(stand_in, faults_when_the_cpu_touches_device_memory)
{
    int status;
    const volatile char *device = (char *)allocate(8, 0);
    pid_t child = fork();
    if (child == 0) {
        signal(SIGSEGV, _exit);
        _exit(*device);
    }
    cr_assert_eq(waitpid(child, &status, 0), child);
    cr_assert_eq(WEXITSTATUS(status), SIGSEGV);
}

Test(stand_in, needs_a_current_context)
{
    CUdeviceptr address;
    CU(cuCtxSetCurrent(NULL));
    cr_assert_eq(cuMemAlloc(&address, 8), CUDA_ERROR_INVALID_CONTEXT);
}

Test(stand_in, refuses_its_own_handles_and_those_over_a_stale_mapping)
{
    CUdeviceptr stale, fresh;
    buffer_t own = allocate_with_key(8, 0), freed = peer_allocate(4 * UCS_MIB, 1);
    cr_assert_eq(open_handle(&own, &fresh), CUDA_ERROR_INVALID_CONTEXT);

    CU(open_handle(&freed, &stale));
    peer_free(&freed);
    buffer_t successor = peer_allocate(freed.size, 2);
    cr_assert_eq(successor.address, freed.address);
    cr_assert(holds(stale, freed.size, 1), "a mapping keeps freed memory");
    cr_assert_eq(open_handle(&successor, &fresh), CUDA_ERROR_ALREADY_MAPPED);
    CU(cuIpcCloseMemHandle(stale));
    CU(open_handle(&successor, &fresh));
    cr_assert(holds(fresh, successor.size, 2));
}
