/* Stand-ins for libc's functions, for failures that the kernel does not give on demand. While one
 * is set, the library's calls go to it. */
#pragma once

#include <poll.h>
#include <sys/auxv.h>
#include <sys/epoll.h>
#include <sys/socket.h>

/* CMakeLists.txt names the same functions to the linker. */
// clang-format off
#define STAND_INS(each)                                                                            \
    each(int, accept4, (int a, struct sockaddr *b, socklen_t *c, int d), (a, b, c, d))             \
    each(void *, dlopen, (const char *a, int b), (a, b))                                           \
    each(int, epoll_ctl, (int a, int b, int c, struct epoll_event *d), (a, b, c, d))               \
    each(int, poll, (struct pollfd *a, nfds_t b, int c), (a, b, c))                                \
    each(unsigned long, getauxval, (unsigned long a), (a))                                              \
    each(ssize_t, send, (int a, const void *b, size_t c, int d), (a, b, c, d))                     \
    each(ssize_t, sendmsg, (int a, const struct msghdr *b, int c), (a, b, c))
// clang-format on

#define DECLARE_STAND_IN(type, name, parameters, arguments)                                        \
    extern type(*_Atomic stand_in_for_##name) parameters;                                          \
    type __real_##name parameters;
STAND_INS(DECLARE_STAND_IN)
