/* Finding the way between hosts, with no setting that names it. */
#include "site.h"

#include <errno.h>
#include <sched.h>
#include <signal.h>
#include <sys/syscall.h>
#include <sys/wait.h>

/* Connecting at all then shows that no dead address was waited for. */
#define NO_TIMEOUT "WEFT_CONNECT_TIMEOUT=1000s"

/* With this a wrong address leads to a worker, rather than to a closed port. */
#define SAME_PORTS "UCX_TCP_PORT_RANGE=7000-7001"

static void add_docker_bridge(const char *address)
{
    SHELL_OR_SKIP("this kernel has no bridges",
                  "ip link add name docker0 type bridge; ip address add %s dev docker0;"
                  "ip link set docker0 up",
                  address);
}

static void check_connects_on(const char *interface)
{
    start_worker();
    connect_all();
    exchange(SMALL);
    exchange(LARGE);
    if (me.rank < 2) {
        CHECK_CARRIED_BY("tcp", LARGE);
        FILE *stream = capture();
        ucp_ep_print_info(me.ep, stream);
        CHECK_CONTAINS(captured(stream), interface);
    }
}

TEST(networks, hosts_whose_docker_bridges_have_one_address_connect, STAGED,
     .env = NO_TIMEOUT " " SAME_PORTS)
{
    become_host();
    add_docker_bridge("172.17.0.1/16");
    lay_cable("eth0", 0, "192.0.2.1/24", 1, "192.0.2.2/24");
    check_connects_on("eth0");
}

TEST(networks, interfaces_that_drop_packets_are_passed_over, STAGED, .env = NO_TIMEOUT)
{
    become_host();
    add_docker_bridge(me.rank == 0 ? "172.17.0.1/16" : "172.17.0.2/16");
    lay_cable("eth0", 0, "198.51.100.1/24", 1, "198.51.100.2/24");
    lay_cable("eth1", 0, "192.0.2.1/24", 1, "192.0.2.2/24");
    lose_packets_to(me.rank == 0 ? "198.51.100.2" : "198.51.100.1", "eth0");
    check_connects_on("eth1");
}

/* A second socket from each of many callers would take a busy peer's last descriptors. */
TEST(networks, a_slow_peer_on_this_host_is_called_at_one_address, STAGED, .env = "UCX_TLS=tcp")
{
    if (me.rank == 0) {
        leave_network();
        SHELL("ip address add 127.0.0.2/8 dev lo");
    }
    pid_t caller = pid_of(0), peer = pid_of(1);
    if (me.rank == 1) {
        int process = (int)syscall(SYS_pidfd_open, caller, 0);
        CHECK_EQ(setns(process, CLONE_NEWNET), 0);
        close(process);
    }
    start_worker();
    if (me.rank == 1) {
        raise(SIGSTOP);
        RECEIVE(SMALL, 1);
        return;
    }
    DOZE_UNTIL(is_stopped(peer));
    int before = open_descriptors();
    use_as_peer(new_endpoint(1));
    void *send = post_send(buffer_filled(SMALL, 1), SMALL, 1);
    doze_for(1.3);
    int opened = open_descriptors() - before;
    CHECK_EQ(kill(peer, SIGCONT), 0);
    CHECK_EQ(opened, 1);
    AWAIT(send);
}

TEST(networks, another_worker_at_the_peers_address_is_not_taken_for_it, STAGED, .ranks = 3,
     .env = NO_TIMEOUT " " SAME_PORTS)
{
    /* Rank 2 is a container on rank 0's host, with an address that rank 1 has too. */
    become_host();
    if (me.rank == 1) {
        add_docker_bridge("172.17.0.2/16");
        SHELL("ip link add name port0 master docker0 up type veth peer name port1;"
              "ip link set port1 up");
    }
    lay_cable("pod", 0, "172.17.0.1/16", 2, "172.17.0.2/16");
    lay_cable("eth0", 0, "192.0.2.1/24", 1, "192.0.2.2/24");
    start_worker();
    if (me.rank == 0) {
        use_as_peer(new_endpoint(1));
        SEND(LARGE, 1);
    } else if (me.rank == 1) {
        RECEIVE(LARGE, 1);
    }
    BARRIER();
    CHECK(!has_arrived(1));
}

