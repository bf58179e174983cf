/* Links, and which sockets progress looks at. */
#include "uct/tcp/tcp.h"

#include "ucs/clock.h"
#include "ucs/log/log.h"
#include "ucs/sys/fd.h"
#include "ucs/sys/socket.h"
#include "uct/wireup/wireup.h"

#include <errno.h>
#include <inttypes.h>
#include <linux/sockios.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <stdlib.h>
#include <sys/epoll.h>
#include <sys/ioctl.h>

/* Reading a socket blind saves the epoll call that would announce the data. That pays for every
 * socket while there are few, and after that for the one that spoke last. */
enum {
    BLIND_LINKS_MAX = 2,
    POLLS_PER_EPOLL = 4
};

/* A connection that times out gives the last error that its packets met, if they met any. */
static ucs_status_t status_of(const tcp_link_t *link, int error)
{
    bool is_routing = error == ENETDOWN || error == EACCES || error == EINVAL;
    return is_routing && ucs_socket_has_ended(link->socket.fd) ? UCS_ERR_UNREACHABLE
                                                               : ucs_errno_status(error);
}

static void lose(tcp_link_t *link, ucs_status_t status, uct_outage_t outage, const char *cause)
{
    link->link.round_trip = tcp_round_trip(link);
    uct_link_lose(&link->link, status, outage, cause);
}

/* A peer closes its socket in good order only when it leaves, which is EPIPE here. It resets one
 * that it has replaced, but a proxy passes that on as a close. */
void tcp_fail(tcp_link_t *link, int error)
{
    error = atomic_load(&link->cause) ?: error;
    ucs_status_t status = status_of(link, error);
    if (error == EPIPE && !uct_link_is_being_replaced(&link->link)) {
        uct_link_break(&link->link, status);
    } else if (status == UCS_ERR_CONNECTION_RESET) {
        lose(link, status, UCT_OUTAGE_CONNECTION, "the connection was reset");
    } else if (status == UCS_ERR_ENDPOINT_TIMEOUT || status == UCS_ERR_UNREACHABLE) {
        /* The search for one that is in doubt has its own time. An idle one's has been used up. */
        lose(link, status, link->pulse.doubt ? UCT_OUTAGE_PATH : UCT_OUTAGE_CONNECTION,
             "the connection timed out");
    } else {
        ucs_warn("tcp: lost the connection to worker %016" PRIx64 " on %s: %s",
                 link->link.peer.worker, link->link.device, ucs_errno_text(error));
        uct_link_break(&link->link, status);
    }
}

void tcp_give_up(tcp_link_t *link, int error)
{
    int none = 0;
    if (atomic_compare_exchange_strong(&link->cause, &none, error)) {
        ucs_socket_deafen(link->socket.fd); /* or it would acknowledge what nobody will read */
        shutdown(link->socket.fd, SHUT_RD); /* a FIN would say that we have gone */
    }
    uct_worker_notify(link->link.iface->worker);
}

static void socket_ready(ucs_watch_t *watch, uint32_t events)
{
    if (events & ~EPOLLOUT)
        tcp_receive(container_of(watch, tcp_link_t, socket));
}

/* Being watched slows each packet, so sockets that are read blind are only while someone listens.
 */
static bool needs_epoll(const tcp_iface_t *iface)
{
    const uct_worker_t *worker = iface->iface.worker;
    return iface->link_count > BLIND_LINKS_MAX || worker->may_sleep || worker->in_background ||
           atomic_load_explicit(&worker->pager.presence->ring, memory_order_relaxed) !=
               UCT_RING_NEVER;
}

static void watch_for(tcp_link_t *link, uint32_t events)
{
    if (events == link->watched_events)
        return;
    link->watched_events = events;
    if (!uct_worker_watch(link->link.iface->worker, &link->socket, events) && events)
        tcp_fail(link, errno);
}

static UCS_OUT_OF_LINE void use_epoll(tcp_iface_t *iface, bool on)
{
    iface->uses_epoll = on;
    ucs_list_for_each (tcp_link_t, link, &iface->links, node)
        watch_for(link, on ? link->watched_events | EPOLLIN : 0);
}

static unsigned receive_all(tcp_iface_t *iface)
{
    unsigned events = 0;
    bool spilled = atomic_load_explicit(&iface->has_spilled, memory_order_relaxed) &&
                   atomic_exchange(&iface->has_spilled, false);
    if (iface->link_count <= BLIND_LINKS_MAX || unlikely(spilled)) {
        ucs_list_for_each (tcp_link_t, link, &iface->links, node)
            events += tcp_receive(link);
        return events;
    }
    if (iface->hot)
        events = tcp_receive(iface->hot);
    if (!iface->hot || iface->stripe_count || ++iface->polls % POLLS_PER_EPOLL == 0)
        events += uct_worker_poll_descriptors(iface->iface.worker);
    return events;
}

