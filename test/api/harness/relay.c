#include "relay.h"
#include "harness.h"

#include <net/if.h>
#include <poll.h>
#include <pthread.h>
#include <sched.h>
#include <sys/ioctl.h>

enum {
    CONNECTIONS = 4
};

static int entrance;
static int exits[CONNECTIONS]; /* A socket stays in the network in which it was made. */
static ip_address_t destination;

static bool forward(int from, int to)
{
    char bytes[64 * KIB];
    ssize_t length = recv(from, bytes, sizeof(bytes), 0);
    return length > 0 && send(to, bytes, (size_t)length, MSG_NOSIGNAL) == length;
}

static void *relay(void *exit_socket)
{
    int outside = *(int *)exit_socket;
    int inside = accept4(entrance, NULL, NULL, SOCK_CLOEXEC);
    CHECK_EQ(connect(outside, &destination.any, address_length(&destination)), 0);

    struct pollfd ends[] = {{.fd = inside, .events = POLLIN}, {.fd = outside, .events = POLLIN}};
    while (poll(ends, COUNT_OF(ends), -1) > 0 && (!ends[0].revents || forward(inside, outside)) &&
           (!ends[1].revents || forward(outside, inside))) {
    }
    close(inside);
    close(outside);
    return NULL;
}

uint16_t hide_behind_relay(uint16_t outside_port)
{
    destination = host_address(outside_port);
    for (int i = 0; i < CONNECTIONS; i++) {
        exits[i] = socket(destination.any.sa_family, SOCK_STREAM | SOCK_CLOEXEC, 0);
    }
    if (unshare(CLONE_NEWNET) != 0) {
        skip("no network namespace can be made");
    }
    int control = socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0);
    CHECK_EQ(ioctl(control, SIOCSIFFLAGS, &(struct ifreq){.ifr_name = "lo", .ifr_flags = IFF_UP}),
             0);
    close(control);

    uint16_t port;
    entrance = reserve_port(&port);
    CHECK_EQ(listen(entrance, CONNECTIONS), 0);
    for (int i = 0; i < CONNECTIONS; i++) {
        pthread_t thread;
        CHECK_EQ(pthread_create(&thread, NULL, relay, &exits[i]), 0);
        pthread_detach(thread);
    }
    return port;
}
