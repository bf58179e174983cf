/* Network interfaces: where a worker listens, and which of a peer's addresses are worth trying. */
#include "uct/tcp/tcp.h"

#include "ucs/log/log.h"
#include "ucs/sys/fd.h"
#include "ucs/sys/socket.h"
#include "uct/wireup/wireup.h"

#include <arpa/inet.h>
#include <errno.h>
#include <ifaddrs.h>
#include <stdio.h>

_Static_assert(UCT_DEVICES_MAX * sizeof(tcp_endpoint_t) <= UCT_SECTION_MAX, "addresses must fit");

static tcp_endpoint_t to_endpoint(const void *address)
{
    const struct sockaddr_in *v4 = address;
    const struct sockaddr_in6 *v6 = address;
    tcp_endpoint_t endpoint = {.version = 4, .port = ntohs(v4->sin_port)};
    if (v4->sin_family == AF_INET) {
        memcpy(endpoint.ip, &v4->sin_addr, 4);
    } else if (IN6_IS_ADDR_V4MAPPED(&v6->sin6_addr)) {
        memcpy(endpoint.ip, v6->sin6_addr.s6_addr + 12, 4);
    } else {
        endpoint.version = 6;
        memcpy(endpoint.ip, &v6->sin6_addr, 16);
    }
    return endpoint;
}

static socklen_t to_sockaddr(const tcp_endpoint_t *endpoint, uint16_t port,
                             struct sockaddr_storage *address)
{
    *address = (struct sockaddr_storage){.ss_family = endpoint->version == 4 ? AF_INET : AF_INET6};
    struct sockaddr_in *v4 = (void *)address;
    v4->sin_port = htons(port); /* in the same place for both families */
    if (endpoint->version == 4)
        memcpy(&v4->sin_addr, endpoint->ip, 4);
    else
        memcpy(&((struct sockaddr_in6 *)address)->sin6_addr, endpoint->ip, 16);
    return ucs_socket_ip_length(address->ss_family);
}

static bool is_loopback(const tcp_endpoint_t *endpoint)
{
    return endpoint->version == 4 ? endpoint->ip[0] == 127
                                  : !memcmp(endpoint->ip, &in6addr_loopback, 16);
}

/* An IPv6 link-local address means nothing without an interface, which differs between hosts. */
static bool is_usable(const struct ifaddrs *entry)
{
    const struct sockaddr_in6 *v6 = (const void *)entry->ifa_addr;
    return v6 && entry->ifa_netmask && ucs_socket_ip_length(v6->sin6_family) &&
           (entry->ifa_flags & IFF_UP) &&
           (v6->sin6_family == AF_INET || !IN6_IS_ADDR_LINKLOCAL(&v6->sin6_addr));
}

/* Only a few addresses fit in a worker's address, so the best come first. A host may have many on
 * the bridges of idle containers. */
typedef enum {
    CONNECTED,
    NO_CARRIER,
    NOT_ALLOWED,
    UNUSABLE
} merit_t;

static merit_t merit(const uct_context_t *context, const struct ifaddrs *entry)
{
    if (!is_usable(entry))
        return UNUSABLE;
    if (!uct_name_list_allows(&context->settings.net_devices, entry->ifa_name))
        return NOT_ALLOWED;
    return entry->ifa_flags & IFF_RUNNING ? CONNECTED : NO_CARRIER;
}

/* Lists this namespace's addresses, best first. Returns how many, or -1 with errno set. */
static int scan(const uct_context_t *context, tcp_device_t *devices, int capacity)
{
    struct ifaddrs *entries;
    if (getifaddrs(&entries))
        return -1;
    int count = 0;
    for (merit_t wanted = CONNECTED; wanted < UNUSABLE; wanted++) {
        for (const struct ifaddrs *entry = entries; entry; entry = entry->ifa_next) {
            if (count == capacity || merit(context, entry) != wanted)
                continue;
            tcp_device_t *device = &devices[count++];
            *device = (tcp_device_t){.endpoint = to_endpoint(entry->ifa_addr),
                                     .allowed = wanted != NOT_ALLOWED};
            snprintf(device->name, sizeof(device->name), "%s", entry->ifa_name);
            memcpy(device->netmask, to_endpoint(entry->ifa_netmask).ip, sizeof(device->netmask));
        }
    }
    freeifaddrs(entries);
    return count;
}

