/* A rendezvous is a transfer that begins with the sender's RTS (ready to send). The receiver plans.
 * If the plan needs the sender, the receiver's CTS (clear to send) tells it; otherwise the sender
 * hears only FIN. A sender that cannot follow the plan says DECLINE, and gets the next.
 *
 * The sender may cancel until the receiver takes the RTS up. A claim word decides that race at
 * once. Without one the receiver does, when it hears CANCEL. */
#pragma once

#include "ucp/transfer/transfer.h"

extern const ucp_transfer_kind_t ucp_rndv_kind;

/* Fills in the RTS for a started send. Returns its size, or zero if the request has failed. */
size_t ucp_rndv_make_rts(ucp_request_t *request, ucp_rts_t *rts, bool small);

/* Receives an RTS that is taken up into the request's buffer, and completes that. */
void ucp_rndv_accept(ucp_peer_t *peer, const ucp_rts_t *rts, ucp_request_t *request);

/* The same two for a transfer that exists, and is a rendezvous from now on. */
size_t ucp_rndv_announce(ucp_transfer_t *transfer, ucp_rts_t *rts);
void ucp_rndv_receive(ucp_transfer_t *transfer, const ucp_rts_t *rts);

/* Whether staging buffers in host memory can serve between this side and the peer. */
bool ucp_rndv_has_host_buffers(const ucp_transfer_t *transfer);

void ucp_rndv_cts_arrived(uct_link_t *link, const uct_arrival_t *record);
void ucp_rndv_declined(uct_link_t *link, const uct_arrival_t *record);
