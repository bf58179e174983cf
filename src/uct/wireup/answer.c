/* The answering side: callers, from the moment they are accepted until their greetings have passed.
 * A caller costs one of a fixed number of slots, and no allocation, unless its hello was made with
 * the secret and it would otherwise lose its slot. */
#include "uct/wireup/state.h"

#include "ucs/clock.h"
#include "ucs/log/log.h"
#include "ucs/sys/fd.h"
#include "uct/wireup/call.h"

#include <errno.h>
#include <stdlib.h>
#include <sys/epoll.h>

#define GREETING_TIMEOUT (5 * UCS_SECOND)
#define COMPLAINT_PAUSE  (600 * UCS_SECOND)

void uct_complain(uct_worker_t *worker, int error)
{
    uct_complaint_t kind = error == EPROTO            ? UCT_COMPLAINT_FOREIGN
                           : error == EPROTONOSUPPORT ? UCT_COMPLAINT_VERSION
                                                      : UCT_COMPLAINT_SHORTAGE;
    if (ucs_now() < worker->wireup->quiet_until[kind])
        return;
    worker->wireup->quiet_until[kind] = ucs_after(COMPLAINT_PAUSE);
    if (kind == UCT_COMPLAINT_VERSION)
        ucs_warn("refused a caller that speaks another wire version than ours, %d",
                 UCT_WIRE_VERSION);
    else if (kind == UCT_COMPLAINT_FOREIGN)
        ucs_diag("dropped a caller that is not Weft; a peer that runs UCX cannot connect");
    else if (error == EUSERS)
        ucs_error("refused a client, as %d connection requests are waiting for an answer",
                  UCT_RINGING_CALLS_MAX);
    else
        ucs_error("cannot accept a connection: %s", ucs_errno_text(error));
}

/* Tells both the caller and our own user why it is turned away. */
static void refuse(uct_worker_t *worker, int socket, int cause)
{
    /* The caller tries again, and only it can tell whether these last. */
    if (cause != ETOOMANYREFS && cause != ECONNRESET)
        uct_complain(worker, cause);
    uct_greeting_refuse(socket, cause);
}

bool uct_welcome(uct_worker_t *worker, uct_conversation_t *conversation)
{
    const uct_greeting_t *request = &conversation->heard;
    uct_handshake_t *handshake = &conversation->handshake;
    uct_iface_t *iface = worker->ifaces[request->transport];
    uct_greeting_t welcome = {.kind = UCT_GREETING_WELCOME, .dial = worker->wireup->last_dial};

    uct_mail_t *mail = uct_mail_create();
    int error = mail ? 0 : ENOMEM;
    if (!error)
        error = iface->ops.lane.offer(iface, handshake);
    if (!error)
        error = uct_greeting_say(worker, conversation, welcome);

    if (error) {
        refuse(worker, handshake->socket, error);
        uct_mail_free(mail);
        uct_handshake_close(handshake);
    } else {
        uct_session_open(worker, mail, request->transport, handshake, request->dial);
    }
    return !error;
}

/* A listener may hand its clients to other workers, and its port may be their only way in. */
static uct_worker_t *addressee(const uct_acceptor_t *acceptor,
                               const uct_conversation_t *conversation)
{
    uint64_t wanted = conversation->hello.worker;
    if (wanted == acceptor->worker->identity.worker)
        return acceptor->worker;
    return acceptor->listener ? uct_worker_with_identity(wanted) : NULL;
}

/* The steps below return zero once the caller is dealt with, EAGAIN while it has more to say, and
 * ESTALE or EKEYREJECTED for a stranger. */

static int take_call(uct_acceptor_t *acceptor, uct_conversation_t *conversation)
{
    int socket = conversation->handshake.socket, error;
    if (acceptor->dismissed)
        uct_greeting_refuse(socket, ECONNREFUSED);
    else if ((error = uct_call_ring(acceptor->worker, acceptor, acceptor->listener, conversation)))
        refuse(acceptor->worker, socket, error);
    return 0;
}

