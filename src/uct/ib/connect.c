/* Connecting a link. Its queue pair is made and joined during the handshake, so the application on
 * neither side has to call progress:
 *
 *   dialler                                  answerer
 *   makes one on its best port       -->     makes one on the port that suits that, and joins it
 *   joins its own                    <--
 *   reads the answerer's landmark    <->
 *   then sends its first credit      -->     may now send
 *
 * Nothing tells whether two ports have a route but that read. If it does not come back, the dialler
 * tries other pairs in the same way, and at last the best one again, with more patience. */
#include "uct/ib/ib.h"

#include "ucs/log/log.h"
#include "uct/ib/choice.h"

#include <endian.h>
#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>

enum {
    MESSAGE_MIN = 256,
    CREDIT_MESSAGES = 4, /* receives beyond the window, for messages that take no credit */
    QUICK_TRIALS_MAX = 4,

    /* A worker's later links are lean, as it may have thousands. */
    FULL_LINKS = 64,
    LEAN_WINDOW = 32,

    /* Without a shared receive queue, every buffer is a cost for each peer. */
    OWN_WINDOW = 16,
    OWN_LEAN_SEGMENT = 2048,
};

_Static_assert(sizeof(ib_params_t) <= UCT_PARAMS_MAX, "the parameters must fit in a handshake");

/* Parameters. */

static bool is_sound(const ib_params_t *params)
{
    bool sound = params->port_count && params->port_count <= IB_PORTS_MAX &&
                 (!params->qp || params->max_message >= MESSAGE_MIN);
    for (unsigned i = 0; sound && i < params->port_count; i++)
        sound = params->ports[i].index < IB_PORTS_MAX;
    return sound;
}

static const ib_params_t *peer_params(const uct_handshake_t *handshake)
{
    const ib_params_t *params = (const ib_params_t *)handshake->peer_params.bytes;
    bool sound = handshake->peer_params.length == sizeof(*params) && is_sound(params) && params->qp;
    return sound ? params : NULL;
}

static ib_params_t own_params(const ib_link_t *link, bool joined)
{
    ib_domain_t *domain = link->iface->domain;
    ib_near_end_t near = ib_port_near_end(link->rail->port);
    ib_params_t params = {.joined = joined,
                          .has_thread = domain->context->settings.background,
                          .wanted = link->trials.far,
                          .first_packet = link->first_packet,
                          .credits = link->dialled ? 0 : link->window,
                          .address = near.address,
                          .port_count = 1,
                          .ports = {near.ref}};
    if (link->qp) {
        params.qp = link->qp->qp_num;
        params.max_message = link->inbox->slab.segment;
        params.landmark = ib_rail_landmark(link->rail);
    }
    uint8_t order[IB_PORTS_MAX];
    for (unsigned i = 0, count = ib_order_ports(domain, &domain->host, order); i < count; i++)
        if (order[i] != near.ref.index)
            params.ports[params.port_count++] = ib_port_near_end(&domain->ports[order[i]]).ref;
    return params;
}

/* The queue pair. */

void ib_link_drop_qp(ib_link_t *link)
{
    if (link->qp && link->link.iface) {
        ucs_map_remove(&link->rail->links, link->qp->qp_num);
        ucs_service_lock();
        link->qp->qp_context = NULL;
        link->news.drained = link->seen.drained = false;
        ucs_service_unlock();
    }
    if (link->qp)
        ibv_destroy_qp(link->qp);
    ib_inbox_close(&link->own_inbox);
    if (link->reserved)
        link->rail->link_room += (int)link->reserved;
    link->qp = NULL;
    link->reserved = 0;
}

static int open_rail(ib_iface_t *iface, unsigned index)
{
    ib_rail_t *rail = &iface->rails[index];
    int error = ib_rail_is_lost(rail) ? ENETDOWN : ib_domain_open_port(iface->domain, index);
    if (!error)
        error = ib_rail_open(rail, &iface->domain->ports[index], iface->iface.worker);
    return error ? error : ib_rail_stock(rail);
}

