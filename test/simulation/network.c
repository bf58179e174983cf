#include "network.h"

#include <stdlib.h>

enum {
    WIRES_MAX = NODES_MAX * (NODES_MAX - 1) / 2
};

size_t pipe_capacity;
bool lanes_heal;
wire_t stripes[STRIPES_MAX];
static wire_t wires[WIRES_MAX];
static unsigned wire_count;

void network_start(void)
{
    /* Small enough to fill, but not so that a payload takes for ever. */
    pipe_capacity = 512 + ((size_t)1 << world.size_bits) / 64 + any_size(18);
    wire_count = 0;
    for (unsigned high = 1; high < world.node_count; high++) {
        for (unsigned low = 0; low < high; low++) {
            wires[wire_count++] = (wire_t){
                .speed = SIZE_MAX,
                .pipes = {{.bytes = malloc(pipe_capacity)}, {.bytes = malloc(pipe_capacity)}},
                .ends = {{.node = &world.nodes[low]}, {.node = &world.nodes[high]}}};
        }
    }
}

void network_stop(void)
{
    for (unsigned i = 0; i < wire_count; i++) {
        free(wires[i].pipes[0].bytes);
        free(wires[i].pipes[1].bytes);
    }
    for (wire_t *wire = stripes; wire < stripes + STRIPES_MAX; wire++) {
        free(wire->pipes[0].bytes);
        *wire = (wire_t){0};
    }
}

wire_t *wire_between(const node_t *one, const node_t *other)
{
    unsigned low = ucs_min(one->id, other->id), high = ucs_max(one->id, other->id);
    return &wires[high * (high - 1) / 2 + low];
}

/* As a descriptor that has become ready would. */
static void wake(const wire_t *wire, unsigned end)
{
    const node_t *node = wire->ends[end].node;
    if (node->worker)
        uct_worker_kick(node->transport->worker);
}

void wire_dial(wire_t *wire)
{
    wire->dialled = true;
    wake(wire, 0);
    wake(wire, 1);
}

static bool is_done_with(const wire_t *wire, unsigned end)
{
    return !wire->ends[end].link && (wire->ends[end].connected || !wire->ends[end].node->worker);
}

void wire_add_stripe(node_t *from, node_t *to)
{
    wire_t *wire = &stripes[below(STRIPES_MAX)];
    if (!to->worker || (wire->dialled && !(is_done_with(wire, 0) && is_done_with(wire, 1))))
        return;
    *wire = (wire_t){.is_stripe = true,
                     .speed = one_in(2) ? SIZE_MAX : 1 + any_size(14),
                     .pipes[0].bytes = wire->pipes[0].bytes ?: malloc(pipe_capacity),
                     .ends = {{.node = from}, {.node = to}}};
    note("a stripe lane leads from %u to %u, at %zu bytes a step", from->id, to->id, wire->speed);
    wire_dial(wire);
}

void wire_cut(wire_t *wire)
{
    wire->cut = true;
    wake(wire, 0);
    wake(wire, 1);
}

size_t pipe_write(pipe_t *pipe, const void *bytes, size_t length, size_t *skip)
{
    size_t skipped = ucs_min(*skip, length), count = ucs_min(length - skipped, pipe_room(pipe));
    *skip -= skipped;
    if (count)
        memcpy(pipe->bytes + (pipe->written - pipe->read), (const char *)bytes + skipped, count);
    pipe->written += count;
    return count;
}

void pipe_consume(wire_t *wire, pipe_t *pipe, size_t length)
{
    pipe->read += length;
    memmove(pipe->bytes, pipe->bytes + length, pipe->written - pipe->read);
    unsigned writer = pipe - wire->pipes;
    const uct_link_t *link = wire->ends[writer].link;
    if (link && !ucs_list_empty(&link->queue))
        wake(wire, writer);
}

static void give_up(wire_t *stripe)
{
    stripe->given_up = stripe->pipes[0].stalled = true;
    wake(stripe, 0);
}

