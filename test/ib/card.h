/* A library that makes soft-RoCE or a stand-in NIC pass for other NICs. Load it ahead of
 * libibverbs, and set TEST_CARD to one of:
 *
 *   no_srq        has no shared receive queues
 *   old_kernel    says that the kernel does not keep pinned pages with the parent of a fork
 *   dma_buf       registers the stand-in GPU's memory as a dma-buf
 *   peer_memory   registers it by address
 *   no_loopback   takes a dma-buf, but cannot connect a queue pair to itself
 *   faulty        registers it, but every RDMA then ends in a local protection error, as it does
 *                 behind PCIe ACS; RDMA of host memory still works
 */
#pragma once

#include <stdatomic.h>
#include <stddef.h>

/* Ever, and now. */
extern atomic_uint card_gpu_registrations, card_gpu_regions;

/* The registrations that exist. Then the bytes of host memory that were ever registered, and those
 * that peers were allowed to write. */
extern atomic_int card_registrations;
extern atomic_size_t card_registered_bytes, card_writable_bytes;

/* Whether ibv_fork_init() came before any registration. */
extern atomic_bool card_ready_for_forks;

/* All that Weft has had the driver copy between the GPU and the host. */
extern atomic_size_t card_staged_bytes;
