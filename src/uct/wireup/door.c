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
    uct_complain(door->worker, error);
    if ((error == EMFILE || error == ENFILE) && refuse_with_spare(door, error))
        return;
    /* The caller stays in the backlog, where it would make us spin. */
    ucs_service_unwatch(&door->watch);
    ucs_service_schedule(&door->pause, ucs_after(ACCEPT_PAUSE));
}

static void knocked(ucs_watch_t *watch, uint32_t events)
{
    uct_door_t *door = container_of(watch, uct_door_t, watch);
    ucs_service_keep_spare(true); /* another thread may have got it last time */
    int socket = take_caller(door);
    if (socket >= 0)
        uct_caller_admit(door, socket, &(uct_ends_t){0});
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
        door->managed =
            manager->listen(&door->worker->context->settings, address, uct_caller_admit, door);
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
        uct_callers_drop(door);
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
    door->place = uct_proof_place(listener ? NULL : address);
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