/* Needs the service lock. */
static int make_qp(ib_link_t *link, unsigned index)
{
    int error = open_rail(link->iface, index);
    if (error)
        return error;
    ib_rail_t *rail = link->rail = &link->iface->rails[index];
    const ib_sizes_t *sizes = rail->sizes;
    struct ibv_srq *srq = rail->inbox.srq;
    link->window = ucs_min(sizes->window, !srq            ? OWN_WINDOW
                                          : link->is_lean ? LEAN_WINDOW
                                                          : UINT16_MAX);
    link->queue_depth = ucs_min(2 * link->window, rail->port->limits.requests);
    link->inbox = srq ? &rail->inbox : &link->own_inbox;
    link->moves = ib_port_near_end(rail->port).moves;
    link->first_packet = ucs_mix(ucs_now()); /* no secret: it tells this link's packets from old */
    unsigned receives = srq ? 0 : link->window + CREDIT_MESSAGES;
    unsigned entries = receives + (link->dialled ? IB_TRIAL_REQUESTS : 0);
    if (!ib_rail_reserve(rail, (int)entries))
        return errno;
    link->reserved = entries;

    struct ibv_qp_init_attr attributes = {.send_cq = rail->cq,
                                          .recv_cq = rail->cq,
                                          .srq = srq,
                                          .cap = {.max_send_wr = link->queue_depth,
                                                  .max_recv_wr = receives,
                                                  .max_send_sge = 1,
                                                  .max_recv_sge = !srq,
                                                  .max_inline_data = IB_INLINE_MAX}};
    if (!(link->qp = ib_port_create_qp(rail->port, &attributes, IBV_ACCESS_REMOTE_READ)))
        return errno;
    link->max_inline = ucs_min(attributes.cap.max_inline_data, IB_INLINE_MAX);
    size_t segment = link->is_lean ? ucs_min(sizes->segment, OWN_LEAN_SEGMENT) : sizes->segment;
    return srq ? 0 : ib_inbox_open(link->inbox, rail, link->qp, receives, segment);
}

static bool enter_qp(ib_link_t *link)
{
    link->iface->polled_rails |= UCS_BIT(link->rail->port->index);
    ucs_service_lock();
    link->qp->qp_context = link;
    ucs_service_unlock();
    return ucs_map_put(&link->rail->links, link->qp->qp_num, link);
}

static bool replace_qp(ib_link_t *link, unsigned index)
{
    ib_link_drop_qp(link);
    ucs_service_lock();
    int error = make_qp(link, index);
    ucs_service_unlock();
    if (!error && enter_qp(link))
        return true;
    ib_link_drop_qp(link);
    return false;
}

static int join(ib_link_t *link, const ib_params_t *peer)
{
    link->peer = *peer;
    link->credits = link->peer_window = peer->credits;
    link->max_message = ucs_min(link->rail->sizes->segment, peer->max_message);
    if (!link->qp || (link->dialled && !peer->joined) ||
        peer->ports->fabric != link->rail->port->network >> 16)
        return ENETUNREACH;
    return ib_port_connect_qp(link->rail->port, link->qp, link->first_packet,
                              &(ib_far_end_t){peer->address, peer->qp, peer->first_packet, 0});
}

/* The dialler's trials. */

static uint64_t trial_id(const ib_link_t *link)
{
    return (uint64_t)link->first_packet * IB_WORK_KINDS + IB_WORK_TRIAL;
}

/* The fence holds the credit back until the read has returned. */
static int post_trial(ib_link_t *link)
{
    struct ibv_send_wr read, *refused;
    struct ibv_sge part;
    ib_rail_prepare_read(link->rail, link->peer.landmark, &read, &part);
    read.wr_id = trial_id(link);
    read.next = &(struct ibv_send_wr){.wr_id = read.wr_id,
                                      .opcode = IBV_WR_SEND_WITH_IMM,
                                      .send_flags = IBV_SEND_FENCE | IBV_SEND_SIGNALED,
                                      .imm_data = htobe32(link->window)};
    return ibv_post_send(link->qp, &read, &refused);
}

/* Finds the best pair of ports that has not failed. */
static bool find_pair(const ib_link_t *link, unsigned *own, unsigned *far)
{
    const ib_domain_t *domain = link->iface->domain;
    const uint16_t *failed = link->trials.failed;
    unsigned least = IB_COST_ENDLESS, failed_far = 0;
    for (unsigned i = 0; i < domain->port_count; i++)
        failed_far |= failed[i];
    for (const ib_port_ref_t *port = link->peer.ports;
         port < link->peer.ports + link->peer.port_count; port++) {
        for (unsigned i = 0; i < domain->port_count; i++) {
            bool shared = failed[i] || failed_far & UCS_BIT(port->index);
            unsigned cost = ib_pair_cost(domain, &domain->host, i, port, shared);
            if (cost < least && !(failed[i] & UCS_BIT(port->index))) {
                least = cost;
                *own = i;
                *far = port->index;
            }
        }
    }
    return least != IB_COST_ENDLESS;
}

