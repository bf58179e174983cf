/* Every transport. A position is a number on the wire, so new ones go last. */
#include "uct/context.h"

#include "ucs/sys/module.h"

#include <stdatomic.h>
#include <stdio.h>

extern const uct_transport_t uct_self, uct_sm, uct_tcp;

/* Transports in modules are described here, so that choosing among them loads nothing. */

static const uct_transport_t cuda_copy = {
    .name = "cuda_copy",
    .aliases = "cuda",
    .variants = "gdr_copy",
    .reach = UCT_REACH_WORKER,
    .staging_types = UCS_BIT(UCS_MEMORY_TYPE_CUDA) | UCS_BIT(UCS_MEMORY_TYPE_CUDA_MANAGED),
    .implied = true,
    .latency_ns = 7000,
    .bandwidth_mb = 20000,
    .module = "cuda",
};

static const uct_transport_t cuda_ipc = {
    .name = "cuda_ipc",
    .aliases = "cuda",
    .reach = UCT_REACH_HOST,
    .direct_types = UCS_BIT(UCS_MEMORY_TYPE_CUDA),
    .latency_ns = 10000,
    .bandwidth_mb = 300000,
    .module = "cuda",
};

static const uct_transport_t rc_verbs = {
    .name = "rc_verbs",
    .aliases = "ib",
    .variants = "rc rc_v rc_x rc_mlx5 dc dc_v dc_x dc_verbs dc_mlx5 ud ud_v ud_x ud_verbs ud_mlx5",
    .reach = UCT_REACH_NETWORK,
    .links = true,
    .direct_types = UCS_BIT(UCS_MEMORY_TYPE_HOST) | UCS_BIT(UCS_MEMORY_TYPE_CUDA),
    .serves_listeners = true,
    .connects_through = &uct_tcp,
    .latency_ns = 1200,
    .bandwidth_mb = 12000,
    .eager_max = 32 * UCS_KIB,
    .module = "ib",
    .device_folder = "/dev/infiniband",
};

const uct_transport_t *const uct_transports[] = {&uct_self,  &uct_sm,   &uct_tcp,
                                                 &cuda_copy, &cuda_ipc, &rc_verbs};
const unsigned uct_transport_count = countof(uct_transports);
_Static_assert(countof(uct_transports) <= UCT_TRANSPORTS_MAX, "sets of transports need more bits");

uct_transport_id_t uct_transport_id(const uct_transport_t *transport)
{
    uct_transport_id_t id = 0;
    while (id + 1U < countof(uct_transports) && uct_transports[id] != transport)
        id++;
    return id;
}

const uct_ops_t *uct_transport_ops(uct_transport_id_t id, uct_reason_t why)
{
    static const uct_ops_t *_Atomic loaded[UCT_TRANSPORTS_MAX];
    const uct_transport_t *transport = uct_transports[id];
    const uct_ops_t *ops = transport->ops ?: atomic_load(&loaded[id]);
    if (likely(ops))
        return ops;

    char symbol[64];
    snprintf(symbol, sizeof(symbol), "uct_%s_ops", transport->name);
    ops = ucs_module_symbol(transport->module, symbol, why, UCT_REASON_MAX);
    atomic_store(&loaded[id], ops);
    return ops;
}
