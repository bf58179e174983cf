#include "rig.h"

#include <dlfcn.h>
#include <limits.h>
#include <semaphore.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

uct_context_t context;
const uct_ops_t *staging_ops, *direct_ops;
bool in_peer;

static sem_t gate;

void uct_iface_poll(uct_iface_t *iface, bool on)
{
    container_of(iface->worker, rig_t, worker)->polled[iface->id] = on;
}

void uct_worker_notify(uct_worker_t *worker)
{
    container_of(worker, rig_t, worker)->notified++;
}

void check_cuda(CUresult result, const char *call)
{
    if (result && in_peer) {
        fprintf(stderr, "in the peer, %s gave %d\n", call, result);
        _exit(EXIT_FAILURE);
    }
    if (result)
        cr_assert_fail("%s gave %d", call, result);
}

bool on_stand_in(void)
{
    Dl_info driver;
    return dladdr(dlsym(RTLD_NEXT, "cuInit"), &driver) && strstr(driver.dli_fname, "/stand-in/");
}

void load_module(void)
{
    char program[PATH_MAX] = "", path[PATH_MAX + 32];
    cr_assert_gt(readlink("/proc/self/exe", program, sizeof(program) - 1), 0);
    snprintf(path, sizeof(path), "%.*s/../lib/weft/libweft_cuda.so",
             (int)(strrchr(program, '/') - program), program);
    void *module = dlopen(path, RTLD_NOW);
    cr_assert_not_null(module, "%s", dlerror());
    staging_ops = dlsym(module, "uct_cuda_copy_ops");
    direct_ops = dlsym(module, "uct_cuda_ipc_ops");
    cr_assert(staging_ops && direct_ops);

    context.process = 1000;
    context.settings.cuda_ipc_cache = true;
    context.settings.cuda_ipc_cache_regions = 1024;
    sem_init(&gate, 0, 0);
}

void use_gpu(CUdevice device)
{
    if (cuInit(0) && !in_peer)
        cr_skip_test("there is no GPU");
    CUcontext primary;
    CU(cuDevicePrimaryCtxRetain(&primary, device));
    CU(cuCtxSetCurrent(primary));
}

CUcontext current_context(void)
{
    CUcontext current;
    CU(cuCtxGetCurrent(&current));
    return current;
}

static uct_iface_t *open_iface(rig_t *rig, const uct_ops_t *ops, uct_transport_id_t id)
{
    uct_iface_t *iface = calloc(1, ops->iface_size);
    *iface = (uct_iface_t){&rig->worker, id, *ops};
    cr_assert_eq(ops->open(iface), UCS_OK);
    return iface;
}

void rig_open(rig_t *rig)
{
    *rig = (rig_t){.worker.context = &context};
    cr_assert_eq(ucs_service_acquire(), UCS_OK);
    rig->staging = open_iface(rig, staging_ops, 0);
    rig->direct = open_iface(rig, direct_ops, 1);
}

void rig_close(rig_t *rig)
{
    if (!rig->direct)
        return;
    staging_ops->close(rig->staging);
    direct_ops->close(rig->direct);
    free(rig->staging);
    free(rig->direct);
    ucs_service_release();
    rig->staging = rig->direct = NULL;
}

void rig_progress(rig_t *rig)
{
    if (rig->polled[rig->staging->id])
        staging_ops->progress(rig->staging);
    if (rig->polled[rig->direct->id])
        direct_ops->progress(rig->direct);
}

void rig_finish(rig_t *rig, job_t *jobs, size_t count)
{
    for (job_t *job = jobs; job < jobs + count; job++) {
        EVENTUALLY(job->status != UCS_INPROGRESS || (rig_progress(rig), false));
        if (job->status != UCS_OK)
            cr_assert_fail("copy %td ended with %d", job - jobs, job->status);
    }
}

static void record_result(uct_copy_t *copy, ucs_status_t status)
{
    job_t *job = container_of(copy, job_t, copy);
    job->status = job->status == UCS_INPROGRESS ? status : UCS_ERR_ALREADY_EXISTS;
}

uct_copy_t *job_prepare(job_t *job, CUdeviceptr local, uint64_t far, size_t length, bool outbound)
{
    *job = (job_t){{(void *)(uintptr_t)local, far, length}, .status = UCS_INPROGRESS};
    job->copy = uct_copy_of(&job->segment, outbound, record_result);
    return &job->copy;
}

