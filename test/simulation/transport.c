/* The simulated transport, and its lane: records framed in a pipe of bytes. */
#include "network.h"

#include "ucp/core/peer.h"

#include <stdlib.h>

typedef struct {
    uint32_t id, header_length;
    uint64_t body_length;
} frame_t;

static sim_link_t *sim_link(uct_link_t *link)
{
    return container_of(link, sim_link_t, link);
}

static bool is_over(const sim_link_t *lane)
{
    return lane->wire->cut || (lane->wire->given_up && lane->link.initiator);
}

static bool sim_write(uct_link_t *link, unsigned id, const void *header, size_t header_length,
                      const void *body, size_t body_length)
{
    pipe_t *pipe = sim_link(link)->out;
    frame_t frame = {id & ~UCT_RECORD_HINTS, header_length, body_length};
    size_t skip = link->tx_offset;
    link->tx_offset += pipe_write(pipe, &frame, sizeof(frame), &skip);
    link->tx_offset += pipe_write(pipe, header, header_length, &skip);
    link->tx_offset += pipe_write(pipe, body, body_length, &skip);
    if (link->tx_offset < sizeof(frame) + header_length + body_length)
        return false;
    link->tx_offset = 0;
    return true;
}

/* How many bytes can be handed up now: a piece of a body, or a header and perhaps its body. */
static size_t readable(const sim_link_t *lane)
{
    size_t arrived = lane->in->arrived - lane->in->read;
    if (lane->link.rx_remaining)
        return ucs_min(arrived, lane->link.rx_remaining);
    const frame_t *frame = (const frame_t *)lane->in->bytes;
    if (arrived < sizeof(*frame) || arrived < sizeof(*frame) + frame->header_length)
        return 0;
    size_t head = sizeof(*frame) + frame->header_length;
    return arrived >= head + frame->body_length ? head + frame->body_length : head;
}

static void hand_up(sim_link_t *lane, size_t length)
{
    const frame_t *frame = (const frame_t *)lane->in->bytes;
    if (lane->link.rx_remaining) {
        uct_link_continue(&lane->link, lane->in->bytes, length);
    } else {
        const char *header = (const char *)(frame + 1);
        bool whole = length == sizeof(*frame) + frame->header_length + frame->body_length;
        uct_arrival_t record = {header, frame->header_length,
                                whole ? header + frame->header_length : NULL, frame->body_length};
        if (whole)
            uct_link_deliver(&lane->link, frame->id, &record);
        else
            uct_link_begin(&lane->link, frame->id, &record);
    }
    pipe_consume(lane->wire, lane->in, length);
}

/* As TCP does, it writes past the tap, and offers it the records. */
static unsigned flush_lending(uct_link_t *link)
{
    unsigned count = 0;
    for (; link->status == UCS_OK && !ucs_list_empty(&link->queue) && count < 64; count++) {
        uct_record_t *record = ucs_list_first(&link->queue, uct_record_t, node);
        if (!sim_write(link, record->id, record->header, record->header_length, record->body,
                       record->body_length))
            break;
        ucs_list_remove(&record->node);
        if (uct_link_wrote(link, record))
            record->sent(record, UCS_OK);
    }
    return count;
}

static unsigned run_lane(sim_link_t *lane)
{
    uct_link_t *link = &lane->link;
    uint64_t written = lane->out->written;
    bool lends = link->tap && link->tap->borrows && one_in(2);
    unsigned events = lends ? flush_lending(link) : uct_link_flush(link);
    if (uct_link_is_owed_records(link))
        events += 1 + link->tap->give_back(link->tap, one_in(4));
    events += lane->out->written != written;
    for (size_t length; link->status == UCS_OK && (length = readable(lane));) {
        hand_up(lane, length);
        events++;
        if (one_in(8))
            return events;
    }
    if (is_over(lane))
        uct_link_lose(link, UCS_ERR_CONNECTION_RESET, UCT_OUTAGE_CONNECTION, "it was cut");
    return events;
}

static bool lane_has_work(const sim_link_t *lane)
{
    return is_over(lane) || readable(lane) || uct_link_is_owed_records(&lane->link) ||
           (!ucs_list_empty(&lane->link.queue) && pipe_room(lane->out));
}

