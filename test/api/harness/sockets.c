#include "harness.h"

#include <arpa/inet.h>
#include <errno.h>

ip_address_t host_address(uint16_t port)
{
    ip_address_t address = {.storage = {0}};
    if (inet_pton(AF_INET, setup.host, &address.v4.sin_addr) == 1) {
        address.v4.sin_family = AF_INET;
        address.v4.sin_port = htons(port);
    } else {
        CHECK_EQ(inet_pton(AF_INET6, setup.host, &address.v6.sin6_addr), 1);
        address.v6.sin6_family = AF_INET6;
        address.v6.sin6_port = htons(port);
    }
    return address;
}

socklen_t address_length(const ip_address_t *address)
{
    return address->any.sa_family == AF_INET ? sizeof(address->v4) : sizeof(address->v6);
}

uint16_t port_of(const void *sockaddr)
{
    const ip_address_t *address = sockaddr;
    return ntohs(address->any.sa_family == AF_INET ? address->v4.sin_port : address->v6.sin6_port);
}

int reserve_port(uint16_t *port)
{
    ip_address_t address = host_address(0);
    socklen_t length = address_length(&address);
    int fd = socket(address.any.sa_family, SOCK_STREAM | SOCK_CLOEXEC, 0);
    CHECK_EQ(bind(fd, &address.any, length), 0);
    CHECK_EQ(getsockname(fd, &address.any, &length), 0);
    *port = port_of(&address);
    return fd;
}

int call_port(uint16_t port)
{
    ip_address_t address = host_address(port);
    int fd = socket(address.any.sa_family, SOCK_STREAM | SOCK_CLOEXEC, 0);
    CHECK_EQ(connect(fd, &address.any, address_length(&address)), 0);
    return fd;
}

bool was_hung_up_on(int fd)
{
    char discarded[256];
    ssize_t received = recv(fd, discarded, sizeof(discarded), MSG_DONTWAIT);
    return received == 0 || (received < 0 && errno == ECONNRESET);
}