unsigned tcp_devices(const uct_context_t *context, uct_device_t *devices, uct_reason_t why)
{
    tcp_device_t found[UCT_DEVICES_MAX];
    int found_count = scan(context, found, countof(found));
    unsigned count = 0;
    for (int i = 0; i < found_count && found[i].allowed; i++) {
        uct_device_t *device = devices;
        while (device < devices + count && strcmp(device->name, found[i].name) != 0)
            device++;
        if (device == devices + count) {
            devices[count++] = (uct_device_t){0};
            memcpy(device->name, found[i].name, sizeof(found[i].name));
        }
        char ip[INET6_ADDRSTRLEN];
        const tcp_endpoint_t *endpoint = &found[i].endpoint;
        inet_ntop(endpoint->version == 4 ? AF_INET : AF_INET6, endpoint->ip, ip, sizeof(ip));
        ucs_append(device->detail, sizeof(device->detail), "%s%s", *device->detail ? " " : "", ip);
    }
    if (found_count < 0)
        snprintf(why, UCT_REASON_MAX, "the interfaces cannot be listed: %s", ucs_errno_text(errno));
    else if (!count && found_count)
        snprintf(why, UCT_REASON_MAX, "UCX_NET_DEVICES allows none of the interfaces, such as %s",
                 found[0].name);
    else if (!count)
        snprintf(why, UCT_REASON_MAX, "no interface is up with an IP address");
    return count;
}

static bool listen_on(uct_worker_t *worker, tcp_device_t *device)
{
    const ucs_settings_t *settings = &worker->context->settings;
    errno = EADDRINUSE;
    for (unsigned port = settings->tcp_port_first;
         port <= settings->tcp_port_last && (errno == EADDRINUSE || errno == EACCES); port++) {
        struct sockaddr_storage address;
        socklen_t length = to_sockaddr(&device->endpoint, port, &address);
        if (uct_acceptor_open(worker, &address, length, 0)) {
            device->endpoint = to_endpoint(&address);
            return true;
        }
    }
    return false;
}

/* An alias, such as eth0:1, is the interface before its colon. */
static bool is_same_nic(const tcp_device_t *one, const tcp_device_t *other)
{
    size_t length = strcspn(one->name, ":");
    return length == strcspn(other->name, ":") && !strncmp(one->name, other->name, length);
}

ucs_status_t tcp_listen(tcp_iface_t *iface, uct_worker_t *worker)
{
    int found = scan(worker->context, iface->locals, countof(iface->locals));
    if (found < 0) {
        ucs_error("tcp: cannot list the interfaces: %s", ucs_errno_text(errno));
        return ucs_errno_status(errno);
    }
    iface->local_count = found;
    /* With none allowed we only carry another transport's handshakes, for which any will do. */
    if (!iface->locals[0].allowed)
        for (unsigned i = 0; i < iface->local_count; i++)
            iface->locals[i].allowed = true;
    for (unsigned i = 0; i < iface->local_count && iface->locals[i].allowed; i++) {
        if (iface->device_count == UCT_DEVICES_MAX) {
            ucs_diag("tcp: only the first %d addresses are offered; UCX_NET_DEVICES chooses them",
                     UCT_DEVICES_MAX);
            break;
        }
        tcp_device_t *device = &iface->devices[iface->device_count];
        *device = iface->locals[i];
        if (listen_on(worker, device)) {
            iface->locals[i].endpoint.port = device->endpoint.port;
            while (!is_same_nic(&iface->devices[device->endpoint.nic], device))
                device->endpoint.nic++;
            iface->device_count++;
        } else if (errno != EADDRNOTAVAIL && errno != EAFNOSUPPORT) { /* gone, or not ready yet */
            ucs_error("tcp: cannot listen on %s: %s", device->name,
                      errno == EADDRINUSE ? "no port of UCX_TCP_PORT_RANGE is free"
                                          : ucs_errno_text(errno));
            return ucs_errno_status(errno);
        }
    }
    return UCS_OK;
}

size_t tcp_address(uct_iface_t *base, void *section)
{
    const tcp_iface_t *iface = tcp_iface(base);
    for (unsigned i = 0; i < iface->device_count; i++)
        ((tcp_endpoint_t *)section)[i] = iface->devices[i].endpoint;
    return iface->device_count * sizeof(tcp_endpoint_t);
}

void tcp_imagine_neighbour(void *section, size_t length)
{
    tcp_endpoint_t *endpoints = section;
    for (size_t i = 0; i < length / sizeof(*endpoints); i++)
        endpoints[i].ip[endpoints[i].version == 4 ? 3 : 15] ^= !is_loopback(&endpoints[i]);
}

