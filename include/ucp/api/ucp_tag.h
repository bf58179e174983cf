/* Tagged messages. A receive takes the oldest one whose tag equals its own under its mask. */
#ifndef WEFT_UCP_TAG_H
#define WEFT_UCP_TAG_H

#include <ucp/api/ucp_request.h>

BEGIN_C_DECLS

struct ucp_tag_recv_info {
    ucp_tag_t sender_tag;
    size_t length; /* as sent, even if the receive was too short for it */
};

ucs_status_ptr_t ucp_tag_send_nbx(ucp_ep_h ep, const void *buffer, size_t count, ucp_tag_t tag,
                                  const ucp_request_param_t *param);

/* Completes only after a receive has matched the message. */
ucs_status_ptr_t ucp_tag_send_sync_nbx(ucp_ep_h ep, const void *buffer, size_t count, ucp_tag_t tag,
                                       const ucp_request_param_t *param);

ucs_status_ptr_t ucp_tag_recv_nbx(ucp_worker_h worker, void *buffer, size_t count, ucp_tag_t tag,
                                  ucp_tag_t tag_mask, const ucp_request_param_t *param);

/* Like ucp_request_check_status(), and fills `info` once the receive has ended. */
ucs_status_t ucp_tag_recv_request_test(void *request, ucp_tag_recv_info_t *info);

/* Looks among the messages that have arrived, without progress; NULL if none matches. With
 * `remove`, the message is the caller's, who must pass it to ucp_tag_msg_recv_nbx(). */
ucp_tag_message_h ucp_tag_probe_nb(ucp_worker_h worker, ucp_tag_t tag, ucp_tag_t tag_mask,
                                   int remove, ucp_tag_recv_info_t *info);
ucs_status_ptr_t ucp_tag_msg_recv_nbx(ucp_worker_h worker, void *buffer, size_t count,
                                      ucp_tag_message_h message, const ucp_request_param_t *param);

END_C_DECLS

#endif
