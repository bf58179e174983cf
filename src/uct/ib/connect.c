/* A link's life. Its queue pairs are made and joined during the greeting, so the application on
 * neither side has to call progress:
 *
 *   dialler                               answerer
 *   makes queue pairs on its rails  -->   pairs its rails with those, and joins them
 *   joins its own                   <--
 *   sends its first credit          -->   may now send
 */
#include "uct/ib/ib.h"

#include "ucs/clock.h"
#include "ucs/log/log.h"
#include "ucs/sys/fd.h"
#include "ucs/sys/socket.h"
#include "uct/ib/gid.h"

#include <endian.h>
#include <errno.h>
#include <stdlib.h>
#include <sys/epoll.h>

/* For a driver that does not tell when a stopped queue pair has returned its shared buffers. */
#define DRAIN_MAX UCS_SECOND

enum {
    NO_RAIL = 0xff,
    MESSAGE_MIN = 256,
};

typedef struct UCS_WIRE {
    uint32_t qp; /* for records */
    uint32_t first_packet;
    uint16_t max_message, credits;
    uint8_t rail; /* of that queue pair */
    uint8_t rail_count;
    struct UCS_WIRE {
        ib_address_t address;
        uint32_t rdma_qp;  /* its number, or zero */
        uint8_t peer_rail; /* in an answer: the dialler's rail that it is joined to */
    } rails[IB_RAILS_MAX];
} params_t;

_Static_assert(sizeof(params_t) <= UCT_PARAMS_MAX, "the parameters must fit in a greeting");

static const params_t *peer_params(const uct_handshake_t *handshake)
{
    const params_t *params = (const params_t *)handshake->peer_params.bytes;
    bool sound = handshake->peer_params.length == sizeof(*params) &&
                 params->rail_count <= IB_RAILS_MAX && params->rail < params->rail_count &&
                 params->max_message >= MESSAGE_MIN;
    return sound ? params : NULL;
}

static void write_params(const ib_link_t *link, uct_handshake_t *handshake)
{
    const ib_domain_t *domain = link->iface->domain;
    params_t params = {.qp = link->qp->qp_num,
                       .first_packet = link->first_packet,
                       .max_message = link->inbox->slab.segment,
                       .credits = handshake->initiator ? 0 : link->window,
                       .rail = ib_rail_index(link->iface, link->rail),
                       .rail_count = domain->rail_count};
    for (unsigned i = 0; i < domain->rail_count; i++) {
        const ib_rdma_qp_t *rdma = &link->rdma_qps[i];
        params.rails[i].address = domain->ports[i].address;
        params.rails[i].rdma_qp = rdma->qp ? rdma->qp->qp_num : 0;
        params.rails[i].peer_rail = rdma->peer_rail;
    }
    snprintf(handshake->device, sizeof(handshake->device), "%s", link->rail->port->device.name);
    handshake->own_params.length = sizeof(params);
    memcpy(handshake->own_params.bytes, &params, sizeof(params));
}

static bool is_usable(const ib_iface_t *iface, unsigned rail)
{
    return !ib_rail_is_lost(iface, rail) && ib_port_is_up(&iface->domain->ports[rail]);
}

/* Gives each of the dialler's rails one of ours. On Ethernet, rails are often subnets with no
 * route between them, so it is the one whose address is most alike. */
static void pair_rails(ib_link_t *link, const params_t *peer)
{
    const ib_domain_t *domain = link->iface->domain;
    for (unsigned turn = 0; turn < peer->rail_count; turn++) {
        unsigned far = (peer->rail + turn) % peer->rail_count, best = NO_RAIL, best_likeness = 0;
        for (unsigned own = 0; own < domain->rail_count; own++) {
            const ib_port_t *port = &domain->ports[own];
            unsigned likeness =
                port->fabric == IB_FABRIC_ETHERNET
                    ? ib_gid_likeness(port->address.gid, peer->rails[far].address.gid)
                    : 0;
            if (link->rdma_qps[own].peer_rail == NO_RAIL && is_usable(link->iface, own) &&
                (best == NO_RAIL || likeness > best_likeness)) {
                best = own;
                best_likeness = likeness;
            }
        }
        if (best != NO_RAIL)
            link->rdma_qps[best].peer_rail = far;
    }
}