static int take_hello(const uct_acceptor_t *acceptor, uct_conversation_t *conversation)
{
    conversation->hello = conversation->heard.hello;
    uct_worker_t *worker = addressee(acceptor, conversation);
    if (!worker)
        return ESTALE;
    conversation->transcript = uct_transcript_begin(worker->wireup->secret, acceptor->place);
    int error = uct_greeting_verify(conversation, UCT_GREETING_HELLO);
    if (error)
        return error;
    conversation->challenged = true;
    uct_greeting_t challenge = {.kind = UCT_GREETING_CHALLENGE, .nonce = uct_nonce(worker)};
    return uct_greeting_say(worker, conversation, challenge) ?: EAGAIN;
}

static bool can_be_served(const uct_worker_t *worker, const uct_greeting_t *request)
{
    if (request->from.worker == worker->identity.worker ||
        request->transport >= uct_transport_count)
        return false;
    const uct_transport_t *transport = uct_transports[request->transport];
    return transport->links && transport->reach != UCT_REACH_WORKER &&
           (worker->identity.transports & UCS_BIT(request->transport)) &&
           worker->ifaces[request->transport];
}

static int take_request(const uct_acceptor_t *acceptor, uct_conversation_t *conversation)
{
    const uct_greeting_t *request = &conversation->heard;
    int error = uct_greeting_verify(conversation, UCT_GREETING_REQUEST);
    if (error)
        return error;
    uct_worker_t *worker = addressee(acceptor, conversation); /* it may have gone since the hello */
    if (!worker || !can_be_served(worker, request))
        return ESTALE;
    const uct_session_t *session = ucs_map_get(&worker->wireup->sessions, request->from.worker);
    bool stale = session && request->dial <= session->last_stale_dial;
    if (!stale && !uct_dial_crossed(worker, conversation))
        uct_welcome(worker, conversation);
    return 0;
}

static int converse(uct_acceptor_t *acceptor, uct_conversation_t *conversation)
{
    int error = uct_greeting_hear(conversation);
    if (error)
        return error;
    if (conversation->challenged)
        return take_request(acceptor, conversation);
    if (acceptor->listener && conversation->heard.kind == UCT_GREETING_CALL)
        return take_call(acceptor, conversation);
    return take_hello(acceptor, conversation);
}

/* Acts on how a conversation ended, and closes whatever it left open. */
static void conclude(const uct_acceptor_t *acceptor, uct_conversation_t *conversation, int error)
{
    if (error == ESTALE || error == EKEYREJECTED)
        uct_greeting_refuse(conversation->handshake.socket, 0);
    else if (error == EPROTO)
        uct_complain(acceptor->worker, error);
    else if (error == EPROTONOSUPPORT || error == EMFILE || error == ENOMEM ||
             error == UCS_EWATCHES)
        refuse(acceptor->worker, conversation->handshake.socket, error);
    uct_handshake_close(&conversation->handshake);
}

static void stop_waiting(uct_caller_t *caller)
{
    ucs_service_unwatch(&caller->watch);
    ucs_service_cancel(&caller->timer);
}

static void end_conversation(uct_caller_t *caller, int error)
{
    const uct_acceptor_t *acceptor = caller->acceptor;
    caller->acceptor = NULL;
    stop_waiting(caller);
    conclude(acceptor, &caller->conversation, error);
}

static void release_caller(uct_caller_t *caller, int error)
{
    uct_wireup_t *wireup = caller->acceptor->worker->wireup;
    end_conversation(caller, error);
    if (ucs_list_linked(&caller->overflow_node)) {
        ucs_map_remove(&wireup->overflow_by_nonce, caller->conversation.hello.nonce);
        ucs_list_remove(&caller->overflow_node);
        free(caller);
    }
}

/* The watch is given up first, as the socket may pass to a link or a call that has its own. */
static int hear_more(uct_caller_t *caller)
{
    ucs_service_unwatch(&caller->watch);
    int error = converse(caller->acceptor, &caller->conversation);
    if (error == EAGAIN && ucs_service_watch(&caller->watch, EPOLLIN))
        return EAGAIN;
    caller->watch.fd = -1;
    return error == EAGAIN ? errno : error;
}

