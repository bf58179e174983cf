/* How tagged messages join the core. */
#include "ucp/tag/tag.h"

static void open_worker(ucp_worker_t *worker, void *state)
{
    ucp_tag_worker_t *tag = worker->tag = state;
    ucp_matcher_init(&tag->matcher, &worker->pools);
    ucs_pool_init(&tag->tiny_messages, &worker->pools, sizeof(ucp_message_t) + UCP_TINY_MESSAGE,
                  NULL, NULL);
    ucs_pool_init(&tag->short_messages, &worker->pools, sizeof(ucp_message_t) + UCP_SHORT_MESSAGE,
                  NULL, NULL);
    tag->poller = (ucp_poller_t){.poll = ucp_tag_fetch_overdue, .is_busy = ucp_tag_will_fetch};
    ucs_list_init(&tag->poller.node);
    ucs_list_init(&tag->small_rndvs);
    ucs_list_init(&tag->deferred_receives);
}

static void close_worker(ucp_worker_t *worker)
{
    ucp_tag_discard_unexpected(worker);
    ucp_matcher_destroy(&worker->tag->matcher);
    ucs_pool_destroy(&worker->tag->tiny_messages);
    ucs_pool_destroy(&worker->tag->short_messages);
}

static void add_peer(ucp_peer_t *peer, void *state)
{
    peer->tag = state;
    peer->tag->credit = peer->worker->uct.identity.first_credit;
}

static void lose_peer(ucp_peer_t *peer, ucs_status_t status)
{
    ucp_allowance_revoke(&peer->tag->allowance, &peer->worker->budget);
    ucp_tag_drop_cancelled(peer);
}

static void resume_ep(ucp_ep_t *ep)
{
    ucp_tag_resume(ep->peer);
}

static void free_peer(ucp_peer_t *peer)
{
    ucs_map_destroy(&peer->tag->rndvs);
}

const ucp_protocol_ops_t ucp_tag_ops = {
    .records =
        {
            [UCP_RECORD_TAG] = {sizeof(ucp_tag_t), ucp_tag_arrived, ucp_tag_place},
            [UCP_RECORD_TAG_RTS] = {0, ucp_tag_rts_arrived, NULL},
            [UCP_RECORD_TAG_ASK] = {sizeof(ucp_credit_note_t), ucp_tag_asked, NULL},
            [UCP_RECORD_TAG_GRANT] = {sizeof(ucp_credit_note_t), ucp_tag_granted, NULL},
        },
    .worker_size = sizeof(ucp_tag_worker_t),
    .peer_size = sizeof(ucp_tag_peer_t),
    .open = open_worker,
    .add_peer = add_peer,
    .stop = ucp_tag_cancel_all,
    .close = close_worker,
    .lose_peer = lose_peer,
    .free_peer = free_peer,
    .resume_ep = resume_ep,
    .fetch = ucp_tag_fetch,
    .withdraw = ucp_tag_withdraw,
    .cancel = ucp_tag_cancel_receive,
};
