#include "card.h"

#include "../cuda_stand_in/rdma.h"

#include <dlfcn.h>
#include <errno.h>
#include <infiniband/verbs.h>
#include <pthread.h>
#include <stdbool.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#define REAL(function) ((__typeof__(function) *)dlsym(RTLD_NEXT, #function))

enum {
    ACS_VENDOR_CODE = 0x51,
    GPU_PAGE = 2 << 20,
};

atomic_uint card_gpu_registrations, card_gpu_regions;
atomic_int card_registrations;
atomic_size_t card_registered_bytes, card_writable_bytes;
atomic_bool card_ready_for_forks;
atomic_size_t card_staged_bytes;

static int (*real_poll_cq)(struct ibv_cq *cq, int count, struct ibv_wc *completions);
static _Atomic(struct ibv_mr *) gpu_memory_in_use;

static bool card_is(const char *kind)
{
    const char *card = getenv("TEST_CARD");
    return card && strcmp(card, kind) == 0;
}

static void *driver_function(const char *name)
{
    void *driver = dlopen("libcuda.so.1", RTLD_NOW | RTLD_NOLOAD);
    return driver ? dlsym(driver, name) : NULL;
}

static char *gpu_bytes(uint64_t address)
{
    __typeof__(cuda_stand_in_bytes) *bytes = driver_function("cuda_stand_in_bytes");
    return bytes ? bytes(address) : NULL;
}

/* Weft stages with these two, and the harness copies with others. */
typedef int copy_t(void *to, const void *from, size_t length, void *stream);
copy_t cuMemcpyDtoHAsync_v2, cuMemcpyHtoDAsync_v2;

int cuMemcpyDtoHAsync_v2(void *to, const void *from, size_t length, void *stream)
{
    card_staged_bytes += length;
    return ((copy_t *)driver_function(__func__))(to, from, length, stream);
}

int cuMemcpyHtoDAsync_v2(void *to, const void *from, size_t length, void *stream)
{
    card_staged_bytes += length;
    return ((copy_t *)driver_function(__func__))(to, from, length, stream);
}

/* The pages behind a range may be anywhere in the host's memory, so this maps them side by side. */
static bool map_gpu_pages(char *view, uint64_t address, size_t length)
{
    size_t page = sysconf(_SC_PAGESIZE);
    for (uint64_t at = address, end = address + length; at < end; at += GPU_PAGE - at % GPU_PAGE) {
        char *bytes = gpu_bytes(at);
        size_t skew = at % page, span = GPU_PAGE - at % GPU_PAGE;
        if (!bytes ||
            mremap(bytes - skew, 0, skew + (span < end - at ? span : end - at),
                   MREMAP_MAYMOVE | MREMAP_FIXED, view + (at - address) - skew) == MAP_FAILED)
            return false;
    }
    return true;
}

/* A stand-in NIC pins nothing, so a view lasts as long as its registration. */
typedef struct view {
    struct view *next;
    const struct ibv_mr *mr;
    void *start;
    size_t length;
} view_t;

static pthread_mutex_t views_lock = PTHREAD_MUTEX_INITIALIZER;
static view_t *views;

static void keep_view(const struct ibv_mr *mr, void *start, size_t length)
{
    view_t *view = malloc(sizeof(*view));
    pthread_mutex_lock(&views_lock);
    *view = (view_t){views, mr, start, length};
    views = view;
    card_gpu_regions++;
    pthread_mutex_unlock(&views_lock);
}

static view_t *take_view(const struct ibv_mr *mr)
{
    pthread_mutex_lock(&views_lock);
    view_t **link = &views;
    while (*link && (*link)->mr != mr)
        link = &(*link)->next;
    view_t *view = *link;
    if (view)
        *link = view->next;
    card_gpu_regions -= view != NULL;
    pthread_mutex_unlock(&views_lock);
    return view;
}

