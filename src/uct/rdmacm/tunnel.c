#include "uct/rdmacm/tunnel.h"

#include "ucs/clock.h"
#include "ucs/log/log.h"
#include "ucs/sys/fd.h"
#include "ucs/sys/socket.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <stdlib.h>
#include <sys/epoll.h>

#define SILENCE_MAX (5 * UCS_SECOND)

enum {
    RESOLVE_TIMEOUT_MS = 2000,
    RETRIES = 6, /* the largest finite count: 7 RNR retries means no limit */
    SILENT_CALLERS_MAX = 1024,
    SEND = CM_RECEIVES, /* a work request's id is the index of its buffer */
};

/* The private data of a connection request. Its version is the tunnel's, not the handshake's. */
static const char password[] = "Weft tunnel 1";

static ucs_list_t tunnels = UCS_LIST_INIT(tunnels);

static uct_ends_t ends_of(const cm_tunnel_t *tunnel)
{
    const struct rdma_addr *addresses = &tunnel->party.id->route.addr;
    return (uct_ends_t){addresses->src_sin6, addresses->dst_sin6};
}

static void leave_listener(cm_tunnel_t *tunnel)
{
    if (tunnel->listener)
        tunnel->listener->silent_count--;
    tunnel->listener = NULL;
    ucs_list_remove(&tunnel->client_node);
}

/* Destroying the id disconnects it, or rejects its request. */
void cm_tunnel_close(cm_tunnel_t *tunnel)
{
    int error = errno;
    leave_listener(tunnel);
    ucs_list_remove(&tunnel->node);
    ucs_service_cancel(&tunnel->timer);
    ucs_service_unwatch(&tunnel->completions);
    ucs_service_unwatch(&tunnel->socket);
    if (tunnel->party.id && tunnel->party.id->qp)
        rdma_destroy_qp(tunnel->party.id);
    if (tunnel->mr)
        ibv_dereg_mr(tunnel->mr);
    if (tunnel->cq)
        ibv_destroy_cq(tunnel->cq);
    if (tunnel->channel)
        ibv_destroy_comp_channel(tunnel->channel);
    cm_party_leave(&tunnel->party);
    ucs_fd_close(&tunnel->socket.fd);
    ucs_fd_close(&tunnel->other_end);
    free(tunnel);
    errno = error;
}

/* Unless it says otherwise, what returns an int from here on returns zero or an errno. */

static int write_out(cm_tunnel_t *tunnel, const void *bytes, size_t length)
{
    ssize_t sent = send(tunnel->socket.fd, bytes, length, MSG_DONTWAIT | MSG_NOSIGNAL);
    /* What was written before the socket closed must still go out. */
    return sent == (ssize_t)length || (sent < 0 && errno == EPIPE) ? 0 : ENOBUFS;
}

static int tell_outcome(cm_tunnel_t *tunnel, int error)
{
    return write_out(tunnel, &(uct_outcome_t){error, ends_of(tunnel)}, sizeof(uct_outcome_t));
}

static void close_on(cm_tunnel_t *tunnel, int error)
{
    if (error && tunnel->state == CM_CONNECTING)
        tell_outcome(tunnel, error);
    if (error)
        cm_tunnel_close(tunnel);
}

static int become_idle(cm_tunnel_t *tunnel)
{
    tunnel->state = CM_IDLE;
    if (!tunnel->listener && tunnel->keepalive_ns != UINT64_MAX)
        ucs_service_schedule(&tunnel->timer, ucs_after(ucs_max(tunnel->keepalive_ns, UCS_SECOND)));
    return ucs_service_watch(&tunnel->socket, EPOLLIN) ? 0 : errno;
}

static struct ibv_sge buffer(const cm_tunnel_t *tunnel, size_t index, size_t length)
{
    return (struct ibv_sge){(uintptr_t)tunnel->buffers[index], length, tunnel->mr->lkey};
}

static int post_receive(cm_tunnel_t *tunnel, size_t index)
{
    struct ibv_sge part = buffer(tunnel, index, CM_MESSAGE_MAX);
    struct ibv_recv_wr *refused, request = {.wr_id = index, .sg_list = &part, .num_sge = 1};
    return ibv_post_recv(tunnel->party.id->qp, &request, &refused);
}

/* With no bytes it is a probe: an empty write, which a stopped peer's NIC still acknowledges. */
static int post_send(cm_tunnel_t *tunnel, size_t length)
{
    struct ibv_sge part = buffer(tunnel, SEND, length);
    struct ibv_send_wr *refused, request = {.wr_id = SEND,
                                            .sg_list = &part,
                                            .num_sge = length != 0,
                                            .opcode = length ? IBV_WR_SEND : IBV_WR_RDMA_WRITE,
                                            .send_flags = IBV_SEND_SIGNALED};
    tunnel->state = CM_SENDING;
    ucs_service_unwatch(&tunnel->socket);
    ucs_service_cancel(&tunnel->timer);
    return ibv_post_send(tunnel->party.id->qp, &request, &refused);
}

