/* Listening sockets: a worker's own, and its listeners'. */
#include "uct/wireup/state.h"

#include "ucs/clock.h"
#include "ucs/sys/fd.h"
#include "ucs/sys/socket.h"

#include <errno.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <stdlib.h>
#include <sys/epoll.h>

#define ACCEPT_PAUSE (100 * UCS_MILLISECOND)

enum {
    PORT_TRIES = 8
};

static void resume_accepting(ucs_timer_t *timer)
{
    uct_acceptor_t *acceptor = container_of(timer, uct_acceptor_t, pause);
    if (!ucs_service_watch(&acceptor->watch, EPOLLIN))
        ucs_service_schedule(timer, ucs_after(ACCEPT_PAUSE));
}

static int accept_socket(const uct_acceptor_t *acceptor)
{
    return ucs_fd_track(accept4(acceptor->watch.fd, NULL, NULL, SOCK_CLOEXEC | SOCK_NONBLOCK));
}

/* Left in the backlog, the peer would wait without knowing why. */
static bool refuse_with_spare(const uct_acceptor_t *acceptor, int cause)
{
    ucs_service_keep_spare(false);
    int socket = accept_socket(acceptor);
    bool taken = socket >= 0;
    if (taken)
        uct_handshake_refuse(socket, cause);
    ucs_fd_close(&socket);
    ucs_service_keep_spare(true);
    return taken;
}

/* accept() also reports errors of the new connection, which is then off the backlog. */
static bool is_peers_trouble(int error)
{
    return error == EAGAIN || error == EINTR || error == ECONNABORTED || error == EPROTO ||
           error == ENETDOWN || error == ENETUNREACH || error == EHOSTDOWN ||
           error == EHOSTUNREACH || error == ENONET || error == ENOPROTOOPT ||
           error == EOPNOTSUPP || error == ETIMEDOUT;
}

static void cannot_accept(uct_acceptor_t *acceptor, int error)
{
    uct_complain(acceptor->worker, error);
    if ((error == EMFILE || error == ENFILE) && refuse_with_spare(acceptor, error))
        return;
    /* The connection stays in the backlog, where it would make us spin. */
    ucs_service_unwatch(&acceptor->watch);
    ucs_service_schedule(&acceptor->pause, ucs_after(ACCEPT_PAUSE));
}

