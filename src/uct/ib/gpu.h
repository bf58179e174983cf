/* GPUDirect RDMA: which NICs can reach a GPU's memory, and registering it with them. All that is
 * known of the GPU comes from the transport that stages its memory. */
#pragma once

#include "uct/ib/domain.h"

/* False if there is no such GPU, or nobody has started the driver. */
bool ib_gpu_locate(const uct_context_t *context, int device, char bus_id[static UCT_BUS_ID_SIZE]);

/* The rails, as bits, that reach a buffer, and if any does, its allocation. The first question
 * about a GPU tries each rail out on it. */
unsigned ib_gpu_rails(ib_domain_t *domain, const void *address, size_t length,
                      uct_allocation_t *memory);

/* By dma-buf, or else through the peer-memory module. Null with errno on failure. */
struct ibv_mr *ib_gpu_register(const ib_domain_t *domain, struct ibv_pd *pd, void *address,
                               size_t length, unsigned flags);

/* Lets kernels that are already running see what a NIC has written. */
void ib_gpu_flush(const ib_domain_t *domain, const void *address);
