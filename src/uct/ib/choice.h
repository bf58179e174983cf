/* Which ports to use. These only put ports in order: a trial decides whether a pair works. */
#pragma once

#include "uct/ib/domain.h"

#include <limits.h>

#define IB_NO_PORT      IB_PORTS_MAX
#define IB_COST_ENDLESS UINT_MAX

/* Ranks the ports by their distance to a GPU, or without one to the calling thread's CPUs. */
void ib_rank_ports(const ib_domain_t *domain, const char *gpu, ib_locality_t *locality);

/* Lists the ports that are up and may reach some memory, best first, and returns how many. */
unsigned ib_order_ports(const ib_domain_t *domain, const ib_locality_t *locality,
                        uint8_t order[static IB_PORTS_MAX]);

/* How many of those a transfer is striped over: the ones as good as the first, up to a limit. */
unsigned ib_count_rails(const ib_domain_t *domain, const ib_locality_t *locality,
                        const uint8_t *order, unsigned count);
unsigned ib_rails_wanted(const ib_domain_t *domain);

/* Lower is better, and endless is impossible. `shared` says that a port of the two is taken, or
 * under suspicion. Without `far`, the peer is assumed to be like this host. */
unsigned ib_pair_cost(const ib_domain_t *domain, const ib_locality_t *locality, unsigned own,
                      const ib_port_ref_t *far, bool shared);

/* Our cheapest port for that, or IB_NO_PORT. */
unsigned ib_choose_port(const ib_domain_t *domain, const ib_locality_t *locality,
                        const ib_port_ref_t *far, ib_ports_t barred, ib_ports_t taken);

void ib_pair_works(ib_domain_t *domain, unsigned own, unsigned far);
void ib_pair_fails(ib_domain_t *domain, unsigned own, unsigned far);
