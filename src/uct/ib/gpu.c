#include "uct/ib/gpu.h"

#include "ucs/log/log.h"
#include "uct/ib/loopback.h"

#include <errno.h>
#include <unistd.h>

enum {
    TRIAL_SIZE = 256
};

static const uct_exposure_t *exposure(const uct_context_t *context)
{
    uct_reason_t why;
    int id = uct_context_stager(context, UCS_MEMORY_TYPE_CUDA, why);
    const uct_ops_t *ops = id < 0 ? NULL : uct_transport_ops(id, why);
    return ops ? ops->memory.exposure : NULL;
}

bool ib_gpu_locate(const uct_context_t *context, int device, char bus_id[static UCT_BUS_ID_SIZE])
{
    const uct_exposure_t *gpu = exposure(context);
    return gpu && gpu->locate(device, bus_id);
}

struct ibv_mr *ib_gpu_register(const ib_domain_t *domain, struct ibv_pd *pd, void *address,
                               size_t length, unsigned flags)
{
    uint64_t offset;
    int fd = exposure(domain->context)->export_range(address, length, &offset);
    struct ibv_mr *mr = NULL;
    if (fd >= 0) {
        mr = ibv_reg_dmabuf_mr(pd, offset, length, (uintptr_t)address, fd, (int)flags);
        close(fd); /* the registration holds the buffer now */
    }
    return mr ?: ibv_reg_mr(pd, address, length, flags);
}

void ib_gpu_flush(const ib_domain_t *domain, const void *address)
{
    exposure(domain->context)->flush(address);
}

/* Has the NIC write a pattern to the GPU and read it back, and checks both against the driver's
 * view. Returns false with the reason. */
static bool round_trip(const uct_exposure_t *gpu, const ib_port_t *port, void *scratch,
                       const struct ibv_mr *on_gpu, uct_reason_t why)
{
    uint8_t host[2 * TRIAL_SIZE] = {0}, seen[TRIAL_SIZE];
    for (unsigned i = 0; i < TRIAL_SIZE; i++)
        host[i] = (uint8_t)(i + on_gpu->rkey) | 1;
    if (!ib_loopback_try(port, host, TRIAL_SIZE, (uintptr_t)scratch, on_gpu->rkey, why))
        return false;
    snprintf(why, UCT_REASON_MAX, "the data arrived damaged");
    return gpu->read(scratch, seen, TRIAL_SIZE) && !memcmp(seen, host, TRIAL_SIZE) &&
           !memcmp(host + TRIAL_SIZE, host, TRIAL_SIZE);
}

/* A host that is not set up for GPUDirect is no fault. One that claims to be, and fails, is. */
static bool nic_reaches(const ib_domain_t *domain, const ib_port_t *port, const char *bus_id,
                        void *scratch, char *failures, uct_reason_t why)
{
    uct_ib_distance_t distance = uct_ib_distance(port->bus_id, bus_id);
    if (!uct_ib_distance_allows_gpudirect(distance)) {
        ucs_diag("rc_verbs: %s is too far from GPU %s for GPUDirect RDMA: %s", port->device.name,
                 bus_id, uct_ib_distance_text(distance));
        return false;
    }
    struct ibv_mr *mr =
        ib_gpu_register(domain, port->pd, scratch, TRIAL_SIZE,
                        IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_WRITE);
    if (!mr) {
        ucs_diag("rc_verbs: %s takes the memory of GPU %s neither as a dma-buf nor as peer memory "
                 "(%s); GPUDirect RDMA needs NVIDIA's open kernel module, or nvidia-peermem",
                 port->device.name, bus_id, ib_errno_text(errno));
        return false;
    }
    uct_reason_t failure;
    bool works = round_trip(exposure(domain->context), port, scratch, mr, failure);
    ibv_dereg_mr(mr);
    if (!works) {
        stpcpy(stpcpy(failures + strlen(failures), *failures ? ", " : ""), port->device.name);
        memcpy(why, failure, sizeof(failure));
    }
    return works;
}

static unsigned try_rails(const ib_domain_t *domain, const void *address, const char *bus_id)
{
    const uct_exposure_t *gpu = exposure(domain->context);
    void *scratch = gpu->allocate_beside(address, TRIAL_SIZE);
    if (!scratch) {
        ucs_diag("rc_verbs: GPU %s has no memory left to try GPUDirect RDMA with", bus_id);
        return 0;
    }
    char failures[IB_RAILS_MAX * (sizeof(domain->ports->device.name) + 2)] = "";
    uct_reason_t why;
    unsigned rails = 0;
    for (unsigned i = 0; i < domain->rail_count; i++)
        rails |= (unsigned)nic_reaches(domain, &domain->ports[i], bus_id, scratch, failures, why)
                 << i;
    gpu->release(scratch);
    if (*failures)
        ucs_warn(
            "rc_verbs: GPUDirect RDMA between %s and GPU %s failed its self-test, so %s. Check "
            "that PCIe ACS is off, that the IOMMU is off or in pass-through mode, and the "
            "peer-memory module. The test ended with: %s",
            failures, bus_id,
            rails ? "other ports carry its data" : "its data is staged through the host", why);
    return rails;
}

static unsigned rails_for(ib_domain_t *domain, const void *address, const char *bus_id)
{
    pthread_mutex_lock(&domain->gpu_lock);
    ib_gpu_t *gpu = domain->gpus, *end = gpu + domain->gpu_count;
    while (gpu < end && strcmp(gpu->bus_id, bus_id) != 0)
        gpu++;
    if (gpu == end && domain->gpu_count < IB_GPUS_MAX) {
        memcpy(gpu->bus_id, bus_id, sizeof(gpu->bus_id));
        gpu->rails = try_rails(domain, address, bus_id);
        domain->gpu_count++;
        end++;
    }
    unsigned rails = gpu < end ? gpu->rails : 0;
    pthread_mutex_unlock(&domain->gpu_lock);
    return rails;
}

unsigned ib_gpu_rails(ib_domain_t *domain, const void *address, size_t length,
                      uct_allocation_t *memory)
{
    const uct_exposure_t *gpu = exposure(domain->context);
    bool known =
        domain->context->settings.ib_gpu_direct && gpu && gpu->inspect(address, length, memory);
    return known ? rails_for(domain, address, memory->bus_id) : 0;
}
