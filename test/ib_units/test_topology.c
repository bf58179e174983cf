#include "host.h"

#include "ucs/compiler.h"

#include <criterion/criterion.h>
#include <errno.h>
#include <numaif.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

static bus_id_t gpus[8], cards[8];
static unsigned turn;

/* A host bridge, its root port, and the upstream port of a switch. */
enum {
    SWITCH_DEPTH = 3
};

static void open_switch(void)
{
    for (int i = 0; i < SWITCH_DEPTH; i++)
        host_bridge();
}

/* Two sockets with two switches each. A switch has two GPUs, and one card or two. */
static void describe_server(unsigned cards_per_switch)
{
    host_begin();
    for (unsigned socket = 0; socket < 2; socket++) {
        host_socket();
        host_node();
        for (unsigned number = 2 * socket; number < 2 * socket + 2; number++) {
            open_switch();
            host_gpu(gpus[2 * number]);
            if (number == 0)
                host_console();
            host_gpu(gpus[2 * number + 1]);
            for (unsigned i = 0; i < cards_per_switch; i++)
                host_card(cards[cards_per_switch * number + i]);
            host_close(SWITCH_DEPTH);
        }
        host_close(2);
    }
    host_end();
}

/* Takes and returns cards as digits. */
static const char *ranking(const char *listed, const char *gpu)
{
    static char digits[countof(cards) + 1];
    const char *ids[countof(cards)] = {0};
    unsigned count = strlen(listed), order[countof(cards)];
    for (unsigned i = 0; i < count; i++)
        ids[i] = cards[listed[i] - '0'];
    uct_ib_rank_nics(ids, count, gpu, turn, order);
    for (unsigned i = 0; i < count; i++)
        digits[i] = listed[order[i]];
    digits[count] = '\0';
    return digits;
}

Test(topology, eight_gpus_each_get_their_own_of_eight_cards)
{
    describe_server(2);
    for (unsigned gpu = 0; gpu < 8; gpu++) {
        const char *order = ranking("01234567", gpus[gpu]);
        cr_expect_eq((unsigned)order[0] - '0', gpu, "GPU %u: %s", gpu, order);
        for (unsigned place = 0; place < 8; place++) {
            uct_ib_distance_t distance = uct_ib_distance(cards[order[place] - '0'], gpus[gpu]);
            cr_expect_eq(distance, place < 2   ? UCT_IB_DISTANCE_SWITCH
                                   : place < 4 ? UCT_IB_DISTANCE_NUMA_NODE
                                               : UCT_IB_DISTANCE_HOST);
        }
    }
    cr_expect_str_eq(ranking("01234567", gpus[5]), "54761230");
}

Test(topology, gpus_share_the_card_on_their_switch)
{
    describe_server(1);
    for (unsigned gpu = 0; gpu < 8; gpu++)
        cr_expect_eq((unsigned)ranking("0123", gpus[gpu])[0] - '0', gpu / 2);
}

Test(topology, gpus_spread_over_the_far_cards_when_only_those_are_listed)
{
    describe_server(2);
    for (unsigned gpu = 0; gpu < 4; gpu++)
        cr_expect_eq((unsigned)ranking("4567", gpus[gpu])[0] - '4', gpu);
}

Test(topology, a_thread_prefers_the_cards_of_its_socket)
{
    describe_server(2);
    cr_expect_str_eq(ranking("70615243", NULL), "01237654");
    for (unsigned card = 0; card < 8; card++) {
        cr_expect_eq(uct_ib_distance(cards[card], NULL),
                     card < 4 ? UCT_IB_DISTANCE_NUMA_NODE : UCT_IB_DISTANCE_HOST);
        cr_expect_eq(uct_ib_numa_node(cards[card]), (int)card / 4);
    }
}

Test(topology, processes_take_the_cards_of_their_socket_in_turn)
{
    describe_server(2);
    turn = 6;
    cr_expect_str_eq(ranking("01234567", NULL), "23016745");
}

Test(topology, every_distance_in_one_host)
{
    host_begin();
    host_socket();
    host_node();
    open_switch();
    host_bridge(); /* a downstream port, */
    host_bridge(); /* and a second switch below it */
    host_gpu(gpus[0]);
    host_card(cards[UCT_IB_DISTANCE_SWITCH]);
    host_close(2);
    host_card(cards[UCT_IB_DISTANCE_SWITCH_TREE]);
    host_close(2);
    host_card(cards[UCT_IB_DISTANCE_HOST_BRIDGE]);
    host_close(1);
    host_bridge();
    host_card(cards[UCT_IB_DISTANCE_NUMA_NODE]);
    host_close(2);
    host_node();
    host_bridge();
    host_card(cards[UCT_IB_DISTANCE_SOCKET]);
    host_close(3);
    host_socket();
    host_node();
    host_bridge();
    host_card(cards[UCT_IB_DISTANCE_HOST]);
    host_end();

    for (uct_ib_distance_t distance = 0; distance <= UCT_IB_DISTANCE_UNKNOWN; distance++) {
        cr_expect_eq(uct_ib_distance(cards[distance], gpus[0]), distance, "%s",
                     uct_ib_distance_text(distance));
        cr_expect_eq(uct_ib_distance(cards[distance], NULL),
                     ucs_max(distance, UCT_IB_DISTANCE_NUMA_NODE));
        for (uct_ib_distance_t nearer = 0; nearer < distance; nearer++)
            cr_expect_str_neq(uct_ib_distance_text(nearer), uct_ib_distance_text(distance));
    }
    cr_expect_str_eq(ranking("6543210", gpus[0]), "0123456");
    cr_expect_eq(uct_ib_numa_node(cards[UCT_IB_DISTANCE_SOCKET]), 1);
}

