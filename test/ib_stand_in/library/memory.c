/* Memory regions, the limit on locked memory, and room for rings. */
#include "library.h"

#include <linux/capability.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/syscall.h>

#undef ibv_reg_mr

typedef struct {
    struct ibv_mr verbs;
    size_t locked_bytes, writable_bytes;
} mr_t;

static bool may_lock_any_amount(void)
{
    struct __user_cap_header_struct header = {.version = _LINUX_CAPABILITY_VERSION_3};
    struct __user_cap_data_struct sets[_LINUX_CAPABILITY_U32S_3] = {0};
    return process.ignores_lock_limit ||
           (!syscall(SYS_capget, &header, sets) && sets->effective & CAP_TO_MASK(CAP_IPC_LOCK));
}

bool lock_memory(size_t bytes)
{
    struct rlimit limit;
    getrlimit(RLIMIT_MEMLOCK, &limit);
    size_t rounded = ucs_round_up(bytes, getpagesize());
    size_t locked = atomic_fetch_add(&process.locked_bytes, rounded) + rounded;
    if (locked <= limit.rlim_cur || may_lock_any_amount())
        return true;
    unlock_memory(bytes);
    errno = ENOMEM;
    return false;
}

void unlock_memory(size_t bytes)
{
    process.locked_bytes -= ucs_round_up(bytes, getpagesize());
}

struct ibv_pd *ibv_alloc_pd(struct ibv_context *context)
{
    struct ibv_pd *pd = malloc(sizeof(*pd));
    if (pd)
        *pd = (struct ibv_pd){.context = context};
    return pd;
}

int ibv_dealloc_pd(struct ibv_pd *pd)
{
    free(pd);
    return 0;
}

struct ibv_mr *ibv_reg_mr_iova2(struct ibv_pd *pd, void *addr, size_t length, uint64_t iova,
                                unsigned access)
{
    size_t skew = (uintptr_t)addr % getpagesize(), locked_bytes = skew + length;
    bool writes = access & IBV_ACCESS_LOCAL_WRITE, peers_write = access & IBV_ACCESS_REMOTE_WRITE;
    if (!length || (peers_write && !writes))
        return fail_with(EINVAL);
    if (!lock_memory(locked_bytes))
        return NULL;
    command_t command = {REGISTER, .region = {(uintptr_t)addr, iova, length, access}};
    reply_t reply = {.error = EFAULT};
    if (!madvise((char *)addr - skew, locked_bytes,
                 writes ? MADV_POPULATE_WRITE : MADV_POPULATE_READ))
        reply = ask(context_of(pd->context), command, NULL, 0);
    if (reply.error) {
        unlock_memory(locked_bytes);
        return fail_with(reply.error);
    }
    mr_t *mr = malloc(sizeof(*mr));
    *mr = (mr_t){{pd->context, pd, addr, length, .lkey = reply.number, .rkey = reply.number},
                 locked_bytes,
                 peers_write ? length : 0};
    process.registrations++;
    process.regions++;
    process.writable_bytes += mr->writable_bytes;
    return &mr->verbs;
}

struct ibv_mr *ibv_reg_mr(struct ibv_pd *pd, void *addr, size_t length, int access)
{
    return ibv_reg_mr_iova2(pd, addr, length, (uintptr_t)addr, access);
}

struct ibv_mr *ibv_reg_dmabuf_mr(struct ibv_pd *pd, uint64_t offset, size_t length, uint64_t iova,
                                 int fd, int access)
{
    return fail_with(EOPNOTSUPP);
}

int ibv_dereg_mr(struct ibv_mr *verbs)
{
    mr_t *mr = container_of(verbs, mr_t, verbs);
    ask(context_of(verbs->context), (command_t){DEREGISTER, .id = verbs->lkey}, NULL, 0);
    unlock_memory(mr->locked_bytes);
    process.regions--;
    process.writable_bytes -= mr->writable_bytes;
    free(mr);
    return 0;
}

static unsigned size_class(uint32_t capacity, uint32_t stride)
{
    return 64 - __builtin_clzll(sizeof(ring_t) + (size_t)capacity * stride - 1);
}

/* A free ring's entries hold the next of its size. None is at offset zero, which means none. */
ring_t *ring_create(context_t *context, uint32_t capacity, uint32_t stride)
{
    unsigned class = size_class(capacity, stride);
    pthread_mutex_lock(&context->lock);
    ring_t *ring = context->free_rings[class];
    if (ring) {
        memcpy(&context->free_rings[class], ring->entries, sizeof(ring));
    } else if (context->arena_used + UCS_BIT(class) < ARENA_SIZE) {
        ring = (ring_t *)(context->arena + UCS_CACHE_LINE + context->arena_used);
        context->arena_used += UCS_BIT(class);
    } else {
        fputs("a stand-in NIC has no room for more queues\n", stderr);
        abort();
    }
    pthread_mutex_unlock(&context->lock);
    *ring = (ring_t){.capacity = capacity, .stride = stride};
    return ring;
}

void ring_destroy(context_t *context, ring_t *ring)
{
    if (!ring)
        return;
    unsigned class = size_class(ring->capacity, ring->stride);
    pthread_mutex_lock(&context->lock);
    memcpy(ring->entries, &context->free_rings[class], sizeof(ring));
    context->free_rings[class] = ring;
    pthread_mutex_unlock(&context->lock);
}