TEST(networks, forty_idle_addresses_do_not_crowd_out_the_working_one, STAGED, .env = NO_TIMEOUT)
{
    become_host();
    SHELL_OR_SKIP("this kernel has no veth devices",
                  "ip link add name idle up type veth peer name unplugged; seq 40 |"
                  "sed 's|.*|address add 10.%d.&.1/24 dev idle|' | ip -batch -",
                  me.rank);
    lay_cable("eth0", 0, "192.0.2.1/24", 1, "192.0.2.2/24");
    check_connects_on("eth0");

    ucp_address_t *address;
    size_t size;
    CHECK_OK(ucp_worker_get_address(me.worker, &address, &size));
    CHECK(size <= KIB);
    ucp_worker_release_address(me.worker, address);
}

TEST(networks, with_every_way_dead_the_error_lists_them, STAGED, .logs = true,
     .env = "WEFT_CONNECT_TIMEOUT=300ms")
{
    build_two_hosts();
    lay_cable("eth1", 0, "198.51.100.1/24", 1, "198.51.100.2/24");
    start_worker();
    if (me.rank == 0) {
        lose_packets_to("192.0.2.2", "eth0");
        SHELL("ip route add unreachable 198.51.100.2/32");
        CHECK_STATUS(failure_of(new_endpoint(1)), UCS_ERR_ENDPOINT_TIMEOUT);
        CHECK_CONTAINS(log_text(), "tcp 192.0.2.2:");
        CHECK_CONTAINS(log_text(), "WEFT_CONNECT_TIMEOUT");
        CHECK_CONTAINS(log_text(), "tcp 198.51.100.2:");
        CHECK_CONTAINS(log_text(), strerror(EHOSTUNREACH));
        CHECK_EQ(occurrences(log_text(), "\n"), 1);
    }
    DOZING_BARRIER();
}

enum {
    ROUTER = 2,
    PUBLIC_PORT = 443,
    PRIVATE_PORT = 5000
};

/* The client sees one port of the router. The server sees only the router, and has no route to the
 * client, whose address it even has itself. */
static void start_behind_nat(server_t *server)
{
    become_host();
    if (me.rank == 0) {
        add_docker_bridge("10.0.0.2/24");
    }
    lay_cable("inner", 0, "192.0.2.1/24", ROUTER, "192.0.2.254/24");
    lay_cable("outer", 1, "10.0.0.2/24", ROUTER, "10.0.0.1/24");
    if (me.rank == 1) {
        SHELL("ip route add default via 10.0.0.1");
    } else if (me.rank == ROUTER) {
        SHELL_OR_SKIP("nft is not installed, or this kernel has no NAT",
                      "echo 1 >/proc/sys/net/ipv4/ip_forward; nft 'table ip router {"
                      " chain inward { type nat hook prerouting priority -100;"
                      "  ip daddr 10.0.0.1 tcp dport %d dnat to 192.0.2.1:%d; };"
                      " chain onward { type filter hook forward priority 0; policy drop;"
                      "  ct status dnat accept; };"
                      " chain outward { type nat hook postrouting priority 100; masquerade; }; }'",
                      PUBLIC_PORT, PRIVATE_PORT);
    }
    start_worker();
    setup.host = me.rank == 0 ? "192.0.2.1" : "10.0.0.1";
    *server = (server_t){.port = PUBLIC_PORT};
    if (me.rank == 0) {
        CHECK_OK(listen_on(server, PRIVATE_PORT));
    }
    BARRIER();
}

/* The router has no part in the barriers that follow, and its network lasts while it lives. */
static void route_to_the_end(void)
{
    if (me.rank == ROUTER) {
        stage->ranks[ROUTER].barriers = INT32_MAX;
        DOZE_UNTIL(is_gone(0) && is_gone(1));
    }
}

TEST(networks, everything_works_through_one_port_of_a_nat, STAGED, .ranks = 3, .env = NO_TIMEOUT)
{
    server_t server;
    start_behind_nat(&server);
    if (me.rank == ROUTER) {
        route_to_the_end();
        return;
    }
    connect_through(&server);
    exchange(LARGE);
    for_each_region_kind(LARGE, put_and_get);
    CHECK_CARRIED_BY("tcp", LARGE);
    stop_server(&server);
}

static bool port_is_free(uint16_t port)
{
    ip_address_t address = host_address(port);
    int fd = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);
    setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &(int){1}, sizeof(int));
    bool bound = bind(fd, &address.any, address_length(&address)) == 0;
    close(fd);
    return bound;
}

