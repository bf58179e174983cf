/* The accepting side: incoming sockets, from accept() until their handshake has passed. Each costs
 * one of a fixed number of slots, and no allocation, unless its hello was made with the secret and
 * it would otherwise lose its slot. */
#include "uct/wireup/state.h"

#include "ucs/clock.h"
#include "ucs/log/log.h"
#include "ucs/sys/fd.h"
#include "uct/wireup/conn_request.h"

#include <errno.h>
#include <stdlib.h>
#include <sys/epoll.h>

#define HANDSHAKE_TIMEOUT (5 * UCS_SECOND)
#define COMPLAINT_PAUSE   (600 * UCS_SECOND)

void uct_complain(uct_worker_t *worker, int error)
{
    uct_complaint_t kind = error == EPROTO            ? UCT_COMPLAINT_FOREIGN
                           : error == EPROTONOSUPPORT ? UCT_COMPLAINT_VERSION
                                                      : UCT_COMPLAINT_SHORTAGE;
    if (ucs_now() < worker->wireup->quiet_until[kind])
        return;
    worker->wireup->quiet_until[kind] = ucs_after(COMPLAINT_PAUSE);
    if (kind == UCT_COMPLAINT_VERSION)
        ucs_warn("refused a client that speaks another wire version than ours, %d",
                 UCT_WIRE_VERSION);
    else if (kind == UCT_COMPLAINT_FOREIGN)
        ucs_diag("dropped a client that is not Weft; a peer that runs UCX cannot connect");
    else if (error == EUSERS)
        ucs_error("refused a client, as %d connection requests are waiting for an answer",
                  UCT_PENDING_REQUESTS_MAX);
    else
        ucs_error("cannot accept a connection: %s", ucs_errno_text(error));
}

/* Tells both the peer and our own user why it is turned away. */
static void refuse(uct_worker_t *worker, int socket, int cause)
{
    /* The peer tries again after these errors, and reports them if they persist. */
    if (cause != ETOOMANYREFS && cause != ECONNRESET)
        uct_complain(worker, cause);
    uct_handshake_refuse(socket, cause);
}

static uct_connection_t *session_named(const uct_worker_t *worker, const uct_exchange_t *exchange)
{
    return ucs_map_get(&worker->wireup->sessions, exchange->hello.session);
}

bool uct_welcome(uct_worker_t *worker, uct_exchange_t *exchange)
{
    const uct_handshake_msg_t *request = &exchange->received;
    uct_handshake_t *handshake = &exchange->handshake;
    uct_iface_t *iface = worker->ifaces[request->transport];
    uct_handshake_msg_t welcome = {.kind = UCT_HANDSHAKE_WELCOME,
                                   .serial = worker->wireup->last_serial};

    const uct_connection_t *session = session_named(worker, exchange);
    const char *device = handshake->role == UCT_LANE_RETURN ? session->home.nic->device : NULL;

    uct_mail_t *mail = uct_mail_create();
    int error = mail ? uct_offer(iface, handshake, device) : ENOMEM;
    if (!error)
        error = uct_handshake_send(worker, exchange, welcome);

    if (error) {
        /* A session's lanes are asked for again and again, while a port is down. */
        if (session)
            uct_handshake_refuse(handshake->socket, error);
        else
            refuse(worker, handshake->socket, error);
        uct_mail_free(mail);
        uct_handshake_close(handshake);
        return false;
    }
    uct_connection_t *connection = uct_connection_open(worker, mail, request->transport, exchange);
    if (connection && !session)
        connection->is_server = exchange->through_listener;
    return true;
}

/* A listener may hand its clients to other workers, and its port may be their only way in. */
static uct_worker_t *addressee(const uct_acceptor_t *acceptor, const uct_exchange_t *exchange)
{
    uint64_t wanted = exchange->hello.worker;
    uct_worker_t *worker = acceptor->worker;
    if (wanted != worker->identity.worker)
        worker = acceptor->listener ? uct_worker_with_identity(wanted) : NULL;
    if (!worker)
        return NULL;
    bool is_open = exchange->hello.session ? session_named(worker, exchange) != NULL
                                           : !worker->wireup->stopped;
    return is_open ? worker : NULL;
}

/* The steps below return zero once the socket is dealt with, EAGAIN while more is to come, and
 * ESTALE or EKEYREJECTED for a stranger. */

static int take_conn_request(uct_acceptor_t *acceptor, uct_exchange_t *exchange)
{
    int socket = exchange->handshake.socket, error;
    if (acceptor->dismissed)
        uct_handshake_refuse(socket, ECONNREFUSED);
    else if ((error = uct_conn_request_receive(acceptor->worker, acceptor, acceptor->listener,
                                               exchange)))
        refuse(acceptor->worker, socket, error);
    return 0;
}

