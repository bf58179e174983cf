/* The socket that carried a link's handshake. Until the link has proved itself, further trials are
 * arranged on it.
 *
 * After that it can only be a lifeline, whose orderly end tells at once that the peer has died. A
 * process spends few descriptors on those, and probes its other links now and then. If a lifeline
 * fails in any other way, that is only its own network's trouble. */
#include "uct/ib/ib.h"

#include "ucs/sys/fd.h"
#include "ucs/sys/socket.h"

#include <errno.h>
#include <sys/epoll.h>
#include <sys/resource.h>

enum {
    LIFELINES_MAX = 256,
    DESCRIPTORS_PER_LIFELINE = 16, /* of the process's limit */
};

static atomic_uint lifelines;

static void socket_ready(ucs_watch_t *watch, uint32_t events)
{
    ib_link_t *link = container_of(watch, ib_link_t, socket);
    ssize_t got = recv(watch->fd, (char *)&link->heard + link->heard_length,
                       sizeof(link->heard) - link->heard_length, 0);
    if (got < 0 ? errno == EAGAIN || errno == EINTR
                : got && (link->heard_length += got) < sizeof(link->heard))
        return;
    link->news.socket_error = got < 0 ? errno : 0;
    link->news.hung_up = !got;
    link->news.spoke = got > 0;
    ucs_service_unwatch(watch);
    ib_announce(link);
}

static void listen_to(ib_link_t *link)
{
    ucs_service_lock();
    link->heard_length = 0;
    link->news.spoke = link->seen.spoke = false;
    bool watched = ucs_service_watch(&link->socket, EPOLLIN);
    ucs_service_unlock();
    if (!watched)
        ib_link_fail(link, UCS_ERR_NO_MEMORY, ucs_errno_text(errno));
}

void ib_socket_open(ib_link_t *link, int socket)
{
    link->socket = (ucs_watch_t){link->link.lifeline = socket, socket_ready};
    ucs_socket_keep_alive(socket, link->iface->iface.worker->context->settings.keepalive_ns);
    listen_to(link);
}

void ib_socket_close(ib_link_t *link)
{
    ucs_service_lock();
    ucs_service_unwatch(&link->socket);
    ucs_service_unlock();
    ucs_fd_close(&link->socket.fd);
    lifelines -= link->has_lifeline;
    link->has_lifeline = false;
    link->link.lifeline = -1;
}

/* If this fails, reading the socket will tell. */
void ib_socket_say(ib_link_t *link, const ib_params_t *params)
{
    if (link->socket.fd >= 0)
        ucs_socket_send(link->socket.fd, params, sizeof(*params));
}

static void do_without(ib_link_t *link)
{
    ib_socket_close(link);
    ib_start_keepalive(link->iface);
}

void ib_socket_settle(ib_link_t *link)
{
    struct rlimit limit = {0};
    getrlimit(RLIMIT_NOFILE, &limit);
    link->has_lifeline = true;
    if (++lifelines > ucs_min(limit.rlim_cur / DESCRIPTORS_PER_LIFELINE, LIFELINES_MAX)) {
        ib_socket_say(link, &(ib_params_t){.word = IB_WORD_PARTING});
        do_without(link);
    }
}

/* The NIC may notice before the service thread does. */
bool ib_socket_has_hung_up(const ib_link_t *link)
{
    char byte;
    ucs_service_lock();
    bool hung_up = !link->news.spoke && !link->news.socket_error && link->socket.fd >= 0 &&
                   recv(link->socket.fd, &byte, 1, MSG_PEEK) == 0;
    ucs_service_unlock();
    return hung_up;
}

static void take_parting(ib_link_t *link)
{
    if (link->state == IB_LINK_TRYING)
        ib_link_prove(link);
    if (link->state == IB_LINK_OPEN)
        do_without(link);
    else
        ib_link_fail(link, UCS_ERR_UNREACHABLE, "its trial was given up just as it passed");
}

void ib_socket_check(ib_link_t *link)
{
    const ib_news_t *seen = &link->seen;
    if (link->socket.fd < 0 || link->state == IB_LINK_FAILED)
        return;
    if (seen->spoke && link->heard.word == IB_WORD_LOST) {
        ib_link_fail(link, UCS_ERR_UNREACHABLE, "the peer has lost it");
    } else if ((seen->hung_up || seen->socket_error) && link->state != IB_LINK_OPEN) {
        ib_link_fail(link, UCS_ERR_CONNECTION_RESET, "it was dropped before it had proved itself");
    } else if (seen->hung_up) {
        ib_link_fail(link, UCS_ERR_CONNECTION_RESET, NULL);
    } else if (seen->socket_error) {
        do_without(link);
        ib_probe(link);
    } else if (seen->spoke && link->heard.word == IB_WORD_PARTING) {
        take_parting(link);
    } else if (seen->spoke) {
        ib_params_t params = link->heard;
        listen_to(link);
        ib_link_hear(link, &params);
    }
}