/* In the place of wire-up, which needs a thread and sockets. */
static void connect_end(sim_iface_t *sim, wire_t *wire, unsigned end)
{
    uct_worker_t *worker = sim->iface.worker;
    uct_identity_t peer = wire->ends[!end].node->identity;
    sim_link_t *lane = malloc(sizeof(*lane));
    *lane = (sim_link_t){
        .wire = wire, .number = wire->lanes, .out = &wire->pipes[end], .in = &wire->pipes[!end]};
    uct_link_t *link = wire->ends[end].link = &lane->link;
    uct_link_init(link, &sim->iface, &peer, "wire");
    link->write = sim_write;
    link->token = lanes_heal;
    link->role = wire->is_stripe ? UCT_LANE_STRIPE
                 : wire->lanes   ? UCT_LANE_REPLACEMENT
                                 : UCT_LANE_FIRST;
    link->initiator = !end;
    link->written = &lane->out->written;
    if (uct_transports[sim->iface.id]->reach == UCT_REACH_HOST) {
        link->own_claims = wire->ends[end].claims;
        link->peer_claims = wire->ends[!end].claims;
    }
    wire->ends[end].connected = true;
    worker->upcalls->connected(worker, link);
}

static bool may_connect(const wire_t *wire, unsigned end)
{
    return wire->dialled && !wire->ends[end].connected &&
           (wire->lanes || !wire->ends[end].node->leaving);
}

bool transport_replace_link(const uct_link_t *lost, bool fruitless)
{
    const sim_link_t *lane = sim_link((uct_link_t *)lost);
    lane->wire->ends[lane->out - lane->wire->pipes].seeks = true;
    uct_worker_kick(lost->iface->worker);
    return true;
}

void transport_add_stripes(const uct_link_t *link, unsigned most)
{
    for (unsigned count = below(4); count--;)
        wire_add_stripe(node_with(link->iface->worker->identity.worker),
                        node_with(link->peer.worker));
}

static unsigned sim_per_rail(const uct_link_t *link, unsigned rails)
{
    return 1;
}

/* Wire-up lets a lane join only a session that stands. */
static unsigned run_stripe(sim_iface_t *sim, wire_t *wire, unsigned end)
{
    if (wire->ends[end].connected)
        return wire->ends[end].link ? run_lane(sim_link(wire->ends[end].link)) : 0;
    const ucp_peer_t *peer =
        ucs_map_get(&sim->node->worker->peers, wire->ends[!end].node->identity.worker);
    if (peer && peer->session)
        connect_end(sim, wire, end);
    else
        wire_cut(wire);
    wire->ends[end].connected = true;
    return 1;
}

/* The other end has gone, has given up, or never had the lane. */
static bool seeks_in_vain(const wire_t *wire, unsigned end)
{
    const node_t *other = wire->ends[!end].node;
    bool may_ask = wire->ends[!end].link || wire->ends[!end].seeks || may_connect(wire, !end);
    return wire->ends[end].seeks && (wire->severed || !other->worker || !may_ask);
}

static unsigned sim_progress(uct_iface_t *iface)
{
    sim_iface_t *sim = container_of(iface, sim_iface_t, iface);
    unsigned events = copier_progress(&sim->copies);
    for_each_node (peer) {
        if (peer == sim->node)
            continue;
        wire_t *wire = wire_between(sim->node, peer);
        unsigned end = sim->node->id > peer->id;
        if (may_connect(wire, end)) {
            connect_end(sim, wire, end);
            events++;
        } else if (seeks_in_vain(wire, end)) {
            wire->ends[end].seeks = false;
            iface->worker->upcalls->unreachable(iface->worker, peer->identity.worker,
                                                UCS_ERR_UNREACHABLE);
            events++;
        } else if (wire->ends[end].link) {
            events += run_lane(sim_link(wire->ends[end].link));
        }
    }
    for_each_stripe (wire)
        for (unsigned end = 0; end < 2; end++)
            events += wire->ends[end].node == sim->node ? run_stripe(sim, wire, end) : 0;
    return events;
}

