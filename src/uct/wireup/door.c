/* The answering side: listening sockets, and callers until their greeting has passed. A caller
 * costs one of a fixed number of slots, and no allocation. */
#include "uct/wireup/state.h"

#include "ucs/clock.h"
#include "ucs/fd.h"
#include "ucs/log.h"
#include "ucs/socket.h"
#include "uct/wireup/call.h"

#include <errno.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <stdlib.h>
#include <sys/epoll.h>

#define GREETING_TIMEOUT (5 * UCS_SECOND)
#define ACCEPT_PAUSE     (100 * UCS_MILLISECOND)
#define COMPLAINT_PAUSE  (600 * UCS_SECOND)

enum {
    PORT_TRIES = 8
};

struct uct_door {
    ucs_list_t node;
    ucs_watch_t watch;
    ucs_timer_t pause, linger;
    uct_worker_t *worker;
    uint64_t listener;
    uint16_t port;
    unsigned holds;
    bool dismissed; /* by its owner */
    const uct_manager_t *manager;
    void *managed; /* its listener, beside or in place of the socket */
};

static void complain(uct_worker_t *worker, int error)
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
        complain(worker, cause);
    uct_greeting_refuse(socket, cause);
}

bool uct_welcome(uct_worker_t *worker, uct_conversation_t *conversation)
{
    const uct_greeting_t *hello = &conversation->heard;
    uct_handshake_t *handshake = &conversation->handshake;
    uct_iface_t *iface = worker->ifaces[hello->transport];
    uct_greeting_t welcome = {.kind = UCT_GREETING_WELCOME, .dial = worker->wireup->last_dial};

    uct_mail_t *mail = uct_mail_create();
    int error = mail ? 0 : ENOMEM;
    if (!error && iface->ops->offer)
        error = iface->ops->offer(iface, handshake);
    if (!error)
        error = uct_greeting_say(worker, handshake, welcome, NULL, 0);

    if (error) {
        refuse(worker, handshake->socket, error);
        uct_mail_free(mail);
        uct_handshake_close(handshake);
    } else {
        uct_session_open(worker, mail, hello->transport, handshake, hello->dial);
    }
    return !error;
}

static bool hello_passes(const uct_worker_t *worker, const uct_greeting_t *hello)
{
    if (hello->kind != UCT_GREETING_HELLO || hello->token != worker->token ||
        hello->from.worker == worker->identity.worker || hello->transport >= uct_transport_count)
        return false;
    const uct_transport_t *transport = uct_transports[hello->transport];
    return transport->links && transport->reach != UCT_REACH_WORKER &&
           (worker->identity.transports & UCS_BIT(hello->transport)) &&
           worker->ifaces[hello->transport];
}

static void answer(uct_door_t *door, uct_conversation_t *conversation)
{
    uct_worker_t *worker = door->worker;
    const uct_greeting_t *heard = &conversation->heard;
    int socket = conversation->handshake.socket, error;
    if (door->listener && heard->kind == UCT_GREETING_CALL) {
        if (door->dismissed)
            uct_greeting_refuse(socket, ECONNREFUSED);
        else if ((error = uct_call_ring(worker, door, door->listener, conversation)))
            refuse(worker, socket, error);
        return;
    }

    /* A listener may hand its clients to other workers, and its port may be their only way in. */
    if (door->listener && heard->token != worker->token)
        worker = uct_worker_with_token(heard->token) ?: worker;
    if (!hello_passes(worker, heard)) {
        uct_greeting_refuse(socket, 0);
    } else {
        const uct_session_t *session = ucs_map_get(&worker->wireup->sessions, heard->from.worker);
        bool stale = session && heard->dial <= session->last_stale_dial;
        if (!stale && !uct_dial_crossed(worker, conversation))
            uct_welcome(worker, conversation);
    }
}

/* Acts on what uct_greeting_hear() returned, and closes whatever that leaves open. */
static void conclude(uct_door_t *door, uct_conversation_t *conversation, int error)
{
    if (!error)
        answer(door, conversation);
    else if (error == EPROTO)
        complain(door->worker, error);
    else if (error == EPROTONOSUPPORT || error == EMFILE || error == ENOMEM ||
             error == UCS_EWATCHES)
        refuse(door->worker, conversation->handshake.socket, error);
    uct_handshake_close(&conversation->handshake);
}

static void release_caller(uct_caller_t *caller, int error)
{
    uct_door_t *door = caller->door;
    caller->door = NULL;
    ucs_service_unwatch(&caller->watch);
    ucs_service_cancel(&caller->timer);
    conclude(door, &caller->conversation, error);
}

static void caller_spoke(ucs_watch_t *watch, uint32_t events)
{
    uct_caller_t *caller = container_of(watch, uct_caller_t, watch);
    int error = uct_greeting_hear(&caller->conversation);
    if (error != EAGAIN)
        release_caller(caller, error);
}