/* The client is not progressing, so it learns that it was accepted only after `then`. */
static void accept_and_stop_listening(server_t *server, void (*then)(server_t *))
{
    start_behind_nat(server);
    if (me.rank == 0) {
        use_as_peer(accept_request(await_request(server)));
        ucp_listener_destroy(server->listener);
        server->listener = NULL;
        then(server);
    } else if (me.rank == 1) {
        use_as_peer(dial(server->port, 0));
    }
    IDLE_BARRIER();
    ROUND_TRIP(LARGE);
}

static void check_new_clients_are_refused(server_t *server)
{
    CHECK_STATUS(failure_of(dial(PRIVATE_PORT, 0)), UCS_ERR_NOT_CONNECTED);
}

TEST(networks, a_client_behind_nat_gets_in_though_its_listener_closes_on_accepting, STAGED,
     .ranks = 3, .env = NO_TIMEOUT, .unaided = true)
{
    server_t server;
    accept_and_stop_listening(&server, check_new_clients_are_refused);
    DOZE_UNTIL(me.rank != 0 || port_is_free(PRIVATE_PORT));
    route_to_the_end();
}

static void listen_again(server_t *server)
{
    CHECK_OK(listen_on(server, PRIVATE_PORT));
}

TEST(networks, a_client_behind_nat_gets_in_though_its_listener_is_replaced, STAGED, .ranks = 3,
     .env = NO_TIMEOUT, .unaided = true)
{
    server_t server;
    accept_and_stop_listening(&server, listen_again);
    stop_server(&server);
    route_to_the_end();
}

TEST(networks, a_killed_server_restarts_on_its_ports_and_is_not_taken_for_its_old_self, STAGED,
     .ranks = 3, .env = "UCX_TLS=tcp")
{
    enum {
        PORT = 5001,
        SUCCESSOR = 2
    };
    setenv("UCX_TCP_PORT_RANGE", me.rank == 1 ? "0" : "7100", 1);
    server_t server = {.port = PORT};
    if (me.rank != SUCCESSOR) {
        open_worker();
        CHECK_OK(me.rank == 0 ? listen_on(&server, PORT) : UCS_OK);
    }
    BARRIER();
    if (me.rank != SUCCESSOR) {
        connect_through(&server);
    }
    BARRIER();
    if (me.rank == 0) {
        die();
    }
    DOZE_UNTIL(is_gone(0));
    if (me.rank == SUCCESSOR) {
        open_worker();
        CHECK_OK(listen_on(&server, PORT));
    }
    IDLE_BARRIER();

    if (me.rank == SUCCESSOR) {
        me.ep = accept_request(await_request(&server));
        RECEIVE(LARGE, 1);
        CHECK(!has_arrived(99));
    } else {
        check_error(UCS_ERR_CONNECTION_RESET);
        close_all();
        CHECK_STATUS(failure_of(new_endpoint(0)), UCS_ERR_UNREACHABLE);
        me.ep = dial(PORT, 0);
        SEND(LARGE, 1);
    }
    stop_server(&server);
}

TEST(networks, a_client_that_calls_too_early_does_not_take_the_servers_port, STAGED, .ranks = 1)
{
    /* The kernel can only give the client the port that it calls, and so connects it to itself. */
    leave_network();
    start_worker();
    SHELL("echo 50000 50000 >/proc/sys/net/ipv4/ip_local_port_range");
    CHECK_STATUS(failure_of(dial(50000, 0)), UCS_ERR_NOT_CONNECTED);
    server_t server;
    CHECK_OK(listen_on(&server, 50000));
    stop_server(&server);
}

TEST(networks, a_child_that_has_not_run_yet_does_not_keep_a_listeners_port, STAGED, .ranks = 1)
{
    leave_network();
    start_worker();
    server_t server;
    CHECK_OK(listen_on(&server, 5002));
    int gate[2];
    CHECK_EQ(pipe(gate), 0);
    /* With no fork handlers it stays as a child is before they run, or before it calls exec. */
    pid_t child = syscall(SYS_clone, SIGCHLD, NULL, NULL, NULL, NULL);
    if (child == 0) {
        close(gate[1]);
        syscall(SYS_exit, read(gate[0], &(char){0}, 1));
    }
    CHECK(child > 0);
    ucp_listener_destroy(server.listener);
    CHECK_OK(listen_on(&server, 5002));
    stop_server(&server);
    close(gate[0]);
    close(gate[1]);
    CHECK_EQ(waitpid(child, NULL, 0), child);
}

