/* Keeps a stream, or a peer's active messages, under the budget. Such a flow cannot be reordered as
 * tagged messages can, so each has credit of its own, and one that is stopped holds up no other.
 *
 * The sender may start a record while it has any credit. When that runs low it asks, once, and says
 * how much is left. So the receiver has nothing to count as the records arrive. */
#pragma once

#include "ucp/core/request.h"
#include "ucp/core/worker.h"

/* What a flow starts with, and is given whenever its reader would otherwise wait. */
#define UCP_METER_RESERVE (128 * UCS_KIB)

/* The sender's side. */
typedef struct {
    int64_t credit;
    int64_t low;        /* where it asks for more */
    bool refused;       /* the receiver has no room */
    ucs_list_t waiting; /* started requests, of which nothing has left */
} ucp_meter_t;

void ucp_meter_init(ucp_meter_t *meter);

static inline bool ucp_meter_is_open(const ucp_meter_t *meter)
{
    return meter->credit > 0;
}

/* What a flush waits for goes without credit: the reader may be waiting for that flush to end. */
static inline bool ucp_meter_admits(const ucp_meter_t *meter, const ucp_request_t *request)
{
    return ucp_meter_is_open(meter) || request->flags & UCP_REQUEST_AWAITED;
}

/* Books a record that is written or queued. `ask` and `channel` make the request for more. */
void ucp_meter_spend(ucp_meter_t *meter, size_t length, ucp_peer_t *peer, ucp_record_id_t ask,
                     ucp_channel_t channel);
void ucp_meter_top_up(ucp_meter_t *meter, const ucp_credit_note_t *grant);

void ucp_meter_wait(ucp_meter_t *meter, ucp_request_t *request);

/* Takes the request that has waited longest, unless it must go on waiting. */
ucp_request_t *ucp_meter_next(ucp_meter_t *meter);

/* The receiver's side. Zeroed, it is that of a new flow. */
typedef struct {
    bool due; /* the sender has asked, and has been given nothing */
    size_t left;
    size_t last_grant;
    size_t promised;
} ucp_allowance_t;

void ucp_allowance_asked(ucp_allowance_t *allowance, const ucp_credit_note_t *ask);

/* What to grant now, if anything is due. A `hungry` reader gets some whatever the budget says. */
size_t ucp_allowance_renew(ucp_allowance_t *allowance, ucp_worker_t *worker, bool hungry);
void ucp_allowance_revoke(ucp_allowance_t *allowance, ucp_worker_t *worker);
