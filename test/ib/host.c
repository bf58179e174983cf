#include "host.h"

#include <fcntl.h>
#include <linux/capability.h>
#include <spawn.h>
#include <sys/resource.h>
#include <sys/wait.h>

static const char *port_file(int device, const char *name)
{
    char path[128];
    snprintf(path, sizeof(path), "/sys/class/infiniband/rxe%d/ports/1/%s", device, name);
    int fd = open(path, O_RDONLY | O_CLOEXEC);
    CHECK(fd >= 0);
    const char *text = file_text(fd);
    close(fd);
    return text;
}

uint64_t packets_sent(int device)
{
    usleep(20000); /* The kernel keeps showing a reading for 10 ms. */
    return strtoull(port_file(device, "hw_counters/sent_pkts"), NULL, 10);
}

static uint64_t tcp_connects(void)
{
    int fd = open("/proc/net/snmp", O_RDONLY | O_CLOEXEC);
    const char *names =
        strstr(file_text(fd), "Tcp: RtoAlgorithm RtoMin RtoMax MaxConn ActiveOpens");
    close(fd);
    CHECK(names != NULL);
    const char *value = strchr(names, '\n');
    for (int column = 0; column < 5; column++) {
        value = strchr(value + 1, ' ');
    }
    return strtoull(value, NULL, 10);
}

void start_with_server(server_t *server, const char *ip)
{
    setup.host = ip;
    start_worker();
    start_server(server);
}

uint64_t connect_to_server(server_t *server, const char *ip)
{
    setup.host = ip;
    uint64_t before = tcp_connects();
    BARRIER();
    use_as_peer(me.rank == 0 ? accept_request(await_request(server)) : dial(server->port, 0));
    ROUND_TRIP(0);
    uint64_t connects = tcp_connects() - before;
    BARRIER();
    return connects;
}

int run(const char *const command[])
{
    posix_spawn_file_actions_t actions;
    posix_spawn_file_actions_init(&actions);
    posix_spawn_file_actions_addopen(&actions, STDOUT_FILENO, "/dev/null", O_WRONLY, 0);
    posix_spawn_file_actions_adddup2(&actions, STDOUT_FILENO, STDERR_FILENO);
    pid_t pid;
    int status;
    CHECK_EQ(posix_spawnp(&pid, *command, &actions, NULL, (char *const *)command, environ), 0);
    posix_spawn_file_actions_destroy(&actions);
    CHECK_EQ(waitpid(pid, &status, 0), pid);
    return status;
}

void set_link(int device, const char *state)
{
    char interface[16];
    snprintf(interface, sizeof(interface), "veth%d", device);
    CHECK_EQ(run((const char *[]){"ip", "link", "set", interface, state, NULL}), 0);
    while (strcmp(state, "up") == 0 && !strstr(port_file(device, "state"), "ACTIVE")) {
        usleep(10000);
    }
}

void limit_locked_memory(size_t bytes)
{
    drop_capability(CAP_IPC_LOCK);
    CHECK_EQ(setrlimit(RLIMIT_MEMLOCK, &(struct rlimit){bytes, bytes}), 0);
}
