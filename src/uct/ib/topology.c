#include "uct/ib/topology.h"

#include "ucs/compiler.h"
#include "ucs/log/log.h"
#include "ucs/sys/fd.h"

#include <ctype.h>
#include <errno.h>
#include <hwloc.h>
#include <hwloc/linux.h>
#include <limits.h>
#include <numaif.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>

enum {
    NUMA_NODES_MAX = 1024, /* the most that Linux can be built for */
    LONG_BITS = sizeof(long) * CHAR_BIT,
};

static hwloc_topology_t topology; /* null if it could not be loaded */

/* Leaves hwloc nothing to do but read sysfs. Its other sources move the calling thread to each CPU
 * in turn, start GPU drivers, or call an X server. */
static void ask_for_little(hwloc_topology_t loading)
{
    static const char *const unwanted[] = {"x86",    "pci",  "cuda",      "nvml",
                                           "opencl", "rsmi", "levelzero", "gl"};
    for (size_t i = 0; i < countof(unwanted); i++)
        hwloc_topology_set_components(loading, HWLOC_TOPOLOGY_COMPONENTS_FLAG_BLACKLIST,
                                      unwanted[i]);

    hwloc_topology_set_all_types_filter(loading, HWLOC_TYPE_FILTER_KEEP_NONE);
    hwloc_topology_set_type_filter(loading, HWLOC_OBJ_PACKAGE, HWLOC_TYPE_FILTER_KEEP_ALL);
    hwloc_topology_set_type_filter(loading, HWLOC_OBJ_GROUP, HWLOC_TYPE_FILTER_KEEP_STRUCTURE);
    hwloc_topology_set_type_filter(loading, HWLOC_OBJ_BRIDGE, HWLOC_TYPE_FILTER_KEEP_IMPORTANT);
    hwloc_topology_set_type_filter(loading, HWLOC_OBJ_PCI_DEVICE, HWLOC_TYPE_FILTER_KEEP_IMPORTANT);

    /* A NIC lies where it does, whichever CPUs this job was given. */
    hwloc_topology_set_flags(loading, HWLOC_TOPOLOGY_FLAG_INCLUDE_DISALLOWED);
}

static void load(void)
{
    /* The application may have brought a hwloc of its own, which then serves us too. */
    if (hwloc_get_api_version() >> 16 != HWLOC_API_VERSION >> 16) {
        ucs_diag("NICs are chosen blindly, as this process has another major version of hwloc");
        return;
    }

    hwloc_topology_t loading;
    if (hwloc_topology_init(&loading) != 0)
        return;
    ask_for_little(loading);
    if (hwloc_topology_load(loading) == 0) {
        topology = loading;
    } else {
        ucs_diag("NICs are chosen blindly, as hwloc failed: %s", ucs_errno_text(errno));
        hwloc_topology_destroy(loading);
    }
}

static hwloc_obj_t find_device(const char *bus_id)
{
    if (!bus_id[0])
        return NULL;
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, load);
    return topology ? hwloc_get_pcidev_by_busidstring(topology, bus_id) : NULL;
}

static hwloc_const_cpuset_t cpus_near(hwloc_obj_t device)
{
    return hwloc_get_non_io_ancestor_obj(topology, device)->cpuset;
}

static hwloc_obj_t next_of(hwloc_obj_type_t type, hwloc_obj_t previous)
{
    return hwloc_get_next_obj_by_type(topology, type, previous);
}

/* Whether some part of this type has some of the CPUs, but not all. */
static bool straddles(hwloc_const_cpuset_t cpus, hwloc_obj_type_t type)
{
    for (hwloc_obj_t part = next_of(type, NULL); part; part = next_of(type, part))
        if (hwloc_bitmap_intersects(cpus, part->cpuset) &&
            !hwloc_bitmap_isincluded(cpus, part->cpuset))
            return true;
    return false;
}

