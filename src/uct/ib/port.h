/* One port of an RDMA NIC, with the address and partition that the settings choose. */
#pragma once

#include "uct/context.h"
#include "uct/ib/topology.h"

#include <infiniband/verbs.h>
#include <stdatomic.h>

/* Ports can talk only if they are on one fabric: Ethernet, or the subnet with this prefix. */
typedef uint64_t ib_fabric_t;
#define IB_FABRIC_ETHERNET ((ib_fabric_t)0)

/* How packets find a port. */
typedef struct UCS_WIRE {
    uint8_t gid[16];
    uint16_t lid;
    uint8_t mtu;    /* an enum ibv_mtu */
    uint8_t reads;  /* how many RDMA reads it serves at once */
    uint8_t routed; /* packets to and from it carry a global route header */
} ib_address_t;

typedef struct {
    uct_device_t device;
    struct ibv_context *verbs;
    struct ibv_pd *pd;
    uint8_t number;
    char bus_id[UCT_IB_BUS_ID_SIZE];

    ib_fabric_t fabric;
    ib_address_t address;
    uint8_t gid_index, service_level, traffic_class;
    uint16_t partition_index;

    unsigned gigabits;
    unsigned reads; /* how many RDMA reads it starts at once */
    unsigned max_completions, max_shared_receives;
    atomic_bool down;
    atomic_bool dead; /* its NIC has failed or gone, for good */
} ib_port_t;

/* Opens every port that is up and that the settings allow. Returns how many, or none with the
 * reason. */
unsigned ib_ports_open(const ucs_settings_t *settings, ib_port_t ports[static UCT_DEVICES_MAX],
                       uct_reason_t why);
void ib_port_close(ib_port_t *port);
bool ib_port_is_up(const ib_port_t *port);

/* Each returns null with errno on failure. The memory is for this side's own use. */
struct ibv_mr *ib_port_register(const ib_port_t *port, void *address, size_t length);
struct ibv_cq *ib_port_create_cq(const ib_port_t *port, int entries,
                                 struct ibv_comp_channel *channel);
struct ibv_srq *ib_port_create_srq(const ib_port_t *port, unsigned receives);

/* A reliable queue pair in its initial state, or null with errno. `attributes` comes back with
 * the capacities that it got. */
struct ibv_qp *ib_port_create_qp(const ib_port_t *port, struct ibv_qp_init_attr *attributes);

/* Fails all that is posted to a queue pair, and takes it back to its initial state. */
void ib_qp_stop(struct ibv_qp *qp);
int ib_port_reset_qp(const ib_port_t *port, struct ibv_qp *qp);

typedef struct {
    ib_address_t address;
    uint32_t qp;
    uint32_t first_packet;
} ib_far_end_t;

/* Makes a queue pair ready to receive and send. Returns zero or an errno. */
int ib_port_connect_qp(const ib_port_t *port, struct ibv_qp *qp, uint32_t first_packet,
                       const ib_far_end_t *far);

/* A failed completion, with its likely cause. */
void ib_completion_text(const struct ibv_wc *completion, uct_reason_t text);

/* strerror(), naming the limit that is the usual cause. */
const char *ib_errno_text(int error);