static void caller_stayed_silent(ucs_timer_t *timer)
{
    release_caller(container_of(timer, uct_caller_t, timer), ETIMEDOUT);
}

/* With all slots taken the longest silent caller goes. A real peer just dials again. */
static uct_caller_t *free_slot(uct_wireup_t *wireup)
{
    uct_caller_t *oldest = wireup->callers;
    for (uct_caller_t *slot = oldest; slot < wireup->callers + UCT_CALLERS_MAX; slot++) {
        if (!slot->door)
            return slot;
        if (slot->timer.deadline < oldest->timer.deadline)
            oldest = slot;
    }
    release_caller(oldest, uct_greeting_hear(&oldest->conversation));
    return oldest;
}

static void wait_for_greeting(uct_door_t *door, const uct_conversation_t *conversation)
{
    uct_caller_t *caller = free_slot(door->worker->wireup);
    *caller = (uct_caller_t){.watch = {conversation->handshake.socket, caller_spoke},
                             .door = door,
                             .conversation = *conversation};
    ucs_timer_init(&caller->timer, caller_stayed_silent);
    ucs_service_schedule(&caller->timer, ucs_after(GREETING_TIMEOUT));
    if (!ucs_service_watch(&caller->watch, EPOLLIN))
        release_caller(caller, errno);
}

static void resume_accepting(ucs_timer_t *timer)
{
    uct_door_t *door = container_of(timer, uct_door_t, pause);
    if (!ucs_service_watch(&door->watch, EPOLLIN))
        ucs_service_schedule(timer, ucs_after(ACCEPT_PAUSE));
}

static int take_caller(const uct_door_t *door)
{
    return ucs_fd_track(accept4(door->watch.fd, NULL, NULL, SOCK_CLOEXEC | SOCK_NONBLOCK));
}

/* Left in the backlog, the caller would wait without knowing why. */
static bool refuse_with_spare(const uct_door_t *door, int cause)
{
    ucs_service_keep_spare(false);
    int socket = take_caller(door);
    bool taken = socket >= 0;
    if (taken)
        uct_greeting_refuse(socket, cause);
    ucs_fd_close(&socket);
    ucs_service_keep_spare(true);
    return taken;
}

/* accept() also reports what has befallen the caller, which is then off the backlog. */
static bool is_callers_trouble(int error)
{
    return error == EAGAIN || error == EINTR || error == ECONNABORTED || error == EPROTO ||
           error == ENETDOWN || error == ENETUNREACH || error == EHOSTDOWN ||
           error == EHOSTUNREACH || error == ENONET || error == ENOPROTOOPT ||
           error == EOPNOTSUPP || error == ETIMEDOUT;
}

static void cannot_accept(uct_door_t *door, int error)
{
    complain(door->worker, error);
    if ((error == EMFILE || error == ENFILE) && refuse_with_spare(door, error))
        return;
    /* The caller stays in the backlog, where it would make us spin. */
    ucs_service_unwatch(&door->watch);
    ucs_service_schedule(&door->pause, ucs_after(ACCEPT_PAUSE));
}

static void admit(void *door, int socket, const uct_ends_t *ends)
{
    uct_conversation_t conversation;
    uct_conversation_init(&conversation, socket);
    conversation.ends = *ends;
    int error = uct_greeting_hear(&conversation);
    if (error == EAGAIN)
        wait_for_greeting(door, &conversation);
    else
        conclude(door, &conversation, error);
}

static void knocked(ucs_watch_t *watch, uint32_t events)
{
    uct_door_t *door = container_of(watch, uct_door_t, watch);
    ucs_service_keep_spare(true); /* another thread may have got it last time */
    int socket = take_caller(door);
    if (socket >= 0)
        admit(door, socket, &(uct_ends_t){0});
    else if (!is_callers_trouble(errno))
        cannot_accept(door, errno);
}

static int listen_at(struct sockaddr_storage *address, socklen_t length, bool for_listener)
{
    int fd = ucs_socket_open(address->ss_family);
    if (fd < 0)
        return -1;
    if (address->ss_family != AF_UNIX)
        ucs_socket_set(fd, IPPROTO_TCP, TCP_DEFER_ACCEPT, 1);
    /* For its first second or two an IPv6 address is tentative, as in a container just started. */
    if (address->ss_family == AF_INET6 && !for_listener)
        ucs_socket_set(fd, IPPROTO_IP, IP_FREEBIND, 1);
    socklen_t room = sizeof(*address);
    if (bind(fd, (struct sockaddr *)address, length) || listen(fd, INT32_MAX) ||
        getsockname(fd, (struct sockaddr *)address, &room))
        ucs_fd_close(&fd);
    return fd;
}

