/* Opening the transport, and setting links up and down. */
#include "uct/sm/sm.h"

#include "ucs/log/log.h"
#include "ucs/sys/fd.h"
#include "ucs/sys/shmem.h"
#include "uct/wireup/wireup.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/epoll.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <unistd.h>

/* The descriptors in a handshake. Only the side that connects sends a segment. */
enum {
    BELL_FD,
    SEGMENT_FD
};

/* A worker's socket: a file in `folder`, or with an empty one, an abstract name. */
static uct_route_t socket_route(const char *folder, uint64_t worker)
{
    uct_route_t route = {.remote.ss_family = AF_UNIX, .exclusive = true};
    struct sockaddr_un *address = (struct sockaddr_un *)&route.remote;
    int length = snprintf(address->sun_path, sizeof(address->sun_path), "%s/weft-%016" PRIx64,
                          folder, worker);
    if (!folder[0])
        address->sun_path[0] = '\0';
    route.length = offsetof(struct sockaddr_un, sun_path) + length;
    return route;
}

static const char *path_of(const uct_route_t *route)
{
    return ((const struct sockaddr_un *)&route->remote)->sun_path;
}

static unsigned sm_routes(uct_iface_t *iface, const uct_identity_t *peer, const void *section,
                          size_t length, uct_route_t *routes, uct_reason_t why)
{
    const char *folder = sm_iface(iface)->folder;
    bool same_network = peer->network == iface->worker->identity.network;
    routes[0] = socket_route(same_network ? "" : folder, peer->worker);
    struct stat file;
    if (same_network || lstat(path_of(routes), &file))
        return 1; /* connecting tells what is wrong */

    /* If the peer sees another folder, a stranger may have taken its name in this one. */
    routes[0].exclusive = file.st_uid == geteuid();
    if (!S_ISSOCK(file.st_mode))
        snprintf(why, UCT_REASON_MAX,
                 "the peer is in another network namespace, and %s is no socket", path_of(routes));
    return S_ISSOCK(file.st_mode);
}

/* Memory is mapped as soon as its descriptor comes. A connection that waits for its worker then
 * holds one descriptor rather than four, and a failure can still be told to the peer. */
typedef struct {
    uct_prepared_t prepared;
    sm_segment_t *segment;
    sm_bell_t *peer_bell;
} mappings_t;

static mappings_t *mappings_of(const uct_handshake_t *handshake)
{
    return container_of(handshake->prepared, mappings_t, prepared);
}

static void unmap(sm_segment_t *segment, sm_bell_t *peer_bell)
{
    if (segment)
        munmap(segment, sizeof(*segment));
    if (peer_bell)
        munmap(peer_bell, sizeof(*peer_bell));
}

static void discard_mappings(uct_prepared_t *prepared)
{
    mappings_t *mappings = container_of(prepared, mappings_t, prepared);
    unmap(mappings->segment, mappings->peer_bell);
    free(mappings);
}

static void *map_received(uct_handshake_t *handshake, int which, size_t size)
{
    int *fd = &handshake->received[which];
    errno = EPROTO;
    void *mapping = *fd < 0 ? NULL : ucs_shmem_map(*fd, size, NULL, true);
    ucs_fd_close(fd);
    return mapping;
}

static int map_peer_bell(uct_iface_t *iface, uct_handshake_t *handshake)
{
    mappings_t *mappings = mappings_of(handshake);
    mappings->peer_bell = map_received(handshake, BELL_FD, sizeof(sm_bell_t));
    return mappings->peer_bell ? 0 : errno;
}

/* The larger rings are committed by their writers, as they grow into them. */
static bool commit_first_pages(sm_segment_t *segment)
{
    return ucs_shmem_commit(segment, offsetof(sm_segment_t, rings[0].medium)) &&
           ucs_shmem_commit(segment->rings[1].small, SM_RING_SMALL) &&
           ucs_shmem_commit(segment->claims, sizeof(segment->claims));
}

static int sm_offer(uct_iface_t *iface, uct_handshake_t *handshake)
{
    mappings_t *mappings = malloc(sizeof(*mappings));
    if (!mappings)
        return ENOMEM;
    *mappings = (mappings_t){.prepared.discard = discard_mappings};
    handshake->prepared = &mappings->prepared;

    int *sent = handshake->sent;
    if (!handshake->initiator)
        mappings->segment = map_received(handshake, SEGMENT_FD, sizeof(sm_segment_t));
    else if ((sent[SEGMENT_FD] = ucs_shmem_create("weft-rings", sizeof(sm_segment_t))) >= 0)
        mappings->segment = ucs_shmem_map(sent[SEGMENT_FD], sizeof(sm_segment_t), NULL, true);
    if (!mappings->segment)
        return errno;
    if (handshake->initiator ? !commit_first_pages(mappings->segment)
                             : map_peer_bell(iface, handshake))
        return errno;
    sent[BELL_FD] = ucs_fd_track(fcntl(sm_iface(iface)->bell_fd, F_DUPFD_CLOEXEC, 0));
    return sent[BELL_FD] < 0 ? errno : 0;
}