static const tcp_device_t *find_local(const tcp_iface_t *iface, const tcp_endpoint_t *endpoint)
{
    for (unsigned i = 0; i < iface->local_count; i++) {
        const tcp_endpoint_t *own = &iface->locals[i].endpoint;
        if (own->version == endpoint->version && !memcmp(own->ip, endpoint->ip, sizeof(own->ip)))
            return &iface->locals[i];
    }
    return NULL;
}

const tcp_device_t *tcp_device_of(const tcp_iface_t *iface, int socket)
{
    struct sockaddr_storage address = {0};
    ucs_socket_ends(socket, &address, NULL);
    tcp_endpoint_t endpoint = to_endpoint(&address);
    return find_local(iface, &endpoint);
}

static bool on_subnet(const tcp_device_t *device, const tcp_endpoint_t *endpoint)
{
    for (size_t i = 0; i < sizeof(endpoint->ip); i++)
        if ((device->endpoint.ip[i] ^ endpoint->ip[i]) & device->netmask[i])
            return false;
    return true;
}

typedef enum {
    ON_LOOPBACK,
    ON_SUBNET,
    ROUTED,
    NO_WAY
} nearness_t;

/* How good a way to one of the peer's addresses is, and which of our devices it starts from. */
static nearness_t judge(const tcp_iface_t *iface, const tcp_endpoint_t *endpoint, bool same_network,
                        const tcp_device_t **from)
{
    /* A remote peer's address that we also have, such as a container bridge's, leads back here. */
    if (!same_network && (is_loopback(endpoint) || find_local(iface, endpoint)))
        return NO_WAY;

    nearness_t nearness = NO_WAY;
    for (const tcp_device_t *device = iface->devices; device < iface->devices + iface->device_count;
         device++) {
        if (device->endpoint.version != endpoint->version ||
            (is_loopback(&device->endpoint) && !same_network))
            continue;
        nearness_t this = !on_subnet(device, endpoint) ? ROUTED
                          : is_loopback(endpoint)      ? ON_LOOPBACK
                                                       : ON_SUBNET;
        if (this < nearness) {
            nearness = this;
            *from = device;
        }
    }
    return nearness;
}

/* The kernel would send to it by that interface, whatever address we start from. */
static bool is_behind_forbidden_nic(const tcp_iface_t *iface, const tcp_endpoint_t *endpoint)
{
    for (const tcp_device_t *local = iface->locals; local < iface->locals + iface->local_count;
         local++)
        if (!local->allowed && local->endpoint.version == endpoint->version &&
            on_subnet(local, endpoint))
            return true;
    return false;
}

unsigned tcp_routes(uct_iface_t *base, const uct_identity_t *peer, const void *section,
                    size_t length, uct_route_t *routes, uct_reason_t why)
{
    const tcp_iface_t *iface = tcp_iface(base);
    const uct_identity_t *self = &base->worker->identity;
    bool same_network = peer->host == self->host && peer->network == self->network;
    bool narrowed = base->worker->context->settings.net_devices.count;
    const tcp_endpoint_t *endpoints = section;
    size_t offered = ucs_min(length / sizeof(*endpoints), UCT_ROUTES_MAX);

    unsigned count = 0, rails = 0; /* the second has a bit for each of the peer's NICs */
    for (nearness_t wanted = ON_LOOPBACK; wanted < NO_WAY; wanted++) {
        bool nearest = !count;
        for (size_t i = 0; i < offered; i++) {
            const tcp_device_t *from = NULL;
            if (judge(iface, &endpoints[i], same_network, &from) != wanted || !from)
                continue;
            uct_route_t *route = &routes[count++];
            unsigned rail = same_network ? 1 : 1U << endpoints[i].nic % UCT_DEVICES_MAX;
            *route = (uct_route_t){.is_rail = nearest && !(rails & rail),
                                   .is_last_resort = wanted == ROUTED &&
                                                     is_behind_forbidden_nic(iface, &endpoints[i])};
            rails |= rail;
            route->length = to_sockaddr(&endpoints[i], endpoints[i].port, &route->remote);
            if (narrowed && !same_network)
                to_sockaddr(&from->endpoint, 0, &route->source);
        }
    }
    if (!count)
        snprintf(why, UCT_REASON_MAX,
                 "none of the peer's %zu addresses can be reached from the %u that we may use; "
                 "loopback serves only one network namespace (see UCX_NET_DEVICES on both sides)",
                 offered, iface->device_count);
    return count;
}
