#include "middleboxes.h"

#include <arpa/inet.h>
#include <fcntl.h>
#include <linux/if.h>
#include <linux/if_tun.h>
#include <poll.h>
#include <pthread.h>
#include <sched.h>
#include <sys/ioctl.h>

static pthread_t start_thread(void *(*body)(void *), void *argument)
{
    pthread_t thread;
    CHECK_EQ(pthread_create(&thread, NULL, body, argument), 0);
    return thread;
}

static void plug_in(void)
{
    IDLE_BARRIER();
    SHELL("ip address add 192.0.2.%d/24 dev eth0; ip link set eth0 up; for _ in $(seq 3000); do "
          "ip link show eth0 | grep -Eq 'state (UP|UNKNOWN)' && exit; sleep 0.01; done; exit 1",
          me.rank + 1);
    IDLE_BARRIER();
    setup.host = "192.0.2.1";
}

/* A long cable. */

typedef struct {
    double due;
    ssize_t length;
    char bytes[1500];
} packet_t;

typedef struct {
    int from, to;
    double delay;
    unsigned loss_percent;
    size_t taken, passed;
    packet_t packets[2048];
} direction_t;

static void *relay(void *argument)
{
    direction_t *way = argument;
    for (uint64_t dice = way->from;;) {
        packet_t *first = &way->packets[way->passed % COUNT_OF(way->packets)];
        packet_t *last = &way->packets[way->taken % COUNT_OF(way->packets)];
        double wait = way->taken == way->passed ? 1 : first->due - now();
        if (wait <= 0) {
            way->passed++;
            if (write(way->to, first->bytes, first->length) < 0) {
                continue; /* the far end is down */
            }
        } else if (poll(&(struct pollfd){way->from, POLLIN, 0}, 1, (int)(wait * 1000) + 1) > 0) {
            if ((last->length = read(way->from, last->bytes, sizeof(last->bytes))) < 0) {
                return NULL;
            }
            last->due = now() + way->delay;
            way->taken += way->taken - way->passed < COUNT_OF(way->packets) - 1 &&
                          next_random(&dice) % 100 >= way->loss_percent;
        }
    }
}

static int open_tunnel(const char *name)
{
    struct ifreq request = {.ifr_flags = IFF_TUN | IFF_NO_PI};
    snprintf(request.ifr_name, sizeof(request.ifr_name), "%s", name);
    int fd = open("/dev/net/tun", O_RDWR | O_CLOEXEC);
    if (fd < 0 || ioctl(fd, TUNSETIFF, &request) != 0) {
        skip("no TUN device can be made");
    }
    return fd;
}

void lay_long_cable(double delay, unsigned loss_percent)
{
    static direction_t ways[2];
    pid_t other = pid_of(1);
    if (me.rank == 0) {
        int ends[] = {open_tunnel("eth0"), open_tunnel("far")};
        SHELL("ip link set far netns %d name eth0", other);
        for (int i = 0; i < 2; i++) {
            ways[i].from = ends[i];
            ways[i].to = ends[!i];
            ways[i].delay = delay / 2;
            ways[i].loss_percent = loss_percent;
            pthread_detach(start_thread(relay, &ways[i]));
        }
    }
    plug_in();
}

/* A router. A queue on the sender's own interface would not fill, as TCP sees that one. */

static int router;

static int open_network(void)
{
    int network = open("/proc/self/ns/net", O_RDONLY | O_CLOEXEC);
    CHECK(network >= 0);
    return network;
}

static void return_to(int network)
{
    CHECK_EQ(setns(network, CLONE_NEWNET), 0);
    close(network);
}

void lay_routed_cable(void)
{
    pid_t other = pid_of(1);
    if (me.rank == 0) {
        int home = open_network();
        leave_network();
        router = open_network();
        SHELL_OR_SKIP("this kernel has no veth devices",
                      "ip link add name to1 type veth peer name eth0 netns /proc/%d/fd/%d;"
                      "ip link add name to2 type veth peer name eth0 netns %d",
                      getpid(), home, other);
        SHELL("cd /proc/sys/net/ipv4; echo 1 >ip_forward; for n in 1 2; do"
              " echo 1 >conf/to$n/proxy_arp; echo 0 >neigh/to$n/proxy_delay;"
              " ip address add 192.0.2.254 peer 192.0.2.$n dev to$n; ip link set to$n up; done");
        return_to(home);
    }
    plug_in();
}

void narrow_router(const char *rate)
{
    int home = open_network();
    CHECK_EQ(setns(router, CLONE_NEWNET), 0);
    SHELL_OR_SKIP(
        "this kernel cannot shape traffic",
        "for n in 1 2; do tc qdisc add dev to$n root tbf rate %s burst 16k latency 3s; done", rate);
    return_to(home);
}

/* A proxy. */

typedef struct {
    int from, to;
    double lag;
    pthread_t thread;
} pump_t;

static struct {
    int socket;
    uint16_t port;
    double lag;
    pthread_t thread;
    pump_t pumps[256];
    atomic_size_t count;
} proxy;

static void *pump(void *argument)
{
    const pump_t *way = argument;
    char bytes[64 * KIB];
    for (ssize_t length; (length = recv(way->from, bytes, sizeof(bytes), 0)) > 0;) {
        usleep((useconds_t)(way->lag * 1e6));
        send(way->to, bytes, length, MSG_NOSIGNAL);
    }
    shutdown(way->to, SHUT_WR);
    return NULL;
}

static void *serve(void *unused)
{
    for (int client; proxy.count < COUNT_OF(proxy.pumps) &&
                     (client = accept4(proxy.socket, NULL, NULL, SOCK_CLOEXEC)) >= 0;) {
        ip_address_t address = host_address(proxy.port);
        int server = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);
        if (connect(server, &address.any, address_length(&address)) != 0) {
            shutdown(client, SHUT_RDWR);
        }
        pump_t *pair = &proxy.pumps[proxy.count];
        pair[0] = (pump_t){.from = client, .to = server};
        pair[1] = (pump_t){.from = server, .to = client, .lag = proxy.lag};
        proxy.count += 2;
        pthread_create(&pair[0].thread, NULL, pump, &pair[0]);
        pthread_create(&pair[1].thread, NULL, pump, &pair[1]);
    }
    return NULL;
}

void start_proxy(uint16_t port, double lag)
{
    struct sockaddr_in address = {AF_INET, htons(port), {inet_addr("192.0.2.1")}, {0}};
    proxy.socket = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);
    proxy.port = port;
    proxy.lag = lag;
    CHECK_EQ(bind(proxy.socket, (struct sockaddr *)&address, sizeof(address)), 0);
    CHECK_EQ(listen(proxy.socket, 16), 0);
    proxy.thread = start_thread(serve, NULL);
}

void hang_up_proxy(void)
{
    for (size_t i = 0; i < proxy.count; i++) {
        shutdown(proxy.pumps[i].from, SHUT_RDWR);
    }
}

void stop_proxy(void)
{
    shutdown(proxy.socket, SHUT_RDWR);
    pthread_join(proxy.thread, NULL);
    hang_up_proxy();
    for (size_t i = 0; i < proxy.count; i++) {
        pthread_join(proxy.pumps[i].thread, NULL);
    }
}
