/* Which NICs each GPU gets, on descriptions of real kinds of host. */
#include "../api/harness/gpu.h"
#include "../ib_units/host.h"
#include "card.h"
#include "host.h"

#include <libgen.h>
#include <limits.h>
#include <sched.h>

#define ON_A_HOST(settings)                                                                        \
    .on = ON_VERBS, .given = GIVEN_NOTHING,                                                        \
    .env = "TEST_MEMORY=cuda_to_cuda UCX_TLS=rc,cuda_copy TEST_CARD=dma_buf " settings

static bus_id_t gpus[NICS_MAX], nics[NICS_MAX];

static void publish(const char *count_variable, const char *ids_variable, bus_id_t *ids, int count)
{
    char text[NICS_MAX * (sizeof(bus_id_t) + 1)];
    snprintf(text, sizeof(text), "%d", count);
    setenv(count_variable, text, 1);
    for (int i = 0, length = 0; i < count; i++) {
        length += snprintf(text + length, sizeof(text) - length, "%s%s", i ? "," : "", ids[i]);
    }
    setenv(ids_variable, text, 1);
}

static void finish_host(int count)
{
    host_end();
    unsetenv("UCX_NET_DEVICES");
    publish("CUDA_STAND_IN_GPUS", "CUDA_STAND_IN_BUS_IDS", gpus, count);
    publish("IB_STAND_IN_NICS", "IB_STAND_IN_BUS_IDS", nics, count);
}

/* As an HGX H100 server: each GPU shares a switch with one NIC, four to a socket. */
static void describe_eight_gpu_server(void)
{
    host_begin();
    for (int i = 0; i < 8; i++) {
        if (i % 4 == 0) {
            host_close(i ? 2 : 0);
            host_socket();
            host_node();
        }
        for (int level = 0; level < 3; level++) {
            host_bridge();
        }
        host_gpu(gpus[i]);
        host_card(nics[i]);
        host_close(3);
    }
    finish_host(8);
}

/* As four GH200 modules: a GPU and a NIC each have a host bridge of their own on one Grace. */
static void describe_grace_host(void)
{
    host_begin();
    for (int i = 0; i < 4; i++) {
        host_socket();
        host_node();
        host_bridge();
        host_card(nics[i]);
        host_close(1);
        host_bridge();
        host_gpu(gpus[i]);
        host_close(3);
    }
    finish_host(4);
}

/* All devices hang from one host bridge, which belongs to no socket. */
static void describe_flat_virtual_machine(void)
{
    host_begin();
    for (int socket = 0; socket < 2; socket++) {
        host_socket();
        host_node();
        host_close(2);
    }
    host_bridge();
    for (int i = 0; i < 16; i++) {
        i < 8 ? host_gpu(gpus[i]) : host_card(nics[i - 8]);
    }
    finish_host(8);
}

/* Handshakes with another host need more than loopback. */
static void join_a_network(void)
{
    static const char script[] =
        "PATH=$PATH:/usr/sbin:/sbin && ip link add eth0 type veth peer name switch &&"
        "ip address add 192.0.2.1/24 dev eth0 && ip link set switch up && ip link set eth0 up &&"
        "timeout 30 sh -c 'until ip link show eth0 | grep -q \"state UP\"; do sleep 0.01; done'";
    if (unshare(CLONE_NEWNET) || run((const char *[]){"sh", "-c", script, NULL})) {
        skip("no network namespace with a veth device can be made");
    }
}

static void check_explanation(int count, bool two_each, const char *distance)
{
    char command[PATH_MAX + 64], self[PATH_MAX], text[16 * KIB] = "";
    join_a_network();
    CHECK(realpath("/proc/self/exe", self));
    snprintf(command, sizeof(command), "'%s/weft_info' --explain --peer inter", dirname(self));
    FILE *output = popen(command, "r");
    CHECK(fread(text, 1, sizeof(text) - 1, output) > 0);
    CHECK_EQ(pclose(output), 0);
    for (int gpu = 0; gpu < count; gpu++) {
        char line[128], second[24] = "";
        if (two_each) {
            snprintf(second, sizeof(second), ",nic%d:1", (gpu + 1) % count);
        }
        snprintf(line, sizeof(line),
                 "cuda%d      goes by nic%d:1%s: GPUDirect RDMA if its self-test passes; %s\n", gpu,
                 gpu, second, distance);
        CHECK_CONTAINS(text, line);
    }
}

TEST(layouts, of_an_eight_gpu_server_is_explained, ON_A_HOST(""), .ranks = 1)
{
    describe_eight_gpu_server();
    check_explanation(8, false, "same PCIe switch");
}

TEST(layouts, of_a_grace_host_is_explained, ON_A_HOST(""), .ranks = 1)
{
    describe_grace_host();
    check_explanation(4, false, "same NUMA node");
}

TEST(layouts, of_a_flat_virtual_machine_is_explained, ON_A_HOST(""), .ranks = 1)
{
    describe_flat_virtual_machine();
    check_explanation(8, true, "same host bridge");
}

static void use_gpu(int ordinal)
{
    void *context;
    CHECK_EQ(DRIVER(cuInit, unsigned)(0), 0);
    CHECK_EQ(DRIVER(cuDevicePrimaryCtxRetain, void **, int)(&context, ordinal), 0);
    CHECK_EQ(DRIVER(cuCtxSetCurrent, void *)(context), 0);
}

/* No GPU is current when the worker starts, and it then uses each in turn. */
static void check_each_gpu_takes_its_nic(int count, int shift)
{
    start_on_own_host();
    for (int gpu = 0; gpu < count; gpu++) {
        int own = (gpu + me.rank * shift) % count;
        use_gpu(own);
        TRANSFER(MEDIUM, 1); /* the self-test reads its pattern back */
        BARRIER();
        uint64_t before = nic_bytes_sent(me.rank, own);
        size_t staged = card_staged_bytes;
        BARRIER();
        ROUND_TRIP(MEDIUM);
        BARRIER();
        CHECK(nic_bytes_sent(me.rank, own) - before >= MEDIUM);
        CHECK(!gpu || card_staged_bytes - staged < MEDIUM);
    }
    CHECK_EQ(traffic("rc_verbs", "rndv_copy"), 0);
}

TEST(layouts, on_a_routed_fabric_each_buffer_takes_its_gpus_nic, ON_A_HOST("IB_STAND_IN_ROUTED=1"))
{
    describe_eight_gpu_server();
    check_each_gpu_takes_its_nic(8, 3);
}

TEST(layouts, gpudirect_crosses_a_host_bridge_if_its_self_test_passes, ON_A_HOST(""))
{
    describe_grace_host();
    check_each_gpu_takes_its_nic(4, 0);
}
