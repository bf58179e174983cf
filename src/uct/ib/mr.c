#include "uct/ib/mr.h"

#include "ucs/log/log.h"
#include "ucs/memory/memtype.h"
#include "uct/ib/choice.h"
#include "uct/ib/gpu.h"

#include <errno.h>
#include <sched.h>
#include <stdlib.h>
#include <unistd.h>

enum {
    CACHED_REGIONS_MAX = 4096,
    RANKS_MIN = 8, /* that a host is assumed to have */
    USUAL_ACCESS = UCT_ACCESS_READ | IB_ACCESS_OWN_WRITE,
};

/* Slices of a GPU allocation share a registration, but a pool may be more than a NIC can map. */
#define GPU_WINDOW (64 * UCS_MIB)

/* Up to this, staging costs less than a registration that serves only once. */
#define GPU_STAGED_MAX (32 * UCS_KIB)

/* Relaxed ordering is safe as a read of the region follows each chain of writes; see copy.c. */
static unsigned access_flags(unsigned access)
{
    return (access & UCT_ACCESS_READ ? IBV_ACCESS_REMOTE_READ | IBV_ACCESS_RELAXED_ORDERING : 0) |
           (access & UCT_ACCESS_WRITE ? IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_LOCAL_WRITE : 0) |
           (access & IB_ACCESS_OWN_WRITE ? IBV_ACCESS_LOCAL_WRITE : 0);
}

void ib_mr_let_go(ib_mr_t *mr)
{
    if (--mr->holders)
        return;
    for (unsigned i = 0; i < IB_PORTS_MAX; i++)
        if (mr->ports[i])
            ibv_dereg_mr(mr->ports[i]);
    free(mr);
}

/* Of two threads that race, one gives its registration up. On failure errno says why. */
static bool register_with(ib_domain_t *domain, ib_mr_t *mr, unsigned port)
{
    struct ibv_pd *pd = domain->ports[port].pd;
    void *address = (void *)(uintptr_t)mr->address;
    unsigned flags = access_flags(mr->access);
    struct ibv_mr *none = NULL,
                  *made = mr->on_gpu ? ib_gpu_register(domain, pd, address, mr->length, flags)
                                     : ibv_reg_mr(pd, address, mr->length, flags);
    if (made && !atomic_compare_exchange_strong(&mr->ports[port], &none, made))
        ibv_dereg_mr(made);
    return mr->ports[port];
}

static bool can_reach(ib_domain_t *domain, ib_locality_t *locality, unsigned port,
                      const void *address)
{
    return !ib_domain_need_port(domain, port) &&
           (locality == &domain->host || ib_gpu_is_reached(domain, locality, port, address));
}

/* The best port that can reach some memory, or IB_NO_PORT. */
static unsigned first_port(ib_domain_t *domain, ib_locality_t *locality, const void *address)
{
    uint8_t order[IB_PORTS_MAX];
    for (unsigned i = 0, count = ib_order_ports(domain, locality, order); i < count; i++)
        if (can_reach(domain, locality, order[i], address))
            return order[i];
    return IB_NO_PORT;
}

/* Null with errno on failure. */
static ib_mr_t *create(ib_domain_t *domain, void *address, size_t length, unsigned access,
                       bool on_gpu)
{
    uct_allocation_t memory;
    ib_locality_t *locality = on_gpu ? ib_gpu_of(domain, address, length, &memory) : &domain->host;
    unsigned port = locality ? first_port(domain, locality, address) : IB_NO_PORT;
    errno = ENODEV;
    ib_mr_t *mr = port == IB_NO_PORT ? NULL : malloc(sizeof(*mr));
    if (!mr)
        return NULL;
    *mr = (ib_mr_t){.address = (uintptr_t)address,
                    .length = length,
                    .access = access,
                    .on_gpu = on_gpu,
                    .locality = locality,
                    .holders = 1};
    if (register_with(domain, mr, port))
        return mr;
    int error = errno;
    free(mr);
    errno = error;
    return NULL;
}

static int register_region(void *domain, uct_ib_region_t *region)
{
    bool on_gpu = region->allocation_id != UCT_IB_HOST_MEMORY;
    ib_mr_t *mr = create(domain, region->address, region->length, USUAL_ACCESS, on_gpu);
    if (!mr && errno == EFAULT && !on_gpu) /* it may be constant */
        mr = create(domain, region->address, region->length, UCT_ACCESS_READ, false);
    if (!mr)
        return errno;
    mr->region = region;
    region->handle = mr;
    return 0;
}

