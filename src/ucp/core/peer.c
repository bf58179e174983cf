#include "ucp/core/peer.h"

#include "ucp/core/dormant.h"
#include "ucp/core/ep.h"
#include "ucp/core/explain.h"
#include "ucp/core/replies.h"
#include "ucs/clock.h"
#include "uct/wireup/wireup.h"

#include <inttypes.h>
#include <stdlib.h>

/* How many peers with no link and no endpoint are remembered by a number alone. */
enum {
    CHANNEL_COUNTS_MAX = 65536
};

static size_t protocols_size(const ucp_worker_t *worker)
{
    size_t size = 0;
    for (const ucp_protocol_ops_t *const *each = worker->protocols; *each; each++)
        size += ucp_state_room((*each)->peer_size);
    return size;
}

static void add_to_protocols(ucp_peer_t *peer)
{
    char *state = (char *)peer + ucp_state_room(sizeof(*peer));
    memset(state, 0, protocols_size(peer->worker));
    for (const ucp_protocol_ops_t *const *each = peer->worker->protocols; *each; each++) {
        if ((*each)->add_peer)
            (*each)->add_peer(peer, state);
        state += ucp_state_room((*each)->peer_size);
    }
}

ucp_peer_t *ucp_peer_get(ucp_worker_t *worker, uint64_t id)
{
    ucp_peer_t *peer = ucs_map_get(&worker->peers, id);
    if (peer)
        return peer;
    peer = malloc(ucp_state_room(sizeof(*peer)) + protocols_size(worker));
    if (!peer || !ucs_map_put(&worker->peers, id, peer)) {
        free(peer);
        return NULL;
    }
    *peer = (ucp_peer_t){
        .worker = worker, .id = id, .references = 1, .next_channel = {0, UCP_CHANNEL_CROSSED}};
    peer->next_channel[0] = (uintptr_t)ucs_map_get(&worker->channel_counts, id);
    ucs_map_remove(&worker->channel_counts, id);
    ucs_list_init(&peer->eps);
    ucp_parting_init(peer);
    ucp_traffic_add_peer(peer);
    add_to_protocols(peer);
    ucp_dormant_adopt(peer);
    return peer;
}

static void forget_address(ucp_peer_t *peer)
{
    free(peer->address);
    free(peer->shortcut);
    peer->address = NULL;
    peer->shortcut = NULL;
}

void ucp_peer_release(ucp_peer_t *peer)
{
    ucs_assert(peer->references);
    if (--peer->references) {
        if (unlikely(peer->parting.state == UCP_PARTING_WISHED) && peer->link)
            ucp_parting_consider(peer);
        return;
    }
    uct_alarm_cancel(&peer->parting.alarm);
    ucs_assert(ucs_list_empty(&peer->eps));
    ucp_protocols_call(peer->worker, free_peer, peer);
    ucp_traffic_remove_peer(peer);
    ucs_map_destroy(&peer->channels);
    forget_address(peer);
    free(peer);
}

bool ucp_peer_can_be_forgotten(const ucp_peer_t *peer)
{
    return !peer->next_channel[0] || peer->worker->channel_counts.count < CHANNEL_COUNTS_MAX;
}

void ucp_peer_prune(ucp_peer_t *peer)
{
    /* A closing worker is walking its table, and frees them all afterwards. */
    if (peer->status != UCS_OK || !ucs_list_empty(&peer->eps) || peer->worker->closing)
        return;
    if (peer->link) {
        ucp_parting_postpone(peer);
        return;
    }
    forget_address(peer);
    void *count = (void *)(uintptr_t)peer->next_channel[0];
    if (count && (peer->connect_started || !ucp_peer_can_be_forgotten(peer) ||
                  !ucs_map_put(&peer->worker->channel_counts, peer->id, count)))
        return;
    peer->status = UCS_ERR_NOT_CONNECTED;
    ucs_map_remove(&peer->worker->peers, peer->id);
    ucp_peer_release(peer);
}

/* False if memory ran out. */
static bool keep_address(ucp_peer_t *peer, const uct_address_t *address,
                         const uct_route_t *shortcut)
{
    if (shortcut && peer->link) {
        if (!peer->shortcut && !(peer->shortcut = malloc(sizeof(*shortcut))))
            return false;
        *peer->shortcut = *shortcut;
    }
    uct_address_t *copy = realloc(peer->address, address->preamble.length);
    if (copy)
        peer->address = memcpy(copy, address, address->preamble.length);
    return copy;
}

