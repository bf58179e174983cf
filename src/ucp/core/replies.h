/* Endpoints that an active message made, for its handler to reply on. The application may keep such
 * a handle, but never has to close it, so nothing says when one whose peer has died can be freed.
 *
 * The latest of those stay whole, and fail their operations as any endpoint does. Older ones
 * expire: their memory goes back to the system, but their addresses are never used again and read
 * as zeros. So a handle that was kept too long has no worker, and every call refuses it. */
#pragma once

#include "ucp/core/ep.h"

/* Null if memory ran out. */
ucp_ep_t *ucp_reply_allocate(ucp_worker_t *worker);
void ucp_reply_free(ucp_ep_t *ep);

/* Its peer has failed. */
void ucp_reply_orphaned(ucp_ep_t *ep);

void ucp_replies_destroy(ucp_worker_t *worker);
