#include "card.h"

#include "../cuda_stand_in/rdma.h"

#include <dlfcn.h>
#include <errno.h>
#include <infiniband/verbs.h>
#include <stdbool.h>
#include <stdlib.h>
#include <unistd.h>

#define REAL(function) ((__typeof__(function) *)dlsym(RTLD_NEXT, #function))

enum {
    ACS_VENDOR_CODE = 0x51
};

atomic_uint card_gpu_registrations;

static int (*real_poll_cq)(struct ibv_cq *cq, int count, struct ibv_wc *completions);
static _Atomic(struct ibv_mr *) gpu_memory_in_use;

static bool card_is(const char *kind)
{
    const char *card = getenv("TEST_CARD");
    return card && strcmp(card, kind) == 0;
}

static void *gpu_bytes(uint64_t address)
{
    void *driver = dlopen("libcuda.so.1", RTLD_NOW | RTLD_NOLOAD);
    __typeof__(cuda_stand_in_bytes) *bytes = driver ? dlsym(driver, "cuda_stand_in_bytes") : NULL;
    return bytes ? bytes(address) : NULL;
}

static struct ibv_mr *register_gpu(struct ibv_pd *pd, uint64_t address, size_t length,
                                   uint64_t iova, unsigned access)
{
    card_gpu_registrations++;
    struct ibv_mr *mr = REAL(ibv_reg_mr_iova2)(pd, gpu_bytes(address), length, iova, access);
    gpu_memory_in_use = mr;
    return mr;
}

struct ibv_mr *ibv_reg_mr_iova2(struct ibv_pd *pd, void *addr, size_t length, uint64_t iova,
                                unsigned access)
{
    if ((card_is("peer_memory") || card_is("faulty")) && gpu_bytes((uintptr_t)addr))
        return register_gpu(pd, (uintptr_t)addr, length, iova, access);
    return REAL(ibv_reg_mr_iova2)(pd, addr, length, iova, access);
}

struct ibv_mr *ibv_reg_dmabuf_mr(struct ibv_pd *pd, uint64_t offset, size_t length, uint64_t iova,
                                 int fd, int access)
{
    stand_in_dma_buf_t buffer;
    errno = EOPNOTSUPP;
    if (!card_is("dma_buf") || pread(fd, &buffer, sizeof(buffer), 0) != sizeof(buffer))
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
    return REAL(ibv_dereg_mr)(mr);
}

struct ibv_srq *ibv_create_srq(struct ibv_pd *pd, struct ibv_srq_init_attr *srq_init_attr)
{
    errno = EOPNOTSUPP;
    return card_is("no_srq") ? NULL : REAL(ibv_create_srq)(pd, srq_init_attr);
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
