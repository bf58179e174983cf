#include "harness.h"

enum {
    PING = 0x9196,
    PONG = 0x9096
};

ucs_status_ptr_t post_send(const void *buffer, size_t size, ucp_tag_t tag)
{
    return ucp_tag_send_nbx(me.ep, buffer, size, tag, PLAIN);
}

ucs_status_ptr_t post_recv(void *buffer, size_t size, ucp_tag_t tag)
{
    return ucp_tag_recv_nbx(me.worker, buffer, size, tag, EXACT_TAG, PLAIN);
}

void send_pattern(ucp_ep_h ep, size_t size, ucp_tag_t tag)
{
    char *buffer = buffer_filled(size, tag);
    AWAIT(ucp_tag_send_nbx(ep, buffer, size, tag, PLAIN));
    buffer_free(buffer);
}

void receive_pattern(size_t size, ucp_tag_t tag)
{
    enum {
        SPARE = 8
    };
    char *buffer = buffer_blank(size + SPARE);
    AWAIT(post_recv(buffer, size + SPARE, tag));
    CHECK_PATTERN(buffer, size, tag);
    CHECK_BLANK(buffer + size, SPARE);
    buffer_free(buffer);
}

void round_trip(size_t size)
{
    if (me.rank == 0) {
        SEND(size, PING);
        RECEIVE(size, PONG);
    } else if (me.rank == 1) {
        RECEIVE(size, PING);
        SEND_ON(endpoint_to(0), size, PONG);
    }
}

bool has_arrived(ucp_tag_t tag)
{
    ucp_tag_recv_info_t info;
    return ucp_tag_probe_nb(me.worker, tag, EXACT_TAG, 0, &info) != NULL;
}

void set_am_handler(unsigned id, ucp_am_recv_callback_t callback, void *arg, uint32_t flags)
{
    ucp_am_handler_param_t param = {
        .field_mask = UCP_AM_HANDLER_PARAM_FIELD_ID | UCP_AM_HANDLER_PARAM_FIELD_FLAGS |
                      UCP_AM_HANDLER_PARAM_FIELD_CB | UCP_AM_HANDLER_PARAM_FIELD_ARG,
        .id = id,
        .flags = UCP_AM_FLAG_WHOLE_MSG | flags,
        .cb = callback,
        .arg = arg};
    CHECK_OK(ucp_worker_set_am_recv_handler(me.worker, &param));
}
