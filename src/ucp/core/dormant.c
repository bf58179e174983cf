#include "ucp/core/dormant.h"

#include "uct/wireup/wireup.h"

#include <stdlib.h>

bool ucp_dormant_allowed(ucp_worker_t *worker, uint64_t id)
{
    return id != worker->uct.identity.worker && !ucs_map_get(&worker->peers, id) &&
           !ucs_map_get(&worker->dormant_eps, id) && !ucs_map_get(&worker->channel_counts, id);
}

ucs_status_t ucp_dormant_create(ucp_worker_t *worker, const uct_address_t *address, ucp_ep_t **made)
{
    uct_transport_id_t transport;
    ucs_status_t status = uct_reach(&worker->uct, address, NULL, &transport);
    if (status != UCS_OK)
        return status;

    uct_address_t *copy = malloc(address->preamble.length);
    ucp_ep_t *ep = *made = copy ? ucp_ep_new(worker, 0) : NULL;
    if (!ep || !ucs_map_put(&worker->dormant_eps, address->identity.worker, ep)) {
        if (ep)
            ucp_ep_destroy_now(ep);
        free(copy);
        return UCS_ERR_NO_MEMORY;
    }
    ep->dormant_address = memcpy(copy, address, address->preamble.length);
    ep->dormant_transport = transport;
    return UCS_OK;
}

static uct_address_t *take_address(ucp_ep_t *ep)
{
    uct_address_t *address = ep->dormant_address;
    ep->dormant_address = NULL;
    ucs_map_remove(&ep->worker->dormant_eps, address->identity.worker);
    return address;
}

void ucp_dormant_adopt(ucp_peer_t *peer)
{
    ucp_ep_t *ep = ucs_map_get(&peer->worker->dormant_eps, peer->id);
    if (!ep)
        return;
    peer->address = take_address(ep);
    peer->transport = ep->dormant_transport;
    peer->next_channel[0] = ep->channel + UCP_CHANNEL_STEP;
    ucp_ep_bind(ep, peer); /* a peer's first endpoint takes no memory */
}

void ucp_dormant_forget(ucp_ep_t *ep)
{
    if (ep->dormant_address)
        free(take_address(ep));
}

ucp_peer_t *ucp_ep_wake(ucp_ep_t *ep)
{
    if (ep->dormant_address && !ucp_peer_get(ep->worker, ep->dormant_address->identity.worker))
        ucp_ep_fail(ep, UCS_ERR_NO_MEMORY);
    return ep->peer;
}
