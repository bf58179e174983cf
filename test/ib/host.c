#include "host.h"

#include <fcntl.h>
#include <linux/capability.h>
#include <spawn.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/wait.h>

static const char *port_file(int device, const char *name)
{
    char path[128];
    snprintf(path, sizeof(path), "/sys/class/infiniband/nic%d/ports/1/%s", device, name);
    int fd = open(path, O_RDONLY | O_CLOEXEC);
    CHECK(fd >= 0);
    const char *text = file_text(fd);
    close(fd);
    return text;
}

uint64_t bytes_sent(int device)
{
    const uint64_t packet = 1024;
    if (nic_bytes_sent) {
        return nic_bytes_sent(0, device);
    }
    usleep(20000); /* The kernel keeps showing a reading for 10 ms. */
    return packet * strtoull(port_file(device, "hw_counters/sent_pkts"), NULL, 10);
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
    if (nic_change) {
        nic_change(0, device, strcmp(state, "up") == 0 ? NIC_UP : NIC_DOWN);
        return;
    }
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

char *shared_memory(size_t size)
{
    char *memory = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    CHECK(memory != MAP_FAILED);
    return memory;
}

void start_on_own_host(void)
{
    setenv("IB_STAND_IN_HOST", me.rank == 0 ? "0" : "1", 1);
    start_worker();
    connect_all();
}

/* What each port of a host sends while a large message goes each way. */
static void measure_round_trip(unsigned host, uint64_t sent[static 2])
{
    BARRIER();
    uint64_t before[] = {nic_bytes_sent(host, 0), nic_bytes_sent(host, 1)};
    BARRIER();
    ROUND_TRIP(MEDIUM);
    BARRIER();
    for (int nic = 0; nic < 2; nic++) {
        sent[nic] = nic_bytes_sent(host, nic) - before[nic];
    }
}

void warm_both_ports(void)
{
    bool shares_host = !getenv("IB_STAND_IN_HOST");
    for (int rank = 0; rank < 2; rank++) {
        for (bool warm = false; !warm; usleep(1000)) {
            uint64_t sent[2];
            measure_round_trip(shares_host ? 0 : rank, sent);
            uint64_t least = shares_host ? 3 * MEDIUM / 4 : MEDIUM / 4;
            warm = sent[0] > least && sent[1] > least;
            BROADCAST(0, warm);
        }
    }
}

/* The first messages may be copied, while paths that do not work are tried. */
void check_carries(unsigned nic)
{
    for (bool direct = false; !direct;) {
        uint64_t sent[2], copied = traffic("rc_verbs", "rndv_copy");
        measure_round_trip(0, sent);
        CHECK(sent[nic] >= MEDIUM && sent[!nic] < SMALL);
        direct = traffic("rc_verbs", "rndv_copy") == copied;
        BROADCAST(0, direct);
    }
}

void check_recovery(unsigned nic)
{
    ROUND_TRIP(SMALL);
    check_carries(nic);
    if (me.rank == 0) {
        CHECK_CONTAINS(log_text(), "on nic0:1 is lost");
    }
    CHECK_EQ(me.error.calls, 0);
    BARRIER();
}