/* From a NIC to the CPUs near another device, or without one to the calling thread's. */
static uct_ib_distance_t distance_through_cpus(hwloc_obj_t nic, hwloc_obj_t other)
{
    hwloc_cpuset_t cpus = hwloc_bitmap_alloc();
    uct_ib_distance_t distance;
    if (!cpus ||
        (other ? hwloc_bitmap_copy(cpus, cpus_near(other))
               : hwloc_linux_get_tid_cpubind(topology, 0, cpus)) != 0 ||
        hwloc_bitmap_or(cpus, cpus, cpus_near(nic)) != 0)
        distance = UCT_IB_DISTANCE_UNKNOWN;
    else if (straddles(cpus, HWLOC_OBJ_PACKAGE))
        distance = UCT_IB_DISTANCE_HOST;
    else if (straddles(cpus, HWLOC_OBJ_NUMANODE))
        distance = UCT_IB_DISTANCE_SOCKET;
    else
        distance = UCT_IB_DISTANCE_NUMA_NODE;
    hwloc_bitmap_free(cpus);
    return distance;
}

/* How many links lead up from a device to a bridge, or zero if it is not below that bridge. */
static unsigned links_up_to(hwloc_obj_t bridge, hwloc_obj_t device)
{
    unsigned links = 0;
    for (; device && device != bridge; device = device->parent)
        links++;
    return device ? links : 0;
}

static uct_ib_distance_t distance_between(hwloc_obj_t nic, hwloc_obj_t gpu)
{
    if (!nic || !gpu)
        return UCT_IB_DISTANCE_UNKNOWN;
    for (hwloc_obj_t bridge = nic->parent; bridge->type == HWLOC_OBJ_BRIDGE;
         bridge = bridge->parent) {
        unsigned gpu_links = links_up_to(bridge, gpu);
        if (!gpu_links)
            continue;
        if (bridge->attr->bridge.upstream_type == HWLOC_OBJ_BRIDGE_HOST)
            return UCT_IB_DISTANCE_HOST_BRIDGE;
        /* A switch shows as two levels of bridges: its upstream port, and its downstream ones. */
        return gpu_links <= 2 && links_up_to(bridge, nic) <= 2 ? UCT_IB_DISTANCE_SWITCH
                                                               : UCT_IB_DISTANCE_SWITCH_TREE;
    }
    return distance_through_cpus(nic, gpu);
}

uct_ib_distance_t uct_ib_distance(const char *nic, const char *gpu)
{
    hwloc_obj_t device = find_device(nic);
    if (!device)
        return UCT_IB_DISTANCE_UNKNOWN;
    return gpu ? distance_between(device, find_device(gpu)) : distance_through_cpus(device, NULL);
}

const char *uct_ib_distance_text(uct_ib_distance_t distance)
{
    static const char *const texts[] = {
        [UCT_IB_DISTANCE_SWITCH] = "same PCIe switch",
        [UCT_IB_DISTANCE_SWITCH_TREE] = "across PCIe switches",
        [UCT_IB_DISTANCE_HOST_BRIDGE] = "same host bridge",
        [UCT_IB_DISTANCE_NUMA_NODE] = "same NUMA node",
        [UCT_IB_DISTANCE_SOCKET] = "across NUMA nodes",
        [UCT_IB_DISTANCE_HOST] = "across sockets",
        [UCT_IB_DISTANCE_UNKNOWN] = "unknown",
    };
    return texts[distance];
}

/* The vendor tells a GPU from the management console's display adapter. */
static bool is_same_kind(hwloc_obj_t a, hwloc_obj_t b)
{
    return a->attr->pcidev.vendor_id == b->attr->pcidev.vendor_id &&
           a->attr->pcidev.class_id >> 8 == b->attr->pcidev.class_id >> 8;
}

