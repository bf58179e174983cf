/* The calls that receive and probe. */
#include "ucp/tag/tag.h"

/* For MPI_ANY_SOURCE, MPICH posts a receive here and a twin in its own shared memory. It links the
 * two only after our call has returned, so a callback inside the call would leave the twin waiting
 * for ever. Its callback finds them through the user data. A callback without any, such as Open
 * MPI's, has only the request, which nobody can have touched yet. */
static bool may_have_twin(ucp_tag_t tag_mask, const ucp_request_param_t *param)
{
    return tag_mask != UINT64_MAX && param->op_attr_mask & UCP_OP_ATTR_FIELD_USER_DATA;
}

/* A line takes about as long to come from another core as this many receives take to match. */
enum {
    FOLLOWER_DISTANCE = 4
};

static void become_follower(ucp_request_t *request)
{
    const ucs_list_t *fresh = &request->worker->tag->matcher.fresh;
    ucs_list_t *node = &request->posted.node;
    request->follower = 0;
    for (unsigned i = 0; i < FOLLOWER_DISTANCE && node != fresh; i++)
        node = node->prev;
    if (node == fresh)
        return;
    ucp_request_t *leader = container_of(node, ucp_request_t, posted.node);
    leader->follower = (int32_t)((uintptr_t)request - (uintptr_t)leader);
}

static UCS_OUT_OF_LINE ucs_status_ptr_t receive_any(ucp_worker_t *worker, void *buffer,
                                                    size_t count, ucp_tag_t tag, ucp_tag_t tag_mask,
                                                    const ucp_request_param_t *param)
{
    ucs_status_t status = ucp_call_check(worker, param, UCP_FEATURE_TAG, "ucp_tag_recv_nbx");
    if (unlikely(status != UCS_OK))
        return UCS_STATUS_PTR(status);

    ucp_worker_enter(worker);
    ucp_request_t *request =
        ucp_request_new_receive(worker, buffer, count, param, UCP_REQUEST_TAG_RECEIVE, &status);
    ucs_status_ptr_t result = UCS_STATUS_PTR(status);
    if (likely(request)) {
        if (may_have_twin(tag_mask, param))
            request->flags |= UCP_REQUEST_CALLS_BACK_LATER;
        ucp_tag_post(request, tag, tag_mask, param->op_attr_mask & UCP_OP_ATTR_FLAG_FORCE_IMM_CMPL);
        if (request->flags & UCP_REQUEST_POSTED && worker->is_shared)
            become_follower(request);
        result = ucp_request_return(request, param);
    }
    ucp_worker_leave(worker);
    return result;
}

ucs_status_ptr_t ucp_tag_recv_nbx(ucp_worker_h worker, void *buffer, size_t count, ucp_tag_t tag,
                                  ucp_tag_t tag_mask, const ucp_request_param_t *param)
{
    size_t length;
    if (unlikely(!ucp_call_is_simple(worker, UCP_FEATURE_TAG, buffer, count, param, &length) ||
                 param->op_attr_mask & UCP_OP_ATTR_FLAG_FORCE_IMM_CMPL ||
                 !ucp_worker_enter_simply(worker)))
        return receive_any(worker, buffer, count, tag, tag_mask, param);
    if (unlikely(!ucs_list_empty(&worker->tag->matcher.unexpected) ||
                 !ucp_request_at_hand(worker, param))) {
        ucp_worker_leave_simply(worker);
        return receive_any(worker, buffer, count, tag, tag_mask, param);
    }

    ucp_request_t *request = ucp_request_new(worker, param, UCP_REQUEST_TAG_RECEIVE);
    request->flags ^= UCP_REQUEST_STARTING | UCP_REQUEST_POSTED;
    ucp_data_init_host(&request->data, buffer, length);
    ucp_matcher_post(&worker->tag->matcher, &request->posted, tag, tag_mask);
    ucp_worker_leave_simply(worker);
    return ucp_request_handle(request);
}

ucp_tag_message_h ucp_tag_probe_nb(ucp_worker_h worker, ucp_tag_t tag, ucp_tag_t tag_mask,
                                   int remove, ucp_tag_recv_info_t *info)
{
    if (ucp_call_check(worker, info, UCP_FEATURE_TAG, __func__) != UCS_OK)
        return NULL;
    ucp_worker_enter(worker);
    ucp_message_t *message = ucp_message_find(worker, tag, tag_mask, remove);
    if (message) {
        *info = (ucp_tag_recv_info_t){message->tag, ucp_message_length(message)};
        if (remove)
            ucp_matcher_take(&worker->tag->matcher, message);
    }
    ucp_worker_leave(worker);
    return message;
}

ucs_status_ptr_t ucp_tag_msg_recv_nbx(ucp_worker_h worker, void *buffer, size_t count,
                                      ucp_tag_message_h message, const ucp_request_param_t *param)
{
    ucs_status_t status = ucp_call_check(message ? worker : NULL, param, UCP_FEATURE_TAG, __func__);
    if (status != UCS_OK)
        return UCS_STATUS_PTR(status);

    ucp_worker_enter(worker);
    ucp_request_t *request =
        ucp_request_new_receive(worker, buffer, count, param, UCP_REQUEST_TAG_RECEIVE, &status);
    ucs_status_ptr_t result = UCS_STATUS_PTR(status);
    if (request) {
        ucp_matcher_take(&worker->tag->matcher, message); /* in case the probe left it */
        ucp_message_receive(message, request);
        result = ucp_request_return(request, param);
    }
    ucp_worker_leave(worker);
    return result;
}

/* A receive that is matched runs to its end. One that is not calls back inside the call. */
bool ucp_tag_cancel_receive(ucp_request_t *request)
{
    ucp_worker_t *worker = request->worker;
    if (request->kind != UCP_REQUEST_TAG_RECEIVE)
        return false;
    if (request->flags & UCP_REQUEST_POSTED)
        ucp_matcher_unpost(&worker->tag->matcher, &request->posted);
    else if (!ucp_tag_take_deferred(worker, request))
        return true;
    request->flags = (request->flags & ~UCP_REQUEST_POSTED) | UCP_REQUEST_STARTING;
    ucp_request_complete(request, UCS_ERR_CANCELED);
    request->flags &= ~UCP_REQUEST_STARTING;
    ucp_request_deliver(request);
    return true;
}

void ucp_tag_cancel_all(ucp_worker_t *worker)
{
    for (ucp_request_t *deferred; (deferred = ucp_tag_take_deferred(worker, NULL));)
        ucp_request_complete(deferred, UCS_ERR_CANCELED);
    for (ucp_posted_t *posted; (posted = ucp_matcher_any_posted(&worker->tag->matcher));) {
        ucp_matcher_unpost(&worker->tag->matcher, posted);
        ucp_request_complete(container_of(posted, ucp_request_t, posted), UCS_ERR_CANCELED);
    }
}