static void socket_ready(ucs_watch_t *watch, uint32_t events)
{
    uct_acceptor_t *acceptor = container_of(watch, uct_acceptor_t, watch);
    uint64_t later = uct_pace_handshake(acceptor->worker, false);
    if (later) {
        ucs_service_unwatch(watch);
        ucs_service_schedule(&acceptor->pause, later);
        return;
    }
    ucs_service_keep_spare(true); /* another thread may have taken the freed number */
    int socket = accept_socket(acceptor);
    if (socket >= 0)
        uct_incoming_admit(acceptor, socket, &(uct_ends_t){0});
    else if (!is_peers_trouble(errno))
        cannot_accept(acceptor, errno);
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

static bool is_open(const uct_acceptor_t *acceptor)
{
    return acceptor->watch.fd >= 0 || acceptor->managed;
}

static void stop_listening(uct_acceptor_t *acceptor)
{
    ucs_service_unwatch(&acceptor->watch);
    /* A child just forked or spawned still has the socket, and would keep the port. */
    if (acceptor->watch.fd >= 0)
        shutdown(acceptor->watch.fd, SHUT_RDWR);
    ucs_fd_close(&acceptor->watch.fd);
    if (acceptor->managed)
        acceptor->manager->stop_listening(acceptor->managed);
    acceptor->managed = NULL;
}

/* Takes one port with all the managers. Returns zero or an errno. */
static int start_listening(uct_acceptor_t *acceptor, const uct_managers_t *managers,
                           struct sockaddr_storage *address, socklen_t length)
{
    for (unsigned i = 0; i < managers->count; i++) {
        const uct_manager_t *manager = managers->order[i];
        if (!manager) {
            acceptor->watch.fd = listen_at(address, length, acceptor->listener);
            if (acceptor->watch.fd < 0 || !ucs_service_watch(&acceptor->watch, EPOLLIN))
                return errno;
            continue;
        }
        acceptor->manager = manager;
        acceptor->managed = manager->listen(&acceptor->worker->context->settings, address,
                                            uct_incoming_admit, acceptor);
        if (!acceptor->managed && (errno == EADDRINUSE || managers->count == 1))
            return errno;
        if (!acceptor->managed)
            uct_manager_passed_over(manager, address, errno);
    }
    return is_open(acceptor) ? 0 : ENODEV;
}

/* The port that one manager picks may be taken in another's range. */
static int find_port(uct_acceptor_t *acceptor, const uct_managers_t *managers,
                     struct sockaddr_storage *address, socklen_t length)
{
    const struct sockaddr_storage wanted = *address;
    int error, tries = managers->count > 1 && !ucs_socket_port(address) ? PORT_TRIES : 1;
    while ((error = start_listening(acceptor, managers, address, length))) {
        stop_listening(acceptor);
        *address = wanted;
        if (error != EADDRINUSE || !--tries)
            break;
    }
    return error;
}

/* The last request that holds an acceptor frees it, which may be after its worker has gone. */
static void close_acceptor(uct_acceptor_t *acceptor)
{
    if (is_open(acceptor)) {
        uct_incoming_drop(acceptor);
        ucs_service_cancel(&acceptor->pause);
        ucs_service_cancel(&acceptor->linger);
        stop_listening(acceptor);
        ucs_list_remove(&acceptor->node);
    }
    acceptor->dismissed = true;
    if (!acceptor->holds)
        free(acceptor);
}

static void stop_lingering(ucs_timer_t *timer)
{
    close_acceptor(container_of(timer, uct_acceptor_t, linger));
}

/* A new listener on the port serves the old one's clients just as well. */
static void vacate_port(uct_wireup_t *wireup, uint16_t port)
{
    ucs_list_for_each (uct_acceptor_t, acceptor, &wireup->acceptors, node)
        if (acceptor->dismissed && acceptor->port == port)
            close_acceptor(acceptor);
}

uct_acceptor_t *uct_acceptor_open(uct_worker_t *worker, struct sockaddr_storage *address,
                                  socklen_t length, uint64_t listener)
{
    uct_acceptor_t *acceptor = malloc(sizeof(*acceptor));
    if (!acceptor)
        return NULL;
    *acceptor =
        (uct_acceptor_t){.watch = {-1, socket_ready}, .worker = worker, .listener = listener};
    ucs_timer_init(&acceptor->pause, resume_accepting);
    ucs_timer_init(&acceptor->linger, stop_lingering);
    uct_managers_t managers =
        listener ? uct_managers_choose(&worker->context->settings) : (uct_managers_t){.count = 1};

    ucs_service_lock();
    if (listener)
        vacate_port(worker->wireup, ucs_socket_port(address));
    int error = find_port(acceptor, &managers, address, length);
    acceptor->port = listener ? ucs_socket_port(address) : 0;
    acceptor->place = uct_proof_place(listener ? NULL : address);
    if (!error)
        ucs_list_append(&worker->wireup->acceptors, &acceptor->node);
    ucs_service_unlock();
    if (!error)
        return acceptor;
    free(acceptor);
    errno = error;
    return NULL;
}

void uct_acceptor_close(uct_acceptor_t *acceptor)
{
    ucs_service_lock();
    acceptor->dismissed = true;
    if (acceptor->holds && is_open(acceptor))
        ucs_service_schedule(&acceptor->linger,
                             ucs_after(acceptor->worker->context->settings.connect_timeout_ns));
    else
        close_acceptor(acceptor);
    ucs_service_unlock();
}

uct_acceptor_t *uct_acceptor_hold(uct_acceptor_t *acceptor)
{
    acceptor->holds++;
    return acceptor;
}

void uct_acceptor_release(uct_acceptor_t *acceptor)
{
    if (acceptor && !--acceptor->holds && acceptor->dismissed)
        close_acceptor(acceptor);
}

void uct_acceptors_close_all(uct_wireup_t *wireup, bool only_listeners)
{
    ucs_list_for_each (uct_acceptor_t, acceptor, &wireup->acceptors, node)
        if (acceptor->listener || !only_listeners)
            close_acceptor(acceptor);
}