static int make_record_qp(ib_link_t *link, unsigned index)
{
    ib_iface_t *iface = link->iface;
    ib_rail_t *rail = link->rail = &iface->rails[index];
    int error = ib_rail_open(rail, &iface->domain->ports[index], iface->iface.worker)
                    ?: ib_rail_stock(rail);
    if (error)
        return error;

    /* Buffers of its own are a cost for each peer, so there are fewer. */
    struct ibv_srq *srq = rail->inbox.srq;
    link->window = srq ? rail->sizes->window : ucs_min(rail->sizes->window, 16);
    link->depth = ucs_min(rail->sizes->depth, 2 * link->window);
    unsigned receives = srq ? 0 : link->window + IB_CREDIT_MESSAGES;
    struct ibv_qp_init_attr attributes = {.send_cq = rail->cq,
                                          .recv_cq = rail->cq,
                                          .srq = srq,
                                          .cap = {.max_send_wr = link->depth,
                                                  .max_recv_wr = receives,
                                                  .max_send_sge = 1,
                                                  .max_recv_sge = !srq,
                                                  .max_inline_data = IB_INLINE_MAX}};
    if (!(link->qp = ib_port_create_qp(rail->port, &attributes)))
        return errno;
    link->max_inline = ucs_min(attributes.cap.max_inline_data, IB_INLINE_MAX);
    link->inbox = srq ? &rail->inbox : &link->own_inbox;
    return srq ? 0 : ib_inbox_open(link->inbox, rail, link->qp, receives);
}

/* A link does without any RDMA queue pair that cannot be had. */
static void make_rdma_qp(ib_link_t *link, unsigned index)
{
    ib_iface_t *iface = link->iface;
    ib_rail_t *rail = &iface->rails[index];
    ib_port_t *port = &iface->domain->ports[index];
    int error = ib_rail_open(rail, port, iface->iface.worker);
    unsigned depth = link->rdma_qps[index].depth = error ? 0 : rail->sizes->depth;
    struct ibv_qp_init_attr attributes = {
        .send_cq = rail->cq, .recv_cq = rail->cq, .cap = {.max_send_wr = depth, .max_send_sge = 1}};
    if (error || !(link->rdma_qps[index].qp = ib_port_create_qp(port, &attributes)))
        ucs_diag("rc_verbs: no RDMA on %s for a new peer: %s", port->device.name,
                 ib_errno_text(error ?: errno));
}

static ib_far_end_t far_end(const params_t *peer, unsigned rail, uint32_t qp)
{
    return (ib_far_end_t){peer->rails[rail].address, qp, peer->first_packet};
}

static void join_rdma_qp(ib_link_t *link, unsigned index, const params_t *peer)
{
    ib_rdma_qp_t *rdma = &link->rdma_qps[index];
    if (rdma->peer_rail != NO_RAIL)
        rdma->far = far_end(peer, rdma->peer_rail, peer->rails[rdma->peer_rail].rdma_qp);
    if (rdma->far.qp && !ib_port_connect_qp(link->iface->rails[index].port, rdma->qp,
                                            link->first_packet, &rdma->far)) {
        rdma->state = IB_QP_OPEN;
    } else {
        ibv_destroy_qp(rdma->qp);
        rdma->qp = NULL;
    }
}

static int join_all(ib_link_t *link, const params_t *peer)
{
    link->credits = link->peer_window = peer->credits;
    link->max_message = ucs_min(link->rail->outbox.segment, peer->max_message);
    for (unsigned i = 0; i < IB_RAILS_MAX; i++)
        if (link->rdma_qps[i].qp)
            join_rdma_qp(link, i, peer);
    ib_far_end_t far = far_end(peer, peer->rail, peer->qp);
    return ib_port_connect_qp(link->rail->port, link->qp, link->first_packet, &far);
}

static int prepare(ib_link_t *link, const params_t *peer)
{
    const ib_domain_t *domain = link->iface->domain;
    if (peer)
        pair_rails(link, peer);
    int error = ENETDOWN;
    for (unsigned i = 0; i < domain->rail_count && !link->rail; i++)
        if (peer ? link->rdma_qps[i].peer_rail == peer->rail : is_usable(link->iface, i))
            error = make_record_qp(link, i);
    for (unsigned i = 0; i < domain->rail_count && !error; i++)
        if (peer ? link->rdma_qps[i].peer_rail != NO_RAIL : is_usable(link->iface, i))
            make_rdma_qp(link, i);
    return error || !peer ? error : join_all(link, peer);
}