static bool is_open(const uct_door_t *door)
{
    return door->watch.fd >= 0 || door->managed;
}

static void stop_listening(uct_door_t *door)
{
    ucs_service_unwatch(&door->watch);
    /* A child just forked or spawned still has the socket, and would keep the port. */
    if (door->watch.fd >= 0)
        shutdown(door->watch.fd, SHUT_RDWR);
    ucs_fd_close(&door->watch.fd);
    if (door->managed)
        door->manager->stop_listening(door->managed);
    door->managed = NULL;
}

/* Takes one port with all the managers. Returns zero or an errno. */
static int start_listening(uct_door_t *door, const uct_managers_t *managers,
                           struct sockaddr_storage *address, socklen_t length)
{
    for (unsigned i = 0; i < managers->count; i++) {
        const uct_manager_t *manager = managers->order[i];
        if (!manager) {
            door->watch.fd = listen_at(address, length, door->listener);
            if (door->watch.fd < 0 || !ucs_service_watch(&door->watch, EPOLLIN))
                return errno;
            continue;
        }
        door->manager = manager;
        door->managed = manager->listen(&door->worker->context->settings, address, admit, door);
        if (!door->managed && (errno == EADDRINUSE || managers->count == 1))
            return errno;
        if (!door->managed)
            uct_manager_passed_over(manager, address, errno);
    }
    return is_open(door) ? 0 : ENODEV;
}

/* The port that one manager picks may be taken in another's range. */
static int find_port(uct_door_t *door, const uct_managers_t *managers,
                     struct sockaddr_storage *address, socklen_t length)
{
    const struct sockaddr_storage wanted = *address;
    int error, tries = managers->count > 1 && !ucs_socket_port(address) ? PORT_TRIES : 1;
    while ((error = start_listening(door, managers, address, length))) {
        stop_listening(door);
        *address = wanted;
        if (error != EADDRINUSE || !--tries)
            break;
    }
    return error;
}

/* The last call that holds a door frees it, which may be after its worker has gone. */
static void close_door(uct_door_t *door)
{
    if (is_open(door)) {
        uct_caller_t *callers = door->worker->wireup->callers;
        for (unsigned i = 0; i < UCT_CALLERS_MAX; i++)
            if (callers[i].door == door)
                release_caller(&callers[i], ECANCELED);
        ucs_service_cancel(&door->pause);
        ucs_service_cancel(&door->linger);
        stop_listening(door);
        ucs_list_remove(&door->node);
    }
    door->dismissed = true;
    if (!door->holds)
        free(door);
}

static void stop_lingering(ucs_timer_t *timer)
{
    close_door(container_of(timer, uct_door_t, linger));
}

/* A new listener on the port serves the old one's clients just as well. */
static void vacate_port(uct_wireup_t *wireup, uint16_t port)
{
    ucs_list_for_each (uct_door_t, door, &wireup->doors, node)
        if (door->dismissed && door->port == port)
            close_door(door);
}

uct_door_t *uct_door_open(uct_worker_t *worker, struct sockaddr_storage *address, socklen_t length,
                          uint64_t listener)
{
    uct_door_t *door = malloc(sizeof(*door));
    if (!door)
        return NULL;
    *door = (uct_door_t){.watch = {-1, knocked}, .worker = worker, .listener = listener};
    ucs_timer_init(&door->pause, resume_accepting);
    ucs_timer_init(&door->linger, stop_lingering);
    uct_managers_t managers =
        listener ? uct_managers_choose(&worker->context->settings) : (uct_managers_t){.count = 1};

    ucs_service_lock();
    if (listener)
        vacate_port(worker->wireup, ucs_socket_port(address));
    int error = find_port(door, &managers, address, length);
    door->port = listener ? ucs_socket_port(address) : 0;
    if (!error)
        ucs_list_append(&worker->wireup->doors, &door->node);
    ucs_service_unlock();
    if (!error)
        return door;
    free(door);
    errno = error;
    return NULL;
}

void uct_door_close(uct_door_t *door)
{
    ucs_service_lock();
    door->dismissed = true;
    if (door->holds && is_open(door))
        ucs_service_schedule(&door->linger,
                             ucs_after(door->worker->context->settings.connect_timeout_ns));
    else
        close_door(door);
    ucs_service_unlock();
}

uct_door_t *uct_door_hold(uct_door_t *door)
{
    door->holds++;
    return door;
}

void uct_door_release(uct_door_t *door)
{
    if (door && !--door->holds && door->dismissed)
        close_door(door);
}

void uct_doors_close_all(uct_wireup_t *wireup)
{
    ucs_list_for_each (uct_door_t, door, &wireup->doors, node)
        close_door(door);
}
