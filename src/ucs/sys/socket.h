/* Small helpers over stream sockets and their addresses. */
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <sys/socket.h>

enum {
    UCS_SOCKET_TEXT_MAX = 112
};

/* A registered, non-blocking stream socket, or -1. Once closed, or while it only calls, it does not
 * keep a server off its port. */
int ucs_socket_open(int family);

/* For options that are only an improvement, so that a refusal does not matter. */
void ucs_socket_set(int fd, int level, int option, int value);

/* Fixes the address that a connection will come from. */
bool ucs_socket_bind_source(int fd, const struct sockaddr_storage *source);

/* Starts connecting. Returns false, with errno set, if that has failed already. */
bool ucs_socket_connect(int fd, const struct sockaddr_storage *remote, socklen_t length);

/* These send a few bytes for which the socket's buffer has room, and return zero or an errno. The
 * message is used up. */
int ucs_socket_send_message(int fd, struct msghdr *message);
int ucs_socket_send(int fd, const void *bytes, size_t length);

/* Fails an idle connection about two intervals after its link died. The peer's kernel answers the
 * probes, so a peer that is only stopped is not given up. */
void ucs_socket_keep_alive(int fd, uint64_t interval_ns);

/* The same for a connection with unacknowledged data, of which the peer must always have room. */
void ucs_socket_expect_acks(int fd, uint64_t interval_ns);

/* Closing it will drop what is unsent, and reset the connection. It may be -1. */
void ucs_socket_reset_on_close(int fd);

/* From now on it takes no packet, and so acknowledges none. What has arrived can still be read.
 * The other end must have made the second call. */
void ucs_socket_deafen(int fd);
void ucs_socket_let_peer_deafen(int fd);

/* Whether the peer's kernel has all that was written. */
bool ucs_socket_delivered(int fd);

/* Whether it was reset, or has timed out. The error is left for whoever reads it. */
bool ucs_socket_has_ended(int fd);

/* Takes the socket's pending errno. */
int ucs_socket_error(int fd);

/* How a non-blocking connect() has ended: zero or an errno. */
int ucs_socket_connect_result(int fd);

/* The two ends of a connection. `remote` may be null. */
void ucs_socket_ends(int fd, struct sockaddr_storage *local, struct sockaddr_storage *remote);

/* The port of an IPv4 or IPv6 address. */
uint16_t ucs_socket_port(const struct sockaddr_storage *address);

/* Whether two IP addresses are the same but for their ports. */
bool ucs_socket_same_host(const void *one, const void *other);

/* The length of an IPv4 or IPv6 address, or zero for any other family. */
socklen_t ucs_socket_ip_length(int family);

const char *ucs_socket_text(const struct sockaddr_storage *address,
                            char text[static UCS_SOCKET_TEXT_MAX]);
