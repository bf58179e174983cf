/* Starting the library. What fails says so on stderr, and returns null or false. */
#pragma once

#include <ucp/api/ucp.h>

#include <stdbool.h>

bool succeeded(ucs_status_t status, const char *what);

ucp_context_h open_context(uint64_t features);
ucp_worker_h open_worker(ucp_context_h context);
ucp_ep_h open_endpoint(ucp_worker_h worker, const void *address, bool handles_errors);
