/* Which ways lead to a peer, and when none does, why each transport was ruled out. */
#include "uct/wireup/state.h"

#include "ucs/clock.h"
#include "ucs/log/log.h"
#include "ucs/sys/fd.h"
#include "ucs/sys/socket.h"
#include "ucs/text.h"

#include <errno.h>
#include <inttypes.h>
#include <stdio.h>

#define RETRY_DELAY_MIN (10 * UCS_MILLISECOND)

enum {
    QUICK_RETRIES = 5 /* each after twice the delay of the last */
};

/* Returns the reason against a transport that shows without asking it, or null. */
static const char *objection(const uct_worker_t *worker, const uct_address_t *peer,
                             uct_transport_id_t id)
{
    uct_reach_t reach = uct_transports[id]->reach;
    if (!(worker->context->usable & UCS_BIT(id)))
        return worker->context->why_not[id];
    if (reach == UCT_REACH_WORKER && peer->identity.worker != worker->identity.worker)
        return "the peer is another worker";
    if (reach != UCT_REACH_WORKER && peer->identity.worker == worker->identity.worker)
        return "the peer is this very worker";
    if (reach == UCT_REACH_HOST && peer->identity.host != worker->identity.host)
        return "the peer is on another host";
    if (!(peer->identity.transports & UCS_BIT(id)))
        return "the peer's settings or devices rule it out";
    return NULL;
}

static unsigned routes_of(uct_worker_t *worker, const uct_address_t *peer, uct_transport_id_t id,
                          uct_route_t *routes, uct_reason_t why)
{
    if (uct_transports[id]->reach == UCT_REACH_WORKER) {
        routes[0] = (uct_route_t){0};
        return 1;
    }
    size_t length;
    const void *section = uct_address_section(peer, id, &length);
    if (!section) {
        snprintf(why, UCT_REASON_MAX, "the peer's address was packed for the network only");
        return 0;
    }
    uct_iface_t *iface = worker->ifaces[id];
    return iface->ops.lane.routes(iface, &peer->identity, section, length, routes, why);
}

/* A listener's port, if there is one, comes first. */
static unsigned all_routes_of(uct_worker_t *worker, const uct_address_t *peer,
                              uct_transport_id_t id, const uct_route_t *shortcut,
                              uct_route_t *routes, uct_reason_t why)
{
    const uct_transport_t *transport = uct_transports[id];
    if (transport->connects_through) {
        size_t length = 0;
        const void *section = uct_address_section(peer, id, &length);
        uct_iface_t *iface = worker->ifaces[id];
        if (!iface->ops.lane.routes(iface, &peer->identity, section, length, routes, why))
            return 0;
        id = uct_transport_id(transport->connects_through);
    }
    unsigned count = 0;
    if (shortcut && transport->serves_listeners)
        routes[count++] = *shortcut;
    return count + routes_of(worker, peer, id, routes + count, why);
}

static uct_transport_id_t quickest(uct_transport_set_t candidates)
{
    uct_transport_id_t best = __builtin_ctz(candidates);
    ucs_for_each_bit (id, candidates)
        if (uct_transports[id]->latency_ns < uct_transports[best]->latency_ns)
            best = id;
    return best;
}

unsigned uct_list_ways(uct_worker_t *worker, const uct_address_t *peer, const uct_route_t *shortcut,
                       uct_way_t ways[static UCT_WAYS_MAX], char *reasons)
{
    uct_transport_set_t untried = 0;
    for (unsigned id = 0; id < uct_transport_count; id++)
        untried |= uct_transports[id]->links << id;

    unsigned count = 0;
    while (untried) {
        uct_transport_id_t id = quickest(untried);
        untried &= ~UCS_BIT(id);

        uct_route_t routes[1 + UCT_ROUTES_MAX];
        uct_reason_t why = "";
        const char *against = objection(worker, peer, id);
        unsigned found = against ? 0 : all_routes_of(worker, peer, id, shortcut, routes, why);
        bool has_shortcut = shortcut && uct_transports[id]->serves_listeners;
        for (unsigned i = 0; i < found && count < UCT_WAYS_MAX; i++)
            ways[count++] = (uct_way_t){id, routes[i], .through_listener = has_shortcut && !i};
        if (!count && reasons)
            ucs_append(reasons, UCT_REASONS_MAX, "%s%s: %s", *reasons ? "; " : "",
                       uct_transports[id]->name, against ?: why);
    }
    return count;
}

unsigned uct_find_ways(uct_worker_t *worker, const uct_address_t *peer, const uct_route_t *shortcut,
                       uct_way_t ways[static UCT_WAYS_MAX])
{
    char reasons[UCT_REASONS_MAX] = "";
    unsigned count = uct_list_ways(worker, peer, shortcut, ways, reasons);
    if (!count)
        ucs_error("no path to worker %016" PRIx64 ": %s", peer->identity.worker, reasons);
    return count;
}

ucs_status_t uct_reach(uct_worker_t *worker, const uct_address_t *peer, const uct_route_t *shortcut,
                       uct_transport_id_t *transport)
{
    uct_way_t ways[UCT_WAYS_MAX];
    if (!uct_find_ways(worker, peer, shortcut, ways))
        return UCS_ERR_UNREACHABLE;
    *transport = ways[0].transport;
    return UCS_OK;
}

bool uct_rules_out(uct_worker_t *worker, const uct_identity_t *peer, const uct_address_t *address,
                   uct_transport_id_t id, uct_reason_t why)
{
    const char *against = objection(worker, &(uct_address_t){.identity = *peer}, id);
    if (against)
        snprintf(why, UCT_REASON_MAX, "%s", against);
    if (against || !uct_transports[id]->links)
        return against;

    uct_route_t routes[1 + UCT_ROUTES_MAX];
    if (address)
        return !all_routes_of(worker, address, id, NULL, routes, why);
    uct_iface_t *iface = worker->ifaces[id];
    return iface && iface->ops.lane.routes_by_identity &&
           !iface->ops.lane.routes(iface, peer, NULL, 0, routes, why);
}

int uct_route_connect(const uct_route_t *route)
{
    int fd = ucs_socket_open(route->remote.ss_family);
    if (fd < 0)
        return -1;
    if ((route->source.ss_family != AF_UNSPEC && !ucs_socket_bind_source(fd, &route->source)) ||
        !ucs_socket_connect(fd, &route->remote, route->length))
        ucs_fd_close(&fd);
    return fd;
}

uint64_t uct_route_retry_delay(const uct_worker_t *worker, const uct_route_t *route, int error,
                               unsigned retries)
{
    uint64_t delay = RETRY_DELAY_MIN << ucs_min(retries, QUICK_RETRIES);
    /* The backlog is full, so the peer is alive, and busy or stopped. */
    if (error == EAGAIN && route->exclusive)
        return delay;

    bool again = retries < QUICK_RETRIES;
    switch (error % UCT_AT_PEER) {
    case ETOOMANYREFS: /* until other processes get round to their handshakes */
        again =
            again || retries - QUICK_RETRIES < worker->context->settings.connect_timeout_ns / delay;
        break;
    case ECONNRESET: /* perhaps by an acceptor that was short of slots */
    case EMFILE:     /* handshakes take a few descriptors for a moment */
    case ENFILE:
        break;
    default:
        again = false;
    }
    return again ? delay : 0;
}
