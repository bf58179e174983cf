/* Choosing among a RoCE port's addresses. It has one for each RoCE version and each IP address of
 * its interface, and of the bonds and VLANs on top of that. */
#pragma once

#include <infiniband/verbs.h>
#include <stdbool.h>

/* Higher is better. `named` says that UCX_NET_DEVICES lists the entry's interface. */
unsigned ib_gid_merit(const struct ibv_gid_entry *entry, bool named);

/* How many leading bits two addresses share: most of them, if they are on one subnet. */
unsigned ib_gid_likeness(const uint8_t one[static 16], const uint8_t other[static 16]);