/* As in many virtual machines. */
Test(topology, devices_that_belong_to_no_node)
{
    host_begin();
    for (int socket = 0; socket < 2; socket++) {
        host_socket();
        host_node();
        host_close(2);
    }
    host_bridge();
    for (int i = 0; i < 2; i++) {
        host_gpu(gpus[i]);
        host_card(cards[i]);
    }
    host_end();

    cr_expect_eq(uct_ib_distance(cards[0], gpus[1]), UCT_IB_DISTANCE_HOST_BRIDGE);
    cr_expect_eq(uct_ib_distance(cards[0], NULL), UCT_IB_DISTANCE_HOST);
    cr_expect_eq(uct_ib_numa_node(cards[0]), UCT_IB_ANY_NODE);
    cr_expect_str_eq(ranking("01", gpus[0]), "01");
    cr_expect_str_eq(ranking("01", gpus[1]), "10");
}

Test(topology, a_host_without_pci_information_keeps_the_order_given)
{
    host_begin();
    host_node();
    host_end();
    strcpy(cards[0], "0000:3b:00.0");
    strcpy(cards[1], "not a bus id");

    cr_expect_eq(uct_ib_distance(cards[0], "0000:3c:00.0"), UCT_IB_DISTANCE_UNKNOWN);
    cr_expect_eq(uct_ib_distance(cards[0], NULL), UCT_IB_DISTANCE_UNKNOWN);
    cr_expect_eq(uct_ib_numa_node(cards[0]), UCT_IB_ANY_NODE);
    cr_expect_str_eq(ranking("201", "0000:3c:00.0"), "201");
    cr_expect_str_eq(ranking("201", NULL), "201");
    cr_expect_str_eq(ranking("", NULL), "");
}

Test(topology, a_gpu_is_found_as_its_driver_spells_it)
{
    describe_server(2);
    cr_assert_str_eq(gpus[2], "0000:0c:00.0");
    cr_expect_eq(uct_ib_distance(cards[2], "0000:0C:00.0"), UCT_IB_DISTANCE_SWITCH);
    cr_expect_eq(uct_ib_distance(cards[2], "00000000:0C:00.0"), UCT_IB_DISTANCE_SWITCH);
    cr_expect_eq(uct_ib_distance(cards[2], "0001:0C:00.0"), UCT_IB_DISTANCE_UNKNOWN);
}

Test(topology, nothing_is_loaded_until_it_can_matter)
{
    cr_expect_str_eq(ranking("01", "0000:04:00.0"), "01");
    cr_expect_eq(uct_ib_numa_node(""), UCT_IB_ANY_NODE);
    cr_expect_eq(uct_ib_numa_node("fffe:ff:1f.7"), UCT_IB_ANY_NODE);
    strcpy(cards[0], "0000:3b:00.0");
    cr_expect_str_eq(ranking("0", NULL), "0");

    describe_server(2);
    cr_expect_eq(uct_ib_distance(cards[0], gpus[0]), UCT_IB_DISTANCE_SWITCH);
}

static void expect_bus_id(const char *path, const char *expected)
{
    char folder[256] = "/tmp/weft-sysfs.XXXXXX";
    cr_assert(mkdtemp(folder));
    size_t root_length = strlen(folder);
    for (const char *next = path; *next; next++) {
        if (*next == '/')
            mkdir(folder, 0700);
        strncat(folder, next, 1);
    }

    bus_id_t id = "unset";
    uct_ib_bus_id(folder, id);
    cr_expect_str_eq(id, expected);

    for (; strlen(folder) >= root_length; *strrchr(folder, '/') = '\0')
        rmdir(folder);
}

Test(topology, the_bus_id_is_the_last_in_the_sysfs_path)
{
    expect_bus_id("/pci0000:3a/0000:3a:00.0/0000:3b:00.1/infiniband/mlx5_1/", "0000:3b:00.1");
    expect_bus_id("/pci10000:00/10000:01:00.0/mlx5_core.sf.2/infiniband/mlx5_2/", "10000:01:00.0");
    expect_bus_id("/virtual/infiniband/rxe0/", "");
    expect_bus_id("/0000:3b:00.1/missing", "");
}

Test(topology, buffers_prefer_their_node)
{
    int mode, node;
    if (get_mempolicy(&node, NULL, 0, &mode, MPOL_F_NODE | MPOL_F_ADDR) != 0)
        cr_skip_test("skipped: this host allows no memory policies: %s", strerror(errno));

    char *buffer = uct_ib_numa_alloc(UCS_MIB, node);
    unsigned long nodes[16];
    cr_assert_eq(get_mempolicy(&mode, nodes, 1024, buffer + UCS_MIB - 1, MPOL_F_ADDR), 0);
    cr_expect_eq(mode, MPOL_PREFERRED);
    cr_expect_eq(nodes[node / 64], 1UL << node % 64);
    munmap(buffer, UCS_MIB);
}

Test(topology, buffers_come_from_anywhere_if_their_node_cannot_be_had)
{
    static const int nodes[] = {UCT_IB_ANY_NODE, 1023, 1024};
    for (size_t i = 0; i < countof(nodes); i++) {
        char *buffer = uct_ib_numa_alloc(100, nodes[i]);
        cr_expect(buffer && buffer[99]++ == 0);
        munmap(buffer, 100);
    }
    cr_expect_null(uct_ib_numa_alloc(SIZE_MAX, 0));
}