static void deregister_region(void *domain, uct_ib_region_t *region)
{
    ib_mr_let_go(region->handle);
}

/* All ranks together may pin half of the host's memory. A rank's CPUs tell how many there are. */
static size_t share_of_host_memory(void)
{
    cpu_set_t own;
    size_t cpus = sysconf(_SC_NPROCESSORS_ONLN);
    size_t ranks = sched_getaffinity(0, sizeof(own), &own) ? 1 : cpus / CPU_COUNT(&own);
    return sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE) / 2 / ucs_max(ranks, RANKS_MIN);
}

uct_ib_rcache_t *ib_mr_cache_create(ib_domain_t *domain)
{
    return uct_ib_rcache_create(&(uct_ib_rcache_params_t){.register_region = register_region,
                                                          .deregister_region = deregister_region,
                                                          .owner = domain,
                                                          .max_regions = CACHED_REGIONS_MAX,
                                                          .max_bytes = share_of_host_memory()});
}

static ib_mr_t *refuse(ib_domain_t *domain, size_t length, int error)
{
    if (error != ENODEV && !atomic_exchange(&domain->told_of_refusal, true))
        ucs_diag(
            "rc_verbs: a buffer of %zu bytes cannot be registered, so such ones are copied: %s",
            length, ib_errno_text(error));
    return NULL;
}

bool ib_mr_extend(ib_domain_t *domain, ib_mr_t *mr, unsigned port)
{
    if (!can_reach(domain, mr->locality, port, (void *)(uintptr_t)mr->address))
        return false;
    for (size_t room = mr->length; !register_with(domain, mr, port);)
        if (!ib_made_room(&room))
            return false;
    return true;
}

static ib_mr_t *borrow(ib_domain_t *domain, const void *address, size_t length, uint64_t id)
{
    const uct_ib_region_t *region;
    int error = uct_ib_rcache_get(domain->cache, address, length, id, &region);
    return likely(!error) ? region->handle : refuse(domain, length, error);
}

static bool is_on_gpu(const ib_domain_t *domain, const void *address)
{
    const uct_context_t *context = domain->context;
    return context->gpu_driver &&
           ucs_memtype_detect(address, context->settings.memtype_cache) != UCS_MEMORY_TYPE_HOST;
}

/* This runs any self-test, which must not be left to a callback of the cache. */
static bool is_worth_registering(ib_domain_t *domain, const void *address, size_t length,
                                 uct_allocation_t *memory)
{
    ib_locality_t *gpu = ib_gpu_of(domain, address, length, memory);
    return gpu && (memory->id || length > GPU_STAGED_MAX) &&
           first_port(domain, gpu, address) != IB_NO_PORT;
}

ib_mr_t *ib_mr_get(ib_domain_t *domain, const void *address, size_t length)
{
    if (!is_on_gpu(domain, address))
        return borrow(domain, address, length, UCT_IB_HOST_MEMORY);

    uct_allocation_t memory;
    if (!is_worth_registering(domain, address, length, &memory))
        return NULL;
    if (!memory.id)
        return ib_mr_get_exact(domain, address, length, USUAL_ACCESS);
    size_t offset = (const char *)address - memory.base, start = offset - offset % GPU_WINDOW;
    size_t end = ucs_min(ucs_round_up(offset + length, GPU_WINDOW), memory.size);
    return borrow(domain, memory.base + start, end - start, memory.id);
}

ib_mr_t *ib_mr_get_for_peer(ib_domain_t *domain, const void *address, size_t length)
{
    uct_allocation_t memory;
    if (is_on_gpu(domain, address) && !is_worth_registering(domain, address, length, &memory))
        return NULL;
    return ib_mr_get_exact(domain, address, length, UCT_ACCESS_READ | UCT_ACCESS_WRITE);
}

ib_mr_t *ib_mr_get_exact(ib_domain_t *domain, const void *address, size_t length, unsigned access)
{
    bool on_gpu = is_on_gpu(domain, address);
    ib_mr_t *mr;
    size_t room = length;
    do
        mr = create(domain, (void *)address, length, access, on_gpu);
    while (!mr && ib_made_room(&room));
    return mr ?: refuse(domain, length, errno);
}

void ib_mr_put(ib_domain_t *domain, ib_mr_t *mr)
{
    if (!mr->region) {
        ib_mr_let_go(mr);
        return;
    }
    uct_ib_rcache_put(domain->cache, mr->region);
    ib_domain_sweep_later(domain);
}
