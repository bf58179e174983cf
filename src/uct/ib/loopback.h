/* A queue pair that is connected to itself, for trying a NIC out. Its calls block, briefly. */
#pragma once

#include "uct/ib/port.h"

typedef struct {
    struct ibv_mr *mr;
    struct ibv_cq *cq;
    struct ibv_qp *qp;
} ib_loopback_t;

/* The local side of every copy lies within `host`. Both return false with the reason. */
bool ib_loopback_open(ib_loopback_t *loopback, const ib_port_t *port, void *host, size_t size,
                      uct_reason_t why);
bool ib_loopback_copy(ib_loopback_t *loopback, enum ibv_wr_opcode opcode, void *local, uint64_t far,
                      uint32_t far_key, size_t length, uct_reason_t why);
void ib_loopback_close(ib_loopback_t *loopback);
