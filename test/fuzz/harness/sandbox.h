/* Fuzzed bytes name addresses, sockets and processes, and none of those may be reached. A target
 * is the only process of its namespaces, whose network is loopback. Within those, the library's
 * calls that reach out are replaced (see CMakeLists.txt), and so are its clock and its dice, so
 * that an input always does the same. */
#pragma once

#include <stdint.h>
#include <sys/socket.h>

/* What cross-memory attach reads, wherever it looks. It is also the peer's identity. */
#define PEER_WORKER UINT64_C(0x5050505050505050)

/* Starts the program again in new namespaces, unless it is in them. Exits if it cannot. */
void sandbox_enter(char **argv);

/* Rewinds the clock and the dice, and forgets what was allowed. */
void sandbox_reset(void);

/* Lets the library connect to a socket that the target itself listens on. */
void sandbox_allow(const struct sockaddr_storage *address, socklen_t length);

/* pump.c: the service thread's work, on this one: every ready descriptor, or the next timer. */
void pump_descriptors(void);
void pump_timers(void);

void sandbox_skip_to(uint64_t time);

/* If set, what the peer does each time that the library sleeps. */
extern void (*sandbox_while_asleep)(void);
