/* Choosing ports, trying them, and doing without them. Each rank has a host of its own. */
#include "host.h"

#define APART(settings)                                                                            \
    .on = ON_VERBS, .given = GIVEN_NOTHING, .handles_errors = true, .logs = true, .env = settings

static void change_own_port(int rank, unsigned nic, nic_change_t change)
{
    if (me.rank == rank) {
        nic_change(rank, nic, change);
    }
    IDLE_BARRIER();
}

TEST(ports, a_nic_is_opened_when_it_is_first_needed, APART("IB_STAND_IN_NICS=8"))
{
    atomic_uint *open = nic_process()->open_nics;
    unsetenv("UCX_NET_DEVICES");
    start_worker();
    CHECK_EQ(open[0] + open[1], 0);
    IDLE_BARRIER();
    connect_all();
    ROUND_TRIP(SMALL);
    CHECK(open[0] == 1 && open[1] == 0);
    BARRIER();
    ROUND_TRIP(MEDIUM);
    for (unsigned nic = 0; nic < NICS_MAX; nic++) {
        CHECK_EQ(open[nic], nic < 2);
    }
}

TEST(ports, a_pair_that_passes_no_packets_is_passed_over, APART(""))
{
    change_own_port(1, 0, NIC_SILENT);
    start_on_own_host();
    ROUND_TRIP(SMALL);
    check_carries(1);
    CHECK_EQ(me.error.calls, 0);
    CHECK_EQ(strlen(log_text()), 0);
    BARRIER();
    change_own_port(1, 0, NIC_UP);
}

/* The subnets have one prefix, so only a trial tells that nic0 does not reach nic1. */
TEST(ports, separate_infiniband_subnets_are_told_apart, APART("IB_STAND_IN_MODEL=connectx7_ib"))
{
    if (me.rank == 0) {
        setenv("UCX_NET_DEVICES", "nic1:1,lo", 1);
    }
    start_on_own_host();
    ROUND_TRIP(SMALL);
    check_carries(1);
    CHECK_EQ(nic_process()->traffic_class, 0);
}

TEST(ports, a_routed_fabric_joins_ports_of_different_subnets, APART("IB_STAND_IN_ROUTED=1"))
{
    setenv("UCX_NET_DEVICES", me.rank == 0 ? "nic1:1,lo" : "nic0:1,lo", 1);
    start_on_own_host();
    check_carries(1);
}

TEST(ports, a_port_that_is_down_at_first_is_used_once_it_is_up, APART(""))
{
    change_own_port(0, 1, NIC_DOWN);
    start_on_own_host();
    check_carries(0);
    change_own_port(0, 1, NIC_UP);
    warm_both_ports();
    CHECK_EQ(strlen(log_text()), 0);
}

TEST(ports, the_second_is_taken_back_when_it_returns, APART(""))
{
    start_on_own_host();
    warm_both_ports();
    change_own_port(0, 1, NIC_DOWN);
    PROGRESS_UNTIL(strstr(log_text(), "on nic1:1"));
    check_carries(0);
    change_own_port(0, 1, NIC_UP);
    warm_both_ports();
    CHECK_EQ(me.error.calls, 0);
}

TEST(ports, the_first_going_down_leaves_the_second_until_it_is_back, APART(""))
{
    start_on_own_host();
    ROUND_TRIP(MEDIUM);
    BARRIER();
    change_own_port(0, 0, NIC_DOWN);
    check_recovery(1);
    change_own_port(0, 0, NIC_UP);
    PROGRESS_UNTIL(strstr(log_text(), "on nic0:1 is back"));
    warm_both_ports();
}

TEST(ports, the_first_going_silent_leaves_the_second, APART(""))
{
    start_on_own_host();
    ROUND_TRIP(MEDIUM);
    BARRIER();
    change_own_port(0, 0, NIC_SILENT);
    for (int i = 0; i < 3; i++) {
        ROUND_TRIP(MEDIUM);
    }
    check_carries(1);
    CHECK_EQ(me.error.calls, 0);
    BARRIER();
    change_own_port(0, 0, NIC_UP);
}

TEST(ports, tcp_takes_over_if_no_pair_passes_packets, APART("UCX_TLS=rc,tcp"))
{
    change_own_port(1, 0, NIC_SILENT);
    change_own_port(1, 1, NIC_SILENT);
    start_on_own_host();
    ROUND_TRIP(MEDIUM);
    CHECK(traffic("tcp", NULL) >= MEDIUM);
    CHECK_CONTAINS(log_text(), "going on over lo");
    CHECK_EQ(me.error.calls, 0);
    BARRIER();
    change_own_port(1, 0, NIC_UP);
    change_own_port(1, 1, NIC_UP);
}

TEST(ports, a_new_address_is_taken_up, APART("UCX_NET_DEVICES=nic0:1,lo"))
{
    start_on_own_host();
    ROUND_TRIP(MEDIUM);
    BARRIER();
    change_own_port(0, 0, NIC_READDRESSED);
    check_recovery(0);
}

TEST(ports, roce_takes_the_lossless_class_unless_told_otherwise, APART(""))
{
    if (me.rank == 1) {
        setenv("UCX_IB_TRAFFIC_CLASS", "0", 1);
    }
    start_on_own_host();
    ROUND_TRIP(MEDIUM);
    CHECK_EQ(nic_process()->traffic_class, me.rank == 1 ? 0 : 106);
}

TEST(ports, a_bond_gets_queue_pairs_that_hash_apart,
     APART("IB_STAND_IN_BOND=1 IB_STAND_IN_MODEL=broadcom IB_STAND_IN_NICS=1"))
{
    start_on_own_host();
    ROUND_TRIP(SMALL);
    BARRIER();
    nic_process()->flow_labels = 0;
    BARRIER();
    TRANSFER(MEDIUM, 1);
    CHECK_EQ(__builtin_popcount(nic_process()->flow_labels), 4);
    BARRIER();
    nic_process()->busy_queue_pairs = 0;
    TRANSFER(MEDIUM, 1);
    CHECK_EQ(__builtin_popcountl(nic_process()->busy_queue_pairs), me.rank == 1 ? 4 : 0);
}