/* Counts the GPUs that come before this one on the bus, and are just as near to the NIC. */
static unsigned count_rivals(hwloc_obj_t gpu, hwloc_obj_t nic)
{
    uct_ib_distance_t distance = distance_between(nic, gpu);
    unsigned rivals = 0;
    for (hwloc_obj_t other = next_of(HWLOC_OBJ_PCI_DEVICE, NULL); other != gpu;
         other = next_of(HWLOC_OBJ_PCI_DEVICE, other))
        rivals += is_same_kind(other, gpu) && distance_between(nic, other) == distance;
    return rivals;
}

void uct_ib_rank_nics(const char *const *nics, unsigned count, const char *gpu, unsigned turn,
                      unsigned *order)
{
    if (count == 0)
        return;

    /* Taken once, as a thread's CPUs may change. A lone NIC needs no topology. */
    uct_ib_distance_t distances[count];
    for (unsigned nic = 0; nic < count; nic++)
        distances[nic] = count > 1 ? uct_ib_distance(nics[nic], gpu) : UCT_IB_DISTANCE_UNKNOWN;

    for (uct_ib_distance_t distance = 0; distance <= UCT_IB_DISTANCE_UNKNOWN; distance++) {
        unsigned tied = 0, ties[count];
        for (unsigned nic = 0; nic < count; nic++)
            if (distances[nic] == distance)
                ties[tied++] = nic;
        unsigned first = 0;
        if (tied > 1 && distance != UCT_IB_DISTANCE_UNKNOWN)
            first = (gpu ? count_rivals(find_device(gpu), find_device(nics[*ties])) : turn) % tied;
        for (unsigned i = 0; i < tied; i++)
            *order++ = ties[(first + i) % tied];
    }
}

void uct_ib_bus_id(const char *sysfs_path, char bus_id[UCT_IB_BUS_ID_SIZE])
{
    bus_id[0] = '\0';
    char path[PATH_MAX], *rest;
    if (!realpath(sysfs_path, path))
        return;

    /* The path runs through each bridge, so the last id in it is the device's. */
    for (char *name = strtok_r(path, "/", &rest); name; name = strtok_r(NULL, "/", &rest)) {
        int length = 0;
        sscanf(name, "%*8x:%*2x:%*2x.%*1x%n", &length);
        if (length && !name[length] && length < UCT_IB_BUS_ID_SIZE)
            memcpy(bus_id, name, length + 1);
    }
}

static int numa_node_in_sysfs(const char *bus_id)
{
    char path[64], text[16] = "";
    snprintf(path, sizeof(path), "/sys/bus/pci/devices/%s/numa_node", bus_id);
    ucs_read_file(path, text, sizeof(text) - 1);
    return isdigit(*text) ? (int)strtol(text, NULL, 10) : UCT_IB_ANY_NODE;
}

int uct_ib_numa_node(const char *nic)
{
    /* Every job asks this, and hwloc would read the configuration of every PCI device to answer. */
    if (!getenv("HWLOC_XMLFILE"))
        return numa_node_in_sysfs(nic);

    hwloc_obj_t device = find_device(nic);
    if (!device || straddles(cpus_near(device), HWLOC_OBJ_NUMANODE))
        return UCT_IB_ANY_NODE;
    /* Where CPUs have several kinds of memory, Linux numbers the ordinary kind first. */
    return hwloc_bitmap_first(hwloc_get_non_io_ancestor_obj(topology, device)->nodeset);
}

void *uct_ib_numa_alloc(size_t length, int node)
{
    void *buffer = mmap(NULL, length, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (buffer == MAP_FAILED)
        return NULL;

    /* Only a preference, which containers often refuse. numa_alloc_onnode() would then print. */
    if (node >= 0 && node < NUMA_NODES_MAX) {
        unsigned long nodes[NUMA_NODES_MAX / LONG_BITS] = {0};
        nodes[node / LONG_BITS] = 1UL << node % LONG_BITS;
        mbind(buffer, length, MPOL_PREFERRED, nodes, NUMA_NODES_MAX + 1, 0);
    }
    return buffer;
}