/* The pair counts as failed from the start, so that find_pair() tells whether there is another. */
static int begin_trial(ib_link_t *link, const ib_params_t *answer)
{
    unsigned own = link->rail->port->index, other_own, other_far;
    link->trials.far = link->trials.count ? link->trials.far : answer->ports->index;
    link->trials.failed[own] |= UCS_BIT(link->trials.far);
    link->state = IB_LINK_TRYING;
    link->deadline = 0;
    int error = join(link, answer);
    if (error || (error = post_trial(link)))
        return error;
    if (link->trials.best_own == IB_NO_PORT) {
        link->trials.best_own = own;
        link->trials.best_far = link->trials.far;
        link->trials.is_last = !find_pair(link, &other_own, &other_far);
    }
    /* A session that returns has left a lane that worked, and must not wait long. */
    bool is_patient = link->trials.is_last && !link->is_return;
    link->deadline = ucs_after(is_patient ? IB_FULL_TRIAL : IB_QUICK_TRIAL);
    return 0;
}

static bool next_pair(ib_link_t *link, unsigned *own, unsigned *far)
{
    if (link->trials.is_last)
        return false;
    if (++link->trials.count < QUICK_TRIALS_MAX && find_pair(link, own, far))
        return true;
    link->trials.is_last = true;
    *own = link->trials.best_own;
    *far = link->trials.best_far;
    return *own != IB_NO_PORT;
}

void ib_trial_failed(ib_link_t *link)
{
    ucs_diag("rc_verbs: %s does not reach port %u of worker %016" PRIx64,
             link->rail->port->device.name, link->trials.far, link->link.peer.worker);
    ib_pair_fails(link->iface->domain, link->rail->port->index, link->trials.far);
    for (unsigned own, far; next_pair(link, &own, &far);) {
        link->trials.failed[own] |= UCS_BIT(link->trials.far = far);
        if (replace_qp(link, own)) {
            link->state = IB_LINK_ASKING;
            ib_params_t request = own_params(link, false);
            ib_socket_say(link, &request);
            return;
        }
    }
    ib_link_fail(link, UCS_ERR_UNREACHABLE,
                 "no pair of our ports and the peer's passes packets; check the routes, "
                 "UCX_NET_DEVICES, UCX_IB_GID_INDEX and UCX_IB_PKEY on both sides");
}

void ib_trial_ended(ib_link_t *link, const struct ibv_wc *completion)
{
    if (completion->wr_id != trial_id(link))
        return;
    link->reserved--;
    link->rail->link_room++;
    if (link->state == IB_LINK_TRYING && completion->status == IBV_WC_SUCCESS) {
        ib_link_prove(link);
    } else if (link->state == IB_LINK_TRYING) {
        link->deadline = 0;
        ib_check_at(link, 0);
    } else if (completion->status != IBV_WC_SUCCESS) {
        ib_work_failed(link, completion);
    }
}

/* Both sides. */

void ib_link_hear(ib_link_t *link, const ib_params_t *params)
{
    if (!is_sound(params) || (link->dialled ? link->state != IB_LINK_ASKING
                                            : params->wanted >= link->iface->domain->port_count)) {
        uct_link_violation(&link->link, "a malformed trial");
    } else if (link->dialled) {
        begin_trial(link, params);
        ib_check_at(link, link->deadline);
    } else if (link->state == IB_LINK_TRYING) {
        replace_qp(link, params->wanted);
        ib_params_t answer = own_params(link, !join(link, params));
        ib_socket_say(link, &answer);
    } else {
        ib_link_fail(link, UCS_ERR_UNREACHABLE, "its trial was given up just as it passed");
    }
}

UCS_OUT_OF_LINE void ib_link_prove(ib_link_t *link)
{
    ib_domain_t *domain = link->iface->domain;
    const ib_port_t *port = link->rail->port;
    if (!link->qp)
        return;
    link->state = IB_LINK_OPEN;
    link->depth = link->queue_depth - (link->dialled ? IB_TRIAL_REQUESTS : 0);
    link->urge.peer_has_thread = link->peer.has_thread;
    snprintf(link->link.device, sizeof(link->link.device), "%.*s",
             (int)sizeof(link->link.device) - 1, port->device.name);
    ib_pair_works(domain, port->index, link->peer.ports->index);
    domain->link_ports |= UCS_BIT(port->index);
    ib_socket_settle(link);
    ib_backlog(&link->link);
    ib_check_at(link, 0);
}

