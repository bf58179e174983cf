/* How puts, gets and atomics join the core. */
#include "ucp/rma/origin.h"
#include "ucp/rma/target.h"
#include "ucp/rma/turns.h"

static bool is_busy(const ucp_worker_t *worker)
{
    return worker->rma->open_lists;
}

static void open_worker(ucp_worker_t *worker, void *state)
{
    ucp_rma_worker_t *rma = worker->rma = state;
    rma->poller = (ucp_poller_t){.poll = ucp_lists_progress, .is_busy = is_busy};
    ucs_list_init(&rma->poller.node);
    ucs_list_init(&rma->active_peers);
    rma->turn_poller = (ucp_poller_t){.poll = ucp_turns_progress, .is_busy = ucp_turns_are_due};
    ucs_list_init(&rma->turn_poller.node);
    ucs_list_init(&rma->backlogged_peers);
}

static void add_peer(ucp_peer_t *peer, void *state)
{
    peer->rma = state;
    peer->rma->peer = peer;
    ucs_list_init(&peer->rma->node);
    ucs_list_init(&peer->rma->backlog_node);
    ucs_list_init(&peer->rma->waiting);
}

static void free_peer(ucp_peer_t *peer)
{
    ucs_list_remove(&peer->rma->node);
    ucs_list_remove(&peer->rma->backlog_node);
    ucp_key_table_release(peer->rma->key_table);
}

const ucp_protocol_ops_t ucp_rma_ops = {
    .records =
        {
            [UCP_RECORD_PUT] = {sizeof(ucp_access_t), ucp_target_put, ucp_target_place_put},
            [UCP_RECORD_GET] = {sizeof(ucp_get_header_t), ucp_target_get, NULL},
            [UCP_RECORD_ATOMIC] = {sizeof(ucp_atomic_header_t), ucp_target_atomic, NULL},
            [UCP_RECORD_PUT_RTS] = {0, ucp_target_put_rts, NULL},
            [UCP_RECORD_GET_RTS] = {0, ucp_get_rts_arrived, NULL},
            [UCP_RECORD_LIST_OFFER] = {sizeof(ucp_list_offer_t), ucp_target_list_offer, NULL},
            [UCP_RECORD_LIST_DONE] = {sizeof(ucp_verdict_t), ucp_list_offer_ended, NULL},
        },
    .worker_size = sizeof(ucp_rma_worker_t),
    .peer_size = sizeof(ucp_rma_peer_t),
    .open = open_worker,
    .add_peer = add_peer,
    .free_peer = free_peer,
};
