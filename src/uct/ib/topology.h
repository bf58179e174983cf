/* Where NICs, GPUs and CPUs lie in this host. Any thread may ask. The topology is loaded by the
 * first question that needs it, and stays.
 *
 * A device is named by its PCI bus id, such as "0000:3b:00.0", in either case. One that is not on
 * PCI, as soft-RoCE is not, has the empty id. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

enum {
    UCT_IB_BUS_ID_SIZE = 20,
    UCT_IB_ANY_NODE = -1,
};

/* The smallest part of the host that holds both ends, nearest first. */
typedef enum {
    UCT_IB_DISTANCE_SWITCH,      /* one PCIe switch */
    UCT_IB_DISTANCE_SWITCH_TREE, /* several, below one root port */
    UCT_IB_DISTANCE_HOST_BRIDGE,
    UCT_IB_DISTANCE_NUMA_NODE, /* the nearest that a CPU can be */
    UCT_IB_DISTANCE_SOCKET,
    UCT_IB_DISTANCE_HOST,
    UCT_IB_DISTANCE_UNKNOWN,
} uct_ib_distance_t;

/* Finds the id of the device with this folder in sysfs, such as an ibv_device's ibdev_path. */
void uct_ib_bus_id(const char *sysfs_path, char bus_id[UCT_IB_BUS_ID_SIZE]);

/* From a NIC to a GPU, or if `gpu` is null to the farthest CPU that the calling thread may use. */
uct_ib_distance_t uct_ib_distance(const char *nic, const char *gpu);

/* A few words, such as "same PCIe switch". */
const char *uct_ib_distance_text(uct_ib_distance_t distance);

/* Fills `order` with the indices of the NICs, nearest first to `gpu` as in uct_ib_distance().
 * GPUs that are equally near to several NICs each begin with another of them, and all processes
 * that list the same NICs agree on which. NICs that are equally near to the CPUs begin at `turn`.
 * Those at an unknown distance keep the order given. */
void uct_ib_rank_nics(const char *const *nics, unsigned count, const char *gpu, unsigned turn,
                      unsigned *order);

/* The kernel's number for a NIC's NUMA node, or UCT_IB_ANY_NODE if it has no one node. */
int uct_ib_numa_node(const char *nic);

/* Maps zeroed pages, on `node` where the host allows. Null if memory ran out. */
void *uct_ib_numa_alloc(size_t length, int node);
