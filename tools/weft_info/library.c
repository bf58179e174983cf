#include "library.h"

bool succeeded(ucs_status_t status, const char *what)
{
    if (status != UCS_OK)
        fprintf(stderr, "weft_info: cannot %s: %s\n", what, ucs_status_string(status));
    return status == UCS_OK;
}

ucp_context_h open_context(uint64_t features)
{
    ucp_params_t params = {.field_mask = UCP_PARAM_FIELD_FEATURES | UCP_PARAM_FIELD_NAME,
                           .features = features,
                           .name = "weft_info"};
    ucp_context_h context;
    return succeeded(ucp_init(&params, NULL, &context), "create a context") ? context : NULL;
}

ucp_worker_h open_worker(ucp_context_h context)
{
    ucp_worker_params_t params = {.field_mask = UCP_WORKER_PARAM_FIELD_NAME, .name = "weft_info"};
    ucp_worker_h worker;
    return context && succeeded(ucp_worker_create(context, &params, &worker), "create a worker")
               ? worker
               : NULL;
}

ucp_ep_h open_endpoint(ucp_worker_h worker, const void *address, bool handles_errors)
{
    ucp_ep_params_t params = {
        .field_mask = UCP_EP_PARAM_FIELD_REMOTE_ADDRESS | UCP_EP_PARAM_FIELD_ERR_HANDLING_MODE,
        .address = address,
        .err_mode = handles_errors ? UCP_ERR_HANDLING_MODE_PEER : UCP_ERR_HANDLING_MODE_NONE};
    ucp_ep_h ep;
    return succeeded(ucp_ep_create(worker, &params, &ep), "create an endpoint") ? ep : NULL;
}
