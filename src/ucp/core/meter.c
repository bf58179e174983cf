#include "ucp/core/meter.h"

#include "ucp/core/cancel.h"
#include "ucp/core/credit.h"

#define GRANT_MAX (16 * UCS_MIB)

/* An overdraft is forgiven: by the time the receiver grants again, it has booked that record. */
static size_t balance(int64_t credit)
{
    return credit < 0 ? 0 : ucs_min(credit, 2 * GRANT_MAX);
}

void ucp_meter_init(ucp_meter_t *meter)
{
    *meter = (ucp_meter_t){.credit = UCP_METER_RESERVE, .low = UCP_METER_RESERVE / 2};
    ucs_list_init(&meter->waiting);
}

void ucp_meter_spend(ucp_meter_t *meter, size_t length, ucp_peer_t *peer, ucp_record_id_t ask,
                     ucp_channel_t channel)
{
    meter->credit -= (int64_t)ucp_credit_cost(length);
    if (likely(meter->credit > meter->low))
        return;
    meter->low = INT64_MIN;
    ucp_peer_tell(peer, ask, &(ucp_credit_note_t){channel, meter->credit},
                  sizeof(ucp_credit_note_t));
}

void ucp_meter_top_up(ucp_meter_t *meter, const ucp_credit_note_t *grant)
{
    meter->refused = grant->bytes <= 0;
    if (meter->refused)
        return;
    meter->credit = (int64_t)(balance(meter->credit) + balance(grant->bytes));
    meter->low = meter->credit / 2;
}

/* Until it is sent a request has no use for its record, so it waits by that node. */
static void stop_waiting(ucp_request_t *request, ucs_status_t status)
{
    ucs_list_remove(&request->record.node);
    ucp_request_complete(request, status);
}

void ucp_meter_wait(ucp_meter_t *meter, ucp_request_t *request)
{
    ucp_trace(request, "%zu bytes wait for credit", request->data.length);
    request->abort = stop_waiting;
    ucs_list_append(&meter->waiting, &request->record.node);
}

ucp_request_t *ucp_meter_next(ucp_meter_t *meter)
{
    if (ucs_list_empty(&meter->waiting))
        return NULL;
    ucp_request_t *request = ucs_list_first(&meter->waiting, ucp_request_t, record.node);
    if (!ucp_meter_admits(meter, request) && !meter->refused)
        return NULL;
    ucs_list_remove(&request->record.node);
    request->abort = NULL;
    return request;
}

bool ucp_meter_cancel(ucp_request_t *request)
{
    bool waiting = request->abort == stop_waiting;
    if (waiting)
        stop_waiting(request, UCS_ERR_CANCELED);
    return waiting;
}

void ucp_allowance_asked(ucp_allowance_t *allowance, const ucp_credit_note_t *ask)
{
    allowance->due = true;
    allowance->left = balance(ask->bytes);
}

static void promise(ucp_allowance_t *allowance, ucp_worker_t *worker, size_t credit)
{
    worker->promised_bytes -= allowance->promised;
    allowance->promised = credit - ucs_min(credit, UCP_METER_RESERVE);
    worker->promised_bytes += allowance->promised;
}

/* A flow that is used grows. One that falls idle keeps its promise, so promises stop at half. */
static size_t affordable(const ucp_worker_t *worker, size_t last_grant)
{
    size_t budget = ucp_worker_settings(worker)->unexpected_budget;
    size_t room = budget - ucs_min(budget, worker->unexpected_bytes + worker->promised_bytes);
    size_t promisable = budget / 2 - ucs_min(budget / 2, worker->promised_bytes);
    size_t share = ucs_min(ucs_min(room, promisable) / 2, budget / 4 / worker->link_count);
    size_t wanted = ucs_min(4 * ucs_max(last_grant, UCP_METER_RESERVE), GRANT_MAX);
    return ucs_max(ucs_min(wanted, share), ucs_min(room, UCP_METER_RESERVE));
}

size_t ucp_allowance_renew(ucp_allowance_t *allowance, ucp_worker_t *worker, bool hungry)
{
    if (!allowance->due)
        return 0;
    promise(allowance, worker, allowance->left);
    size_t grant =
        ucs_max(affordable(worker, allowance->last_grant), hungry ? UCP_METER_RESERVE : 0);
    if (!grant)
        return 0;
    promise(allowance, worker, allowance->left + grant);
    allowance->due = false;
    allowance->last_grant = grant;
    return grant;
}

void ucp_allowance_revoke(ucp_allowance_t *allowance, ucp_worker_t *worker)
{
    promise(allowance, worker, 0);
    allowance->due = false;
}
