/* Giving back the memory of a burst. */
#pragma once

#include "ucp/core/worker.h"

/* Called whenever the application has nothing to do. It may run `request_cleanup`. Returns after
 * how long a worker that sleeps meanwhile should be woken to call it again, or zero. */
uint64_t ucp_worker_trim(ucp_worker_t *worker);
