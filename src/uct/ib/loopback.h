/* Trying a NIC out, on a queue pair that is connected to itself. */
#pragma once

#include "uct/ib/port.h"

/* Writes the first half of `host` to `far`, and reads that back into the second half. It blocks,
 * briefly, and returns false with the reason. */
bool ib_loopback_try(const ib_port_t *port, uint8_t *host, size_t half, uint64_t far,
                     uint32_t far_key, uct_reason_t why);
