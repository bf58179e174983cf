/* A forked child has copies of its parent's workers, without their descriptors, mappings or thread.
 * They lose their features, which every call checks anyway, so refusing them costs nothing. */
#pragma once

#include "ucp/core/types.h"

void ucp_fork_watch(ucp_worker_t *worker);
void ucp_fork_unwatch(ucp_worker_t *worker);

/* Logs that a call was made on an object of the parent's, and gives the status for it. */
static inline ucs_status_t ucp_fork_refusal(const char *call)
{
    return ucp_invalid("%s: the handle was made before fork(); a child needs a context of its own",
                       call);
}
