/* Markers in streams, which tell a worker when the work before them is over, and wake it. No stream
 * of ours waits for one, so other transfers go on meanwhile. */
#pragma once

#include "uct/cuda/driver.h"
#include "uct/worker.h"

typedef struct {
    uct_worker_t *worker;
    unsigned count;    /* that are set, and not yet reported */
    ucs_list_t passed; /* the driver's thread adds to it */
    atomic_bool any_passed;
} uct_cuda_markers_t;

/* These two are as mark() and unmark() in uct/memory.h. */
ucs_status_t uct_cuda_marker_set(uct_cuda_markers_t *markers, CUstream stream, uct_copy_t *marker);
void uct_cuda_marker_remove(uct_cuda_markers_t *markers, uct_copy_t *marker);

/* Completes those that have been passed, in that order, and returns how many. */
unsigned uct_cuda_markers_report(uct_cuda_markers_t *markers);
