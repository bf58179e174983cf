/* What a large job costs in memory and descriptors. */
#pragma once

#include "team.h"

/* Endpoints that are never used, all to one worker. */
usage_t endpoints_to_one_peer(size_t count);

/* The same, each to a worker of its own. Those are gone by then, which a library that connects at
 * once will notice. */
usage_t endpoints_to_many_peers(size_t count);

/* The receiver's cost of 8-byte messages, each with a tag of its own, that it has not asked for.
 * If `searched`, it has also looked among them for another tag, for which they may be indexed. */
usage_t unexpected_messages(size_t count, bool searched);

/* Everything from ucp_init() on, but not the buffers. */
usage_t all_to_all(unsigned ranks, size_t size, unsigned rounds);
