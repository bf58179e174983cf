/* Hearing of a peer's end, with and without the socket that carried the handshake. */
#include "host.h"

#include <netinet/in.h>
#include <netinet/tcp.h>

#define WATCHFUL(settings) .on = ON_VERBS, .handles_errors = true, .logs = true, .env = settings

static bool is_tcp_connection(int fd)
{
    struct tcp_info info;
    return !getsockopt(fd, IPPROTO_TCP, TCP_INFO, &info, &(socklen_t){sizeof(info)}) &&
           info.tcpi_state != TCP_LISTEN;
}

static int tcp_connections(void)
{
    int count = 0;
    for (int fd = 0; fd < 256; fd++) {
        count += is_tcp_connection(fd);
    }
    return count;
}

/* As a firewall on the management network might. */
static void reset_tcp_connections(void)
{
    ROUND_TRIP(SMALL);
    BARRIER();
    for (int fd = 0; fd < 256 && me.rank == 0; fd++) {
        if (is_tcp_connection(fd)) {
            CHECK_EQ(
                connect(fd, &(struct sockaddr){.sa_family = AF_UNSPEC}, sizeof(struct sockaddr)),
                0);
        }
    }
    PROGRESS_UNTIL(tcp_connections() == 0);
    BARRIER();
}

TEST(lifelines, losing_the_management_network_ends_no_link, WATCHFUL(""))
{
    reset_tcp_connections();
    ROUND_TRIP(MEDIUM);
    CHECK_EQ(me.error.calls, 0);
    CHECK_EQ(strlen(log_text()), 0);
    BARRIER();
}

TEST(lifelines, without_one_a_peer_says_that_it_leaves, WATCHFUL("UCX_KEEPALIVE_INTERVAL=inf"))
{
    reset_tcp_connections();
    if (me.rank == 1) {
        stop_worker();
        return;
    }
    PROGRESS_UNTIL(me.error.calls == 1);
    CHECK_STATUS(me.error.status, UCS_ERR_CONNECTION_RESET);
    CHECK_EQ(strlen(log_text()), 0);
}

TEST(lifelines, without_one_a_probe_finds_a_peer_dead, WATCHFUL("UCX_KEEPALIVE_INTERVAL=1s"))
{
    reset_tcp_connections();
    if (me.rank == 1) {
        if (fork() == 0) { /* which must not keep the queue pair alive */
            for (int tick = 0; tick < 6000 && !is_gone(0); tick++) {
                usleep(10000);
            }
            _exit(EXIT_SUCCESS);
        }
        die();
    }
    PROGRESS_UNTIL(me.error.calls == 1);
    CHECK(is_connection_error(me.error.status));
}
