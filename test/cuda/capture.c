/* The application captures a graph while the module works. */

#include "peer.h"
#include "spy.h"

#include <unistd.h>

/* The module has yet to see the context, so that it is prepared during the capture. */
static void set_up_unprepared(void)
{
    load_module();
    peer_start();
    rig_open(&rig);
    use_gpu(0);
}

TestSuite(capture, .init = set_up_unprepared, .fini = tear_down, .timeout = 60);

static void linger(void *unused)
{
    usleep(2000);
}

static CUstream new_stream(unsigned flags)
{
    CUstream stream;
    CU(cuStreamCreate(&stream, flags));
    return stream;
}

static CUstream begin_capture(unsigned flags)
{
    CUstream stream = new_stream(flags);
    CU(cuStreamBeginCapture(stream, CU_STREAM_CAPTURE_MODE_GLOBAL));
    return stream;
}

static CUresult end_capture(CUstream stream)
{
    CUgraph graph;
    return cuStreamEndCapture(stream, &graph);
}

Test(capture, survives_the_first_use_of_an_allocation)
{
    CUdeviceptr device = allocate(64, 1);
    CUstream captured = begin_capture(CU_STREAM_NON_BLOCKING);
    cr_assert(stages_as(device, 1));
    CU(end_capture(captured));
}

Test(capture, survives_the_first_use_of_pieces_that_were_just_written)
{
    CUdeviceptr device = allocate_virtual(4 * UCS_MIB);
    fill(device, 64, 1);
    CUstream captured = begin_capture(CU_STREAM_DEFAULT);
    cr_assert(stages_as(device, 1));
    CU(end_capture(captured));
}

Test(capture, survives_the_export_mapping_and_unmapping_of_pieces)
{
    context.settings.cuda_ipc_cache = false;
    rig_close(&rig);
    rig_open(&rig);
    buffer_t far = pose_as_peers_pieces(4 * UCS_MIB, 1);
    CUdeviceptr local = allocate(far.size, 0);

    CUstream captured = begin_capture(CU_STREAM_NON_BLOCKING);
    get(local, &far);
    CU(end_capture(captured));
    cr_assert(holds(local, far.size, 1));
}

Test(capture, survives_a_marker_in_another_stream_and_takes_none)
{
    job_t job;
    CUstream other = new_stream(CU_STREAM_NON_BLOCKING);
    gate_close(other);
    CUstream captured = begin_capture(CU_STREAM_DEFAULT);
    uct_copy_t *marker = job_prepare(&job, 0, 0, 0, false);
    cr_assert_eq(staging_ops->memory.mark(rig.staging, captured, marker), UCS_ERR_UNSUPPORTED);
    cr_assert_eq(staging_ops->memory.mark(rig.staging, CU_STREAM_LEGACY, marker),
                 UCS_ERR_UNSUPPORTED);
    cr_assert_eq(staging_ops->memory.mark(rig.staging, other, marker), UCS_INPROGRESS);
    gate_open();
    rig_finish(&rig, &job, 1);
    CU(end_capture(captured));
}

static void load_and_close_during_capture(unsigned flags)
{
    buffer_t far = peer_allocate(64, 1);
    CUdeviceptr local = allocate(far.size, 0);
    CUstream captured = begin_capture(flags);
    get_slices(local, &far, 4);
    peer_detach();
    EVENTUALLY(spy.closes == 1);
    rig_close(&rig);
    CU(end_capture(captured));
    cr_assert_eq(spy.kernels, 1);
    cr_assert(holds(local, far.size, 1));
}

Test(capture, of_a_blocking_stream_survives_loading_and_closing)
{
    load_and_close_during_capture(CU_STREAM_DEFAULT);
}

Test(capture, of_a_non_blocking_stream_survives_loading_and_closing)
{
    load_and_close_during_capture(CU_STREAM_NON_BLOCKING);
}

/* Here the context cannot be given its flag, and a fill returns while it is still queued. */
Test(capture, leaves_sends_of_pieces_behind_the_fills_before_them)
{
    CUdeviceptr pieces = allocate_virtual(4 * UCS_MIB);
    CUstream captured = begin_capture(CU_STREAM_NON_BLOCKING);
    staging_ops->memory.prepare(NULL, true);
    CU(end_capture(captured));
    for (unsigned seed = 1; seed <= 10; seed++) {
        fill(pieces, 64, seed);
        CU(cuLaunchHostFunc(NULL, linger, NULL));
        CU(cuMemsetD8(pieces, 0, 64));
        cr_assert(stages_as(pieces, 0));
    }
}
