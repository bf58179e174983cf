#include "net.h"

#include "fail.h"

#include <errno.h>
#include <netdb.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <stdio.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

typedef bool attach_fn(int fd, const struct addrinfo *address, double timeout);

static void set_option(int fd, int level, int name, int value)
{
    setsockopt(fd, level, name, &value, sizeof(value));
}

static bool becomes_ready(int fd, short events, double timeout)
{
    struct pollfd watched = {.fd = fd, .events = events};
    return poll(&watched, 1, (int)(timeout * 1e3)) > 0;
}

static bool start_listening(int fd, const struct addrinfo *address, double timeout)
{
    set_option(fd, SOL_SOCKET, SO_REUSEADDR, 1);
    if (address->ai_family == AF_INET6)
        set_option(fd, IPPROTO_IPV6, IPV6_V6ONLY, 0);
    return bind(fd, address->ai_addr, address->ai_addrlen) == 0 && listen(fd, 1) == 0;
}

static bool connect_in_time(int fd, const struct addrinfo *address, double timeout)
{
    if (connect(fd, address->ai_addr, address->ai_addrlen) != 0 && errno != EINPROGRESS)
        return false;
    int error = ETIMEDOUT;
    socklen_t length = sizeof(error);
    if (becomes_ready(fd, POLLOUT, timeout))
        getsockopt(fd, SOL_SOCKET, SO_ERROR, &error, &length);
    errno = error;
    return error == 0;
}

/* A socket on the first address of `host` that `attach` succeeds with, or -1 and errno. */
static int open_socket(const char *host, unsigned port, attach_fn *attach, double timeout)
{
    struct addrinfo hints = {.ai_socktype = SOCK_STREAM, .ai_flags = AI_NUMERICSERV};
    struct addrinfo *addresses;
    int error = getaddrinfo(host, text_format("%u", port).text, &hints, &addresses);
    if (error)
        fail("cannot resolve '%s': %s", host, gai_strerror(error));

    int fd = -1;
    for (struct addrinfo *address = addresses; address && fd < 0; address = address->ai_next) {
        fd = socket(address->ai_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
        bool attached = fd >= 0 && attach(fd, address, timeout);
        error = errno;
        if (fd >= 0 && !attached) {
            close(fd);
            fd = -1;
        }
    }
    freeaddrinfo(addresses);
    errno = error;
    return fd;
}

static unsigned local_port(int fd)
{
    /* The port is at the same offset in both families. */
    struct sockaddr_in6 address = {0};
    socklen_t length = sizeof(address);
    getsockname(fd, (struct sockaddr *)&address, &length);
    return ntohs(address.sin6_port);
}

int net_accept_one(const char *host, unsigned port, double timeout)
{
    int listener = open_socket(host ? host : "::", port, start_listening, timeout);
    if (listener < 0 && !host) /* IPv6 may be turned off */
        listener = open_socket("0.0.0.0", port, start_listening, timeout);
    if (listener < 0)
        fail("cannot listen on port %u: %s", port, strerror(errno));

    printf("Waiting for a client on port %u\n", local_port(listener));
    if (!becomes_ready(listener, POLLIN, timeout))
        fail("no client came in %g s", timeout);
    int fd = accept4(listener, NULL, NULL, SOCK_CLOEXEC);
    if (fd < 0)
        fail("cannot accept the client: %s", strerror(errno));
    close(listener);
    set_option(fd, IPPROTO_TCP, TCP_NODELAY, 1);
    return fd;
}

int net_connect(const char *host, unsigned port, double timeout)
{
    int fd = open_socket(host, port, connect_in_time, timeout);
    if (fd < 0)
        fail("cannot connect to %s port %u: %s; is `weft_perf --server` running there?", host, port,
             strerror(errno));
    set_option(fd, IPPROTO_TCP, TCP_NODELAY, 1);
    return fd;
}
