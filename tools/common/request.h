/* Waiting for a UCP call, in a loop whose body makes progress in the caller's own way. */
#pragma once

#include <ucp/api/ucp.h>

#include <stdbool.h>

/* Takes what a non-blocking call returned. Once this is false, the request has been freed. */
static inline bool request_is_pending(ucs_status_ptr_t request, ucs_status_t *status)
{
    *status = UCS_PTR_IS_PTR(request) ? ucp_request_check_status(request) : UCS_PTR_STATUS(request);
    if (UCS_PTR_IS_PTR(request) && *status != UCS_INPROGRESS)
        ucp_request_free(request);
    return *status == UCS_INPROGRESS;
}