/* A worker that only polls memory makes no system call, so the service thread tells it. */
static void peer_hung_up(ucs_watch_t *watch, uint32_t events)
{
    sm_link_t *link = container_of(watch, sm_link_t, hang_up);
    atomic_store(&link->peer_gone, true);
    ucs_service_unwatch(watch);
    uct_worker_notify(link->link.iface->worker);
}

static void bind_rings(sm_link_t *link, int tx, int rx)
{
    link->tx_control = &link->segment->control[tx];
    link->rx_control = &link->segment->control[rx];
    link->tx_rings = &link->segment->rings[tx];
    link->rx_rings = &link->segment->rings[rx];
    link->link.own_claims = link->segment->claims[tx];
    link->link.peer_claims = link->segment->claims[rx];
    sm_ring_select(&link->tx, link->tx_rings, SM_RING_SMALL);
    sm_ring_select(&link->rx, link->rx_rings, SM_RING_SMALL);
    sm_learn_room(link);
    ucs_shmem_prefer_local_node(link->rx_rings, sizeof(*link->rx_rings));
}

static uct_link_t *sm_connect(uct_iface_t *base, uct_handshake_t *handshake)
{
    sm_iface_t *iface = sm_iface(base);
    sm_link_t *link = calloc(1, sizeof(*link));
    if (!link)
        return NULL;
    link->socket = (ucs_watch_t){handshake->socket, sm_socket_ready};
    link->hang_up = (ucs_watch_t){handshake->socket, peer_hung_up};
    if (!uct_worker_watch(base->worker, &link->socket, EPOLLIN)) {
        free(link);
        return NULL;
    }
    mappings_t *mappings = mappings_of(handshake);
    link->segment = mappings->segment;
    link->peer_bell = mappings->peer_bell;
    free(mappings);
    handshake->prepared = NULL;
    handshake->socket = -1;

    uct_link_init(&link->link, base, &handshake->peer, "memory");
    link->link.write = sm_write;
    link->link.peer_presence = &link->peer_bell->presence;
    link->link.written = &link->tx.position;
    link->link.lifeline = link->socket.fd;
    link->peer_may_sleep = link->peer_bell->may_sleep;
    bind_rings(link, !handshake->initiator, handshake->initiator);

    struct ucred credentials = {0};
    socklen_t length = sizeof(credentials);
    getsockopt(link->socket.fd, SOL_SOCKET, SO_PEERCRED, &credentials, &length);
    link->pid = credentials.pid;

    iface->link_count++;
    link->bell_bit = iface->links_made++ % SM_BELL_BITS;
    link->state = SM_PARKED;
    ucs_list_init(&link->node);
    ucs_list_init(&link->urge_node);
    sm_poll_link(&link->link);

    ucs_service_lock();
    bool watched = ucs_service_watch(&link->hang_up, EPOLLRDHUP);
    ucs_service_unlock();
    if (!watched) {
        ucs_error("sm: cannot watch a peer's socket: %s", ucs_errno_text(errno));
        uct_link_break(&link->link, ucs_errno_status(errno));
    }
    return &link->link;
}

static void sm_disconnect(uct_link_t *base)
{
    sm_link_t *link = sm_link(base);
    ucs_service_lock();
    ucs_service_unwatch(&link->hang_up);
    ucs_service_unlock();
    uct_worker_watch(base->iface->worker, &link->socket, 0);
    ucs_fd_close(&link->socket.fd);
    sm_iface(base->iface)->link_count--;
    sm_iface(base->iface)->large_rings -= link->tx.size == SM_RING_LARGE;
    sm_forget_link(link);
    ucs_list_remove(&link->urge_node);
    unmap(link->segment, link->peer_bell);
    free(link);
}

static void sm_close(uct_iface_t *base)
{
    sm_iface_t *iface = sm_iface(base);
    ucs_socket_file_remove(&iface->file);
    if (iface->bell)
        munmap(iface->bell, sizeof(*iface->bell));
    ucs_fd_close(&iface->bell_fd);
}

/* The program may move, so the path is made absolute if a socket's address has room for that. */
static void settle_folder(char folder[static UCS_SOCKET_DIR_MAX], const char *given)
{
    char here[UCS_SOCKET_DIR_MAX];
    if (given[0] == '/' || !getcwd(here, sizeof(here)) ||
        snprintf(folder, UCS_SOCKET_DIR_MAX, "%s/%s", here, given) >= UCS_SOCKET_DIR_MAX)
        memcpy(folder, given, strlen(given) + 1);
}