static void caller_spoke(ucs_watch_t *watch, uint32_t events)
{
    uct_caller_t *caller = container_of(watch, uct_caller_t, watch);
    int error = hear_more(caller);
    if (error != EAGAIN)
        release_caller(caller, error);
}

static void caller_stayed_silent(ucs_timer_t *timer)
{
    release_caller(container_of(timer, uct_caller_t, timer), ETIMEDOUT);
}

static void seat(uct_caller_t *caller, uct_acceptor_t *acceptor,
                 const uct_conversation_t *conversation)
{
    *caller = (uct_caller_t){.watch = {conversation->handshake.socket, caller_spoke},
                             .acceptor = acceptor,
                             .conversation = *conversation};
    ucs_timer_init(&caller->timer, caller_stayed_silent);
    ucs_list_init(&caller->overflow_node);
}

static void wait_until(uct_caller_t *caller, uint64_t deadline)
{
    ucs_service_schedule(&caller->timer, deadline);
    if (!ucs_service_watch(&caller->watch, EPOLLIN))
        release_caller(caller, errno);
}

/* A dialler says each hello once, so one that two callers have said is being replayed. */
static bool has_a_hello_of_its_own(const uct_wireup_t *wireup, const uct_caller_t *caller)
{
    uint64_t nonce = caller->conversation.hello.nonce;
    for (const uct_caller_t *other = wireup->callers; other < wireup->callers + UCT_CALLERS_MAX;
         other++)
        if (other != caller && other->conversation.hello.nonce == nonce)
            return false;
    return caller->conversation.challenged && !ucs_map_get(&wireup->overflow_by_nonce, nonce);
}

/* A peer takes a round trip to answer its challenge, in which a thousand others may come. */
static bool move_to_overflow(uct_wireup_t *wireup, uct_caller_t *slot)
{
    uct_caller_t *moved = has_a_hello_of_its_own(wireup, slot) ? malloc(sizeof(*moved)) : NULL;
    if (!moved || !ucs_map_put(&wireup->overflow_by_nonce, slot->conversation.hello.nonce, moved)) {
        free(moved);
        return false;
    }
    stop_waiting(slot);
    seat(moved, slot->acceptor, &slot->conversation);
    slot->acceptor = NULL;
    ucs_list_append(&wireup->overflow, &moved->overflow_node);
    wait_until(moved, slot->timer.deadline);
    return true;
}

/* With all slots taken the oldest caller makes way. A peer that is dropped dials again. */
static uct_caller_t *free_slot(uct_wireup_t *wireup)
{
    uct_caller_t *oldest = wireup->callers;
    for (uct_caller_t *slot = oldest; slot < wireup->callers + UCT_CALLERS_MAX; slot++) {
        if (!slot->acceptor)
            return slot;
        if (slot->timer.deadline < oldest->timer.deadline)
            oldest = slot;
    }
    int error = hear_more(oldest);
    if (error != EAGAIN || !move_to_overflow(wireup, oldest))
        end_conversation(oldest, error);
    return oldest;
}

void uct_caller_admit(void *owner, int socket, const uct_ends_t *ends)
{
    uct_acceptor_t *acceptor = owner;
    uct_conversation_t conversation;
    uct_conversation_init(&conversation, socket);
    conversation.ends = *ends;
    int error = converse(acceptor, &conversation);
    if (error != EAGAIN) {
        conclude(acceptor, &conversation, error);
        return;
    }
    uct_caller_t *caller = free_slot(acceptor->worker->wireup);
    seat(caller, acceptor, &conversation);
    wait_until(caller, ucs_after(GREETING_TIMEOUT));
}

void uct_callers_drop(const uct_acceptor_t *acceptor)
{
    uct_wireup_t *wireup = acceptor->worker->wireup;
    for (unsigned i = 0; i < UCT_CALLERS_MAX; i++)
        if (wireup->callers[i].acceptor == acceptor)
            end_conversation(&wireup->callers[i], ECANCELED);
    ucs_list_for_each (uct_caller_t, caller, &wireup->overflow, overflow_node)
        if (caller->acceptor == acceptor)
            release_caller(caller, ECANCELED);
}
