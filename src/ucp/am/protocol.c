/* How active messages join the core. */
#include "ucp/am/am.h"

static bool is_busy(const ucp_worker_t *worker)
{
    return !worker->uct.in_background;
}

static void open_worker(ucp_worker_t *worker, void *state)
{
    worker->am = state;
    ucs_list_init(&worker->am->data);
    ucs_list_init(&worker->am->deferred);
    worker->am->poller = (ucp_poller_t){.poll = ucp_am_deliver_deferred, .is_busy = is_busy};
    ucs_list_init(&worker->am->poller.node);
}

static void add_peer(ucp_peer_t *peer, void *state)
{
    peer->am = state;
    ucp_credit_init(&peer->am->credit, UCP_CREDIT_RESERVE);
}

static void lose_peer(ucp_peer_t *peer, ucs_status_t status)
{
    ucp_allowance_revoke(&peer->am->allowance, &peer->worker->budget);
    ucp_am_take_up_deferred(peer);
}

static void resume_ep(ucp_ep_t *ep)
{
    ucp_am_resume(ep->peer);
}

static void free_peer(ucp_peer_t *peer)
{
    ucs_map_destroy(&peer->am->rndvs);
}

const ucp_protocol_ops_t ucp_am_ops = {
    .records =
        {
            [UCP_RECORD_AM] = {sizeof(ucp_am_header_t), ucp_am_arrived, ucp_am_place},
            [UCP_RECORD_AM_RTS] = {0, ucp_am_rts_arrived, NULL},
            [UCP_RECORD_AM_ASK] = {sizeof(ucp_credit_note_t), ucp_am_asked, NULL},
            [UCP_RECORD_AM_GRANT] = {sizeof(ucp_credit_note_t), ucp_am_granted, NULL},
        },
    .worker_size = sizeof(ucp_am_worker_t),
    .peer_size = sizeof(ucp_am_peer_t),
    .open = open_worker,
    .add_peer = add_peer,
    .stop = ucp_am_forget_handlers,
    .close = ucp_am_discard_data,
    .lose_peer = lose_peer,
    .free_peer = free_peer,
    .resume_ep = resume_ep,
    .free_ep = ucp_am_forget_ep,
    .fetch = ucp_am_fetch,
    .withdraw = ucp_am_withdraw,
};
