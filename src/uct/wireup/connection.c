/* Open connections, and the mail that brings their lanes from the service thread to the worker. */
#include "uct/wireup/state.h"

#include "ucs/log/log.h"
#include "ucs/sys/fd.h"
#include "ucs/sys/host.h"
#include "ucs/sys/socket.h"

#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>

static ucs_list_t all_workers = UCS_LIST_INIT(all_workers);

/* In a forked child the list also has the parent's workers, which must not be used. */
uct_worker_t *uct_worker_with_identity(uint64_t worker)
{
    ucs_list_for_each (uct_wireup_t, wireup, &all_workers, node)
        if (wireup->worker->identity.worker == worker &&
            wireup->worker->identity.process == ucs_process_id())
            return wireup->worker;
    return NULL;
}

uint64_t uct_nonce(uct_worker_t *worker)
{
    uint64_t number = ++worker->wireup->last_nonce;
    return ucs_siphash(worker->wireup->nonce_key, &number, sizeof(number)).low;
}

uct_mail_t *uct_mail_create(void)
{
    uct_exchange_t silent;
    uct_exchange_init(&silent, -1);
    uct_mail_t *mail = malloc(sizeof(*mail));
    if (mail)
        *mail = (uct_mail_t){.handshake = silent.handshake, .lane = UCT_STRIPES_MAX};
    return mail;
}

void uct_mail_free(uct_mail_t *mail)
{
    if (!mail)
        return;
    uct_handshake_close(&mail->handshake);
    free(mail);
}

void uct_wireup_announce(uct_worker_t *worker)
{
    atomic_store(&worker->wireup->has_news, true);
    uct_worker_notify(worker);
}

void uct_mail_post(uct_worker_t *worker, uct_mail_t *mail)
{
    ucs_list_append(&worker->wireup->mail, &mail->node);
    uct_wireup_announce(worker);
}

/* Connections. */

static uct_connection_t *find(const uct_worker_t *worker, uint64_t peer, uint64_t number)
{
    uct_connection_t *connection = ucs_map_get(&worker->wireup->connections, peer);
    return connection && connection->number == number ? connection : NULL;
}

uct_connection_t *uct_connection_of(const uct_link_t *link)
{
    return find(link->iface->worker, link->peer.worker, link->connection);
}

void uct_connection_seal(uct_connection_t *connection)
{
    uct_search_end(connection);
    uct_stripes_stop_connecting(connection);
    if (connection->session)
        ucs_map_remove(&connection->worker->wireup->sessions, connection->session);
    connection->session = 0;
}

static void free_connection(uct_connection_t *connection)
{
    if (!connection)
        return;
    uct_connection_seal(connection);
    free(connection->address);
    free(connection->shortcut);
    free(connection);
}

static void end_connection(uct_connection_t *connection)
{
    if (connection)
        ucs_map_remove(&connection->worker->wireup->connections, connection->peer);
    free_connection(connection);
}

/* A worker of this process is trusted with plain pointers, and any peer can claim to be one. The
 * claim is true only if that worker is here, and holds the other end of this connection. */
static bool is_of_this_process(const uct_worker_t *worker, const uct_handshake_t *handshake)
{
    ucs_list_for_each (uct_wireup_t, other, &all_workers, node)
        if (other->worker->identity.worker == handshake->peer.worker)
            return ucs_map_get(handshake->initiator ? &other->connections
                                                    : &other->outgoing_by_peer,
                               worker->identity.worker);
    return false;
}

/* Null if memory ran out. */
static uct_connection_t *begin_connection(uct_worker_t *worker, uct_mail_t *mail,
                                          const uct_transcript_t *transcript)
{
    uct_wireup_t *wireup = worker->wireup;
    uct_identity_t *peer = &mail->handshake.peer;
    if (peer->process == worker->identity.process && !is_of_this_process(worker, &mail->handshake))
        peer->process = ~worker->identity.process;

    uct_connection_t *older = ucs_map_get(&wireup->connections, peer->worker);
    mail->replaces_connection = older;
    end_connection(older);
    uct_connection_t *connection = malloc(sizeof(*connection));
    if (!connection)
        return NULL;
    *connection = (uct_connection_t){.worker = worker,
                                     .peer = peer->worker,
                                     .identity = *peer,
                                     .number = ++wireup->last_connection,
                                     .initiator = mail->handshake.initiator};
    ucs_list_init(&connection->pending_stripes);
    bool heals = uct_transports[mail->transport]->reach == UCT_REACH_NETWORK;
    if (heals)
        uct_transcript_derive(transcript, &connection->session, &connection->key);
    if (ucs_map_put(&wireup->connections, peer->worker, connection) &&
        (!heals || ucs_map_put(&wireup->sessions, connection->session, connection)))
        return connection;
    end_connection(connection);
    return NULL;
}

