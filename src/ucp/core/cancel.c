#include "ucp/core/cancel.h"

#include "ucp/stream/stream.h"
#include "ucp/tag/tag.h"

/* A receive that is matched runs to its end. One that is not calls back inside the call. */
static void cancel_receive(ucp_request_t *request)
{
    ucp_worker_t *worker = request->worker;
    if (request->flags & UCP_REQUEST_POSTED)
        ucp_matcher_unpost(&worker->matcher, &request->posted);
    else if (!ucp_tag_take_deferred(worker, request))
        return;
    request->flags = (request->flags & ~UCP_REQUEST_POSTED) | UCP_REQUEST_STARTING;
    ucp_request_complete(request, UCS_ERR_CANCELED);
    request->flags &= ~UCP_REQUEST_STARTING;
    ucp_request_deliver(request);
}

/* A send calls back from progress, as it does however it ends. */
static bool cancel_send(ucp_request_t *request)
{
    return ucp_ep_cancel_held(request) || ucp_meter_cancel(request) || ucp_eager_cancel(request) ||
           ucp_transfer_cancel(request);
}

/* A forked child's exit handler may wait for what it cancels. The operation is still the parent's.
 */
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
    else if (request->kind == UCP_REQUEST_TAG_RECEIVE)
        cancel_receive(request);
    else if (request->flags & UCP_REQUEST_READING)
        ucp_stream_cancel(request);
    else if (request->kind == UCP_REQUEST_SEND && !(request->flags & UCP_REQUEST_ENDED))
        cancel_send(request);
    ucp_worker_leave(worker);
}
