/* Making a port's queues, and connecting queue pairs. Idle registrations make room for them. */
#pragma once

#include "uct/ib/port.h"

/* Each returns null with errno on failure. */
struct ibv_mr *ib_port_register(const ib_port_t *port, void *address, size_t length,
                                unsigned access);
struct ibv_cq *ib_port_create_cq(const ib_port_t *port, int entries,
                                 struct ibv_comp_channel *channel);
struct ibv_srq *ib_port_create_srq(const ib_port_t *port, unsigned receives);

/* A reliable queue pair in its initial state, which grants peers `access`. `attributes` comes back
 * with the capacities that it got. */
struct ibv_qp *ib_port_create_qp(ib_port_t *port, struct ibv_qp_init_attr *attributes,
                                 unsigned access);

bool ib_cq_resize(struct ibv_cq *cq, int entries);

typedef struct {
    ib_address_t address;
    uint32_t qp;
    uint32_t first_packet;
    uint32_t flow_label; /* sets the UDP port that switches and bonds hash; zero for the driver's */
} ib_far_end_t;

/* Makes a queue pair ready to receive and send. Returns zero or an errno. */
int ib_port_connect_qp(ib_port_t *port, struct ibv_qp *qp, uint32_t first_packet,
                       const ib_far_end_t *far);

/* Fails all that is posted to a queue pair. From then on it touches no memory. */
void ib_qp_stop(struct ibv_qp *qp);

/* A failed completion, with its likely cause. */
void ib_completion_text(const struct ibv_wc *completion, uct_reason_t text);
