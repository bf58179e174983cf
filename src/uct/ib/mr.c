#include "uct/ib/mr.h"

#include "ucs/log/log.h"
#include "ucs/memory/memtype.h"
#include "uct/ib/gpu.h"

#include <errno.h>
#include <stdlib.h>
#include <unistd.h>

enum {
    CACHED_REGIONS_MAX = 4096,
    USUAL_ACCESS = UCT_ACCESS_READ | IB_ACCESS_OWN_WRITE,
};

/* Slices of a GPU allocation share a registration, but a pool may be more than a NIC can map. */
#define GPU_WINDOW (64 * UCS_MIB)

/* Up to this, staging costs less than a registration that serves only once. */
#define GPU_STAGED_MAX (32 * UCS_KIB)

/* The order of the data's bytes never matters: a completion or a read comes after all of them. */
static unsigned access_flags(unsigned access)
{
    return IBV_ACCESS_RELAXED_ORDERING | (access & UCT_ACCESS_READ ? IBV_ACCESS_REMOTE_READ : 0) |
           (access & UCT_ACCESS_WRITE ? IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_LOCAL_WRITE : 0) |
           (access & IB_ACCESS_OWN_WRITE ? IBV_ACCESS_LOCAL_WRITE : 0);
}

static void destroy(ib_mr_t *mr)
{
    for (unsigned i = 0; i < IB_RAILS_MAX; i++)
        if (mr->rails[i])
            ibv_dereg_mr(mr->rails[i]);
    free(mr);
}

/* Null with errno if no rail took it. */
static ib_mr_t *create(ib_domain_t *domain, void *address, size_t length, unsigned access,
                       bool on_gpu)
{
    uct_allocation_t memory;
    unsigned rails =
        on_gpu ? ib_gpu_rails(domain, address, length, &memory) : UCS_BIT(domain->rail_count) - 1;
    ib_mr_t *mr = malloc(sizeof(*mr));
    if (!mr)
        return NULL;
    *mr = (ib_mr_t){
        .address = (uintptr_t)address, .length = length, .access = access, .on_gpu = on_gpu};
    bool any = false;
    int error = ENODEV;
    ucs_for_each_bit (i, rails) {
        struct ibv_pd *pd = domain->ports[i].pd;
        mr->rails[i] = on_gpu ? ib_gpu_register(domain, pd, address, length, access_flags(access))
                              : ibv_reg_mr(pd, address, length, access_flags(access));
        any |= mr->rails[i] != NULL;
        error = errno;
    }
    if (any)
        return mr;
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
    destroy(region->handle);
}

uct_ib_rcache_t *ib_mr_cache_create(ib_domain_t *domain)
{
    size_t host_memory = sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE);
    return uct_ib_rcache_create(&(uct_ib_rcache_params_t){.register_region = register_region,
                                                          .deregister_region = deregister_region,
                                                          .owner = domain,
                                                          .max_regions = CACHED_REGIONS_MAX,
                                                          .max_bytes = host_memory / 2});
}

static const ib_mr_t *refuse(ib_domain_t *domain, size_t length, int error)
{
    if (error != ENODEV && !atomic_exchange(&domain->told_of_refusal, true))
        ucs_diag(
            "rc_verbs: a buffer of %zu bytes cannot be registered, so such ones are copied: %s",
            length, ib_errno_text(error));
    return NULL;
}

static const ib_mr_t *borrow(ib_domain_t *domain, const void *address, size_t length, uint64_t id)
{
    const uct_ib_region_t *region;
    int error = uct_ib_rcache_get(domain->cache, address, length, id, &region);
    if (unlikely(error))
        return refuse(domain, length, error);
    ib_domain_sweep_later(domain);
    return region->handle;
}

static bool is_on_gpu(const ib_domain_t *domain, const void *address)
{
    const uct_context_t *context = domain->context;
    return context->gpu_driver &&
           ucs_memtype_detect(address, context->settings.memtype_cache) != UCS_MEMORY_TYPE_HOST;
}

const ib_mr_t *ib_mr_get(ib_domain_t *domain, const void *address, size_t length)
{
    if (!is_on_gpu(domain, address))
        return borrow(domain, address, length, UCT_IB_HOST_MEMORY);

    uct_allocation_t memory;
    if (!ib_gpu_rails(domain, address, length, &memory))
        return NULL;
    if (!memory.id)
        return length > GPU_STAGED_MAX ? ib_mr_get_exact(domain, address, length, USUAL_ACCESS)
                                       : NULL;
    size_t offset = (const char *)address - memory.base, start = offset - offset % GPU_WINDOW;
    size_t end = ucs_min(ucs_round_up(offset + length, GPU_WINDOW), memory.size);
    return borrow(domain, memory.base + start, end - start, memory.id);
}

const ib_mr_t *ib_mr_get_for_peer(ib_domain_t *domain, const void *address, size_t length)
{
    uct_allocation_t memory;
    if (is_on_gpu(domain, address) && (!ib_gpu_rails(domain, address, length, &memory) ||
                                       (!memory.id && length <= GPU_STAGED_MAX)))
        return NULL;
    return ib_mr_get_exact(domain, address, length, UCT_ACCESS_READ | UCT_ACCESS_WRITE);
}

const ib_mr_t *ib_mr_get_exact(ib_domain_t *domain, const void *address, size_t length,
                               unsigned access)
{
    bool on_gpu = is_on_gpu(domain, address);
    const ib_mr_t *mr;
    size_t room = length * domain->rail_count;
    do
        mr = create(domain, (void *)address, length, access, on_gpu);
    while (!mr && ib_made_room(&room));
    return mr ?: refuse(domain, length, errno);
}

void ib_mr_put(ib_domain_t *domain, const ib_mr_t *mr)
{
    if (mr->region)
        uct_ib_rcache_put(domain->cache, mr->region);
    else
        destroy((ib_mr_t *)mr);
}