ucs_status_t ucp_peer_at(ucp_worker_t *worker, const uct_address_t *address,
                         const uct_route_t *shortcut, ucp_peer_t **found)
{
    ucp_peer_t *peer = *found = ucp_peer_get(worker, address->identity.worker);
    if (!peer)
        return UCS_ERR_NO_MEMORY;
    if (peer->link ? ucp_peer_is_open(peer) : peer->connect_started)
        return UCS_OK;

    uct_transport_id_t transport;
    ucs_status_t status = uct_reach(&worker->uct, address, shortcut, &transport);
    if (status != UCS_OK || !keep_address(peer, address, shortcut)) {
        ucp_peer_prune(peer);
        return status ?: UCS_ERR_NO_MEMORY;
    }
    if (!peer->link)
        peer->transport = transport;
    return UCS_OK;
}

static void destroy_eps(ucs_list_t *eps)
{
    ucs_list_for_each (ucp_ep_t, ep, eps, peer_node)
        ucp_ep_destroy_now(ep);
}

/* A peer that fails twice before the application looks leaves only its first streams. */
static void keep_departed(ucp_peer_t *peer)
{
    ucs_map_t *departed = &peer->worker->departed;
    if (ucs_list_empty(&peer->eps))
        return;
    if (!ucs_map_get(departed, peer->id) && ucs_map_put(departed, peer->id, peer)) {
        ucp_peer_hold(peer);
        return;
    }
    ucs_error("cannot keep what worker %016" PRIx64 " wrote to endpoints that do not exist yet",
              peer->id);
    destroy_eps(&peer->eps);
}

void ucp_peer_prune_departed(ucp_peer_t *peer)
{
    if (ucs_list_empty(&peer->eps)) {
        ucs_map_remove(&peer->worker->departed, peer->id);
        ucp_peer_release(peer);
    }
}

static void lose_link(ucp_peer_t *peer, ucs_status_t status)
{
    ucp_protocols_call(peer->worker, lose_peer, peer, status);
    peer->worker->budget.peers -= peer->link != NULL;
    if (peer->session)
        ucp_session_close(peer->session);
    peer->session = NULL;
    peer->link = NULL;
    ucp_traffic_hand_over(peer);
    uct_alarm_cancel(&peer->parting.alarm);
}

/* Endpoints that could not connect give their numbers back. The peer still counts earlier ones. */
static void keep_channel_count(ucp_peer_t *peer)
{
    ucp_channel_t count = peer->next_channel[0];
    ucs_list_for_each (ucp_ep_t, ep, &peer->eps, peer_node)
        if (ep->channel % UCP_CHANNEL_STEP == 0)
            count = ucs_min(count, ep->channel);
    if (count && ucp_peer_can_be_forgotten(peer))
        ucs_map_put(&peer->worker->channel_counts, peer->id, (void *)(uintptr_t)count);
}

static void fail(ucp_peer_t *peer, ucs_status_t status)
{
    ucp_worker_t *worker = peer->worker;
    ucs_diag("worker %016" PRIx64 " is gone: %s", peer->id, ucs_status_string(status));
    if (peer->session)
        ucp_session_give_back_all(peer->session);
    peer->status = status;
    ucs_map_remove(&worker->peers, peer->id);
    if (!peer->link)
        keep_channel_count(peer);

    ucp_inbound_t *inbound = &peer->inbound;
    if (inbound->finish)
        inbound->finish(peer, status);
    inbound->finish = NULL;
    ucs_list_for_each (ucp_ep_t, ep, &peer->eps, peer_node) {
        ucp_ep_fail(ep, status);
        if (ep->known) {
            ucp_ep_unbind(ep);
            if (ep->for_reply)
                ucp_reply_orphaned(ep);
        } else if (!ep->has_input || ep->channel % UCP_CHANNEL_STEP) {
            ucp_ep_destroy_now(ep);
        }
    }
    keep_departed(peer);
    lose_link(peer, status);
    ucp_peer_release(peer);
}