/* The handshake. */

/* The dial goes on to the next transport, so without this nobody would know why it is slow. */
static int refusal(const ib_link_t *link, unsigned port, int error)
{
    ib_domain_t *domain = link->iface->domain;
    if (error != domain->last_refusal && !link->replaces)
        ucs_warn("rc_verbs: cannot set up a connection on %s: %s",
                 domain->ports[port % IB_NO_PORT].device.name, ib_errno_text(error));
    return domain->last_refusal = error;
}

static void discard(uct_prepared_t *prepared)
{
    ib_link_destroy(container_of(prepared, ib_link_t, prepared));
}

/* A port may turn out to be down when it is opened. An answerer that has none on the dialler's
 * fabric takes any, and so gets to list the rest. */
static int make_first_qp(ib_link_t *link, const ib_params_t *peer, const char *wanted)
{
    const ib_domain_t *domain = link->iface->domain;
    ib_ports_t barred = 0;
    for (unsigned i = 0; i < domain->port_count && *wanted; i++)
        barred |= strcmp(domain->ports[i].device.name, wanted) ? UCS_BIT(i) : 0;
    for (;;) {
        unsigned port = ib_choose_port(domain, &domain->host, peer ? peer->ports : NULL, barred, 0);
        if (port == IB_NO_PORT && peer)
            port = ib_choose_port(domain, &domain->host, NULL, barred, 0);
        int error = port == IB_NO_PORT ? ENETDOWN : make_qp(link, port);
        if (error != ENETDOWN || port == IB_NO_PORT)
            return error ? refusal(link, port, error) : 0;
        barred |= UCS_BIT(port);
    }
}

int ib_offer(uct_iface_t *base, uct_handshake_t *handshake)
{
    const ib_params_t *peer = peer_params(handshake);
    if (!handshake->initiator && !peer)
        return EPROTO;
    ib_iface_t *iface = ib_iface(base);
    ib_link_t *link = malloc(sizeof(*link));
    if (!link)
        return ENOMEM;
    *link = (ib_link_t){.iface = iface,
                        .state = IB_LINK_TRYING,
                        .is_lean = iface->link_count++ >= FULL_LINKS,
                        .dialled = handshake->initiator,
                        .is_return = handshake->role == UCT_LANE_RETURN,
                        .replaces = handshake->role != UCT_LANE_FIRST,
                        .trials.best_own = IB_NO_PORT,
                        .prepared.discard = discard};
    handshake->prepared = &link->prepared;
    ib_domain_listen(iface->domain, &iface->listener);
    int error = make_first_qp(link, peer, handshake->device);
    if (error)
        return error;
    ib_params_t params = own_params(link, peer && !(error = join(link, peer)));
    if (error && peer->port_count == 1 && params.port_count == 1)
        return refusal(link, link->rail->port->index, error);
    snprintf(handshake->device, sizeof(handshake->device), "%s", link->rail->port->device.name);
    handshake->own_params.length = sizeof(params);
    memcpy(handshake->own_params.bytes, &params, sizeof(params));
    return 0;
}

/* The answerer has taken the connection by now, so a failure is left to the next trial. */
int ib_agree(uct_iface_t *iface, uct_handshake_t *handshake)
{
    const ib_params_t *answer = peer_params(handshake);
    if (answer)
        begin_trial(container_of(handshake->prepared, ib_link_t, prepared), answer);
    return answer ? 0 : EPROTO;
}

uct_link_t *ib_connect(uct_iface_t *base, uct_handshake_t *handshake)
{
    ib_link_t *link = container_of(handshake->prepared, ib_link_t, prepared);
    handshake->prepared = NULL;
    uct_link_init(&link->link, base, &handshake->peer, link->rail->port->device.name);
    link->link.written = &link->messages;
    link->link.write = ib_write;
    ucs_list_init(&link->sending);
    ucs_list_init(&link->backlog_node);
    ucs_list_init(&link->urge.node);
    ucs_list_init(&link->paths);
    ucs_list_init(&link->waiting_copies);
    ucs_list_append(&link->iface->links, &link->node);
    ib_link_news_open(link);
    ib_socket_open(link, handshake->socket);
    handshake->socket = -1;
    if (!enter_qp(link))
        ib_link_fail(link, UCS_ERR_NO_MEMORY, "this process is out of memory");
    if (link->dialled)
        ib_check_at(link, 0);
    return &link->link;
}