uct_copy_t *job_prepare_list(job_t *job, const uct_segment_t *segments, size_t count, bool outbound)
{
    *job = (job_t){.copy = {segments, count, .outbound = outbound, .done = record_result},
                   .status = UCS_INPROGRESS};
    while (count--)
        job->copy.length += segments[count].length;
    return &job->copy;
}

uint8_t *pattern(size_t size, unsigned seed)
{
    uint8_t *bytes = calloc(size, 1);
    for (size_t i = 0; seed && i < size; i++)
        bytes[i] = (uint32_t)((i + seed * 7919) * 2654435761U) >> 24;
    return bytes;
}

void fill(CUdeviceptr address, size_t size, unsigned seed)
{
    uint8_t *bytes = pattern(size, seed);
    CU(cuMemcpyHtoD(address, bytes, size));
    free(bytes);
}

uint8_t *download(CUdeviceptr address, size_t size)
{
    uint8_t *bytes = malloc(size);
    CU(cuMemcpyDtoH(bytes, address, size));
    return bytes;
}

bool holds(CUdeviceptr address, size_t size, unsigned seed)
{
    uint8_t *found = download(address, size), *expected = pattern(size, seed);
    bool equal = memcmp(found, expected, size) == 0;
    free(found);
    free(expected);
    return equal;
}

CUdeviceptr allocate(size_t size, unsigned seed)
{
    CUdeviceptr address;
    CU(cuMemAlloc(&address, size));
    fill(address, size, seed);
    return address;
}

ucs_status_t pack_key(const void *address, size_t length, uct_key_t *key)
{
    return direct_ops->copier.pack_key(&context, address, length,
                                       UCT_ACCESS_READ | UCT_ACCESS_WRITE, key);
}

buffer_t allocate_with_key(size_t size, unsigned seed)
{
    buffer_t buffer = {.address = allocate(size, seed), .size = size};
    ucs_status_t status = pack_key((void *)(uintptr_t)buffer.address, size, &buffer.key);
    check_cuda(status == UCS_OK ? CUDA_SUCCESS : CUDA_ERROR_UNKNOWN, "pack_key");
    return buffer;
}

CUdeviceptr allocate_pieces(size_t size, CUmemAllocationHandleType exported_as)
{
    return allocate_in_pieces_of(size, size / 2, exported_as);
}

CUdeviceptr allocate_in_pieces_of(size_t size, size_t piece_size,
                                  CUmemAllocationHandleType exported_as)
{
    CUmemAllocationProp properties = {.type = CU_MEM_ALLOCATION_TYPE_PINNED,
                                      .requestedHandleTypes = exported_as,
                                      .location.type = CU_MEM_LOCATION_TYPE_DEVICE};
    int rdma = 0;
    if (!on_stand_in())
        CU(cuDeviceGetAttribute(&rdma, CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_WITH_CUDA_VMM_SUPPORTED,
                                0));
    properties.allocFlags.gpuDirectRDMACapable = rdma; /* or it has no dma-buf */
    CUmemAccessDesc access = {properties.location, CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
    CUdeviceptr address;
    CU(cuMemAddressReserve(&address, size, 0, 0, 0));
    for (size_t offset = 0; offset < size; offset += piece_size) {
        CUmemGenericAllocationHandle piece;
        CU(cuMemCreate(&piece, piece_size, &properties, 0));
        CU(cuMemMap(address + offset, piece_size, 0, piece, 0));
        CU(cuMemRelease(piece));
    }
    CU(cuMemSetAccess(address, size, &access, 1));
    return address;
}

CUdeviceptr allocate_virtual(size_t size)
{
    return allocate_pieces(size, CU_MEM_HANDLE_TYPE_NONE);
}

static void wait_at_gate(void *unused)
{
    struct timespec deadline = {.tv_sec = time(NULL) + 30};
    sem_timedwait(&gate, &deadline);
}

void gate_close(CUstream stream)
{
    CU(cuLaunchHostFunc(stream, wait_at_gate, NULL));
}

void gate_open(void)
{
    sem_post(&gate);
}
