/* Ending an RDMA queue pair, and mending one that a refused key has ended. Both sides take the same
 * two steps, and neither takes the next before it has heard that the other has caught up:
 *
 *   odd    stops its queue pair, and sees all its pieces end
 *   even   resets the queue pair, and joins it again
 *
 * Each message carries the count of steps. Meanwhile copies take other rails, or the link. */
#include "uct/ib/ib.h"

enum {
    STEP_BITS = 4,
    STEP_MASK = (1 << STEP_BITS) - 1,
    PACKETS_APART = 0x155555, /* from the last time, in case some are still about */
};

void ib_rdma_qp_end(ib_rdma_qp_t *rdma)
{
    if (rdma->qp && rdma->state != IB_QP_ENDED)
        ib_qp_stop(rdma->qp);
    rdma->state = IB_QP_ENDED;
}

void ib_rdma_qp_suspend(ib_rdma_qp_t *rdma)
{
    if (rdma->state != IB_QP_OPEN)
        return;
    ib_qp_stop(rdma->qp);
    rdma->state = IB_QP_DRAINING;
}

static unsigned steps_of(unsigned all, unsigned rail)
{
    return all >> STEP_BITS * rail & STEP_MASK;
}

static void take_step(ib_link_t *link, unsigned rail, ib_qp_state_t state)
{
    unsigned steps = steps_of(link->steps, rail);
    link->steps ^= (steps ^ ((steps + 1) & STEP_MASK)) << STEP_BITS * rail;
    link->rdma_qps[rail].state = state;
    link->has_news = true;
    ib_backlog(&link->link);
}

static int peer_lead(const ib_link_t *link, unsigned rail)
{
    unsigned lead =
        (steps_of(link->peer_steps, link->rdma_qps[rail].peer_rail) - steps_of(link->steps, rail)) &
        STEP_MASK;
    return lead == STEP_MASK ? -1 : (int)lead;
}

static int rejoin(ib_link_t *link, unsigned rail)
{
    const ib_rdma_qp_t *rdma = &link->rdma_qps[rail];
    const ib_port_t *port = link->iface->rails[rail].port;
    uint32_t shift = steps_of(link->steps, rail) * PACKETS_APART;
    ib_far_end_t far = rdma->far;
    far.first_packet += shift;
    return ib_port_reset_qp(port, rdma->qp)
               ?: ib_port_connect_qp(port, rdma->qp, link->first_packet + shift, &far);
}

void ib_rdma_qps_mend(ib_link_t *link)
{
    for (unsigned rail = 0; rail < IB_RAILS_MAX && link->link.status == UCS_OK; rail++) {
        ib_rdma_qp_t *rdma = &link->rdma_qps[rail];
        if (rdma->state == IB_QP_JOINED && peer_lead(link, rail) >= 0)
            rdma->state = IB_QP_OPEN;
        if (rdma->state == IB_QP_OPEN && peer_lead(link, rail) > 0)
            ib_rdma_qp_suspend(rdma);
        if (rdma->state == IB_QP_DRAINING && !rdma->in_flight)
            take_step(link, rail, IB_QP_STOPPED);
        if (rdma->state != IB_QP_STOPPED || peer_lead(link, rail) < 0)
            continue;
        if (rejoin(link, rail))
            ib_rdma_qp_end(rdma);
        else
            take_step(link, rail, peer_lead(link, rail) > 0 ? IB_QP_OPEN : IB_QP_JOINED);
    }
}
