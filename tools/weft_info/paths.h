/* The table of paths to one kind of peer, narrowed by --memory. */
#pragma once

#include "options.h"

#include "ucp/core/explain.h"

/* In JSON, an object under `key`. In text, each line begins with `margin`. */
void print_paths(const options_t *options, ucp_worker_h worker, uct_distance_t distance,
                 const char *key, const char *margin);
