/* The TCP connection between a client and a server. Both calls return its descriptor. */
#pragma once

/* Listens on `host`, or everywhere if that is NULL, and prints the port; 0 takes a free one. */
int net_accept_one(const char *host, unsigned port, double timeout);

int net_connect(const char *host, unsigned port, double timeout);
