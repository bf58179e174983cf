/* Ending a lane, and mending one that a refused key has ended. Both sides take the same two steps,
 * and neither takes the next before it has heard that the other has caught up:
 *
 *   odd    stops its queue pair, and sees all its pieces end
 *   even   resets the queue pair, and joins it again
 *
 * Each message carries the count of steps. Meanwhile copies take other lanes, or the link. */
#include "uct/ib/ib.h"

enum {
    STEP_BITS = 4,
    STEP_MASK = (1 << STEP_BITS) - 1,
    PACKETS_APART = 0x155555, /* from the last time, in case some are still about */
};

void ib_lane_end(ib_lane_t *lane)
{
    if (lane->qp && lane->state != IB_LANE_ENDED)
        ib_qp_stop(lane->qp);
    lane->state = IB_LANE_ENDED;
}

void ib_lane_suspend(ib_lane_t *lane)
{
    if (lane->state != IB_LANE_OPEN)
        return;
    ib_qp_stop(lane->qp);
    lane->state = IB_LANE_DRAINING;
}

static unsigned steps_of(unsigned all, unsigned rail)
{
    return all >> STEP_BITS * rail & STEP_MASK;
}

static void take_step(ib_link_t *link, unsigned rail, ib_lane_state_t state)
{
    unsigned steps = steps_of(link->steps, rail);
    link->steps ^= (steps ^ ((steps + 1) & STEP_MASK)) << STEP_BITS * rail;
    link->lanes[rail].state = state;
    link->has_news = true;
    ib_backlog(&link->link);
}

static int peer_lead(const ib_link_t *link, unsigned rail)
{
    unsigned lead =
        (steps_of(link->peer_steps, link->lanes[rail].peer_rail) - steps_of(link->steps, rail)) &
        STEP_MASK;
    return lead == STEP_MASK ? -1 : (int)lead;
}

static int rejoin(ib_link_t *link, unsigned rail)
{
    const ib_lane_t *lane = &link->lanes[rail];
    const ib_port_t *port = link->iface->rails[rail].port;
    uint32_t shift = steps_of(link->steps, rail) * PACKETS_APART;
    ib_far_end_t far = lane->far;
    far.first_packet += shift;
    return ib_port_reset_qp(port, lane->qp)
               ?: ib_port_connect_qp(port, lane->qp, link->first_packet + shift, &far);
}

void ib_lanes_mend(ib_link_t *link)
{
    for (unsigned rail = 0; rail < IB_RAILS_MAX && link->link.status == UCS_OK; rail++) {
        ib_lane_t *lane = &link->lanes[rail];
        if (lane->state == IB_LANE_JOINED && peer_lead(link, rail) >= 0)
            lane->state = IB_LANE_OPEN;
        if (lane->state == IB_LANE_OPEN && peer_lead(link, rail) > 0)
            ib_lane_suspend(lane);
        if (lane->state == IB_LANE_DRAINING && !lane->in_flight)
            take_step(link, rail, IB_LANE_STOPPED);
        if (lane->state != IB_LANE_STOPPED || peer_lead(link, rail) < 0)
            continue;
        if (rejoin(link, rail))
            ib_lane_end(lane);
        else
            take_step(link, rail, peer_lead(link, rail) > 0 ? IB_LANE_OPEN : IB_LANE_JOINED);
    }
}
