/* The places in which a send can still be stopped. Each returns whether the request was there. It
 * then ends as cancelled, now or when the peer agrees, unless it turns out to be too late. */
#pragma once

#include "ucp/core/request.h"

bool ucp_ep_cancel_waiting(ucp_request_t *request);
bool ucp_eager_cancel(ucp_request_t *request);

/* These look at nothing but the request itself, which may be a copy. */
bool ucp_eager_is_queued(const ucp_request_t *request);
bool ucp_request_awaits_credit(const ucp_request_t *request);
