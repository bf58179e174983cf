/* The devices and limits of the guest, or of the stand-in NICs, for tests. */
#pragma once

#include "../api/harness/harness.h"
#include "../api/harness/server.h"
#include "../ib_stand_in/stand_in.h"

/* All tests here run in the `rc` set-up, and most use a size that is a rendezvous but quick. */
#define ON_VERBS ON_TCP
#define MEDIUM   (256 * KIB + 3)

#define NIC0   "192.0.2.1"
#define NIC1   "198.51.100.1"
#define NO_NIC "203.0.113.1" /* on an interface that has no RDMA device */

/* Through nic0 or nic1, by all processes of host 0. Soft-RoCE counts packets, each as full. */
uint64_t bytes_sent(int device);

/* Both ranks call these together. The first starts their workers, and rank 0's listener. The second
 * makes their endpoints, and returns how many TCP connections that took or tried. */
void start_with_server(server_t *server, const char *ip);
uint64_t connect_to_server(server_t *server, const char *ip);

/* Runs a program with its output discarded, and returns its wait status. */
int run(const char *const command[]);

void set_link(int device, const char *state);

void limit_locked_memory(size_t bytes);

/* A mapping that lasts, and whose registration the cache does not keep. */
char *shared_memory(size_t size);

/* For the stand-in NICs. Both ranks call these together. */

/* Makes the workers and endpoints, each on the host of its rank's number. */
void start_on_own_host(void);

/* Sends large messages both ways until both ports carry them. */
void warm_both_ports(void);

/* Checks that a large message moves by RDMA, and that this port of host 0 sends it all. */
void check_carries(unsigned nic);

/* Rank 0 has lost nic0, which carried the link. The session must go on over this port. */
void check_recovery(unsigned nic);
