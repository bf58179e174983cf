#include "ucp/core/cancel.h"

#include "ucp/core/worker.h"

/* A send calls back from progress, as it does however it ends. */
static bool cancel_send(ucp_request_t *request)
{
    return ucp_ep_cancel_waiting(request) || ucp_eager_cancel(request);
}

static void cancel(ucp_request_t *request)
{
    if (request->flags & UCP_REQUEST_ENDED ||
        (request->kind == UCP_REQUEST_SEND && cancel_send(request)))
        return;
    for (const ucp_protocol_ops_t *const *each = request->worker->protocols; *each; each++)
        if ((*each)->cancel && (*each)->cancel(request))
            return;
}

/* A forked child's exit handler may wait for what it cancels. The parent's operation goes on. */
static void disown(ucp_request_t *request)
{
    ucs_status_t pending = UCS_INPROGRESS;
    atomic_compare_exchange_strong(&request->status, &pending, UCS_ERR_CANCELED);
}

void ucp_request_cancel(ucp_worker_h worker, void *handle)
{
    if (!ucp_is_request(handle, __func__))
        return;
    ucp_request_t *request = ucp_request_of(handle);
    /* To cancel a send that never had a request, MPICH passes whatever its own holds. */
    if (!worker || request->worker != worker)
        return;
    ucp_worker_enter(worker);
    if (ucp_worker_is_inherited(worker))
        disown(request);
    else
        cancel(request);
    ucp_worker_leave(worker);
}
