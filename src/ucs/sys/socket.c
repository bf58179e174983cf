#include "ucs/sys/socket.h"

#include "ucs/clock.h"
#include "ucs/compiler.h"
#include "ucs/sys/fd.h"

#include <arpa/inet.h>
#include <errno.h>
#include <linux/filter.h>
#include <linux/sockios.h>
#include <netinet/in.h>
#include <netinet/ip.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <stdio.h>
#include <sys/ioctl.h>
#include <sys/un.h>
#include <unistd.h>

int ucs_socket_open(int family)
{
    int fd = ucs_fd_track(socket(family, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0));
    if (fd >= 0 && family != AF_UNIX)
        ucs_socket_set(fd, SOL_SOCKET, SO_REUSEADDR, 1);
    return fd;
}

void ucs_socket_set(int fd, int level, int option, int value)
{
    setsockopt(fd, level, option, &value, sizeof(value));
}

bool ucs_socket_bind_source(int fd, const struct sockaddr_storage *source)
{
    /* Choosing the port at connect time lets connections to different peers share it. */
    ucs_socket_set(fd, IPPROTO_IP, IP_BIND_ADDRESS_NO_PORT, 1);
    return bind(fd, (const struct sockaddr *)source, ucs_socket_ip_length(source->ss_family)) == 0;
}

/* EADDRNOTAVAIL means that there is no local port, or with IPv6 no local address. A datagram socket
 * tells which: it chooses an address in the same way, has ports of its own, and sends nothing. */
static int missing_local_part(const struct sockaddr_storage *remote, socklen_t length)
{
    int fd = ucs_fd_track(socket(remote->ss_family, SOCK_DGRAM | SOCK_CLOEXEC, 0));
    bool has_address = fd >= 0 && connect(fd, (const struct sockaddr *)remote, length) == 0;
    ucs_fd_close(&fd);
    return has_address ? UCS_EPORTS : EADDRNOTAVAIL;
}

bool ucs_socket_connect(int fd, const struct sockaddr_storage *remote, socklen_t length)
{
    if (TEMP_FAILURE_RETRY(connect(fd, (const struct sockaddr *)remote, length)) == 0)
        return true;
    if (errno == EADDRNOTAVAIL)
        errno = missing_local_part(remote, length);
    /* An interrupted attempt may go on by itself. */
    return errno == EINPROGRESS || errno == EALREADY || errno == EISCONN;
}

int ucs_socket_send_message(int fd, struct msghdr *message)
{
    while (message->msg_iovlen) {
        ssize_t sent = TEMP_FAILURE_RETRY(sendmsg(fd, message, MSG_DONTWAIT | MSG_NOSIGNAL));
        if (sent < 0)
            return errno;
        message->msg_controllen = 0; /* descriptors go with the first byte */
        for (; message->msg_iovlen && (size_t)sent >= message->msg_iov->iov_len;
             message->msg_iovlen--)
            sent -= message->msg_iov++->iov_len;
        if (sent)
            *message->msg_iov = (struct iovec){(char *)message->msg_iov->iov_base + sent,
                                               message->msg_iov->iov_len - sent};
    }
    return 0;
}

int ucs_socket_send(int fd, const void *bytes, size_t length)
{
    struct iovec whole = {(void *)bytes, length};
    return ucs_socket_send_message(fd, &(struct msghdr){.msg_iov = &whole, .msg_iovlen = 1});
}

void ucs_socket_keep_alive(int fd, uint64_t interval_ns)
{
    enum {
        KEEPALIVE_PROBES = 3
    };
    if (interval_ns == UINT64_MAX)
        return;
    int seconds = (int)ucs_min(ucs_max(interval_ns / UCS_SECOND, 1), INT16_MAX);
    ucs_socket_set(fd, SOL_SOCKET, SO_KEEPALIVE, 1);
    ucs_socket_set(fd, IPPROTO_TCP, TCP_KEEPIDLE, seconds);
    ucs_socket_set(fd, IPPROTO_TCP, TCP_KEEPINTVL, seconds / KEEPALIVE_PROBES ?: 1);
    ucs_socket_set(fd, IPPROTO_TCP, TCP_KEEPCNT, KEEPALIVE_PROBES);
}

void ucs_socket_expect_acks(int fd, uint64_t interval_ns)
{
    uint64_t ms = 2 * (ucs_max(interval_ns, UCS_SECOND) / UCS_MILLISECOND);
    if (ms <= INT32_MAX)
        ucs_socket_set(fd, IPPROTO_TCP, TCP_USER_TIMEOUT, (int)ms);
}

void ucs_socket_reset_on_close(int fd)
{
    if (fd >= 0)
        setsockopt(fd, SOL_SOCKET, SO_LINGER, &(struct linger){.l_onoff = 1},
                   sizeof(struct linger));
}

/* Newer kernels let only an administrator filter a TCP socket. Anyone may have it drop packets
 * with fewer hops left than the most, which a peer does not give them. */