static unsigned flush_all(tcp_iface_t *iface)
{
    unsigned events = 0;
    ucs_list_for_each (tcp_link_t, link, &iface->backlog, backlog_node)
        events += tcp_flush(link);
    return events;
}

static unsigned settle_backlog(tcp_iface_t *iface, bool is_idle)
{
    unsigned events = 0;
    ucs_list_for_each (tcp_link_t, link, &iface->backlog, backlog_node) {
        uct_link_t *base = &link->link;
        if (uct_link_is_owed_records(base))
            events += base->tap->give_back(base->tap, is_idle);
        if (ucs_list_empty(&base->queue) && !uct_link_is_owed_records(base)) {
            ucs_list_remove(&link->backlog_node);
            watch_for(link, link->watched_events & ~EPOLLOUT);
        }
    }
    return events;
}

static unsigned tcp_progress(uct_iface_t *base)
{
    tcp_iface_t *iface = tcp_iface(base);
    if (unlikely(needs_epoll(iface) != iface->uses_epoll))
        use_epoll(iface, !iface->uses_epoll);
    iface->burst = 0;
    unsigned events = flush_all(iface);
    events += receive_all(iface);
    ucs_list_for_each (tcp_link_t, link, &iface->ported, node)
        events += tcp_receive_ported(link);
    if (!ucs_list_empty(&iface->backlog))
        events += settle_backlog(iface, !events);
    iface->burst = 0;
    return events;
}

static bool tcp_arm(uct_iface_t *base)
{
    ucs_list_for_each (tcp_link_t, link, &tcp_iface(base)->backlog, backlog_node) {
        if (link->porter && tcp_porter_is_busy(link->porter))
            continue;
        if (link->porter || !link->blocked || uct_link_is_owed_records(&link->link))
            return false;
        watch_for(link, EPOLLIN | EPOLLOUT);
    }
    ucs_list_for_each (tcp_link_t, link, &tcp_iface(base)->ported, node)
        if (!tcp_porter_is_busy(link->porter))
            return false;
    return !atomic_load(&tcp_iface(base)->has_spilled);
}

static void tcp_backlog(uct_link_t *base)
{
    tcp_link_t *link = tcp_link(base);
    if (!ucs_list_linked(&link->backlog_node))
        ucs_list_append(&tcp_iface(base->iface)->backlog, &link->backlog_node);
}

/* The kernel keeps this count even after a reset has dropped the bytes. */
static uint64_t tcp_acknowledged(uct_link_t *base)
{
    const tcp_link_t *link = tcp_link(base);
    int unacknowledged = 0;
    ioctl(link->socket.fd, SIOCOUTQ, &unacknowledged);
    return link->written - ucs_min((uint64_t)unacknowledged, link->written);
}

/* If the peer writes to a socket that we have closed, the reset drops what it has not yet had. */
static bool tcp_lingering(uct_link_t *link)
{
    return link->role != UCT_LANE_STRIPE && !uct_link_has_delivered(link, *link->written);
}

static unsigned tcp_per_rail(const uct_link_t *link, unsigned rails)
{
    return ucs_max(tcp_porters_allowed(link->iface->worker, &link->peer) / rails, 1);
}

static void tcp_halt(uct_link_t *base)
{
    tcp_link_t *link = tcp_link(base);
    if (link->porter)
        base->initiator ? tcp_unload_output(link) : tcp_unload_input(link);
}

/* The parameter is the port at which we listen on the lane's address, for the peer's probes. */
static int tcp_offer(uct_iface_t *base, uct_handshake_t *handshake)
{
    const tcp_device_t *device = tcp_device_of(tcp_iface(base), handshake->socket);
    uint16_t port = device ? device->endpoint.port : 0;
    snprintf(handshake->device, sizeof(handshake->device), "%s", device ? device->name : "any");
    handshake->own_params.length = sizeof(port);
    memcpy(handshake->own_params.bytes, &port, sizeof(port));
    return 0;
}

/* The port that we connected to is sure to be open. */
static uint16_t port_to_probe(const uct_handshake_t *handshake)
{
    uint16_t port;
    memcpy(&port, handshake->peer_params.bytes, sizeof(port));
    if (port && !handshake->initiator)
        return port;
    struct sockaddr_storage near, far = {0};
    ucs_socket_ends(handshake->socket, &near, &far);
    return ucs_socket_port(&far);
}

static void start_reading(tcp_iface_t *iface, tcp_link_t *link)
{
    ucs_list_append(&iface->links, &link->node);
    iface->link_count++;
    iface->stripe_count += !link->spill;
    if (iface->uses_epoll)
        watch_for(link, EPOLLIN);
    else
        use_epoll(iface, needs_epoll(iface));
}

