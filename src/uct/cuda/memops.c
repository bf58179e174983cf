#include "uct/cuda/memops.h"

#include "ucs/log/log.h"
#include "ucs/sys/fd.h"

#include <errno.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

/* Newer than CUDA 12.0, so older drivers and headers lack them. */
enum {
    CONTEXT_SYNC_MEMOPS = 0x80
};
// NOLINTNEXTLINE(readability-redundant-declaration)
CUresult cuCtxSetFlags(unsigned flags) __attribute__((weak));

/* The driver numbers a process's graphs from one. Before CUDA 13.1 it shows the number only in a
 * drawing of the graph. Zero if it cannot be read. */
static unsigned long number_of(CUgraph graph)
{
    static const char label[] = "graph_";
    int fd = ucs_fd_track(memfd_create("weft-graph", MFD_CLOEXEC));
    char path[32], drawing[256] = "";
    snprintf(path, sizeof(path), "/proc/self/fd/%d", fd);
    bool drawn = fd >= 0 && !cuGraphDebugDotPrint(graph, path, 0) &&
                 TEMP_FAILURE_RETRY(pread(fd, drawing, sizeof(drawing) - 1, 0)) > 0;
    ucs_fd_close(&fd);
    const char *name = drawn ? strstr(drawing, label) : NULL;
    return name ? strtoul(name + strlen(label), NULL, 10) : 0;
}

/* No call tells whether some stream is being captured without spoiling the capture. But each
 * capture begins by making a graph, so there is none if all graphs so far were made here. */
static bool may_be_capturing(void)
{
    static atomic_ulong made_here;
    CUgraph graph;
    if (cuGraphCreate(&graph, 0))
        return true;
    bool only_ours = number_of(graph) == ++made_here;
    cuGraphDestroy(graph);
    return !only_ours;
}

static bool is_flagged(unsigned *flags)
{
    *flags = 0;
    return !cuCtxGetFlags(flags) && *flags & CONTEXT_SYNC_MEMOPS;
}

/* The manual does not say so, but a change of this flag waits for all of the context's work, and
 * spoils every capture in it. */
void uct_cuda_memops_flag_context(void)
{
    unsigned flags;
    if (cuCtxSetFlags && !is_flagged(&flags) && !may_be_capturing())
        cuCtxSetFlags(flags | CONTEXT_SYNC_MEMOPS);
}

/* Any use of the legacy stream itself would spoil the capture of a blocking stream. Work on a new
 * blocking stream follows the legacy stream's, and spoils nothing. */
static CUresult wait_for_legacy_stream(void)
{
    CUstream stream;
    CUevent event;
    CUresult result = cuStreamCreate(&stream, CU_STREAM_DEFAULT);
    if (result)
        return result;
    if (!(result = cuEventCreate(&event, CU_EVENT_DISABLE_TIMING))) {
        result = cuEventRecord(event, stream) ?: cuEventSynchronize(event);
        cuEventDestroy(event);
    }
    cuStreamDestroy(stream);
    return result;
}

CUresult uct_cuda_memops_finish(void)
{
    static atomic_bool explained;
    unsigned flags;
    if (likely(is_flagged(&flags)))
        return CUDA_SUCCESS;
    if (!atomic_exchange(&explained, true))
        ucs_diag("transfers of cuMemCreate memory wait for the default stream, as its context "
                 "lacks CU_CTX_SYNC_MEMOPS; create a worker before the first CUDA graph, or set "
                 "that flag");
    return wait_for_legacy_stream();
}
