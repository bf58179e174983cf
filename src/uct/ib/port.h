/* One port of an RDMA NIC, with the address and partition that the settings choose. */
#pragma once

#include "uct/context.h"
#include "uct/ib/topology.h"

#include <infiniband/verbs.h>
#include <pthread.h>
#include <stdatomic.h>

enum {
    IB_PORTS_MAX = UCT_DEVICES_MAX,
    IB_PATH_QPS_MAX = 8,
    IB_FABRIC_ETHERNET = 0,
};

/* Some of a context's ports, as bits. */
typedef unsigned ib_ports_t;

/* What a peer needs in order to choose a port of its own for this one. */
typedef struct UCS_WIRE {
    uint8_t index;       /* among its owner's */
    uint8_t queue_pairs; /* that it takes to fill it */
    uint16_t fabric;     /* Ethernet, or a hash of a subnet prefix; only equals can talk */
    uint16_t subnet;     /* a hash; equals probably have a route between them */
} ib_port_ref_t;

static inline uint32_t ib_network_of(ib_port_ref_t ref)
{
    return (uint32_t)ref.fabric << 16 | ref.subnet;
}

/* How packets find a port. */
typedef struct UCS_WIRE {
    uint8_t gid[16];
    uint16_t lid;
    uint8_t mtu;    /* an enum ibv_mtu */
    uint8_t reads;  /* how many RDMA reads it serves at once */
    uint8_t routed; /* packets to and from it carry a global route header */
} ib_address_t;

/* Our end of a connection, which the network's owners may change at any time. */
typedef struct {
    ib_address_t address;
    ib_port_ref_t ref;
    uint8_t gid_index, service_level, traffic_class;
    uint16_t partition_index;
    unsigned moves; /* rises when the address changes, which ends the queue pairs that had it */
} ib_near_end_t;

typedef struct {
    unsigned ports, reads_started, reads_served, requests, completions, shared_receives;
} ib_limits_t;

typedef struct {
    uct_device_t device;
    char nic[IBV_SYSFS_NAME_MAX];
    uint8_t number, index;
    char bus_id[UCT_IB_BUS_ID_SIZE];
    unsigned bonded_ports;
    ib_limits_t limits;

    /* These two are null until the port is first needed. */
    struct ibv_context *verbs;
    struct ibv_pd *pd;
    atomic_bool in_use;

    /* As last seen. The NIC's events keep them true while it is open and a worker listens. */
    atomic_bool up;
    atomic_bool dead; /* its NIC has failed or gone, for good */
    atomic_uint gigabits, network;
    pthread_mutex_t lock;
    ib_near_end_t near;
} ib_port_t;

/* Lists the ports that the settings allow, and leaves in `why` a reason for any that is not up. */
unsigned ib_ports_survey(const ucs_settings_t *settings, ib_port_t ports[static IB_PORTS_MAX],
                         uct_reason_t why);

/* One thread at a time. The first returns zero or an errno. */
int ib_port_open(ib_port_t *port, const ucs_settings_t *settings);
void ib_port_refresh(ib_port_t *port, const ucs_settings_t *settings);
void ib_port_close(ib_port_t *port);

ib_near_end_t ib_port_near_end(ib_port_t *port);

/* Asks the NIC, which knows before its event has been read. */
bool ib_port_is_active(const ib_port_t *port);

extern const char ib_port_down[]; /* in words */

/* strerror(), naming the limit that is the usual cause. */
const char *ib_errno_text(int error);
