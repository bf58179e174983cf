/* How transfers join the core. */
#include "ucp/transfer/rendezvous.h"
#include "ucp/transfer/stripe.h"

#include <stdlib.h>

static bool is_busy(const ucp_worker_t *worker)
{
    return !ucs_list_empty(&worker->bulk->runnable) ||
           !ucs_list_empty(&worker->bulk->standing_by) || !ucs_list_empty(&worker->bulk->lines) ||
           !ucs_list_empty(&worker->bulk->striping) ||
           (!ucs_list_empty(&worker->bulk->packing) && !worker->uct.in_background);
}

static void open_worker(ucp_worker_t *worker, void *state)
{
    ucp_transfer_worker_t *bulk = worker->bulk = state;
    bulk->poller = (ucp_poller_t){.poll = ucp_transfers_progress, .is_busy = is_busy};
    ucs_list_init(&bulk->poller.node);
    ucs_list_init(&bulk->runnable);
    ucs_list_init(&bulk->standing_by);
    ucs_list_init(&bulk->packing);
    ucs_list_init(&bulk->striping);
    ucs_list_init(&bulk->lines);
    ucp_line_init(&bulk->for_host_buffers);
    ucp_line_init(&bulk->for_device_buffers);
    ucs_pool_init(&bulk->transfers, &worker->pools, sizeof(ucp_transfer_t), NULL, NULL);
    ucs_pool_init(&bulk->chunks, &worker->pools, sizeof(ucp_chunk_t), NULL, NULL);
}

static void close_worker(ucp_worker_t *worker)
{
    ucs_ids_destroy(&worker->bulk->ids);
    ucs_pool_destroy(&worker->bulk->transfers);
    ucs_pool_destroy(&worker->bulk->chunks);
}

static void add_peer(ucp_peer_t *peer, void *state)
{
    peer->bulk = state;
    ucs_list_init(&peer->bulk->transfers);
    ucp_line_init(&peer->bulk->staging.line);
}

static void lose_peer(ucp_peer_t *peer, ucs_status_t status)
{
    ucs_list_for_each (ucp_transfer_t, transfer, &peer->bulk->transfers, peer_node)
        ucp_transfer_abort(transfer, status);
    ucp_stripes_end_outbound(peer);
    ucp_stripes_end_inbound(peer);
}

static void add_lane(ucp_peer_t *peer, uct_link_t *link)
{
    link->initiator ? ucp_stripes_add_outbound(peer, link) : ucp_stripes_add_inbound(peer, link);
}

static void lose_lane(ucp_peer_t *peer, uct_link_t *link)
{
    link->initiator ? ucp_stripes_lose_outbound(peer, link) : ucp_stripes_lose_inbound(peer, link);
}

static void free_peer(ucp_peer_t *peer)
{
    ucs_assert(ucs_list_empty(&peer->bulk->transfers));
    ucp_staging_forget(peer);
    free(peer->bulk->claims);
}

const ucp_protocol_ops_t ucp_transfer_ops = {
    .records =
        {
            [UCP_RECORD_CTS] = {0, ucp_rndv_cts_arrived, NULL},
            [UCP_RECORD_DECLINE] = {sizeof(ucp_verdict_at_t), ucp_rndv_declined, NULL},
            [UCP_RECORD_FIN] = {offsetof(ucp_fin_t, confirm_to), ucp_fin_arrived, NULL},
            [UCP_RECORD_DATA] = {sizeof(ucp_data_header_t), ucp_data_arrived, ucp_data_place},
            [UCP_RECORD_STRIPE] = {0, ucp_stripe_arrived, NULL},
            [UCP_RECORD_STRIPE_ACK] = {sizeof(ucp_stripe_ack_t), ucp_stripe_acknowledged, NULL},
            [UCP_RECORD_END] = {sizeof(ucp_verdict_t), ucp_end_arrived, NULL},
            [UCP_RECORD_BUFFER] = {0, ucp_buffer_offered, NULL},
            [UCP_RECORD_BUFFER_DONE] = {sizeof(ucp_verdict_at_t), ucp_buffer_returned, NULL},
        },
    .worker_size = sizeof(ucp_transfer_worker_t),
    .peer_size = sizeof(ucp_transfer_peer_t),
    .open = open_worker,
    .add_peer = add_peer,
    .close = close_worker,
    .lose_peer = lose_peer,
    .add_lane = add_lane,
    .lose_lane = lose_lane,
    .free_peer = free_peer,
    .cancel = ucp_transfer_cancel,
};
