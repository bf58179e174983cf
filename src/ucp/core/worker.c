#include "ucp/core/worker.h"

void ucp_call_refused(const ucp_worker_t *worker, const void *param, uint64_t feature,
                      const char *call)
{
    static const char *const names[] = {"TAG", "RMA", "AMO32", "AMO64", "WAKEUP", "STREAM", "AM"};
    if (!worker)
        ucs_error("%s: the handle is null, or a reply endpoint whose peer is long gone", call);
    else if (!param)
        ucs_error("%s: the parameters are null", call);
    else if (ucp_worker_is_inherited(worker))
        ucp_fork_refusal(call);
    else
        ucs_error("%s: the context was made without UCP_FEATURE_%s", call,
                  names[__builtin_ctzll(feature)]);
}
