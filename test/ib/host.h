/* The guest's devices and limits, for tests. */
#pragma once

#include "../api/harness/harness.h"
#include "../api/harness/server.h"

/* All tests here run in the `rc` set-up, and most use a size that is a rendezvous but quick. */
#define ON_VERBS ON_TCP
#define MEDIUM   (256 * KIB + 3)

#define RXE0   "192.0.2.1"
#define RXE1   "198.51.100.1"
#define NO_RXE "203.0.113.1" /* on an interface that has no RDMA device */

enum {
    PACKET = 1024 /* the most payload that one carries */
};

/* By all processes, through rxe0 or rxe1. */
uint64_t packets_sent(int device);

/* Both ranks call these together. The first starts their workers, and rank 0's listener. The second
 * makes their endpoints, and returns how many TCP connections that took or tried. */
void start_with_server(server_t *server, const char *ip);
uint64_t connect_to_server(server_t *server, const char *ip);

/* Runs a program with its output discarded, and returns its wait status. */
int run(const char *const command[]);

void set_link(int device, const char *state);

void limit_locked_memory(size_t bytes);
