#include "ucp/transfer/fetch.h"

#include "ucp/transfer/rendezvous.h"

#include <stdlib.h>

struct ucp_fetch {
    ucp_worker_t *worker;
    size_t length;
    ucs_status_t status;
    bool claimed;           /* by a receive, or to be dropped */
    ucp_request_t *receive; /* null if it is dropped */
    alignas(max_align_t) char payload[];
};

static void settle(ucp_fetch_t *fetch)
{
    if (!fetch->claimed || fetch->status == UCS_INPROGRESS)
        return;
    ucp_request_t *receive = fetch->receive;
    if (receive && fetch->status == UCS_OK)
        fetch->status =
            ucp_data_unpack_message(&receive->data, fetch->worker, fetch->payload, fetch->length);
    if (receive)
        ucp_request_complete(receive, fetch->status);
    fetch->worker->budget.stored -= ucp_credit_cost(fetch->length);
    free(fetch);
}

static void arrived(ucp_request_t *request)
{
    ucp_fetch_t *fetch = request->user_data;
    fetch->status = request->result;
    settle(fetch);
}

ucp_fetch_t *ucp_fetch_start(ucp_peer_t *peer, const ucp_rts_t *rts)
{
    ucp_worker_t *worker = peer->worker;
    ucp_fetch_t *fetch = malloc(sizeof(*fetch) + rts->length);
    ucp_request_t *request = fetch ? ucp_request_internal(worker, arrived, fetch) : NULL;
    if (!request) {
        free(fetch);
        return ucp_peer_out_of_memory(peer, rts->length);
    }
    *fetch = (ucp_fetch_t){.worker = worker, .length = rts->length, .status = UCS_INPROGRESS};
    worker->budget.stored += ucp_credit_cost(fetch->length);
    request->data = ucp_data_of_host(fetch->payload, fetch->length);
    ucp_rndv_accept(peer, rts, request);
    return fetch;
}

void ucp_fetch_receive(ucp_fetch_t *fetch, ucp_request_t *receive)
{
    fetch->claimed = true;
    fetch->receive = receive;
    settle(fetch);
}

void ucp_fetch_drop(ucp_fetch_t *fetch)
{
    ucp_fetch_receive(fetch, NULL);
}