static int take_hello(const uct_acceptor_t *acceptor, uct_exchange_t *exchange)
{
    exchange->hello = exchange->received.hello;
    uct_worker_t *worker = addressee(acceptor, exchange);
    if (!worker)
        return ESTALE;
    const uct_connection_t *session = session_named(worker, exchange);
    exchange->transcript =
        uct_transcript_begin(session ? session->key : worker->wireup->secret, acceptor->place);
    exchange->through_listener = acceptor->listener;
    int error = uct_handshake_verify(exchange, UCT_HANDSHAKE_HELLO);
    if (error)
        return error;
    exchange->challenged = true;
    uct_handshake_msg_t challenge = {.kind = UCT_HANDSHAKE_CHALLENGE, .nonce = uct_nonce(worker)};
    return uct_handshake_send(worker, exchange, challenge) ?: EAGAIN;
}

static bool can_be_served(const uct_worker_t *worker, const uct_handshake_msg_t *request)
{
    if (request->from.worker == worker->identity.worker ||
        request->transport >= uct_transport_count)
        return false;
    const uct_transport_t *transport = uct_transports[request->transport];
    return transport->links && transport->reach != UCT_REACH_WORKER &&
           (worker->identity.transports & UCS_BIT(request->transport)) &&
           worker->ifaces[request->transport];
}

static int take_later_lane(uct_worker_t *worker, uct_exchange_t *exchange)
{
    const uct_handshake_msg_t *request = &exchange->received;
    uct_connection_t *connection = session_named(worker, exchange);
    uct_lane_role_t role = request->role;
    if (request->from.worker != connection->peer || role == UCT_LANE_FIRST ||
        role > UCT_LANE_STRIPE || uct_transports[request->transport]->reach != UCT_REACH_NETWORK ||
        (role == UCT_LANE_STRIPE && !worker->ifaces[request->transport]->ops.lane.per_rail))
        return ESTALE;
    exchange->handshake.role = role;
    if (role == UCT_LANE_STRIPE ||
        (request->serial > connection->last_stale_serial && uct_heal_yields_to(connection)))
        uct_welcome(worker, exchange);
    return 0;
}

static int take_request(const uct_acceptor_t *acceptor, uct_exchange_t *exchange)
{
    const uct_handshake_msg_t *request = &exchange->received;
    int error = uct_handshake_verify(exchange, UCT_HANDSHAKE_REQUEST);
    if (error)
        return error;
    uct_worker_t *worker = addressee(acceptor, exchange); /* it may have gone since the hello */
    if (!worker || !can_be_served(worker, request))
        return ESTALE;
    if (exchange->hello.session)
        return take_later_lane(worker, exchange);
    const uct_connection_t *connection =
        ucs_map_get(&worker->wireup->connections, request->from.worker);
    /* If the first lane has broken, the peer may never have had our welcome, and asks again. */
    bool stale = connection && request->serial <= connection->last_stale_serial &&
                 !(connection->search && connection->lane.number == connection->home.number);
    if (!stale && !uct_outgoing_crossed(worker, exchange))
        uct_welcome(worker, exchange);
    return 0;
}

static int receive_step(uct_acceptor_t *acceptor, uct_exchange_t *exchange)
{
    int error = uct_handshake_recv(exchange);
    if (error)
        return error;
    if (exchange->challenged)
        return take_request(acceptor, exchange);
    if (acceptor->listener && exchange->received.kind == UCT_HANDSHAKE_CONN_REQUEST)
        return take_conn_request(acceptor, exchange);
    return take_hello(acceptor, exchange);
}

/* Acts on how a handshake ended, and closes whatever it left open. */
static void conclude(const uct_acceptor_t *acceptor, uct_exchange_t *exchange, int error)
{
    if (error == ESTALE || error == EKEYREJECTED)
        uct_handshake_refuse(exchange->handshake.socket, 0);
    else if (error == EPROTO)
        uct_complain(acceptor->worker, error);
    else if (error == EPROTONOSUPPORT || error == EMFILE || error == ENOMEM ||
             error == UCS_EWATCHES)
        refuse(acceptor->worker, exchange->handshake.socket, error);
    uct_handshake_close(&exchange->handshake);
}

static void stop_waiting(uct_incoming_t *incoming)
{
    ucs_service_unwatch(&incoming->watch);
    ucs_service_cancel(&incoming->timer);
}

static void end_exchange(uct_incoming_t *incoming, int error)
{
    const uct_acceptor_t *acceptor = incoming->acceptor;
    incoming->acceptor = NULL;
    stop_waiting(incoming);
    conclude(acceptor, &incoming->exchange, error);
}

static void release_incoming(uct_incoming_t *incoming, int error)
{
    uct_wireup_t *wireup = incoming->acceptor->worker->wireup;
    end_exchange(incoming, error);
    if (ucs_list_linked(&incoming->overflow_node)) {
        ucs_map_remove(&wireup->overflow_by_nonce, incoming->exchange.hello.nonce);
        ucs_list_remove(&incoming->overflow_node);
        free(incoming);
    }
}