/* Nothing was under way, so the protocols can start afresh, and the endpoints wait on. */
static void part(ucp_peer_t *peer)
{
    lose_link(peer, UCS_ERR_NOT_CONNECTED);
    ucp_protocols_call(peer->worker, free_peer, peer);
    add_to_protocols(peer);
    peer->connect_started = false;
    peer->sent_until = 0;
    ucp_parting_done(peer);
}

void ucp_peer_connect(ucp_peer_t *peer, const uct_route_t *shortcut)
{
    if (peer->link || peer->connect_started || !peer->address)
        return;
    peer->connect_started = true;
    ucs_status_t status =
        uct_connect(&peer->worker->uct, peer->address, shortcut ?: peer->shortcut);
    if (status != UCS_OK)
        fail(peer, status);
}

static void use_link(ucp_peer_t *peer, uct_link_t *link)
{
    peer->link = link;
    ucs_list_for_each (ucp_ep_t, ep, &peer->eps, peer_node) {
        ep->link = ep->link ? link : NULL;
        ucp_ep_stir(ep);
    }
}

/* Either side must be able to find a session its next lane. */
static void exchange_addresses(ucp_peer_t *peer, uct_link_t *link)
{
    uct_worker_t *uct = &peer->worker->uct;
    if (peer->address)
        uct->connector->introduce(link, peer->address);
    if (!link->initiator)
        return;
    union {
        uct_address_t address;
        char room[UCT_ADDRESS_MAX];
    } own;
    size_t length = uct_address_pack(uct, true, &own.address);
    own.address.secret = (ucs_siphash_t){0};
    uct_address_seal(&own.address, length);
    uct_link_send(link, UCP_RECORD_ADDRESS, &own, length, NULL, 0);
}

void ucp_peer_introduced(uct_link_t *link, const uct_arrival_t *record)
{
    const uct_address_t *address = record->header;
    if (!link->token || address->preamble.length != record->header_length ||
        uct_address_fault(address) || address->identity.worker != link->peer.worker)
        uct_link_violation(link, "a malformed address");
    else
        link->iface->worker->connector->introduce(link, address);
}

static void begin_with(ucp_peer_t *peer, uct_link_t *link)
{
    peer->worker->budget.peers++;
    ucp_credit_init(&peer->tag_credit, link->peer.first_credit);
    if (link->token && (peer->session = ucp_session_open(&peer->worker->sessions, link)))
        exchange_addresses(peer, link);
    else if (link->token)
        uct_link_break(link, UCS_ERR_NO_MEMORY);
}

void ucp_peer_connected(uct_worker_t *uct, uct_link_t *link)
{
    ucp_worker_t *worker = ucp_worker_of(uct);
    ucp_peer_t *peer = link->owner = ucp_peer_get(worker, link->peer.worker);
    if (!peer) {
        uct_link_break(link, UCS_ERR_NO_MEMORY);
        return;
    }
    if (link->role == UCT_LANE_STRIPE) {
        ucp_protocols_call(worker, add_lane, peer, link);
        return;
    }
    if (link->role == UCT_LANE_FIRST)
        begin_with(peer, link);
    else
        ucp_session_resume(peer->session, link);
    use_link(peer, link);
    ucp_traffic_hand_over(peer);
    peer->transport = link->iface->id;
    peer->counts.healed += link->role != UCT_LANE_FIRST;
    peer->counts.healing = false;
    peer->paths = ucp_paths_choose(uct, peer->transport, &link->peer);
    ucp_explain_link(peer);
    if (link->role != UCT_LANE_FIRST)
        return;
    forget_address(peer);
    if (link->initiator && ucs_list_empty(&peer->eps)) /* it was closed meanwhile */
        ucp_parting_consider(peer);
}

void ucp_peer_unreachable(uct_worker_t *uct, uint64_t id, ucs_status_t status)
{
    ucp_peer_t *peer = ucs_map_get(&ucp_worker_of(uct)->peers, id);
    if (peer && !peer->link)
        fail(peer, status);
    else if (peer && peer->session && ucp_session_is_suspended(peer->session))
        uct_link_break(peer->link, status);
}