/* The dial goes on to the next transport, so without this nobody would know why it is slow. */
static int refusal(ib_link_t *link, int error)
{
    ib_domain_t *domain = link->iface->domain;
    const ib_port_t *port = link->rail && link->rail->port ? link->rail->port : domain->ports;
    if (error && error != domain->last_refusal)
        ucs_warn("rc_verbs: cannot set up a connection on %s: %s", port->device.name,
                 ib_errno_text(error));
    domain->last_refusal = error ?: domain->last_refusal;
    return error;
}

static void discard(uct_prepared_t *prepared)
{
    ib_link_destroy(container_of(prepared, ib_link_t, prepared));
}

int ib_offer(uct_iface_t *base, uct_handshake_t *handshake)
{
    const params_t *peer = peer_params(handshake);
    if (!handshake->initiator && !peer)
        return EPROTO;
    ib_iface_t *iface = ib_iface(base);
    ib_link_t *link = calloc(1, sizeof(*link));
    if (!link)
        return ENOMEM;
    link->iface = iface;
    link->first_packet = ucs_mix(ucs_now()); /* no secret: it tells this link's packets from old */
    link->prepared.discard = discard;
    for (unsigned i = 0; i < IB_RAILS_MAX; i++)
        link->rdma_qps[i].peer_rail = NO_RAIL;
    handshake->prepared = &link->prepared;
    ib_domain_listen(iface->domain, &iface->listener);

    int error = prepare(link, peer);
    if (!error)
        write_params(link, handshake);
    return refusal(link, error);
}

/* A packet for a queue pair that is not ready is lost, and a second passes before the next try. So
 * the answerer has no credit until it gets this. It has no number and takes none of the rail's
 * room, which a link that stayed silent would never give back. */
static int send_first_credit(ib_link_t *link)
{
    struct ibv_send_wr *refused, request = {.wr_id = IB_WORK_SEND,
                                            .opcode = IBV_WR_SEND_WITH_IMM,
                                            .imm_data = htobe32(link->window)};
    link->depth--;
    link->peer_ready = true;
    return ibv_post_send(link->qp, &request, &refused);
}

int ib_agree(uct_iface_t *iface, uct_handshake_t *handshake)
{
    ib_link_t *link = container_of(handshake->prepared, ib_link_t, prepared);
    const params_t *peer = peer_params(handshake);
    if (!peer)
        return EPROTO;
    for (unsigned far = 0; far < peer->rail_count; far++)
        if (peer->rails[far].peer_rail < IB_RAILS_MAX)
            link->rdma_qps[peer->rails[far].peer_rail].peer_rail = far;
    return refusal(link, join_all(link, peer) ?: send_first_credit(link));
}

static void socket_ended(ucs_watch_t *watch, uint32_t events)
{
    ib_link_t *link = container_of(watch, ib_link_t, socket);
    ucs_service_unwatch(watch);
    atomic_store(&link->hang_up, ucs_socket_error(watch->fd) ?: ECONNRESET);
    ib_announce(link->iface);
}

void ib_link_drained(ib_link_t *link)
{
    atomic_store(&link->drained, true);
    ib_announce(link->iface);
}

static void drain_timed_out(ucs_timer_t *timer)
{
    ib_link_drained(container_of(timer, ib_link_t, drain_timer));
}

static bool enter_queue_pairs(ib_link_t *link)
{
    ib_iface_t *iface = link->iface;
    unsigned record_rail = ib_rail_index(iface, link->rail);
    bool entered = ucs_map_put(&iface->links_by_qp[record_rail], link->qp->qp_num, link);
    iface->polled_rails |= UCS_BIT(record_rail);
    for (unsigned i = 0; i < IB_RAILS_MAX; i++) {
        if (link->rdma_qps[i].qp) {
            entered &= ucs_map_put(&iface->links_by_qp[i], link->rdma_qps[i].qp->qp_num, link);
            iface->polled_rails |= UCS_BIT(i);
        }
    }
    return entered;
}

