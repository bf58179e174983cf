/* The helpers for IP addresses that ucx_perftest and ucx_info use. */
#include "compat/ucs/strings.h"
#include "ucs/log/log.h"
#include "ucs/sys/socket.h"
#include "ucs/text.h"

#include <arpa/inet.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

typedef union {
    struct sockaddr any;
    struct sockaddr_in v4;
    struct sockaddr_in6 v6;
} address_t;

static ucs_status_t check_family(int family)
{
    if (ucs_socket_ip_length(family))
        return UCS_OK;
    ucs_error("address family %d is neither IPv4 nor IPv6", family);
    return UCS_ERR_INVALID_PARAM;
}

ucs_status_t ucs_sockaddr_sizeof(const struct sockaddr *address, size_t *size)
{
    *size = ucs_socket_ip_length(address->sa_family);
    return check_family(address->sa_family);
}

/* Both families have the port in the same place. */

ucs_status_t ucs_sockaddr_get_port(const struct sockaddr_in *address, uint16_t *port)
{
    *port = ntohs(address->sin_port);
    return check_family(address->sin_family);
}

ucs_status_t ucs_sockaddr_set_port(struct sockaddr_in *address, uint16_t port)
{
    address->sin_port = htons(port);
    return check_family(address->sin_family);
}

ucs_status_t ucs_sockaddr_set_inaddr_any(address_t *address, sa_family_t family)
{
    if (family == AF_INET)
        address->v4.sin_addr.s_addr = INADDR_ANY;
    else if (family == AF_INET6)
        address->v6.sin6_addr = in6addr_any;
    address->any.sa_family = family;
    return check_family(family);
}

const char *ucs_sockaddr_str(const struct sockaddr *address, char *buffer, size_t capacity)
{
    size_t length = address ? ucs_socket_ip_length(address->sa_family) : 0;
    if (!length)
        return ucs_strncpy_safe(buffer, "(no IP address)", capacity);
    struct sockaddr_storage whole = {0};
    char text[UCS_SOCKET_TEXT_MAX];
    return ucs_strncpy_safe(buffer, ucs_socket_text(memcpy(&whole, address, length), text),
                            capacity);
}

ucs_status_t ucs_sock_port_from_string(const char *text, uint16_t *port)
{
    uint64_t number;
    if (!ucs_parse_number(text, UINT16_MAX, &number)) {
        ucs_error("'%s' is not a port, which is a number up to 65535", text);
        return UCS_ERR_INVALID_ADDR;
    }
    *port = number;
    return UCS_OK;
}

ucs_status_t ucs_sock_ipstr_to_sockaddr(const char *text, address_t *address)
{
    memset(address, 0, sizeof(*address));
    if (inet_pton(AF_INET, text, &address->v4.sin_addr) == 1) {
        address->any.sa_family = AF_INET;
    } else if (inet_pton(AF_INET6, text, &address->v6.sin6_addr) == 1) {
        address->any.sa_family = AF_INET6;
    } else {
        ucs_error("'%s' is not an IP address", text);
        return UCS_ERR_INVALID_ADDR;
    }
    return UCS_OK;
}

/* "1.2.3.4:5" or "[::1]:5", or either address alone. */
ucs_status_t ucs_sock_ipportstr_to_sockaddr(const char *text, uint16_t port, address_t *address)
{
    const char *bracket = *text == '[' ? strchr(text, ']') : NULL;
    const char *colon = strchrnul(bracket ?: text, ':');
    if (colon != strrchr(text, ':'))
        colon += strlen(colon);

    char host[UCS_SOCKET_TEXT_MAX];
    const char *start = bracket ? text + 1 : text;
    snprintf(host, sizeof(host), "%.*s", (int)((bracket ?: colon) - start), start);
    ucs_status_t status = ucs_sock_ipstr_to_sockaddr(host, address);
    if (status == UCS_OK && *colon)
        status = ucs_sock_port_from_string(colon + 1, &port);
    address->v4.sin_port = htons(port);
    return status;
}

ucs_status_t ucs_socket_setopt(int fd, int level, int option, const void *value, socklen_t length)
{
    if (setsockopt(fd, level, option, value, length) == 0)
        return UCS_OK;
    ucs_error("cannot set option %d of level %d on socket %d: %m", option, level, fd);
    return UCS_ERR_IO_ERROR;
}

void ucs_close_fd(int *fd)
{
    if (*fd >= 0)
        close(*fd);
    *fd = -1;
}
