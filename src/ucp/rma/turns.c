#include "ucp/rma/turns.h"

#include "ucp/rma/origin.h"

/* Nothing should wait for one that only the application can pack, or that is longer than a list. */
static bool needs_turn(const ucp_data_t *data)
{
    return !ucp_data_is_plain(data) && data->layout != UCP_DATATYPE_GENERIC &&
           data->length < UCP_DEVICE_LIST_BYTES + UCP_LISTED_MAX;
}

static bool is_free(const ucp_rma_peer_t *rma)
{
    return !ucp_transfer_find(rma->peer, rma->turn);
}

static size_t run(ucp_rma_peer_t *rma, ucp_transfer_t *transfer)
{
    rma->turn = transfer->id;
    return ucp_transfer_run(transfer);
}

void ucp_turn_take(ucp_transfer_t *transfer)
{
    ucp_worker_t *worker = transfer->peer->worker;
    ucp_rma_peer_t *rma = transfer->peer->rma;
    if (!needs_turn(&transfer->request->data)) {
        ucp_transfer_run(transfer);
    } else if (ucs_list_empty(&rma->waiting) && is_free(rma)) {
        run(rma, transfer);
    } else {
        ucs_list_append(&rma->waiting, &transfer->node);
        if (!ucs_list_linked(&rma->backlog_node))
            ucs_list_append(&worker->rma->backlogged_peers, &rma->backlog_node);
        ucp_poller_start(worker, &worker->rma->turn_poller);
    }
}

unsigned ucp_turns_progress(ucp_worker_t *worker)
{
    unsigned count = 0;
    ucs_list_for_each (ucp_rma_peer_t, rma, &worker->rma->backlogged_peers, backlog_node) {
        ucp_peer_t *peer = ucp_peer_hold(rma->peer);
        for (size_t work = 0;
             work < UCP_BYTES_PER_STEP && !ucs_list_empty(&rma->waiting) && is_free(rma); count++)
            work += run(rma, ucs_list_first(&rma->waiting, ucp_transfer_t, node));
        if (ucs_list_empty(&rma->waiting))
            ucs_list_remove(&rma->backlog_node);
        ucp_peer_release(peer);
    }
    if (ucs_list_empty(&worker->rma->backlogged_peers))
        ucs_list_remove(&worker->rma->turn_poller.node);
    return count;
}

bool ucp_turns_are_due(const ucp_worker_t *worker)
{
    ucs_list_for_each (ucp_rma_peer_t, rma, &worker->rma->backlogged_peers, backlog_node)
        if (is_free(rma))
            return true;
    return false;
}