static bool deliver(wire_t *wire, unsigned writer, size_t most)
{
    pipe_t *pipe = &wire->pipes[writer];
    size_t count = wire->cut || pipe->stalled ? 0 : ucs_min(most, pipe->written - pipe->arrived);
    pipe->arrived += count;
    if (count)
        wake(wire, !writer);
    else if (wire->given_up && !wire->cut && !wire->ends[0].link && !pipe->stalled)
        wire_cut(wire);
    return count;
}

/* Both ends look for a lane at once, and one of them may drop what the other has taken. Its kernel
 * has acknowledged bytes by then that nobody will read. */
static bool restore(wire_t *wire)
{
    if (wire->abandoned && wire->ends[0].connected && wire->ends[1].connected) {
        wire->abandoned = false;
        wire_interrupt(wire);
        return true;
    }
    for (unsigned end = 0; end < 2; end++)
        if (wire->severed || !wire->ends[end].seeks || !wire->ends[end].node->worker)
            return false;
    note("the wire between %u and %u is restored", wire->ends[0].node->id, wire->ends[1].node->id);
    wire->cut = false;
    wire->lanes++;
    for (unsigned end = 0; end < 2; end++) {
        wire->pipes[end] = (pipe_t){.bytes = wire->pipes[end].bytes};
        wire->ends[end].connected = false;
        wire->ends[end].seeks = false;
    }
    if ((wire->abandoned = one_in(3))) {
        unsigned end = below(2);
        note("but %u abandons it", wire->ends[end].node->id);
        wire->ends[end].connected = wire->ends[end].seeks = true;
    }
    wire_dial(wire);
    return true;
}

void wire_interrupt(wire_t *wire)
{
    if (!wire->dialled || wire->cut)
        return;
    note("the lane between %u and %u breaks", wire->ends[0].node->id, wire->ends[1].node->id);
    if (wire->is_stripe && one_in(2))
        give_up(wire);
    else
        wire_cut(wire);
}

/* The worst moment to send a chunk again, as two lanes will then be filling it. */
static bool is_in_mid_chunk(const wire_t *wire)
{
    return wire->is_stripe && wire->ends[1].link && wire->ends[1].link->rx_remaining;
}

void network_step(void)
{
    wire_t *wire = &stripes[below(STRIPES_MAX)];
    if (!wire->dialled || wire->cut || one_in(3))
        wire = &wires[below(wire_count)];
    if (one_in(4))
        restore(wire);
    unsigned writer = wire->is_stripe ? 0 : below(2);
    pipe_t *pipe = &wire->pipes[writer];
    if (one_in(pipe->stalled ? 8 : 60))
        pipe->stalled = !pipe->stalled;
    deliver(wire, writer, ucs_min(wire->speed, one_in(2) ? SIZE_MAX : any_size(16)));
    if (is_in_mid_chunk(wire) && one_in(8))
        give_up(wire);
}

void wire_sever(wire_t *wire)
{
    note("the wire between %u and %u is cut", wire->ends[0].node->id, wire->ends[1].node->id);
    wire->severed = true;
    disturb(wire->ends[0].node, wire->ends[1].node);
    wire_cut(wire);
}

bool network_deliver_all(void)
{
    bool any = false;
    for (unsigned i = 0; i < 2 * wire_count; i++) {
        any |= restore(&wires[i / 2]);
        wires[i / 2].pipes[i % 2].stalled = false;
        any |= deliver(&wires[i / 2], i % 2, SIZE_MAX);
    }
    for_each_stripe (wire) {
        any |= !wire->cut && wire->given_up;
        wire->pipes[0].stalled = wire->given_up && !one_in(16);
        any |= deliver(wire, 0, ucs_max(wire->speed, pipe_capacity / 8));
        if (is_in_mid_chunk(wire) && one_in(16))
            give_up(wire);
    }
    return any;
}