static void socket_ready(ucs_watch_t *watch, uint32_t events)
{
    cm_tunnel_t *tunnel = container_of(watch, cm_tunnel_t, socket);
    ssize_t got = tunnel->state == CM_IDLE
                      ? recv(watch->fd, tunnel->buffers[SEND], CM_MESSAGE_MAX, MSG_DONTWAIT)
                      : 0;
    close_on(tunnel, got > 0 ? post_send(tunnel, got) : EPIPE);
}

static void timer_expired(ucs_timer_t *timer)
{
    cm_tunnel_t *tunnel = container_of(timer, cm_tunnel_t, timer);
    close_on(tunnel, tunnel->listener ? ETIMEDOUT : post_send(tunnel, 0));
}

/* Like TCP's deferred accept, this keeps a burst of clients out of the acceptor's few slots. */
static void hand_over(cm_tunnel_t *tunnel)
{
    cm_listener_t *listener = tunnel->listener;
    uct_ends_t ends = ends_of(tunnel);
    int socket = tunnel->other_end;
    tunnel->other_end = -1;
    leave_listener(tunnel);
    listener->admit(listener->owner, socket, &ends);
}

/* A message may overtake the event that says that the connection stands, and is proof of it. */
static int take_completion(cm_tunnel_t *tunnel, const struct ibv_wc *completion)
{
    if (completion->status != IBV_WC_SUCCESS) {
        char text[UCS_SOCKET_TEXT_MAX];
        if (completion->status != IBV_WC_WR_FLUSH_ERR)
            ucs_error("rdmacm: lost the connection to %s on %s: %s",
                      ucs_socket_text(&tunnel->party.id->route.addr.dst_storage, text),
                      ibv_get_device_name(tunnel->party.id->verbs->device),
                      ibv_wc_status_str(completion->status));
        return ECONNREFUSED;
    }
    if (completion->wr_id == SEND)
        return become_idle(tunnel);
    if (tunnel->state == CM_CONNECTING)
        return EPROTO;
    int error = write_out(tunnel, tunnel->buffers[completion->wr_id], completion->byte_len)
                    ?: post_receive(tunnel, completion->wr_id);
    if (error || !tunnel->listener)
        return error;
    hand_over(tunnel);
    return become_idle(tunnel);
}

/* One poll takes all that the queue can hold, and a later completion raises a new event. */
static int take_completions(cm_tunnel_t *tunnel)
{
    struct ibv_wc completions[countof(tunnel->buffers)];
    int count = ibv_poll_cq(tunnel->cq, countof(completions), completions);
    int error = count < 0 ? EIO : 0;
    for (int i = 0; i < count && !error; i++)
        error = take_completion(tunnel, &completions[i]);
    return error;
}

static void channel_rang(ucs_watch_t *watch, uint32_t events)
{
    cm_tunnel_t *tunnel = container_of(watch, cm_tunnel_t, completions);
    struct ibv_cq *cq;
    void *unused;
    if (ibv_get_cq_event(tunnel->channel, &cq, &unused)) {
        close_on(tunnel, errno == EAGAIN ? 0 : EIO);
        return;
    }
    ibv_ack_cq_events(cq, 1);
    close_on(tunnel, ibv_req_notify_cq(cq, 0) ?: take_completions(tunnel));
}

/* On the device that rdmacm has chosen, which need not be one of a context's rails. */
static int build_queues(cm_tunnel_t *tunnel)
{
    struct rdma_cm_id *id = tunnel->party.id;
    if (!(tunnel->channel = ibv_create_comp_channel(id->verbs)))
        return errno;
    tunnel->completions.fd = tunnel->channel->fd;
    if (fcntl(tunnel->channel->fd, F_SETFL, O_NONBLOCK) ||
        !ucs_service_watch(&tunnel->completions, EPOLLIN) ||
        !(tunnel->cq =
              ibv_create_cq(id->verbs, countof(tunnel->buffers), NULL, tunnel->channel, 0)) ||
        !(tunnel->mr =
              ibv_reg_mr(id->pd, tunnel->buffers, sizeof(tunnel->buffers), IBV_ACCESS_LOCAL_WRITE)))
        return errno;

    struct ibv_qp_init_attr attributes = {
        .send_cq = tunnel->cq,
        .recv_cq = tunnel->cq,
        .cap = {.max_send_wr = 1, .max_recv_wr = CM_RECEIVES, .max_send_sge = 1, .max_recv_sge = 1},
        .qp_type = IBV_QPT_RC};
    int error = rdma_create_qp(id, id->pd, &attributes) ? errno : ibv_req_notify_cq(tunnel->cq, 0);
    for (size_t index = 0; index < CM_RECEIVES && !error; index++)
        error = post_receive(tunnel, index);
    return error;
}

static struct rdma_conn_param params(void)
{
    return (struct rdma_conn_param){.private_data = password,
                                    .private_data_len = sizeof(password),
                                    .retry_count = RETRIES,
                                    .rnr_retry_count = RETRIES};
}

