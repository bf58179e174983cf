/* Open connections, and the mail that brings them from the service thread to the worker. */
#include "uct/wireup/state.h"

#include "ucs/log/log.h"
#include "ucs/sys/fd.h"
#include "ucs/sys/host.h"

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
        *mail = (uct_mail_t){.handshake = silent.handshake};
    return mail;
}

void uct_mail_free(uct_mail_t *mail)
{
    if (!mail)
        return;
    uct_handshake_close(&mail->handshake);
    free(mail);
}

void uct_mail_post(uct_worker_t *worker, uct_mail_t *mail)
{
    ucs_list_append(&worker->wireup->mail, &mail->node);
    uct_worker_notify(worker);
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

void uct_connection_open(uct_worker_t *worker, uct_mail_t *mail, uct_transport_id_t transport,
                         uct_handshake_t *handshake, uint64_t last_stale_serial)
{
    uct_wireup_t *wireup = worker->wireup;
    uct_handshake_t empty = mail->handshake;
    mail->handshake = *handshake;
    mail->transport = transport;
    *handshake = empty;
    if (mail->handshake.peer.process == worker->identity.process &&
        !is_of_this_process(worker, &mail->handshake))
        mail->handshake.peer.process = ~worker->identity.process;

    uint64_t peer = mail->handshake.peer.worker;
    uct_connection_t *connection = ucs_map_get(&wireup->connections, peer);
    mail->replaces_connection = connection;
    if (!connection)
        connection = malloc(sizeof(*connection));
    if (connection && ucs_map_put(&wireup->connections, peer, connection)) {
        mail->connection = ++wireup->last_connection;
        *connection = (uct_connection_t){mail->connection, last_stale_serial};
    } else {
        free(connection);
        mail->status = UCS_ERR_NO_MEMORY;
    }
    uct_iface_t *iface = worker->ifaces[transport];
    iface->ops.lane.established(iface, &mail->handshake);
    uct_mail_post(worker, mail);
}

static void end_connection(uct_worker_t *worker, uint64_t peer, uint64_t number)
{
    ucs_service_lock();
    uct_connection_t *connection = ucs_map_get(&worker->wireup->connections, peer);
    if (connection && connection->number == number) {
        ucs_map_remove(&worker->wireup->connections, peer);
        free(connection);
    }
    ucs_service_unlock();
}

/* The peer connected again, so it has lost the connection that we still hold. */
static void retire_old_link(uct_worker_t *worker, uint64_t peer)
{
    ucs_list_for_each (uct_link_t, link, &worker->links, node)
        if (link->peer.worker == peer)
            uct_link_break(link, UCS_ERR_CONNECTION_RESET);
}

void uct_connection_adopt(uct_worker_t *worker, uct_mail_t *mail)
{
    uint64_t peer = mail->handshake.peer.worker;
    if (mail->status != UCS_OK) {
        worker->upcalls->unreachable(worker, peer, mail->status);
        return;
    }

    const char *transport = uct_transports[mail->transport]->name;
    uct_iface_t *iface = worker->ifaces[mail->transport];
    uct_link_t *link = iface->ops.lane.connect(iface, &mail->handshake);
    if (!link) {
        ucs_status_t status = ucs_errno_status(errno);
        ucs_error("cannot set up the %s connection to worker %016" PRIx64 ": %s", transport, peer,
                  ucs_errno_text(errno));
        end_connection(worker, peer, mail->connection);
        worker->upcalls->unreachable(worker, peer, status);
        return;
    }
    link->connection = mail->connection;
    if (uct_is_last_resort(mail->transport))
        uct_fallback_check(worker, &link->peer, NULL);
    uct_iface_poll(iface, true);
    worker->upcalls->connected(worker, link);
}

static unsigned read_mail(uct_worker_t *worker)
{
    unsigned count = uct_conn_requests_report(worker);

    ucs_list_t post;
    ucs_list_init(&post);
    ucs_service_lock();
    ucs_list_move(&post, &worker->wireup->mail);
    ucs_service_unlock();

    for (; !ucs_list_empty(&post); count++) {
        uct_mail_t *mail = container_of(ucs_list_pop(&post), uct_mail_t, node);
        if (mail->replaces_connection)
            retire_old_link(worker, mail->handshake.peer.worker);
        uct_worker_bury_links(worker);
        uct_connection_adopt(worker, mail);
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
    uct_acceptors_close_all(worker->wireup);
    uct_outgoing_drop_all(worker->wireup);
    uct_conn_requests_drop_all(worker->wireup);
    ucs_list_remove(&worker->wireup->node);
    ucs_service_unlock();
}

static void destroy(uct_worker_t *worker)
{
    uct_wireup_t *wireup = worker->wireup;
    uct_wireup_stop(worker);
    ucs_list_for_each (uct_mail_t, mail, &wireup->mail, node)
        uct_mail_free(mail);
    ucs_map_for_each (uct_connection_t, connection, &wireup->connections)
        free(connection);
    ucs_map_destroy(&wireup->connections);
    ucs_map_destroy(&wireup->outgoing_by_peer);
    ucs_map_destroy(&wireup->overflow_by_nonce);
    free(wireup);
    worker->wireup = NULL;
    uct_managers_settle();
}

const uct_connector_t uct_wireup_connector = {
    .create = create, .destroy = destroy, .report = read_mail, .link_ended = end_connection};
