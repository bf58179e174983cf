#include "uct/ib/choice.h"

#include "ucs/clock.h"
#include "ucs/containers/map.h"

#define DOUBT_LASTS (30 * UCS_SECOND)

/* A cost's fields, the least weighty first. A slow port is seldom meant for a job's traffic,
 * however near it is. */
enum {
    COST_SHARED = IB_PORTS_MAX,
    COST_OTHER_SUBNET = 2 * COST_SHARED,
    COST_DISTANCE = 2 * COST_OTHER_SUBNET,
    COST_DOUBTED = (UCT_IB_DISTANCE_UNKNOWN + 1) * COST_DISTANCE,
    COST_SLOW = 2 * COST_DOUBTED,
};

/* Processes that share their CPUs' NICs begin at different ones. */
void ib_rank_ports(const ib_domain_t *domain, const char *gpu, ib_locality_t *locality)
{
    const char *nics[IB_PORTS_MAX] = {0};
    unsigned indices[IB_PORTS_MAX], order[IB_PORTS_MAX], count = 0;
    for (unsigned i = 0; i < domain->port_count; i++) {
        locality->rank[i] = IB_PORTS_MAX - 1;
        if (domain->ports[i].gigabits == domain->top_speed) {
            indices[count] = i;
            nics[count++] = domain->ports[i].bus_id;
        }
    }
    uct_ib_rank_nics(nics, count, gpu, ucs_mix(domain->context->process), order);
    for (unsigned place = 0; place < count; place++)
        locality->rank[indices[order[place]]] = place;
}

static unsigned port_cost(const ib_domain_t *domain, const ib_locality_t *locality, unsigned index)
{
    const ib_port_t *port = &domain->ports[index];
    if (!port->up || locality->failed & UCS_BIT(index))
        return IB_COST_ENDLESS;
    return (port->gigabits < domain->top_speed) * COST_SLOW +
           locality->distance[index] * COST_DISTANCE + locality->rank[index];
}

unsigned ib_order_ports(const ib_domain_t *domain, const ib_locality_t *locality,
                        uint8_t order[static IB_PORTS_MAX])
{
    unsigned costs[IB_PORTS_MAX], count = 0;
    for (unsigned port = 0; port < domain->port_count; port++) {
        if ((costs[port] = port_cost(domain, locality, port)) == IB_COST_ENDLESS)
            continue;
        unsigned place = count++;
        for (; place && costs[order[place - 1]] > costs[port]; place--)
            order[place] = order[place - 1];
        order[place] = port;
    }
    return count;
}

unsigned ib_rails_wanted(const ib_domain_t *domain)
{
    return ucs_min(ucs_max(domain->context->settings.max_rndv_rails, 1), IB_RAILS_MAX);
}

unsigned ib_count_rails(const ib_domain_t *domain, const ib_locality_t *locality,
                        const uint8_t *order, unsigned count)
{
    unsigned rails = 0;
    while (rails < ucs_min(count, ib_rails_wanted(domain)) &&
           port_cost(domain, locality, order[rails]) / COST_DISTANCE ==
               port_cost(domain, locality, *order) / COST_DISTANCE)
        rails++;
    return rails;
}

unsigned ib_pair_cost(const ib_domain_t *domain, const ib_locality_t *locality, unsigned own,
                      const ib_port_ref_t *far, bool shared)
{
    unsigned cost = port_cost(domain, locality, own);
    uint32_t network = domain->ports[own].network;
    if (cost == IB_COST_ENDLESS ||
        (far && (far->fabric != network >> 16 || far->index >= IB_PORTS_MAX)))
        return IB_COST_ENDLESS;
    uint64_t doubted_until = domain->doubts[own][far ? far->index : own];
    return cost + (doubted_until && ucs_now() < doubted_until) * COST_DOUBTED +
           (far && ib_network_of(*far) != network) * COST_OTHER_SUBNET + shared * COST_SHARED;
}

unsigned ib_choose_port(const ib_domain_t *domain, const ib_locality_t *locality,
                        const ib_port_ref_t *far, ib_ports_t barred, ib_ports_t taken)
{
    unsigned best = IB_NO_PORT, least = IB_COST_ENDLESS;
    ucs_for_each_bit (own, (UCS_BIT(domain->port_count) - 1) & ~barred) {
        unsigned cost = ib_pair_cost(domain, locality, own, far, taken & UCS_BIT(own));
        if (cost < least) {
            least = cost;
            best = own;
        }
    }
    return best;
}

void ib_pair_works(ib_domain_t *domain, unsigned own, unsigned far)
{
    domain->doubts[own][far] = 0;
}

void ib_pair_fails(ib_domain_t *domain, unsigned own, unsigned far)
{
    domain->doubts[own][far] = ucs_after(DOUBT_LASTS);
}