static void add_lane(uct_connection_t *connection, uct_mail_t *mail, uint64_t last_stale_serial)
{
    uct_handshake_t *handshake = &mail->handshake;
    handshake->peer = connection->identity;
    mail->connection = connection->number;
    mail->token = connection->session;
    if (handshake->role != UCT_LANE_STRIPE)
        connection->last_stale_serial = last_stale_serial;
    if (!connection->session)
        return;
    mail->nic = uct_worker_nic(connection->worker, mail->transport, handshake->device);
    mail->nic->opened++;
    if (handshake->role == UCT_LANE_STRIPE) {
        if (handshake->initiator)
            uct_news_back(connection, mail->nic);
        return;
    }

    struct sockaddr_storage near, far;
    ucs_socket_ends(handshake->socket, &near, &far);
    uct_lane_place_t left = connection->lane;
    connection->lane = (uct_lane_place_t){.number = left.number + 1, .nic = mail->nic};
    mail->lane = connection->lane.number;
    memcpy(&connection->lane.far, &far, sizeof(connection->lane.far));
    if (handshake->role == UCT_LANE_FIRST)
        connection->home = connection->lane;
    else
        uct_heal_moved(connection, &left, handshake->role);
}

uct_connection_t *uct_connection_open(uct_worker_t *worker, uct_mail_t *mail,
                                      uct_transport_id_t transport, uct_exchange_t *exchange)
{
    uct_handshake_t empty = mail->handshake;
    mail->handshake = exchange->handshake;
    mail->transport = transport;
    exchange->handshake = empty;

    uct_connection_t *connection =
        mail->handshake.role == UCT_LANE_FIRST
            ? begin_connection(worker, mail, &exchange->transcript)
            : ucs_map_get(&worker->wireup->connections, mail->handshake.peer.worker);
    if (connection)
        add_lane(connection, mail, exchange->received.serial);
    else
        mail->status = UCS_ERR_NO_MEMORY;
    uct_iface_t *iface = worker->ifaces[transport];
    iface->ops.lane.established(iface, &mail->handshake);
    uct_mail_post(worker, mail);
    return connection;
}

uct_goal_t uct_connection_goal(const uct_connection_t *connection, uct_lane_role_t role,
                               void (*stepped)(uct_attempt_t *, int))
{
    return (uct_goal_t){.worker = connection->worker,
                        .peer = connection->peer,
                        .session = connection->session,
                        .secret = connection->key,
                        .role = role,
                        .stepped = stepped};
}

unsigned uct_connection_ways(const uct_connection_t *connection,
                             uct_way_t ways[static UCT_WAYS_MAX])
{
    if (!connection->address)
        return 0;
    unsigned count = uct_list_ways(connection->worker, connection->address, connection->shortcut,
                                   ways, NULL),
             kept = 0;
    for (const uct_way_t *way = ways; way < ways + count; way++)
        if (uct_transports[way->transport]->reach == UCT_REACH_NETWORK &&
            (!way->route.is_last_resort ||
             ucs_socket_same_host(&way->route.remote, &connection->home.far)))
            ways[kept++] = *way;
    return kept;
}

static void introduce(const uct_link_t *link, const uct_address_t *address)
{
    ucs_service_lock();
    uct_connection_t *connection = uct_connection_of(link);
    if (connection && !connection->address &&
        (connection->address = malloc(address->preamble.length)))
        memcpy(connection->address, address, address->preamble.length);
    ucs_service_unlock();
}

static void link_ended(const uct_link_t *link)
{
    ucs_service_lock();
    uct_connection_t *connection = uct_connection_of(link);
    if (link->role != UCT_LANE_STRIPE)
        end_connection(connection);
    else if (connection)
        connection->stripe_slots &= ~UCS_BIT(link->lane);
    ucs_service_unlock();
}

/* The worker's side. */

/* The peer has connected again, so it is done with the lane that we still hold. It counts on our
 * having all that our kernel or NIC has acknowledged. */
static void retire_old_link(uct_worker_t *worker, const uct_mail_t *mail)
{
    uct_link_t *old = NULL;
    ucs_list_for_each (uct_link_t, link, &worker->links, node)
        if (link->peer.worker == mail->handshake.peer.worker && link->role != UCT_LANE_STRIPE)
            old = link;
    if (!old || (!mail->replaces_connection && old->role == UCT_LANE_STAND_IN))
        return;
    old->iface->ops.lane.drain(old);
    if (mail->replaces_connection)
        uct_link_break(old, UCS_ERR_CONNECTION_RESET);
    else
        uct_link_lose(old, UCS_ERR_CONNECTION_RESET, UCT_OUTAGE_CONNECTION, "it was replaced");
}

static void adoption_failed(uct_worker_t *worker, const uct_mail_t *mail, int error)
{
    const uct_handshake_t *handshake = &mail->handshake;
    bool is_spare = handshake->role == UCT_LANE_STRIPE;
    ucs_log_line(is_spare ? UCS_LOG_LEVEL_DIAG : UCS_LOG_LEVEL_ERROR,
                 "cannot set up the %s connection to worker %016" PRIx64 ": %s",
                 uct_transports[mail->transport]->name, handshake->peer.worker,
                 ucs_errno_text(error));
    link_ended(&(uct_link_t){.iface = worker->ifaces[mail->transport],
                             .peer = handshake->peer,
                             .connection = mail->connection,
                             .role = handshake->role,
                             .lane = mail->lane});
    if (!is_spare)
        worker->upcalls->unreachable(worker, handshake->peer.worker, ucs_errno_status(error));
}

