/* The application captures a graph while the module works. */

#include "peer.h"
#include "spy.h"

#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

TestSuite(capture, .init = set_up, .fini = tear_down, .timeout = 60);
TestSuite(capture_log, .fini = tear_down, .timeout = 60);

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
    cr_assert_eq(staging_ops->mark(rig.staging, captured, marker), UCS_ERR_UNSUPPORTED);
    cr_assert_eq(staging_ops->mark(rig.staging, CU_STREAM_LEGACY, marker), UCS_ERR_UNSUPPORTED);
    cr_assert_eq(staging_ops->mark(rig.staging, other, marker), UCS_INPROGRESS);
    gate_open();
    rig_finish(&rig, &job, 1);
    CU(end_capture(captured));
}

Test(capture, of_a_blocking_stream_puts_off_loading_and_closing)
{
    buffer_t far = peer_allocate(64, 1);
    CUdeviceptr local = allocate(far.size, 0);
    CUstream captured = begin_capture(CU_STREAM_DEFAULT);
    get_slices(local, &far, 4);
    direct_ops->forget(rig.direct, &peer_link.peer);
    cr_assert(spy.kernels == 0 && spy.closes == 0);
    CU(end_capture(captured));

    cr_assert(holds(local, far.size, 1));
    EVENTUALLY(spy.closes == 1);
    EVENTUALLY((get_slices(local, &far, 4), spy.kernels > 0));
}

Test(capture, of_any_stream_is_spared_by_the_setting)
{
    context.settings.cuda_graph_safe = true;
    rig_close(&rig);
    rig_open(&rig);
    buffer_t far = peer_allocate(64, 1);
    CUdeviceptr local = allocate(far.size, 0), pieces = allocate_virtual(4 * UCS_MIB);
    fill(pieces, 64, 2);
    CUstream captured = begin_capture(CU_STREAM_NON_BLOCKING);
    get_slices(local, &far, 4);
    cr_assert(stages_as(pieces, 2));
    direct_ops->forget(rig.direct, &peer_link.peer);
    CU(end_capture(captured));
    cr_assert(holds(local, far.size, 1));
}

/* The driver shows the capture of a non-blocking stream only by spoiling it. */
Test(capture_log, names_a_spoiled_capture_and_spares_the_next)
{
    char path[32], text[1024] = "";
    int log = memfd_create("log", 0);
    snprintf(path, sizeof(path), "/proc/self/fd/%d", log);
    setenv("UCX_LOG_FILE", path, 1);
    set_up();
    buffer_t far = peer_allocate(64, 1);
    CUdeviceptr local = allocate(far.size, 0);
    for (int attempt = 0; attempt < 2; attempt++) {
        CUstream captured = begin_capture(CU_STREAM_NON_BLOCKING);
        get(local, &far);
        direct_ops->forget(rig.direct, &peer_link.peer);
        CUresult result = end_capture(captured);
        if (attempt == 0 && !result)
            cr_skip_test("this driver spoils no capture");
        cr_assert_eq(result, attempt ? CUDA_SUCCESS : CUDA_ERROR_STREAM_CAPTURE_INVALIDATED);
    }
    cr_assert_gt(pread(log, text, sizeof(text) - 1, 0), 0);
    cr_assert(strstr(text, "capture of a CUDA graph"), "%s", text);
}
