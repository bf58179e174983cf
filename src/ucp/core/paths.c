#include "ucp/core/paths.h"

#include "ucs/text.h"

static bool reaches(const uct_worker_t *worker, uct_transport_id_t id, uct_transport_id_t link,
                    const uct_identity_t *peer)
{
    const uct_transport_t *transport = uct_transports[id];
    if (transport->links) /* it copies only for the peers that it links */
        return id == link;
    return (peer->transports & UCS_BIT(id)) &&
           (transport->reach == UCT_REACH_NETWORK || peer->host == worker->identity.host);
}

static int widest_direct(const uct_worker_t *worker, ucs_memory_type_t type,
                         uct_transport_id_t link, const uct_identity_t *peer)
{
    int best = -1;
    ucs_for_each_bit (id, worker->context->direct) {
        const uct_transport_t *transport = uct_transports[id];
        if ((worker->context->direct_types[id] & UCS_BIT(type)) &&
            reaches(worker, id, link, peer) &&
            (best < 0 || transport->bandwidth_mb > uct_transports[best]->bandwidth_mb))
            best = (int)id;
    }
    return best;
}

static size_t direct_from(int direct, ucs_memory_type_t type)
{
    if (direct < 0)
        return SIZE_MAX;
    if (type != UCS_MEMORY_TYPE_HOST)
        return 0; /* one direct copy beats staging twice, at any size */
    const uct_transport_t *transport = uct_transports[direct];
    return transport->direct_from ? transport->direct_from() : SIZE_MAX;
}

ucp_paths_t ucp_paths_choose(const uct_worker_t *worker, uct_transport_id_t link,
                             const uct_identity_t *peer)
{
    const ucs_settings_t *settings = &worker->context->settings;
    size_t threshold = peer->host == worker->identity.host ? settings->rndv_thresh_intra
                                                           : settings->rndv_thresh_inter;
    bool automatic = threshold == UCS_SIZE_AUTO;
    ucp_paths_t paths = {.small_below = automatic ? uct_transports[link]->eager_max + 1
                                                  : ucs_min(threshold, UCP_EAGER_LIMIT + 1)};
    for (unsigned type = 0; type < UCP_MEMORY_TYPES; type++) {
        paths.direct[type] = (int8_t)widest_direct(worker, type, link, peer);
        int direct = automatic ? ucp_paths_rndv_direct(&paths, settings, type) : -1;
        paths.eager_below[type] = ucs_min(paths.small_below, direct_from(direct, type));
    }
    return paths;
}
