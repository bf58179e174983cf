/* Tagged messages to and from the peer, in the fewest words. */
#pragma once

#include "check.h"

#define EXACT_TAG UINT64_MAX
#define ANY_TAG   UINT64_C(0)

ucs_status_ptr_t post_send(const void *buffer, size_t size, ucp_tag_t tag);
ucs_status_ptr_t post_recv(void *buffer, size_t size, ucp_tag_t tag);

/* Send, or receive and verify, the pattern that the tag seeds. Both wait. */
#define SEND_ON(ep, size, tag) (HERE(), send_pattern(ep, size, tag))
#define SEND(size, tag)        SEND_ON(me.ep, size, tag)
#define RECEIVE(size, tag)     (HERE(), receive_pattern(size, tag))

/* Rank 0 sends and rank 1 receives. */
#define TRANSFER(size, tag) (me.rank == 0 ? SEND(size, tag) : RECEIVE(size, tag))

/* A message each way between ranks 0 and 1, after which their connection stands. */
#define ROUND_TRIP(size) (HERE(), round_trip(size))

/* Waits until a message is here, and leaves it unreceived. */
#define AWAIT_ARRIVAL(tag) PROGRESS_UNTIL(has_arrived(tag))

void send_pattern(ucp_ep_h ep, size_t size, ucp_tag_t tag);
void receive_pattern(size_t size, ucp_tag_t tag);
void round_trip(size_t size);
bool has_arrived(ucp_tag_t tag);

void set_am_handler(unsigned id, ucp_am_recv_callback_t callback, void *arg, uint32_t flags);
