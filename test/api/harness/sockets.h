/* Plain sockets, for tests that listen or that call one of their own ranks' ports. */
#pragma once

#include <netinet/in.h>
#include <stdbool.h>

typedef union {
    struct sockaddr any;
    struct sockaddr_in v4;
    struct sockaddr_in6 v6;
    struct sockaddr_storage storage;
} ip_address_t;

/* A port at the set-up's address for rank 0. */
ip_address_t host_address(uint16_t port);

socklen_t address_length(const ip_address_t *address);
uint16_t port_of(const void *sockaddr);

/* A TCP socket that holds a free port at host_address(), and is not listening. */
int reserve_port(uint16_t *port);

int call_port(uint16_t port);

/* Discards what has been sent to the socket, and tells whether the other end has closed. */
bool was_hung_up_on(int fd);
