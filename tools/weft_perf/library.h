/* What differs between the libraries that this one binary runs on. */
#pragma once

#include "util.h"

#include <limits.h>
#include <ucp/api/ucp.h>

typedef struct {
    char name[8]; /* "Weft" or "UCX" */
    char version[24];
    char folder[PATH_MAX];
} library_t;

/* The library that the loader really gave this process. */
library_t library_loaded(void);

/* The path that a worker's messages took. UCX tells only which transports the endpoint holds. */
text_t library_path_taken(ucp_worker_h worker, ucp_ep_h ep);