static int take_event(cm_tunnel_t *tunnel, const struct rdma_cm_event *event)
{
    struct rdma_conn_param own = params();
    switch (event->event) {
    case RDMA_CM_EVENT_ADDR_RESOLVED:
        return rdma_resolve_route(event->id, RESOLVE_TIMEOUT_MS) ? errno : 0;
    case RDMA_CM_EVENT_ROUTE_RESOLVED:
        return build_queues(tunnel) ?: rdma_connect(event->id, &own) ? errno : 0;
    case RDMA_CM_EVENT_ESTABLISHED:
        return tunnel->state == CM_CONNECTING ? tell_outcome(tunnel, 0) ?: become_idle(tunnel) : 0;
    case RDMA_CM_EVENT_DISCONNECTED:
        rdma_disconnect(event->id);
        return take_completions(tunnel) ?: ECONNRESET;
    case RDMA_CM_EVENT_REJECTED:
        /* This also comes from a peer that answered, and left before it saw ESTABLISHED. */
        return take_completions(tunnel) ?: ECONNREFUSED;
    case RDMA_CM_EVENT_ADDR_ERROR:
        return event->status == -ENODEV ? ENODEV : EHOSTUNREACH;
    case RDMA_CM_EVENT_ROUTE_ERROR:
    case RDMA_CM_EVENT_UNREACHABLE:
    case RDMA_CM_EVENT_CONNECT_ERROR:
        return EHOSTUNREACH;
    case RDMA_CM_EVENT_DEVICE_REMOVAL:
        return ENODEV;
    default:
        return 0;
    }
}

static void hear(cm_party_t *party, const struct rdma_cm_event *event)
{
    cm_tunnel_t *tunnel = container_of(party, cm_tunnel_t, party);
    close_on(tunnel, take_event(tunnel, event));
}

/* Null with errno on failure. */
static cm_tunnel_t *create(uint64_t keepalive_ns)
{
    cm_tunnel_t *tunnel = malloc(sizeof(*tunnel));
    int pair[2];
    if (!tunnel || socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0, pair)) {
        free(tunnel);
        return NULL;
    }
    *tunnel = (cm_tunnel_t){.party.hear = hear,
                            .keepalive_ns = keepalive_ns,
                            .socket = {ucs_fd_track(pair[0]), socket_ready},
                            .other_end = ucs_fd_track(pair[1]),
                            .completions = {-1, channel_rang}};
    ucs_timer_init(&tunnel->timer, timer_expired);
    ucs_list_init(&tunnel->client_node);
    ucs_list_append(&tunnels, &tunnel->node);
    if (tunnel->socket.fd >= 0 && tunnel->other_end >= 0 &&
        ucs_service_watch(&tunnel->socket, EPOLLRDHUP))
        return tunnel;
    cm_tunnel_close(tunnel);
    return NULL;
}

int cm_tunnel_connect(const uct_route_t *route, uint64_t keepalive_ns)
{
    cm_tunnel_t *tunnel = create(keepalive_ns);
    if (!tunnel)
        return -1;
    struct sockaddr *source = route->source.ss_family ? (struct sockaddr *)&route->source : NULL;
    if (!cm_party_join(&tunnel->party) ||
        rdma_resolve_addr(tunnel->party.id, source, (struct sockaddr *)&route->remote,
                          RESOLVE_TIMEOUT_MS)) {
        cm_tunnel_close(tunnel);
        return -1;
    }
    int socket = tunnel->other_end;
    tunnel->other_end = -1;
    return socket;
}

int cm_tunnel_accept(cm_listener_t *listener, const struct rdma_cm_event *request)
{
    int error = memcmp(request->param.conn.private_data, password, sizeof(password)) ? EPROTO
                : listener->silent_count == SILENT_CALLERS_MAX                       ? EBUSY
                                                                                     : 0;
    cm_tunnel_t *tunnel = error ? NULL : create(listener->keepalive_ns);
    if (!tunnel) {
        error = error ?: errno;
        rdma_reject(request->id, NULL, 0);
        rdma_destroy_id(request->id);
        return error;
    }
    cm_party_adopt(&tunnel->party, request->id);
    tunnel->state = CM_ACCEPTING;
    tunnel->listener = listener;
    listener->silent_count++;
    ucs_list_append(&listener->silent_clients, &tunnel->client_node);
    ucs_service_schedule(&tunnel->timer, ucs_after(SILENCE_MAX));

    struct rdma_conn_param own = params();
    error = build_queues(tunnel) ?: rdma_accept(request->id, &own) ? errno : 0;
    close_on(tunnel, error);
    return error;
}

bool cm_tunnels_linger(bool force)
{
    ucs_list_for_each (cm_tunnel_t, tunnel, &tunnels, node) {
        if (poll(&(struct pollfd){tunnel->socket.fd, POLLRDHUP, 0}, 1, 0) <= 0)
            continue;
        if (!force)
            return true;
        cm_tunnel_close(tunnel);
    }
    return false;
}