static bool look_for_another_lane(ucp_peer_t *peer)
{
    uct_worker_t *uct = &peer->worker->uct;
    uct_link_t *lost = peer->link;
    bool fruitless = lost->never_worked || ucp_session_is_resuming(peer->session);
    uct_link_t *stand_in = ucp_session_suspend(peer->session, ucs_now(), uct_keepalive_time(uct));
    if (!stand_in)
        return false;
    use_link(peer, stand_in);
    peer->counts.healing = true;
    ucp_session_give_back_all(peer->session);
    if (!uct->connector->replace(lost, fruitless))
        uct_link_break(stand_in, lost->status);
    return true;
}

/* The loss of a stripe lane is no loss to the session, unless a worker was at fault. */
static void lose_stripe_lane(ucp_peer_t *peer, uct_link_t *link)
{
    if (!link->outage && link->status != UCS_ERR_CONNECTION_RESET)
        uct_link_break(peer->link, link->status);
    ucp_protocols_call(peer->worker, lose_lane, peer, link);
}

/* A peer that sends more after it has asked to part does not close the link, unless it dies. */
static bool has_parted(const ucp_peer_t *peer)
{
    ucs_list_for_each (ucp_ep_t, ep, &peer->eps, peer_node)
        if (!ep->adopted && !ep->sockets)
            return false;
    return !ucp_peer_is_open(peer) && peer->references == 1 && !peer->inbound.finish;
}

void ucp_peer_broken(uct_link_t *link)
{
    ucp_peer_t *peer = link->owner;
    if (peer && link->role == UCT_LANE_STRIPE)
        lose_stripe_lane(peer, link);
    else if (!peer || (peer->session && look_for_another_lane(peer)))
        return;
    else if (has_parted(peer))
        part(peer);
    else
        fail(peer, link->status);
}

uct_iface_t *ucp_peer_direct(ucp_peer_t *peer, ucs_memory_type_t type)
{
    int id = (int)peer->paths.direct[type];
    return id < 0 ? NULL : uct_worker_iface(&peer->worker->uct, id);
}

static ucp_inbound_t stop_filling(ucp_peer_t *peer)
{
    ucp_inbound_t inbound = peer->inbound;
    peer->inbound.finish = NULL;
    peer->link->rx_cursor = NULL;
    peer->link->rx_in_pieces = false;
    if (peer->session)
        ucp_session_drop_body(peer->session);
    return inbound;
}

void ucp_peer_drop_inbound(ucp_peer_t *peer, const void *target)
{
    if (ucp_peer_is_filling(peer, target))
        stop_filling(peer);
}

void *ucp_peer_out_of_memory(ucp_peer_t *peer, size_t length)
{
    ucs_error("out of memory for %zu bytes from worker %016" PRIx64 ", so its connection is closed",
              length, peer->id);
    if (peer->link) /* a deferred active message may outlast it */
        uct_link_break(peer->link, UCS_ERR_NO_MEMORY);
    return NULL;
}

void ucp_peers_abandon(ucp_worker_t *worker)
{
    ucs_map_for_each (ucp_peer_t, peer, &worker->peers) {
        /* A body that was on its way into a caller's buffer must go no further. A put is still
         * applied, as the flush behind it will be answered. */
        if (peer->inbound.finish && !peer->inbound.outlasts_endpoints)
            stop_filling(peer).finish(peer, UCS_ERR_CANCELED);
        destroy_eps(&peer->eps);
        ucp_protocols_call(worker, lose_peer, peer, UCS_ERR_CANCELED);
    }
    destroy_eps(&worker->loose_eps);
}

void ucp_peers_destroy(ucp_worker_t *worker)
{
    destroy_eps(&worker->loose_eps);
    ucs_map_for_each (ucp_peer_t, peer, &worker->peers)
        ucp_peer_release(peer);
    ucs_map_destroy(&worker->peers);
    ucs_map_for_each (ucp_peer_t, peer, &worker->departed) {
        destroy_eps(&peer->eps);
        ucp_peer_release(peer);
    }
    ucs_map_destroy(&worker->departed);
    ucs_map_destroy(&worker->channel_counts);
    ucs_map_destroy(&worker->dormant_eps);
    ucp_replies_destroy(worker);
    ucp_pages_destroy(&worker->sessions.pages);
}
