/* Plays the worker to the CUDA module, and the application to the driver. */
#pragma once

#include "ucs/clock.h"
#include "uct/worker.h"

#include <criterion/criterion.h>
#include <cuda.h>
#include <sched.h>

#define CU(call) check_cuda(call, #call)

/* Gives the other threads and processes ten seconds to make a condition true. */
#define EVENTUALLY(condition)                                                                      \
    for (uint64_t deadline = ucs_after(10 * UCS_SECOND); !(condition); sched_yield())              \
        if (ucs_now() > deadline)                                                                  \
    cr_assert_fail("never: %s", #condition)

typedef struct {
    uct_worker_t worker;
    uct_iface_t *staging, *direct;
    bool polled[2]; /* by iface id */
    atomic_uint notified;
} rig_t;

/* A buffer, in this process or the peer, with its key if it has one. */
typedef struct {
    CUdeviceptr address;
    size_t size;
    uct_key_t key;
} buffer_t;

typedef struct {
    uct_segment_t segment;
    uct_copy_t copy;
    ucs_status_t status; /* UCS_INPROGRESS until it completes */
} job_t;

extern uct_context_t context;
extern const uct_ops_t *staging_ops, *direct_ops;
extern bool in_peer;

void check_cuda(CUresult result, const char *call);
bool on_stand_in(void);

/* Loads the module and fills in `context`, without starting CUDA. */
void load_module(void);

/* Makes a GPU's primary context current. Skips the test if there is no GPU. */
void use_gpu(CUdevice device);
CUcontext current_context(void);

void rig_open(rig_t *rig);
void rig_close(rig_t *rig);
void rig_progress(rig_t *rig);

/* Progresses until all the jobs have completed, and checks that they succeeded. */
void rig_finish(rig_t *rig, job_t *jobs, size_t count);

uct_copy_t *job_prepare(job_t *job, CUdeviceptr local, uint64_t far, size_t length, bool outbound);
uct_copy_t *job_prepare_list(job_t *job, const uct_segment_t *segments, size_t count,
                             bool outbound);

/* Seed zero gives zeros. Other patterns differ by seed and by position. */
uint8_t *pattern(size_t size, unsigned seed);

/* Like cudaMemcpy, this may return before the bytes have landed. */
void fill(CUdeviceptr address, size_t size, unsigned seed);
uint8_t *download(CUdeviceptr address, size_t size);
bool holds(CUdeviceptr address, size_t size, unsigned seed);

CUdeviceptr allocate(size_t size, unsigned seed);
ucs_status_t pack_key(const void *address, size_t length, uct_key_t *key);
buffer_t allocate_with_key(size_t size, unsigned seed);

/* Two pieces from cuMemCreate, of half the size each. */
CUdeviceptr allocate_pieces(size_t size, CUmemAllocationHandleType exported_as);
CUdeviceptr allocate_in_pieces_of(size_t size, size_t piece_size,
                                  CUmemAllocationHandleType exported_as);
CUdeviceptr allocate_virtual(size_t size); /* they cannot be exported */

/* Stops a stream, as a long kernel would, until the gate is opened. */
void gate_close(CUstream stream);
void gate_open(void);