static bool sim_arm(uct_iface_t *iface)
{
    sim_iface_t *sim = container_of(iface, sim_iface_t, iface);
    bool idle = ucs_list_empty(&sim->copies);
    for_each_node (peer) {
        if (peer == sim->node)
            continue;
        wire_t *wire = wire_between(sim->node, peer);
        unsigned end = sim->node->id > peer->id;
        uct_link_t *link = wire->ends[end].link;
        idle &= !may_connect(wire, end) && !seeks_in_vain(wire, end) &&
                !(link && lane_has_work(sim_link(link)));
    }
    for_each_stripe (wire) {
        for (unsigned end = 0; end < 2; end++) {
            uct_link_t *link = wire->ends[end].link;
            idle &= wire->ends[end].node != sim->node ||
                    (wire->ends[end].connected && !(link && lane_has_work(sim_link(link))));
        }
    }
    return idle;
}

static void sim_disconnect(uct_link_t *link)
{
    CHECK(link->status == UCS_ERR_CONNECTION_RESET || link->status == UCS_ERR_CANCELED,
          "a worker drops its link: %s", ucs_status_string(link->status));
    sim_link_t *lane = sim_link(link);
    lane->wire->ends[lane->out - lane->wire->pipes].link = NULL;
    if (!is_over(lane))
        wire_cut(lane->wire);
    free(lane);
}

static uint64_t sim_acknowledged(uct_link_t *link)
{
    return sim_link(link)->out->arrived;
}

static bool sim_lingering(uct_link_t *link)
{
    return sim_link(link)->out->arrived < sim_link(link)->out->written;
}

static bool sim_has_room(uct_link_t *link, size_t body_length)
{
    return pipe_room(sim_link(link)->out) >= body_length + 64;
}

static void sim_backlog(uct_link_t *link)
{
    /* Progress looks at every queue. */
}

static unsigned sim_routes(uct_iface_t *iface, const uct_identity_t *peer, const void *section,
                           size_t length, uct_route_t *routes, uct_reason_t why)
{
    routes[0] = (uct_route_t){0};
    return 1;
}

static unsigned sim_devices(const uct_context_t *context, uct_device_t *devices, uct_reason_t why)
{
    devices[0] = (uct_device_t){"wire", "simulated"};
    return 1;
}

static ucs_status_t sim_open(uct_iface_t *iface)
{
    sim_iface_t *sim = container_of(iface, sim_iface_t, iface);
    sim->node = world.starting;
    sim->node->transport = iface;
    ucs_list_init(&sim->copies);
    uct_iface_poll(iface, true);
    return UCS_OK;
}

static uct_ops_t ops = {
    .progress = sim_progress,
    .arm = sim_arm,
    .iface_size = sizeof(sim_iface_t),
    .open = sim_open,
    .describe.devices = sim_devices,
    .lane.routes = sim_routes,
    .lane.disconnect = sim_disconnect,
    .lane.backlog = sim_backlog,
    .lane.acknowledged = sim_acknowledged,
    .lane.lingering = sim_lingering,
    .lane.has_room = sim_has_room,
};

/* With this name it takes the place of TCP in the registry. */
uct_transport_t uct_tcp = {
    .name = "sim",
    .links = true,
    .latency_ns = 1000,
    .bandwidth_mb = 1000,
    .ops = &ops,
};

void transport_choose(void)
{
    copier_kind_t kind = below(COPIER_NIC + 1);
    ops.copier = copier_choose(kind);
    lanes_heal = kind != COPIER_KERNEL && !one_in(4);
    ops.lane.rivals_copier = kind == COPIER_KERNEL;
    uct_tcp.reach = kind == COPIER_KERNEL ? UCT_REACH_HOST : UCT_REACH_NETWORK;
    uct_tcp.direct_types = kind == COPIER_NONE ? 0 : UCS_BIT(UCS_MEMORY_TYPE_HOST);
    ops.lane.per_rail = lanes_heal && !one_in(4) ? sim_per_rail : NULL;
    uct_tcp.striped_from = ops.lane.per_rail ? 2 + any_size(world.size_bits - 6) : 0;
    uct_tcp.eager_max = 64 + any_size(16);
    note("copier %d, eager up to %zu, pipes of %zu", kind, uct_tcp.eager_max, pipe_capacity);
}
