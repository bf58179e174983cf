/* How puts, gets and atomics join the core. */
#include "ucp/rma/rkey.h"
#include "ucp/rma/target.h"

static void add_peer(ucp_peer_t *peer, void *state)
{
    peer->rma = state;
}

static void free_peer(ucp_peer_t *peer)
{
    ucp_key_table_release(peer->rma->key_table);
}

const ucp_protocol_ops_t ucp_rma_ops = {
    .records =
        {
            [UCP_RECORD_PUT] = {sizeof(ucp_access_t), ucp_target_put, NULL},
            [UCP_RECORD_GET] = {sizeof(ucp_get_header_t), ucp_target_get, NULL},
            [UCP_RECORD_ATOMIC] = {sizeof(ucp_atomic_header_t), ucp_target_atomic, NULL},
            [UCP_RECORD_ACCESS_LOAN] = {0, ucp_target_borrow, NULL},
        },
    .peer_size = sizeof(ucp_rma_peer_t),
    .add_peer = add_peer,
    .free_peer = free_peer,
};
