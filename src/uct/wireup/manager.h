/* Connection managers: the ways to a listener, in the order of UCX_SOCKADDR_TLS_PRIORITY.
 *
 * One is plain TCP, which is a null manager. The other, rdmacm, is in a module. It hands
 * out local sockets and carries their few bytes over RDMA, so wire-up is the same for both. */
#pragma once

#include "ucs/config/settings.h"
#include "uct/lane.h"

#include <netinet/in.h>

/* What a local socket cannot tell of the connection behind it. An address may be IPv4 too. */
typedef struct {
    struct sockaddr_in6 local, remote;
} uct_ends_t;

/* The first bytes on a socket from connect(). */
typedef struct {
    int error;
    uct_ends_t ends;
} uct_outcome_t;

/* Takes the socket of a client whose first bytes have come. */
typedef void uct_admit_t(void *owner, int socket, const uct_ends_t *ends);

/* The first three need the service lock. They fail with errno, which is ENODEV if the address is
 * on none of the manager's devices. */
typedef struct uct_manager {
    const char *name;

    /* Writes back the port that was bound. */
    void *(*listen)(const ucs_settings_t *settings, struct sockaddr_storage *address,
                    uct_admit_t *admit, void *owner);
    void (*stop_listening)(void *listener);

    /* Returns a registered socket, or -1. */
    int (*connect)(const ucs_settings_t *settings, const uct_route_t *route);

    /* Waits briefly for what was written to closed sockets to leave, and frees what they held. */
    void (*settle)(void);
} uct_manager_t;

typedef struct {
    unsigned count;
    const uct_manager_t *order[2];
} uct_managers_t;

/* Those that the settings want and this host has. It may load a module, so call it unlocked. */
uct_managers_t uct_managers_choose(const ucs_settings_t *settings);
void uct_managers_settle(void);

/* An error of a manager's, in words. */
const char *uct_manager_failure(int error);

/* Logs why a manager is passed over for the next. */
void uct_manager_passed_over(const uct_manager_t *manager, const struct sockaddr_storage *address,
                             int error);

/* Starts connecting, by the route's manager. Returns a socket or -1. Needs the service lock. */
int uct_route_open(const uct_worker_t *worker, const uct_route_t *route);

/* The event that tells that a route's socket has connected or failed. */
uint32_t uct_route_event(const uct_route_t *route);

/* After that event: returns zero or an errno, and fills in our own end unless it is null. */
int uct_route_outcome(const uct_route_t *route, int socket, struct sockaddr_storage *local);