uct_link_t *ib_connect(uct_iface_t *base, uct_handshake_t *handshake)
{
    ib_link_t *link = container_of(handshake->prepared, ib_link_t, prepared);
    ib_rail_t *rail = link->rail;
    int own_receives = (int)link->own_inbox.slab.count;
    if (own_receives && rail->cq_room - own_receives < IB_RDMA_DEPTH) {
        errno = ENOBUFS;
        return NULL;
    }
    rail->cq_room -= own_receives;
    link->socket = (ucs_watch_t){handshake->socket, socket_ended};
    ucs_socket_keep_alive(link->socket.fd, base->worker->context->settings.keepalive_ns);
    handshake->socket = -1;
    handshake->prepared = NULL;

    uct_link_init(&link->link, base, &handshake->peer, rail->port->device.name);
    link->link.written = &link->messages;
    link->link.lifeline = link->socket.fd;
    link->link.write = ib_write;
    base->worker->pager.has_deaf = true;
    ucs_list_init(&link->sending);
    ucs_list_init(&link->backlog_node);
    ucs_list_init(&link->waiting_copies);
    ucs_list_init(&link->running_copies);
    ucs_list_append(&link->iface->links, &link->node);
    ucs_timer_init(&link->drain_timer, drain_timed_out);

    ucs_service_lock();
    link->qp->qp_context = link;
    bool watched = ucs_service_watch(&link->socket, EPOLLIN | EPOLLRDHUP);
    ucs_service_unlock();
    if (!watched || !enter_queue_pairs(link))
        ib_link_fail(link, UCS_ERR_NO_MEMORY, "this process is out of memory");

    /* News of a rail may have been read while this link was in the mail. */
    ucs_for_each_bit (i, link->iface->polled_rails)
        if (ib_rail_is_lost(link->iface, i))
            ib_announce(link->iface);
    return &link->link;
}

static void await_drain(ib_link_t *link)
{
    if (!link->inbox->srq) {
        atomic_store(&link->drained, true);
        return;
    }
    ucs_service_lock();
    ucs_service_schedule(&link->drain_timer, ucs_after(DRAIN_MAX));
    ucs_service_unlock();
}

/* Destroying a queue pair drops its completions, and with them buffers of the shared queue. So it
 * is only stopped here, and progress destroys it once the NIC has flushed it. */
void ib_disconnect(uct_link_t *base)
{
    ib_link_t *link = ib_link(base);
    ucs_service_lock();
    ucs_service_unwatch(&link->socket);
    ucs_service_unlock();
    ucs_fd_close(&link->socket.fd);

    ib_qp_stop(link->qp);
    for (unsigned i = 0; i < IB_RAILS_MAX; i++)
        ib_rdma_qp_end(&link->rdma_qps[i]);
    await_drain(link);
    ucs_list_remove(&link->backlog_node);
    ucs_list_remove(&link->node);
    ucs_list_append(&link->iface->closing, &link->node);
    ib_announce(link->iface);
}

static void destroy_qp(ib_link_t *link, unsigned rail, struct ibv_qp **qp)
{
    if (!*qp)
        return;
    if (link->link.iface)
        ucs_map_remove(&link->iface->links_by_qp[rail], (*qp)->qp_num);
    ibv_destroy_qp(*qp);
    *qp = NULL;
}

void ib_link_destroy_rdma_qps(ib_link_t *link)
{
    for (unsigned i = 0; i < IB_RAILS_MAX; i++)
        destroy_qp(link, i, &link->rdma_qps[i].qp);
    if (link->link.iface) {
        ib_copies_abandon(link);
        link->iface->stirred = true;
    }
}

void ib_link_destroy(ib_link_t *link)
{
    bool connected = link->link.iface;
    if (connected) {
        ucs_service_lock();
        ucs_service_cancel(&link->drain_timer);
        link->qp->qp_context = NULL;
        ucs_service_unlock();
    }
    if (link->rail)
        destroy_qp(link, ib_rail_index(link->iface, link->rail), &link->qp);
    ib_link_destroy_rdma_qps(link);
    if (connected) {
        ucs_list_remove(&link->node);
        ib_sent(link, link->posted);
        link->rail->cq_room += (int)link->own_inbox.slab.count;
    }
    ib_inbox_close(&link->own_inbox);
    free(link->partial);
    free(link);
}
