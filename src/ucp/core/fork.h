/* A forked child has copies of its parent's workers, without their descriptors, mappings or thread.
 * They lose their features, which every call checks anyway, so refusing them costs nothing. */
#pragma once

#include "ucp/types.h"

void ucp_fork_watch(ucp_worker_t *worker);
void ucp_fork_unwatch(ucp_worker_t *worker);

/* The head of their list, for a survey. */
const struct ucs_list *ucp_fork_workers(void);
