#include "uct/ib/gpu.h"

#include "ucs/log/log.h"
#include "uct/ib/choice.h"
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
 * view. */
static ib_verdict_t round_trip(const uct_exposure_t *gpu, ib_port_t *port, void *scratch,
                               const struct ibv_mr *on_gpu, uct_reason_t why)
{
    uint8_t host[2 * TRIAL_SIZE] = {0}, seen[TRIAL_SIZE];
    for (unsigned i = 0; i < TRIAL_SIZE; i++)
        host[i] = (uint8_t)(i + on_gpu->rkey) | 1;
    ib_verdict_t verdict =
        ib_loopback_try(port, host, TRIAL_SIZE, (uintptr_t)scratch, on_gpu->rkey, why);
    if (verdict != IB_PASSED)
        return verdict;
    snprintf(why, UCT_REASON_MAX, "the data arrived damaged");
    bool whole = gpu->read(scratch, seen, TRIAL_SIZE) && !memcmp(seen, host, TRIAL_SIZE) &&
                 !memcmp(host + TRIAL_SIZE, host, TRIAL_SIZE);
    return whole ? IB_PASSED : IB_FAILED;
}

/* A host that is not set up for GPUDirect is no fault, unless it was asked for. One that claims to
 * be, and fails, is. */
static bool passes_self_test(ib_domain_t *domain, const ib_locality_t *gpu, ib_port_t *port,
                             const void *address)
{
    bool forced = domain->context->settings.ib_gpu_direct == UCS_YES;
    const uct_exposure_t *driver = exposure(domain->context);
    void *scratch = driver->allocate_beside(address, TRIAL_SIZE);
    if (!scratch) {
        ucs_diag("rc_verbs: GPU %s has no memory left to try GPUDirect RDMA with", gpu->bus_id);
        return forced;
    }
    struct ibv_mr *mr =
        ib_gpu_register(domain, port->pd, scratch, TRIAL_SIZE,
                        IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_WRITE);
    uct_reason_t why;
    snprintf(why, sizeof(why), "%s", ib_errno_text(errno));
    ib_verdict_t verdict = mr ? round_trip(driver, port, scratch, mr, why) : IB_FAILED;
    bool registered = mr;
    if (mr)
        ibv_dereg_mr(mr);
    driver->release(scratch);
    if (verdict == IB_PASSED || (verdict == IB_UNDECIDED && forced))
        return true;

    uint32_t bit = UCS_BIT(gpu - domain->gpus);
    bool aloud = (registered || forced) && !(domain->gpus_told & bit);
    ucs_log_level_t level = aloud ? UCS_LOG_LEVEL_WARN : UCS_LOG_LEVEL_DIAG;
    domain->gpus_told |= aloud ? bit : 0;
    if (registered)
        ucs_log_line(level,
                     "rc_verbs: GPUDirect RDMA between %s and GPU %s failed its self-test, so its "
                     "data takes other ports, or is staged through the host. Check that PCIe ACS "
                     "is off, that the IOMMU is off or in pass-through mode, and the peer-memory "
                     "module. The test ended with: %s",
                     port->device.name, gpu->bus_id, why);
    else
        ucs_log_line(level,
                     "rc_verbs: %s takes the memory of GPU %s neither as a dma-buf nor as peer "
                     "memory (%s); GPUDirect RDMA needs NVIDIA's open kernel module, or "
                     "nvidia-peermem",
                     port->device.name, gpu->bus_id, why);
    return false;
}

bool ib_gpu_is_reached(ib_domain_t *domain, ib_locality_t *gpu, unsigned port, const void *address)
{
    if (likely(gpu->passed & UCS_BIT(port)))
        return true;
    pthread_mutex_lock(&domain->gpu_lock);
    if (!((gpu->passed | gpu->failed) & UCS_BIT(port)))
        *(passes_self_test(domain, gpu, &domain->ports[port], address) ? &gpu->passed
                                                                       : &gpu->failed) |=
            UCS_BIT(port);
    pthread_mutex_unlock(&domain->gpu_lock);
    return gpu->passed & UCS_BIT(port);
}

void ib_gpu_survey(const ib_domain_t *domain, const char *bus_id, ib_locality_t *gpu)
{
    snprintf(gpu->bus_id, sizeof(gpu->bus_id), "%s", bus_id);
    ib_rank_ports(domain, bus_id, gpu);
    for (unsigned i = 0; i < domain->port_count && domain->port_count > 1; i++)
        gpu->distance[i] = uct_ib_distance(domain->ports[i].bus_id, bus_id);
}

ib_locality_t *ib_gpu_of(ib_domain_t *domain, const void *address, size_t length,
                         uct_allocation_t *memory)
{
    const uct_exposure_t *driver = exposure(domain->context);
    if (domain->context->settings.ib_gpu_direct == UCS_NO || !driver ||
        !driver->inspect(address, length, memory))
        return NULL;
    pthread_mutex_lock(&domain->gpu_lock);
    unsigned i = 0;
    while (i < domain->gpu_count && strcmp(domain->gpus[i].bus_id, memory->bus_id) != 0)
        i++;
    if (i == domain->gpu_count && i < IB_GPUS_MAX)
        ib_gpu_survey(domain, memory->bus_id, &domain->gpus[domain->gpu_count++]);
    pthread_mutex_unlock(&domain->gpu_lock);
    return i < IB_GPUS_MAX ? &domain->gpus[i] : NULL;
}
