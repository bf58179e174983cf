/* Trying a NIC out, on a queue pair that is connected to itself. */
#pragma once

#include "uct/ib/queue.h"

typedef enum {
    IB_PASSED,
    IB_FAILED,
    IB_UNDECIDED, /* the test could not be made */
} ib_verdict_t;

/* Writes the first half of `host` to `far`, and reads that back into the second half. It blocks,
 * briefly, and gives the reason unless it has passed. */
ib_verdict_t ib_loopback_try(ib_port_t *port, uint8_t *host, size_t half, uint64_t far,
                             uint32_t far_key, uct_reason_t why);
