/* What every example needs: checking a status, waiting for a request, and making a worker. */
#pragma once

#include <ucp/api/ucp.h>

#include <stdio.h>
#include <stdlib.h>

/* For calls that need no callback and no flags. */
static const ucp_request_param_t plain = {.op_attr_mask = 0};

static inline void check(ucs_status_t status, const char *what)
{
    if (status != UCS_OK) {
        fprintf(stderr, "cannot %s: %s\n", what, ucs_status_string(status));
        exit(EXIT_FAILURE);
    }
}

/* A call that ends in _nbx returns a status if it is over, and otherwise a request. Requests move
 * only while the worker is progressed. */
static inline ucs_status_t wait_for(ucp_worker_h worker, ucs_status_ptr_t request)
{
    if (!UCS_PTR_IS_PTR(request))
        return UCS_PTR_STATUS(request);

    ucs_status_t status;
    while ((status = ucp_request_check_status(request)) == UCS_INPROGRESS)
        ucp_worker_progress(worker);
    ucp_request_free(request);
    return status;
}

static inline ucp_worker_h create_worker(uint64_t features, ucp_context_h *context)
{
    ucp_params_t params = {.field_mask = UCP_PARAM_FIELD_FEATURES, .features = features};
    check(ucp_init(&params, NULL, context), "create a context");

    ucp_worker_params_t worker_params = {.field_mask = 0};
    ucp_worker_h worker;
    check(ucp_worker_create(*context, &worker_params, &worker), "create a worker");
    return worker;
}