static struct ibv_mr *register_gpu(struct ibv_pd *pd, uint64_t address, size_t length,
                                   uint64_t iova, unsigned access)
{
    card_gpu_registrations++;
    size_t skew = address % sysconf(_SC_PAGESIZE);
    char *view = mmap(NULL, skew + length, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (view == MAP_FAILED || !map_gpu_pages(view + skew, address, length))
        abort();
    struct ibv_mr *mr = REAL(ibv_reg_mr_iova2)(pd, view + skew, length, iova, access);
    if (!mr)
        munmap(view, skew + length);
    else
        keep_view(mr, view, skew + length);
    gpu_memory_in_use = mr;
    card_registrations += mr != NULL;
    return mr;
}

struct ibv_mr *ibv_reg_mr_iova2(struct ibv_pd *pd, void *addr, size_t length, uint64_t iova,
                                unsigned access)
{
    if ((card_is("peer_memory") || card_is("faulty")) && gpu_bytes((uintptr_t)addr))
        return register_gpu(pd, (uintptr_t)addr, length, iova, access);
    struct ibv_mr *mr = REAL(ibv_reg_mr_iova2)(pd, addr, length, iova, access);
    card_registrations += mr != NULL;
    card_registered_bytes += mr ? length : 0;
    card_writable_bytes += mr && access & IBV_ACCESS_REMOTE_WRITE ? length : 0;
    return mr;
}

enum ibv_fork_status ibv_is_fork_initialized(void)
{
    return card_is("old_kernel") ? IBV_FORK_DISABLED : REAL(ibv_is_fork_initialized)();
}

int ibv_fork_init(void)
{
    card_ready_for_forks = !card_registrations;
    return REAL(ibv_fork_init)();
}

struct ibv_mr *ibv_reg_dmabuf_mr(struct ibv_pd *pd, uint64_t offset, size_t length, uint64_t iova,
                                 int fd, int access)
{
    stand_in_dma_buf_t buffer;
    errno = EOPNOTSUPP;
    if (!(card_is("dma_buf") || card_is("no_loopback")) ||
        pread(fd, &buffer, sizeof(buffer), 0) != sizeof(buffer))
        return NULL;
    errno = EINVAL;
    if (offset + length > buffer.length || (offset ^ iova) % sysconf(_SC_PAGESIZE))
        return NULL;
    return register_gpu(pd, buffer.address + offset, length, iova, access);
}

int ibv_dereg_mr(struct ibv_mr *mr)
{
    struct ibv_mr *expected = mr;
    atomic_compare_exchange_strong(&gpu_memory_in_use, &expected, NULL);
    card_registrations--;
    view_t *view = take_view(mr);
    int error = REAL(ibv_dereg_mr)(mr);
    if (view)
        munmap(view->start, view->length);
    free(view);
    return error;
}

struct ibv_srq *ibv_create_srq(struct ibv_pd *pd, struct ibv_srq_init_attr *srq_init_attr)
{
    errno = EOPNOTSUPP;
    return card_is("no_srq") ? NULL : REAL(ibv_create_srq)(pd, srq_init_attr);
}

int ibv_modify_qp(struct ibv_qp *qp, struct ibv_qp_attr *attr, int attr_mask)
{
    bool to_itself = attr_mask & IBV_QP_DEST_QPN && attr->dest_qp_num == qp->qp_num;
    return to_itself && card_is("no_loopback") ? EINVAL : REAL(ibv_modify_qp)(qp, attr, attr_mask);
}

static int poll_with_faults(struct ibv_cq *cq, int count, struct ibv_wc *completions)
{
    count = real_poll_cq(cq, count, completions);
    for (int i = 0; i < count && gpu_memory_in_use; i++) {
        if (completions[i].opcode == IBV_WC_RDMA_WRITE ||
            completions[i].opcode == IBV_WC_RDMA_READ) {
            completions[i].status = IBV_WC_LOC_PROT_ERR;
            completions[i].vendor_err = ACS_VENDOR_CODE;
        }
    }
    return count;
}

/* ibv_poll_cq() is inline, and calls through the context. */
struct ibv_context *ibv_open_device(struct ibv_device *device)
{
    struct ibv_context *context = REAL(ibv_open_device)(device);
    if (context && card_is("faulty")) {
        real_poll_cq = context->ops.poll_cq;
        context->ops.poll_cq = poll_with_faults;
    }
    return context;
}
