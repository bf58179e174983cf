#include "ucp/core/trim.h"

#include "ucs/clock.h"

/* A pool is trimmed once it has not grown for this long. */
#define INTERVAL (500 * UCS_MILLISECOND)

/* Trimming that gains little takes at most one part in so many of a worker's time. */
enum {
    SHARE = 32
};

uint64_t ucp_worker_trim(ucp_worker_t *worker)
{
    ucs_pools_t *pools = &worker->pools;
    if (likely(!pools->has_large) || worker->dispatching || worker->calling_back)
        return 0;
    uint64_t start = ucs_now(), now = start;
    if (start >= worker->trim_at) {
        bool has_paid = ucs_pools_trim(pools);
        now = ucs_now();
        worker->trim_at = now + ucs_max(INTERVAL, has_paid ? 0 : SHARE * (now - start));
    }
    return pools->is_unsettled ? worker->trim_at - now : 0;
}
