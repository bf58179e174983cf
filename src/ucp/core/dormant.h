/* A large job makes an endpoint to every rank and uses few. So the first endpoint to a worker that
 * is otherwise unknown is dormant: it has that worker's address, and no peer until one is needed.
 */
#pragma once

#include "ucp/core/ep.h"

/* Whether a new endpoint to this worker may be dormant. */
bool ucp_dormant_allowed(ucp_worker_t *worker, uint64_t id);
ucs_status_t ucp_dormant_create(ucp_worker_t *worker, const uct_address_t *address, ucp_ep_t **ep);

/* Gives a new peer the dormant endpoint to it, if there is one. */
void ucp_dormant_adopt(ucp_peer_t *peer);

/* For an endpoint that is being destroyed, dormant or not. */
void ucp_dormant_forget(ucp_ep_t *ep);

/* The endpoint's peer, which is made now if it is dormant. Without the memory, it fails. */
ucp_peer_t *ucp_ep_wake(ucp_ep_t *ep);
