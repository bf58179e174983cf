#include "harness.h"

completion_t old_send;
completion_t old_recv;

bool is_pending(ucs_status_ptr_t operation)
{
    return UCS_PTR_IS_PTR(operation) && ucp_request_check_status(operation) == UCS_INPROGRESS;
}

ucs_status_t finish(ucs_status_ptr_t operation)
{
    if (!UCS_PTR_IS_PTR(operation)) {
        return UCS_PTR_STATUS(operation);
    }
    PROGRESS_UNTIL(!is_pending(operation));
    ucs_status_t status = ucp_request_check_status(operation);
    ucp_request_free(operation);
    return status;
}

ucs_status_t refusal(ucs_status_ptr_t operation)
{
    return UCS_PTR_IS_ERR(operation) ? UCS_PTR_STATUS(operation) : UCS_OK;
}

void forget(ucs_status_ptr_t operation)
{
    CHECK_OK(refusal(operation));
    if (operation) {
        ucp_request_free(operation);
    }
}

ucs_status_t flush(void)
{
    return finish(ucp_ep_flush_nbx(me.ep, PLAIN));
}

bool is_connection_error(ucs_status_t status)
{
    return status == UCS_ERR_CONNECTION_RESET || status == UCS_ERR_ENDPOINT_TIMEOUT ||
           status == UCS_ERR_NOT_CONNECTED || status == UCS_ERR_UNREACHABLE;
}

static void on_send(void *request, ucs_status_t status, void *user_data)
{
    HERE();
    completion_t *completion = user_data;
    completion->calls++;
    completion->request = request;
    completion->status = status;
}

static void on_data_recv(void *request, ucs_status_t status, size_t length, void *user_data)
{
    ((completion_t *)user_data)->length = length;
    on_send(request, status, user_data);
}

static void on_tag_recv(void *request, ucs_status_t status, const ucp_tag_recv_info_t *info,
                        void *user_data)
{
    CHECK(info != NULL); /* Open MPI reads it whatever the status. */
    ((completion_t *)user_data)->tag = info->sender_tag;
    on_data_recv(request, status, info->length, user_data);
}

ucp_request_param_t *record_send(completion_t *completion, uint32_t attributes)
{
    *completion = (completion_t){.param.op_attr_mask = UCP_OP_ATTR_FIELD_CALLBACK |
                                                       UCP_OP_ATTR_FIELD_USER_DATA | attributes,
                                 .param.cb.send = on_send,
                                 .param.user_data = completion,
                                 .status = UCS_INPROGRESS};
    return &completion->param;
}

ucp_request_param_t *record_tag_recv(completion_t *completion, uint32_t attributes)
{
    record_send(completion, attributes)->cb.recv = on_tag_recv;
    return &completion->param;
}

ucp_request_param_t *record_data_recv(completion_t *completion, uint32_t attributes)
{
    record_send(completion, attributes)->cb.recv_stream = on_data_recv;
    return &completion->param;
}

void old_send_callback(void *request, ucs_status_t status)
{
    on_send(request, status, &old_send);
}

void old_tag_recv_callback(void *request, ucs_status_t status, ucp_tag_recv_info_t *info)
{
    on_tag_recv(request, status, info, &old_recv);
}

void old_stream_recv_callback(void *request, ucs_status_t status, size_t length)
{
    on_data_recv(request, status, length, &old_recv);
}

void await_old(ucs_status_ptr_t operation)
{
    CHECK_EQ(old_send.calls, 0);
    AWAIT(operation);
    CHECK_EQ(old_send.calls, operation != NULL);
    if (operation) {
        CHECK(old_send.request == operation);
        CHECK_OK(old_send.status);
    }
}