/* The watch is given up first, as the socket may pass to a link or a request that has its own. */
static int receive_more(uct_incoming_t *incoming)
{
    ucs_service_unwatch(&incoming->watch);
    int error = receive_step(incoming->acceptor, &incoming->exchange);
    if (error == EAGAIN && ucs_service_watch(&incoming->watch, EPOLLIN))
        return EAGAIN;
    incoming->watch.fd = -1;
    return error == EAGAIN ? errno : error;
}

static void socket_ready(ucs_watch_t *watch, uint32_t events)
{
    uct_incoming_t *incoming = container_of(watch, uct_incoming_t, watch);
    int error = receive_more(incoming);
    if (error != EAGAIN)
        release_incoming(incoming, error);
}

static void timed_out(ucs_timer_t *timer)
{
    release_incoming(container_of(timer, uct_incoming_t, timer), ETIMEDOUT);
}

static void fill_slot(uct_incoming_t *incoming, uct_acceptor_t *acceptor,
                      const uct_exchange_t *exchange)
{
    *incoming = (uct_incoming_t){.watch = {exchange->handshake.socket, socket_ready},
                                 .acceptor = acceptor,
                                 .exchange = *exchange};
    ucs_timer_init(&incoming->timer, timed_out);
    ucs_list_init(&incoming->overflow_node);
}

static void wait_until(uct_incoming_t *incoming, uint64_t deadline)
{
    ucs_service_schedule(&incoming->timer, deadline);
    if (!ucs_service_watch(&incoming->watch, EPOLLIN))
        release_incoming(incoming, errno);
}

/* A peer sends each hello once, so one that came on two sockets is being replayed. */
static bool has_a_hello_of_its_own(const uct_wireup_t *wireup, const uct_incoming_t *incoming)
{
    uint64_t nonce = incoming->exchange.hello.nonce;
    for (const uct_incoming_t *other = wireup->incoming;
         other < wireup->incoming + UCT_INCOMING_MAX; other++)
        if (other != incoming && other->exchange.hello.nonce == nonce)
            return false;
    return incoming->exchange.challenged && !ucs_map_get(&wireup->overflow_by_nonce, nonce);
}

/* A peer takes a round trip to answer its challenge, and a thousand others may connect meanwhile.
 * So one that has shown the secret moves to the heap when its slot is needed. */
static bool move_to_overflow(uct_wireup_t *wireup, uct_incoming_t *slot)
{
    uct_incoming_t *moved = has_a_hello_of_its_own(wireup, slot) ? malloc(sizeof(*moved)) : NULL;
    if (!moved || !ucs_map_put(&wireup->overflow_by_nonce, slot->exchange.hello.nonce, moved)) {
        free(moved);
        return false;
    }
    stop_waiting(slot);
    fill_slot(moved, slot->acceptor, &slot->exchange);
    slot->acceptor = NULL;
    ucs_list_append(&wireup->overflow, &moved->overflow_node);
    wait_until(moved, slot->timer.deadline);
    return true;
}

/* With all slots taken the oldest makes way. A peer that is dropped connects again. */
static uct_incoming_t *free_slot(uct_wireup_t *wireup)
{
    uct_incoming_t *oldest = wireup->incoming;
    for (uct_incoming_t *slot = oldest; slot < wireup->incoming + UCT_INCOMING_MAX; slot++) {
        if (!slot->acceptor)
            return slot;
        if (slot->timer.deadline < oldest->timer.deadline)
            oldest = slot;
    }
    int error = receive_more(oldest);
    if (error != EAGAIN || !move_to_overflow(wireup, oldest))
        end_exchange(oldest, error);
    return oldest;
}

void uct_incoming_admit(void *owner, int socket, const uct_ends_t *ends)
{
    uct_acceptor_t *acceptor = owner;
    uct_exchange_t exchange;
    uct_exchange_init(&exchange, socket);
    exchange.ends = *ends;
    int error = receive_step(acceptor, &exchange);
    if (error != EAGAIN) {
        conclude(acceptor, &exchange, error);
        return;
    }
    uct_incoming_t *incoming = free_slot(acceptor->worker->wireup);
    fill_slot(incoming, acceptor, &exchange);
    wait_until(incoming, ucs_after(HANDSHAKE_TIMEOUT));
}

void uct_incoming_drop(const uct_acceptor_t *acceptor)
{
    uct_wireup_t *wireup = acceptor->worker->wireup;
    for (unsigned i = 0; i < UCT_INCOMING_MAX; i++)
        if (wireup->incoming[i].acceptor == acceptor)
            end_exchange(&wireup->incoming[i], ECANCELED);
    ucs_list_for_each (uct_incoming_t, incoming, &wireup->overflow, overflow_node)
        if (incoming->acceptor == acceptor)
            release_incoming(incoming, ECANCELED);
}