void uct_connection_adopt(uct_worker_t *worker, uct_mail_t *mail)
{
    uct_handshake_t *handshake = &mail->handshake;
    if (mail->status != UCS_OK) {
        worker->upcalls->unreachable(worker, handshake->peer.worker, mail->status);
        return;
    }
    uct_iface_t *iface = worker->ifaces[mail->transport];
    uct_link_t *link = iface->ops.lane.connect(iface, handshake);
    if (!link) {
        adoption_failed(worker, mail, errno);
        return;
    }
    link->role = handshake->role;
    link->initiator = handshake->initiator;
    link->connection = mail->connection;
    link->lane = mail->lane;
    link->token = mail->token;
    link->nic = mail->nic ?: link->nic;
    if (uct_is_last_resort(mail->transport) && link->role == UCT_LANE_FIRST)
        uct_fallback_check(worker, &link->peer, NULL);
    uct_iface_poll(iface, true);
    worker->upcalls->connected(worker, link);
}

/* The session of a later lane may have ended while that was in the mail. */
static bool is_wanted(uct_worker_t *worker, const uct_mail_t *mail)
{
    if (mail->handshake.role == UCT_LANE_FIRST)
        return true;
    ucs_service_lock();
    bool stands = find(worker, mail->handshake.peer.worker, mail->connection);
    ucs_service_unlock();
    return stands;
}

static void open_mail(uct_worker_t *worker, uct_mail_t *mail)
{
    uct_lane_role_t role = mail->handshake.role;
    uct_worker_bury_links(worker);
    if (mail->replaces_connection ||
        ((role == UCT_LANE_REPLACEMENT || role == UCT_LANE_RETURN) && is_wanted(worker, mail))) {
        retire_old_link(worker, mail);
        uct_worker_bury_links(worker);
    }
    if (is_wanted(worker, mail))
        uct_connection_adopt(worker, mail);
}

static unsigned read_mail(uct_worker_t *worker)
{
    if (!atomic_exchange(&worker->wireup->has_news, false))
        return 0;
    unsigned count = uct_conn_requests_report(worker);

    ucs_list_t post;
    ucs_list_init(&post);
    ucs_service_lock();
    ucs_list_move(&post, &worker->wireup->mail);
    ucs_service_unlock();

    for (; !ucs_list_empty(&post); count++) {
        uct_mail_t *mail = container_of(ucs_list_pop(&post), uct_mail_t, node);
        open_mail(worker, mail);
        uct_mail_free(mail);
    }
    return count;
}

static bool create(uct_worker_t *worker)
{
    ucs_siphash_t keys[2];
    if (!ucs_random(keys, sizeof(keys)))
        return false;
    uct_wireup_t *wireup = worker->wireup = calloc(1, sizeof(*wireup));
    if (!wireup)
        return false;
    wireup->secret = keys[0];
    wireup->nonce_key = keys[1];
    ucs_list_init(&wireup->overflow);
    ucs_list_init(&wireup->acceptors);
    ucs_list_init(&wireup->outgoing);
    ucs_list_init(&wireup->mail);
    ucs_list_init(&wireup->requests);
    ucs_list_init(&wireup->changed_requests);
    wireup->worker = worker;
    ucs_service_lock();
    ucs_list_append(&all_workers, &wireup->node);
    ucs_service_unlock();
    return true;
}

void uct_wireup_stop(uct_worker_t *worker)
{
    ucs_service_lock();
    worker->wireup->stopped = true;
    uct_acceptors_close_all(worker->wireup, worker->wireup->sessions.count);
    uct_outgoing_drop_all(worker->wireup);
    uct_conn_requests_drop_all(worker->wireup);
    ucs_list_remove(&worker->wireup->node);
    ucs_service_unlock();
}

static void destroy(uct_worker_t *worker)
{
    uct_wireup_t *wireup = worker->wireup;
    uct_wireup_stop(worker);
    ucs_service_lock();
    uct_acceptors_close_all(wireup, false);
    ucs_map_for_each (uct_connection_t, connection, &wireup->connections)
        free_connection(connection);
    ucs_service_unlock();
    ucs_list_for_each (uct_mail_t, mail, &wireup->mail, node)
        uct_mail_free(mail);
    ucs_map_destroy(&wireup->connections);
    ucs_map_destroy(&wireup->sessions);
    ucs_map_destroy(&wireup->outgoing_by_peer);
    ucs_map_destroy(&wireup->overflow_by_nonce);
    free(wireup);
    worker->wireup = NULL;
    uct_managers_settle();
}

const uct_connector_t uct_wireup_connector = {
    .create = create,
    .destroy = destroy,
    .report = read_mail,
    .link_ended = link_ended,
    .introduce = introduce,
    .doubt = uct_heal_doubt,
    .replace = uct_heal_replace,
    .stripe = uct_stripes_connect,
};
