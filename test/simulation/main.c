/* weft_simulation SEED [COUNT]
 *
 * In a run, two or three nodes make random calls, and are taken over between them as by their
 * progress threads, while their lanes stall, break and are replaced at any byte, some by
 * lanes that only one end takes. Stripe lanes of unequal speed come and go beside them. In half of
 * the runs a wire is also severed for good, an endpoint closed or a worker destroyed. Then the
 * network heals, all that is waiting is received, and the ledger is audited. A lone seed prints its
 * events.
 */
#include "ledger.h"
#include "network.h"
#include "ucs/clock.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

enum {
    QUIET_ROUNDS = 100, /* longer than any of the library's own short timers */
    ROUNDS_MAX = 1000000,
    REPLAY_EVERY = 16,
};

static node_t *any_node(void)
{
    return &world.nodes[below(world.node_count)];
}

static void do_harm(void)
{
    node_t *node = any_node(), *peer = any_node();
    if (node != peer && one_in(2))
        wire_sever(wire_between(node, peer));
    else if (one_in(3))
        node_leave(node);
    else if (node->eps[peer->id])
        call_close(node, peer, one_in(2));
}

static void break_a_lane(void)
{
    node_t *node = any_node(), *peer = any_node();
    if (one_in(2))
        wire_interrupt(&stripes[below(STRIPES_MAX)]);
    else if (node != peer)
        wire_interrupt(wire_between(node, peer));
}

static void play(void)
{
    unsigned steps = 50 + below(1500), harm_odds = one_in(2) ? steps / 2 : 0;
    world.cuts_after_flushes = harm_odds && one_in(2);
    world.calls_left_out = one_in(3) ? 0 : below(UINT32_MAX);
    unsigned calls = 1 + below(6), runs = 1 + below(8), moves = 1 + below(8);
    unsigned break_odds = lanes_heal ? 8 + any_size(10) : 0;
    unsigned background_share = below(4);
    while (steps--) {
        time_passes(below(one_in(200) ? 1000000 : 100) * UCS_MICROSECOND);
        unsigned choice = below(calls + runs + moves);
        if (harm_odds && one_in(harm_odds))
            do_harm();
        else if (break_odds && one_in(break_odds))
            break_a_lane();
        else if (choice < calls)
            call_something(any_node());
        else if (choice < calls + runs && below(4) < background_share)
            node_run_in_background(any_node());
        else if (choice < calls + runs)
            node_run(any_node());
        else
            network_step();
    }
}

static void run_until_quiet(bool receives_end)
{
    for (unsigned round = 0, quiet = 0; quiet < QUIET_ROUNDS; round++) {
        CHECK(round < ROUNDS_MAX, "the nodes never fall quiet");
        bool busy = nodes_run_freely();
        for_each_node (node)
            if (node->worker && (busy || quiet % 10 == 0))
                busy |=
                    tag_take_waiting(node) || am_take_waiting(node) || stream_take_waiting(node);
        quiet = busy ? 0 : quiet + 1;
    }
    const op_t *stuck = ledger_first_pending(receives_end);
    CHECK(!stuck, "op %u never ends", stuck->id);
}

static void wind_down(void)
{
    note("the network heals");
    world.winding_down = true;
    run_until_quiet(false);
    tag_audit();
    am_audit();
    stream_audit();
    rma_audit();

    for_each_op (op) {
        if (op->kind == OP_TAG_RECEIVE && op->request) {
            op->cancelled = true;
            ucp_request_cancel(op->node->worker, op->request);
        }
    }
    for_each_node (node)
        for_each_node (peer)
            if (node->eps[peer->id])
                call_close(node, peer, one_in(4));
    run_until_quiet(true);
}

static uint64_t run(uint64_t seed, bool verbose)
{
    world = (world_t){.seed = seed, .dice = seed, .now = UCS_SECOND, .verbose = verbose};
    world.node_count = 2 + below(NODES_MAX - 1);
    for_each_node (node)
        node->id = node - world.nodes;
    world.size_bits = one_in(8) ? 20 : 8 + below(11);
    network_start();
    transport_choose();
    nodes_start();
    play();
    wind_down();
    nodes_stop();
    ledger_close();
    network_stop();
    return world.digest;
}

int main(int argc, char **argv)
{
    uint64_t first, count = 1;
    if (argc < 2 || argc > 3 || !(first = strtoull(argv[1], NULL, 10)) ||
        (argc == 3 && !(count = strtoull(argv[2], NULL, 10)))) {
        fprintf(stderr, "usage: weft_simulation SEED [COUNT], both from 1\n");
        return 2;
    }
    setvbuf(stdout, NULL, _IOLBF, 0);
    setenv("UCX_LOG_LEVEL", "fatal", false);
    for (size_t i = 0; i < sizeof(pattern); i++)
        pattern[i] = (char)(1 + below(200));

    for (uint64_t seed = first; seed < first + count; seed++) {
        uint64_t digest = run(seed, argc == 2);
        CHECK(seed % REPLAY_EVERY || run(seed, false) == digest, "its replay differs");
    }
    printf("%" PRIu64 " seeds pass\n", count);
    return 0;
}
