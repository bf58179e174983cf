/* GPUDirect RDMA: which NICs can reach a GPU's memory, and registering it with them. All that is
 * known of the GPU comes from the transport that stages its memory. */
#pragma once

#include "uct/ib/domain.h"

/* False if there is no such GPU, or nobody has started the driver. */
bool ib_gpu_locate(const uct_context_t *context, int device, char bus_id[static UCT_BUS_ID_SIZE]);

/* Fills in a zeroed locality. */
void ib_gpu_survey(const ib_domain_t *domain, const char *bus_id, ib_locality_t *gpu);

/* The GPU and the allocation that hold a buffer, or null if no NIC may be given it. */
ib_locality_t *ib_gpu_of(ib_domain_t *domain, const void *address, size_t length,
                         uct_allocation_t *memory);

/* Whether an open port reaches the GPU that holds `address`. The first question tries it out. */
bool ib_gpu_is_reached(ib_domain_t *domain, ib_locality_t *gpu, unsigned port, const void *address);

/* By dma-buf, or else through the peer-memory module. Null with errno on failure. */
struct ibv_mr *ib_gpu_register(const ib_domain_t *domain, struct ibv_pd *pd, void *address,
                               size_t length, unsigned flags);

/* Lets kernels that are already running see what a NIC has written. */
void ib_gpu_flush(const ib_domain_t *domain, const void *address);