void ucs_socket_deafen(int fd)
{
    struct sock_filter drop = BPF_STMT(BPF_RET | BPF_K, 0);
    struct sock_fprog program = {1, &drop};
    if (setsockopt(fd, SOL_SOCKET, SO_ATTACH_FILTER, &program, sizeof(program))) {
        ucs_socket_set(fd, IPPROTO_IP, IP_MINTTL, MAXTTL);
        ucs_socket_set(fd, IPPROTO_IPV6, IPV6_MINHOPCOUNT, MAXTTL);
    }
}

/* It is set in any case, as a route's own count does not show here. */
static void limit_hops(int fd, int level, int option)
{
    int hops;
    if (!getsockopt(fd, level, option, &hops, &(socklen_t){sizeof(hops)}))
        ucs_socket_set(fd, level, option, hops < MAXTTL ? hops : MAXTTL - 1);
}

void ucs_socket_let_peer_deafen(int fd)
{
    limit_hops(fd, IPPROTO_IP, IP_TTL);
    limit_hops(fd, IPPROTO_IPV6, IPV6_UNICAST_HOPS);
}

bool ucs_socket_delivered(int fd)
{
    int unacknowledged;
    return ioctl(fd, SIOCOUTQ, &unacknowledged) == 0 && !unacknowledged;
}

bool ucs_socket_has_ended(int fd)
{
    struct pollfd ended = {.fd = fd};
    return poll(&ended, 1, 0) > 0 && ended.revents & POLLHUP;
}

int ucs_socket_error(int fd)
{
    int error;
    socklen_t length = sizeof(error);
    return getsockopt(fd, SOL_SOCKET, SO_ERROR, &error, &length) ? errno : error;
}

int ucs_socket_connect_result(int fd)
{
    /* If the kernel happens to pick the very port that is called, the socket connects to itself. */
    struct sockaddr_storage local = {0}, remote = {0};
    ucs_socket_ends(fd, &local, &remote);
    bool to_itself = remote.ss_family != AF_UNSPEC && !memcmp(&local, &remote, sizeof(local));
    return to_itself ? ECONNREFUSED : ucs_socket_error(fd);
}

void ucs_socket_ends(int fd, struct sockaddr_storage *local, struct sockaddr_storage *remote)
{
    socklen_t length = sizeof(*local);
    if (getsockname(fd, (struct sockaddr *)local, &length))
        local->ss_family = AF_UNSPEC;
    length = sizeof(*remote);
    if (remote && getpeername(fd, (struct sockaddr *)remote, &length))
        remote->ss_family = AF_UNSPEC;
}

uint16_t ucs_socket_port(const struct sockaddr_storage *address)
{
    return ntohs(((const struct sockaddr_in *)address)->sin_port); /* in the same place for both */
}

/* An IPv4 address in the form in which an IPv6 socket shows it. */
static struct in6_addr as_ipv6(const void *address)
{
    const struct sockaddr_in *v4 = address;
    if (v4->sin_family == AF_INET6)
        return ((const struct sockaddr_in6 *)address)->sin6_addr;
    return (struct in6_addr){.s6_addr32 = {0, 0, htonl(0xffff), v4->sin_addr.s_addr}};
}

bool ucs_socket_same_host(const void *one, const void *other)
{
    struct in6_addr first = as_ipv6(one), second = as_ipv6(other);
    return IN6_ARE_ADDR_EQUAL(&first, &second);
}

socklen_t ucs_socket_ip_length(int family)
{
    if (family == AF_INET)
        return sizeof(struct sockaddr_in);
    return family == AF_INET6 ? sizeof(struct sockaddr_in6) : 0;
}

const char *ucs_socket_text(const struct sockaddr_storage *address,
                            char text[static UCS_SOCKET_TEXT_MAX])
{
    const struct sockaddr_in *v4 = (const void *)address;
    const struct sockaddr_in6 *v6 = (const void *)address;
    const char *path = ((const struct sockaddr_un *)address)->sun_path;
    char ip[INET6_ADDRSTRLEN];
    if (address->ss_family == AF_INET)
        snprintf(text, UCS_SOCKET_TEXT_MAX, "%s:%d",
                 inet_ntop(AF_INET, &v4->sin_addr, ip, sizeof(ip)), ntohs(v4->sin_port));
    else if (address->ss_family == AF_INET6)
        snprintf(text, UCS_SOCKET_TEXT_MAX, "[%s]:%d",
                 inet_ntop(AF_INET6, &v6->sin6_addr, ip, sizeof(ip)), ntohs(v6->sin6_port));
    else if (address->ss_family == AF_UNIX)
        snprintf(text, UCS_SOCKET_TEXT_MAX, "%c%.107s", path[0] ?: '@', path + 1);
    else
        snprintf(text, UCS_SOCKET_TEXT_MAX, "(address family %d)", address->ss_family);
    return text;
}
