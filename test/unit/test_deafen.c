/* A socket that has been drained must acknowledge no more, whoever the user is. */
#include "ucs/sys/socket.h"

#include <criterion/criterion.h>
#include <netinet/in.h>
#include <netinet/ip.h>
#include <poll.h>
#include <unistd.h>

#define NOBODY 65534

static void check_deafen(const void *loopback, socklen_t length)
{
    struct sockaddr_storage storage;
    struct sockaddr *address = memcpy(&storage, loopback, length);
    int listener = socket(address->sa_family, SOCK_STREAM, 0),
        sender = socket(address->sa_family, SOCK_STREAM, 0);
    if (bind(listener, address, length))
        cr_skip_test("loopback lacks this family");
    cr_assert(!listen(listener, 1) && !getsockname(listener, address, &length));
    cr_assert(!connect(sender, address, length));
    int receiver = accept(listener, NULL, NULL);
    if (setsockopt(receiver, IPPROTO_IP, IP_MINTTL, &(int){0}, sizeof(int)))
        cr_skip_test("there is no IP_MINTTL here, as under qemu-user");
    ucs_socket_set(sender, IPPROTO_IP, IP_TTL, MAXTTL); /* as some hosts have it */
    ucs_socket_set(sender, IPPROTO_IPV6, IPV6_UNICAST_HOPS, MAXTTL);
    ucs_socket_let_peer_deafen(sender);
    (void)!seteuid(NOBODY);

    char bytes[8];
    struct pollfd input = {receiver, POLLIN, 0};
    cr_assert_eq(send(sender, "early", 5, 0), 5);
    cr_assert_eq(poll(&input, 1, 10000), 1);
    ucs_socket_deafen(receiver);
    cr_expect_eq(recv(receiver, bytes, sizeof(bytes), 0), 5);
    cr_assert_eq(send(sender, "late", 4, 0), 4);
    cr_expect_eq(poll(&input, 1, 100), 0);
    cr_expect_not(ucs_socket_delivered(sender));
}

Test(deafen, over_ipv4)
{
    struct sockaddr_in loopback = {AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
    check_deafen(&loopback, sizeof(loopback));
}

Test(deafen, over_ipv6)
{
    struct sockaddr_in6 loopback = {AF_INET6, .sin6_addr = IN6ADDR_LOOPBACK_INIT};
    check_deafen(&loopback, sizeof(loopback));
}
