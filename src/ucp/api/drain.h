#pragma once

#include "ucp/core/worker.h"

/* For a closing worker whose peers are abandoned: waits until it is safe to end the links, and ends
 * them. */
void ucp_worker_drain(ucp_worker_t *worker);
