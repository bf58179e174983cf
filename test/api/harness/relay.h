#pragma once

#include <stdint.h>

/* Moves this process into a network of its own, as if behind NAT, whose one way out is a single
 * connection relayed to a port of rank 0. Returns the port to call for it. The process must have no
 * other thread yet. */
uint16_t hide_behind_relay(uint16_t outside_port);
