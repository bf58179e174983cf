/* Choosing among a RoCE port's addresses. It has one for each RoCE version and each IP address of
 * its interface, and of the bonds and VLANs on top of that. */
#pragma once

#include <infiniband/verbs.h>
#include <stdbool.h>

/* Higher is better. `named` says that UCX_NET_DEVICES lists the entry's interface. */
unsigned ib_gid_merit(const struct ibv_gid_entry *entry, bool named);

/* How many leading bytes name its subnet, if that is a /24 or a /64. This only orders trials. */
size_t ib_gid_subnet_bytes(const uint8_t gid[static 16]);
