/* Several workers in one rank, for tests that need many peers, or ones that stand still. */
#pragma once

#include "host.h"

/* Has later workers take the smallest buffers, whatever a stand-in NIC would then refuse. */
void use_smallest_buffers(void);

ucp_ep_h endpoint_between(ucp_worker_h from, ucp_worker_h to);

/* Receives the pattern that the tag seeds, while progressing only these two. */
void receive_at(ucp_worker_h to, ucp_worker_h from, size_t size, ucp_tag_t tag);

/* An endpoint that has carried a message. */
ucp_ep_h connect_workers(ucp_worker_h from, ucp_worker_h to);