static void build_ipv6_hosts(void)
{
    become_host();
    SHELL("ip address delete 127.0.0.1/8 dev lo");
    lay_cable("eth0", 0, "2001:db8::1/64", 1, "2001:db8::2/64");
    setup.host = "2001:db8::1";
}

TEST(networks, hosts_with_only_ipv6_connect_by_address_and_by_listener, STAGED)
{
    build_ipv6_hosts();
    check_connects_on("eth0");
    leave_together();

    start_worker();
    server_t server;
    start_server(&server);
    connect_through(&server);
    stop_server(&server);
}

static void check_shortage_of_ports(void)
{
    start_worker();
    if (me.rank == 0) {
        SHELL("cd /proc/sys/net/ipv4; echo 2000 2000 >ip_local_port_range");
        int holder = socket(AF_INET6, SOCK_STREAM, 0);
        struct sockaddr_in6 every_address = {.sin6_family = AF_INET6, .sin6_port = htons(2000)};
        if (holder < 0) {
            skip("this kernel has no IPv6");
        }
        CHECK_EQ(bind(holder, (struct sockaddr *)&every_address, sizeof(every_address)), 0);
        CHECK_STATUS(failure_of(new_endpoint(1)), UCS_ERR_EXCEEDS_LIMIT);
        CHECK_LOGGED("ip_local_port_range");
        close(holder);
        use_as_peer(new_endpoint(1));
        SEND(SMALL, 1);
    } else {
        RECEIVE(SMALL, 1);
    }
    BARRIER();
}

TEST(networks, a_host_out_of_ports_is_told_and_recovers, STAGED, .logs = true)
{
    build_two_hosts();
    check_shortage_of_ports();
}

TEST(networks, a_host_out_of_ports_is_told_and_recovers_with_ipv6, STAGED, .logs = true)
{
    build_ipv6_hosts();
    check_shortage_of_ports();
}

TEST(networks, a_host_with_no_address_to_call_from_is_not_out_of_ports, STAGED, .logs = true)
{
    build_ipv6_hosts();
    start_worker();
    if (me.rank == 0) {
        SHELL("ip -6 address flush dev eth0; ip -6 address flush dev lo;"
              "ip route add 2001:db8::2 dev eth0");
        CHECK_STATUS(failure_of(new_endpoint(1)), UCS_ERR_INVALID_ADDR);
        CHECK_LOGGED(strerror(EADDRNOTAVAIL));
    }
    DOZING_BARRIER();
}

TEST(networks, an_ipv6_address_that_is_still_tentative_is_offered, STAGED)
{
    build_ipv6_hosts();
    if (me.rank == 1) {
        SHELL("echo 1000 >/proc/sys/net/ipv6/conf/eth0/dad_transmits;"
              "ip address delete 2001:db8::2/64 dev eth0; ip address add 2001:db8::2/64 dev eth0;"
              "ip address show tentative | grep -q 2001:db8::2");
    }
    start_worker();
    if (me.rank == 1) {
        SHELL("ip address delete 2001:db8::2/64 dev eth0;"
              "ip address add 2001:db8::2/64 dev eth0 nodad");
    }
    BARRIER();
    if (me.rank == 0) {
        use_as_peer(new_endpoint(1));
    }
    TRANSFER(SMALL, 1);
}

TEST(networks, a_host_with_only_loopback_or_not_even_that_talks_to_itself, STAGED, .ranks = 1)
{
    leave_network();
    const char *const transports[] = {"tcp", "sm"};
    for (size_t i = 0; i < COUNT_OF(transports); i++) {
        setenv("UCX_TLS", i == 0 ? "tcp" : "all", 1);
        start_worker();
        ucp_worker_h other = new_worker();
        publish_address(other);
        me.ep = new_endpoint(0);
        SEND(SMALL, 1);
        CHECK_CARRIED_BY(transports[i], SMALL);
        ucp_tag_recv_info_t info;
        while (!ucp_tag_probe_nb(other, 1, EXACT_TAG, 0, &info)) {
            give_way(!ucp_worker_progress(other));
        }
        ucp_worker_destroy(other);
        leave_together();
        SHELL("ip link set lo down");
    }
}
