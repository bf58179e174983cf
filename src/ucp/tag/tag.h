/* Tagged messages. */
#pragma once

#include "ucp/core/ep.h"
#include "ucp/tag/match.h"
#include "ucp/tag/series.h"

#include <inttypes.h>

/* The longest payloads of unexpected messages that come from pools. malloc() would never merge
 * blocks this small, and so never give them back. */
enum {
    UCP_TINY_MESSAGE = 16,
    UCP_SHORT_MESSAGE = 64,
};

typedef struct ucp_tag_worker {
    ucp_matcher_t matcher;
    ucs_pool_t tiny_messages, short_messages;
    ucp_poller_t poller;
    ucs_list_t small_rndvs; /* unexpected messages to fetch if no receive comes, by deadline */
    ucs_list_t deferred_receives; /* that wait for a CUDA stream */
} ucp_tag_worker_t;

typedef struct ucp_tag_peer {
    ucp_allowance_t allowance;
    size_t credit;   /* the most that it can have left, as only stored messages are counted */
    ucs_map_t rndvs; /* that wait for a receive, by the peer's transfer */
    ucp_series_t series;
} ucp_tag_peer_t;

extern const ucp_protocol_ops_t ucp_tag_ops;

/* arrive.c: messages as they come in. */
void ucp_tag_arrived(uct_link_t *link, const uct_arrival_t *record);
void *ucp_tag_place(ucp_peer_t *peer, const uct_arrival_t *record);
void ucp_tag_received_in_place(ucp_peer_t *peer, ucs_status_t status);
void ucp_tag_rts_arrived(uct_link_t *link, const uct_arrival_t *record);

void ucp_tag_asked(uct_link_t *link, const uct_arrival_t *record);

/* send.c */
void ucp_tag_resume(ucp_peer_t *peer);
void ucp_tag_granted(uct_link_t *link, const uct_arrival_t *record);

/* unexpected.c: messages that came before their receives. */

/* Both return null, and break the link, if memory ran out or the peer has no credit for it. */
ucp_message_t *ucp_message_new(ucp_peer_t *peer, ucp_tag_t tag, size_t length);
ucp_message_t *ucp_message_new_rndv(ucp_peer_t *peer, ucp_tag_t tag, const ucp_rts_t *rts);
void ucp_message_free(ucp_worker_t *worker, ucp_message_t *message);

/* Gives a message that is out of the matcher to a receive, and frees it. */
void ucp_message_receive(ucp_message_t *message, ucp_request_t *request);

/* The sender of an RTS may cancel it until it is taken up. This drops the cancelled ones from
 * `found` on, and returns the first message that stands. */
ucp_message_t *ucp_message_skip_cancelled(ucp_worker_t *worker, ucp_message_t *found, ucp_tag_t tag,
                                          ucp_tag_t mask, bool taking_up);
void ucp_tag_withdraw(ucp_peer_t *peer, uint64_t transfer);

/* For a peer that has failed: its claim words go with the link, and its CANCELs may never come. */
void ucp_tag_drop_cancelled(ucp_peer_t *peer);

/* The oldest unexpected message that a receive would take, or null. It stays stored. */
UCS_HOT_INLINE ucp_message_t *ucp_message_find(ucp_worker_t *worker, ucp_tag_t tag, ucp_tag_t mask,
                                               bool taking_up)
{
    ucp_message_t *found = ucp_matcher_find_message(&worker->tag->matcher, tag, mask);
    return found && unlikely(ucp_message_is_rndv(found))
               ? ucp_message_skip_cancelled(worker, found, tag, mask, taking_up)
               : found;
}

/* A small send must complete even if no receive comes, so its payload is fetched after a while. */
bool ucp_tag_will_fetch(const ucp_worker_t *worker);
unsigned ucp_tag_fetch_overdue(ucp_worker_t *worker);

/* Fetches an unexpected RTS whatever the budget says, if the peer's transfer names one. */
void ucp_tag_fetch(ucp_peer_t *peer, uint64_t transfer);

void ucp_tag_discard_unexpected(ucp_worker_t *worker);

/* after_stream.c */

typedef struct {
    uct_copy_t marker;
    uct_iface_t *stager; /* null unless the marker is set */
    ucp_request_t *request;

    /* A receive's. */
    ucs_list_t node;
    ucp_tag_t tag, mask;
} ucp_stream_wait_t;

/* Stops a receive from waiting for a stream, and returns it. With null, any one. */
ucp_request_t *ucp_tag_take_deferred(ucp_worker_t *worker, const ucp_request_t *wanted);

/* receive.c */

/* Gives a receive its message. If none is here, it waits, or with `at_once` fails. */
UCS_HOT_INLINE void ucp_tag_post(ucp_request_t *request, ucp_tag_t tag, ucp_tag_t mask,
                                 bool at_once)
{
    ucp_matcher_t *matcher = &request->worker->tag->matcher;
    ucp_message_t *message = ucp_message_find(request->worker, tag, mask, true);
    ucp_trace(request, "receives tag %#" PRIx64 " under mask %#" PRIx64 ", which %s", tag, mask,
              message ? "is here" : "has yet to come");
    if (message) {
        ucp_matcher_take(matcher, message);
        ucp_message_receive(message, request);
    } else if (unlikely(at_once)) {
        ucp_request_complete(request, UCS_ERR_NO_RESOURCE);
    } else {
        request->flags |= UCP_REQUEST_POSTED;
        ucp_matcher_post(matcher, &request->posted, tag, mask);
    }
}

bool ucp_tag_cancel_receive(ucp_request_t *request);
void ucp_tag_cancel_all(ucp_worker_t *worker);