static uct_link_t *tcp_connect(uct_iface_t *base, uct_handshake_t *handshake)
{
    tcp_iface_t *iface = tcp_iface(base);
    uct_worker_t *worker = base->worker;
    bool is_stripe = handshake->role == UCT_LANE_STRIPE;
    tcp_link_t *link = calloc(1, sizeof(*link));
    if (!link || (!is_stripe && !(link->spill = tcp_spill_adopt(handshake)))) {
        free(link);
        errno = ENOMEM;
        return NULL;
    }
    uint16_t peer_port = port_to_probe(handshake);
    int socket = handshake->socket;
    handshake->socket = -1;
    ucs_socket_set(socket, IPPROTO_TCP, TCP_NODELAY, 1);
    ucs_socket_let_peer_deafen(socket);
    ucs_socket_keep_alive(socket, worker->context->settings.keepalive_ns);
    /* Nothing between two processes of a host can be congested, and pacing only costs time. */
    if (handshake->peer.host == worker->identity.host)
        setsockopt(socket, IPPROTO_TCP, TCP_CONGESTION, "reno", strlen("reno"));

    uct_link_init(&link->link, base, &handshake->peer, handshake->device);
    link->link.write = tcp_write;
    link->link.written = &link->written;
    link->link.lifeline = socket;
    link->socket = (ucs_watch_t){socket, socket_ready};
    ucs_list_init(&link->backlog_node);
    tcp_pulse_init(link, peer_port);
    if (is_stripe && tcp_porter_fits(worker, &handshake->peer))
        link->porter = tcp_porter_start(worker, socket, handshake->initiator);

    if (is_stripe && handshake->initiator) {
        ucs_list_append(&iface->outbound, &link->node);
        watch_for(link, EPOLLIN); /* for its end */
    } else if (link->porter) {
        link->bulky = true;
        ucs_list_append(&iface->ported, &link->node);
    } else {
        start_reading(iface, link);
    }
    return &link->link;
}

static void tcp_disconnect(uct_link_t *base)
{
    tcp_link_t *link = tcp_link(base);
    tcp_iface_t *iface = tcp_iface(base->iface);
    bool was_read = link->spill || !(link->porter || base->initiator);
    iface->link_count -= was_read;
    iface->stripe_count -= was_read && !link->spill;
    tcp_pulse_end(link);
    if (link->porter)
        tcp_porter_stop(link->porter);
    if (link->spill)
        tcp_spill_end(link->spill);
    watch_for(link, 0);
    /* Closing with unread input would reset the connection rather than end it. */
    recv(link->socket.fd, NULL, INT32_MAX, MSG_DONTWAIT | MSG_TRUNC);
    ucs_fd_close(&link->socket.fd);

    ucs_list_remove(&link->node);
    ucs_list_remove(&link->backlog_node);
    if (iface->hot == link)
        iface->hot = NULL;
    if (!iface->link_count && ucs_list_empty(&iface->ported) && ucs_list_empty(&iface->outbound))
        uct_iface_poll(&iface->iface, false);
    free(link->partial);
    free(link);
}

static ucs_status_t tcp_open(uct_iface_t *base)
{
    tcp_iface_t *iface = tcp_iface(base);
    ucs_list_init(&iface->links);
    ucs_list_init(&iface->backlog);
    ucs_list_init(&iface->ported);
    ucs_list_init(&iface->outbound);
    return tcp_listen(iface, base->worker);
}

static const uct_ops_t ops = {
    .progress = tcp_progress,
    .arm = tcp_arm,
    .iface_size = sizeof(tcp_iface_t),
    .open = tcp_open,
    .describe.devices = tcp_devices,
    .describe.imagine_neighbour = tcp_imagine_neighbour,
    .lane.address = tcp_address,
    .lane.routes = tcp_routes,
    .lane.offer = tcp_offer,
    .lane.established = tcp_spill_start,
    .lane.connect = tcp_connect,
    .lane.disconnect = tcp_disconnect,
    .lane.backlog = tcp_backlog,
    .lane.acknowledged = tcp_acknowledged,
    .lane.write_gathered = tcp_write_gathered,
    .lane.drain = tcp_drain,
    .lane.per_rail = tcp_per_rail,
    .lane.halt = tcp_halt,
    .lane.lingering = tcp_lingering,
};

const uct_transport_t uct_tcp = {
    .name = "tcp",
    .reach = UCT_REACH_NETWORK,
    .links = true,
    .serves_listeners = true,
    .latency_ns = 5000,
    .bandwidth_mb = 2500,
    .eager_max = 512 * UCS_KIB,
    .striped_from = 256 * UCS_KIB,
    .ops = &ops,
};
