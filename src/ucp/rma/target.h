/* Serving the accesses that come through the link. Each is checked against its region. */
#pragma once

#include "ucp/core/peer.h"

void ucp_target_put(uct_link_t *link, const uct_arrival_t *record);
void *ucp_target_place_put(ucp_peer_t *peer, const uct_arrival_t *record);
void ucp_target_get(uct_link_t *link, const uct_arrival_t *record);
void ucp_target_put_rts(uct_link_t *link, const uct_arrival_t *record);
void ucp_target_list_offer(uct_link_t *link, const uct_arrival_t *record);
void ucp_target_atomic(uct_link_t *link, const uct_arrival_t *record);