static bool listen_in(sm_iface_t *iface, uct_worker_t *worker, const char *folder)
{
    settle_folder(iface->folder, folder);
    if (!strcmp(folder, UCS_SHARED_FOLDER))
        ucs_socket_files_sweep();
    uct_route_t acceptor = socket_route(iface->folder, worker->identity.worker);
    /* The file is made by the first of several steps that can fail. */
    ucs_socket_file_own(&iface->file, path_of(&acceptor));
    return uct_acceptor_open(worker, &acceptor.remote, acceptor.length, 0);
}

/* Only peers in other network namespaces need this, and they are warned if they go without. */
static void listen_in_shared_folder(sm_iface_t *iface, uct_worker_t *worker)
{
    if (listen_in(iface, worker, UCS_SHARED_FOLDER)) {
        ucs_socket_file_share(iface->file.path);
        return;
    }
    ucs_debug("sm: cannot listen in " UCS_SHARED_FOLDER " for other containers: %s",
              ucs_errno_text(errno));
    ucs_socket_file_remove(&iface->file);
}

/* Returns the step that failed, or null. */
static const char *set_up(sm_iface_t *iface, uct_worker_t *worker)
{
    const ucs_settings_t *settings = &worker->context->settings;
    ucs_list_init(&iface->polled);
    ucs_list_init(&iface->urging);
    for (unsigned bit = 0; bit < SM_BELL_BITS; bit++)
        ucs_list_init(&iface->parked[bit]);

    iface->bell_fd = ucs_shmem_create("weft-bell", sizeof(sm_bell_t));
    if (iface->bell_fd < 0 ||
        !(iface->bell = ucs_shmem_map(iface->bell_fd, sizeof(sm_bell_t), NULL, true)) ||
        !ucs_shmem_commit(iface->bell, sizeof(sm_bell_t)))
        return "create shared memory";
    iface->bell->may_sleep = worker->may_sleep;
    worker->pager.presence = &iface->bell->presence;
    iface->bell->identity_address = (uintptr_t)&worker->identity;

    uct_route_t acceptor = socket_route("", worker->identity.worker);
    if (!uct_acceptor_open(worker, &acceptor.remote, acceptor.length, 0))
        return "listen on a Unix socket";
    if (!settings->socket_dir[0])
        listen_in_shared_folder(iface, worker);
    else if (!listen_in(iface, worker, settings->socket_dir))
        return "listen in WEFT_SOCKET_DIR";
    if (settings->sm_allow_ptrace)
        prctl(PR_SET_PTRACER, PR_SET_PTRACER_ANY); /* fails only where there is no Yama */
    return NULL;
}

static ucs_status_t sm_open(uct_iface_t *iface)
{
    const char *failed = set_up(sm_iface(iface), iface->worker);
    if (!failed)
        return UCS_OK;
    ucs_status_t status = ucs_errno_status(errno);
    ucs_error("sm: cannot %s: %s", failed, ucs_errno_text(errno));
    sm_close(iface);
    return status;
}

static unsigned sm_devices(const uct_context_t *context, uct_device_t *devices, uct_reason_t why)
{
    devices[0] = (uct_device_t){"memory", "rings and cross-memory attach"};
    return 1;
}

static const uct_ops_t ops = {
    .progress = sm_progress,
    .arm = sm_arm,
    .input = sm_input,
    .iface_size = sizeof(sm_iface_t),
    .open = sm_open,
    .close = sm_close,
    .describe.devices = sm_devices,
    .lane.routes = sm_routes,
    .lane.routes_by_identity = true,
    .lane.offer = sm_offer,
    .lane.agree = map_peer_bell,
    .lane.connect = sm_connect,
    .lane.disconnect = sm_disconnect,
    .lane.backlog = sm_poll_link,
    .lane.acknowledged = sm_acknowledged,
    .lane.write_gathered = sm_write_gathered,
    .lane.rivals_copier = true,
    .lane.has_room = sm_has_room,
    .copier.who_copies = sm_who_copies,
    .copier.copy = sm_copy,
};

const uct_transport_t uct_sm = {
    .name = "sm",
    .aliases = "shm mm",
    .variants = "posix sysv cma knem xpmem",
    .direct_variant = "cma",
    .reach = UCT_REACH_HOST,
    .links = true,
    .direct_types = UCS_BIT(UCS_MEMORY_TYPE_HOST),
    .shares_mappings = true,
    .latency_ns = 200,
    .bandwidth_mb = 10000,
    .eager_max = 64 * UCS_KIB,
    .direct_from = sm_direct_from,
    .ops = &ops,
};
