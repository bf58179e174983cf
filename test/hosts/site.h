/* Hosts, cables, containers and limits for a test's ranks. All of it lives in namespaces that end
 * with the test. Whatever this kernel or user cannot make skips the test, with the reason. */
#pragma once

#include "../api/harness/harness.h"
#include "../api/harness/server.h"
#include "ledger.h"

#include <sys/resource.h>

/* Ranks start their workers themselves, once their surroundings are ready. */
#define STAGED .on = ON_DEFAULTS, .given = GIVEN_NOTHING, .handles_errors = true

/* Runs a shell command in this rank's namespaces. */
#define SHELL(...)              (HERE(), shell(NULL, __VA_ARGS__))
#define SHELL_OR_SKIP(why, ...) (HERE(), shell(why, __VA_ARGS__))
void shell(const char *why_skip, const char *format, ...) __attribute__((format(printf, 2, 3)));

/* Gives this rank a network of its own, with only loopback. */
void leave_network(void);

/* Gives this rank mounts of its own, after which it can give a file other contents. */
void leave_mounts(void);
void cover_file(const char *path, const char *text);

/* A network, mounts and a boot identity of its own, and none of this machine's RDMA devices. */
void become_host(void);

pid_t pid_of(int rank); /* every rank calls this together */

/* Joins two ranks' networks by an interface of this name in each. An address has its prefix length.
 * Every rank calls this together. */
void lay_cable(const char *name, int rank, const char *address, int other_rank,
               const char *other_address);

/* Ranks 0 and 1 as hosts at 192.0.2.1 and 192.0.2.2, on eth0. */
void build_two_hosts(void);

/* From now on, what this rank sends to a neighbour is lost without a word. */
void lose_packets_to(const char *ip, const char *interface);

/* Plays this rank again from the start, as an argument of a command such as `unshare`, and returns
 * there. It must come before the rank's first barrier. */
void restart_under(const char *command);

void set_limit(int resource, rlim_t value);

/* For a process that has no descriptor left with which to open a log file. */
void log_through_stderr(void);

/* Like PROGRESS_UNTIL and BARRIER, for waits of seconds. */
#define DOZE_UNTIL(condition)                                                                      \
    do {                                                                                           \
        HERE();                                                                                    \
        while (!(condition)) {                                                                     \
            doze();                                                                                \
        }                                                                                          \
    } while (0)
#define DOZING_BARRIER() (HERE(), dozing_barrier())
void doze(void);
void doze_for(double seconds);
void dozing_barrier(void);

/* Starts a message each way, by which ranks 0 and 1 dial each other at the same moment. */
void exchange(size_t size);

/* Puts to a region of rank 1 and gets it back, from rank 0. */
void put_and_get(const region_t *region);

/* Sends on an endpoint that cannot connect, closes it, and returns how the send ended. */
ucs_status_t failure_of(ucp_ep_h ep);
