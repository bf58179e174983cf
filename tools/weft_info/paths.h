/* The table of paths to one kind of peer, narrowed by --memory. */
#pragma once

#include "options.h"

#include "common/json.h"
#include "ucp/core/explain.h"

json_t *json_paths(const options_t *options, ucp_worker_h worker, uct_distance_t distance);

/* Each line begins with `margin`. */
void print_paths(const options_t *options, ucp_worker_h worker, uct_distance_t distance,
                 const char *margin);
