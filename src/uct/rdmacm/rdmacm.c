/* The connection manager's operations. */
#include "uct/rdmacm/tunnel.h"

#include "ucs/clock.h"
#include "ucs/log/log.h"
#include "ucs/sys/fd.h"
#include "ucs/sys/socket.h"

#include <errno.h>
#include <stdlib.h>
#include <unistd.h>

#define SETTLING_MAX (2 * UCS_SECOND)

enum {
    BACKLOG = 1024
};

static bool is_loopback(const struct sockaddr_storage *address)
{
    const struct in6_addr *v6 = &((const struct sockaddr_in6 *)address)->sin6_addr;
    if (address->ss_family == AF_INET6)
        return IN6_IS_ADDR_LOOPBACK(v6) ||
               (IN6_IS_ADDR_V4MAPPED(v6) && v6->s6_addr[12] == IN_LOOPBACKNET);
    return ntohl(((const struct sockaddr_in *)address)->sin_addr.s_addr) >> 24 == IN_LOOPBACKNET;
}

static bool is_wildcard(const struct sockaddr_storage *address)
{
    return address->ss_family == AF_INET6
               ? IN6_IS_ADDR_UNSPECIFIED(&((const struct sockaddr_in6 *)address)->sin6_addr)
               : ((const struct sockaddr_in *)address)->sin_addr.s_addr == INADDR_ANY;
}

/* To the kernel's rdmacm a loopback address is a wildcard, so a listener that was meant for this
 * host alone would answer the whole fabric. */
static bool may_use(const struct sockaddr_storage *address)
{
    if (cm_is_inherited())
        ucs_diag("rdmacm: its devices are those of the process that forked this one");
    errno = ENODEV;
    return !cm_is_inherited() && !is_loopback(address);
}

static void answer(cm_listener_t *listener, const struct rdma_cm_event *request)
{
    int error = cm_tunnel_accept(listener, request);
    if (!error || error == listener->reported_error)
        return;
    listener->reported_error = error;
    if (error == EPROTO)
        ucs_diag("rdmacm: refused a client that is not Weft; a peer that runs UCX cannot connect");
    else if (error == EBUSY)
        ucs_warn("rdmacm: refused a client, as %u others have yet to speak",
                 listener->silent_count);
    else
        ucs_error("rdmacm: cannot accept a connection: %s%s", ucs_errno_text(error),
                  error == ENOMEM ? " (see `ulimit -l`)" : "");
}

static void hear(cm_party_t *party, const struct rdma_cm_event *event)
{
    char text[UCS_SOCKET_TEXT_MAX];
    if (event->event == RDMA_CM_EVENT_CONNECT_REQUEST) {
        answer(container_of(party, cm_listener_t, party), event);
    } else if (event->event == RDMA_CM_EVENT_DEVICE_REMOVAL) {
        ucs_error("rdmacm: no longer listening at %s, whose device was removed",
                  ucs_socket_text(&party->id->route.addr.src_storage, text));
        cm_party_leave(party);
    }
}

static void cm_stop_listening(void *handle)
{
    cm_listener_t *listener = handle;
    ucs_list_for_each (cm_tunnel_t, tunnel, &listener->silent_clients, client_node)
        cm_tunnel_close(tunnel);
    cm_party_leave(&listener->party);
    free(listener);
}

static void *cm_listen(const ucs_settings_t *settings, struct sockaddr_storage *address,
                       uct_admit_t *admit, void *owner)
{
    cm_listener_t *listener = may_use(address) ? malloc(sizeof(*listener)) : NULL;
    if (!listener)
        return NULL;
    *listener = (cm_listener_t){
        .party.hear = hear, .admit = admit, .owner = owner, .keepalive_ns = settings->keepalive_ns};
    ucs_list_init(&listener->silent_clients);
    if (!cm_party_join(&listener->party) ||
        rdma_bind_addr(listener->party.id, (struct sockaddr *)address) ||
        rdma_listen(listener->party.id, BACKLOG)) {
        int error = errno;
        cm_stop_listening(listener);
        errno = error == EADDRNOTAVAIL ? ENODEV : error;
        return NULL;
    }
    /* Both families keep the port in the same place. */
    ((struct sockaddr_in *)address)->sin_port = rdma_get_src_port(listener->party.id);
    return listener;
}

static int cm_connect(const ucs_settings_t *settings, const uct_route_t *route)
{
    /* Connecting to the wildcard address means loopback. */
    bool usable = may_use(&route->remote) && !is_wildcard(&route->remote);
    return usable ? cm_tunnel_connect(route, settings->keepalive_ns) : -1;
}

static void cm_settle(void)
{
    for (uint64_t deadline = ucs_after(SETTLING_MAX);; usleep(1000)) {
        ucs_service_lock();
        bool lingering = !cm_is_inherited() && cm_tunnels_linger(ucs_now() > deadline);
        ucs_service_unlock();
        if (!lingering)
            return;
    }
}

const uct_manager_t uct_rdmacm = {
    .name = "rdmacm",
    .listen = cm_listen,
    .stop_listening = cm_stop_listening,
    .connect = cm_connect,
    .settle = cm_settle,
};
