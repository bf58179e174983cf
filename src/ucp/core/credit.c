#include "ucp/core/credit.h"

/* Enough for a busy peer's whole window of sends to be eager. */
#define WINDOW_MAX (16 * UCS_MIB)
#define WINDOW_MIN (128 * UCS_KIB)

/* A threshold that the user has set must hold from the first message on. */
uint32_t ucp_credit_first(const ucs_settings_t *settings)
{
    size_t window = WINDOW_MIN;
    size_t thresholds[] = {settings->rndv_thresh_intra, settings->rndv_thresh_inter};
    for (size_t i = 0; i < countof(thresholds); i++)
        if (thresholds[i] != UCS_SIZE_AUTO)
            window = ucs_max(window, ucp_credit_cost(ucs_min(thresholds[i], UCP_EAGER_LIMIT)));
    return ucs_min(window, settings->unexpected_budget / 4);
}

static size_t promise_of(const ucp_peer_t *peer)
{
    return peer->window - ucs_min(peer->window, peer->worker->uct.identity.first_credit);
}

void ucp_credit_revoke(ucp_peer_t *peer)
{
    peer->worker->promised_bytes -= promise_of(peer);
    peer->window = 0;
}

/* A window that is used grows, up to a fair share of what the budget has left. */
static size_t next_window(const ucp_worker_t *worker, size_t window)
{
    size_t budget = ucp_worker_settings(worker)->unexpected_budget;
    size_t room = budget - ucs_min(budget, worker->unexpected_bytes + worker->promised_bytes);
    size_t share = ucs_min(ucs_min(room / 2, budget / 4 / worker->link_count), WINDOW_MAX);
    size_t least = ucs_min(budget - ucs_min(budget, worker->unexpected_bytes),
                           worker->uct.identity.first_credit);
    return ucs_max(ucs_min(4 * window, share), least);
}

void ucp_credit_renew(ucp_peer_t *peer)
{
    if (peer->spent > peer->window) {
        uct_link_violation(peer->link, "more eager data than it had credit for");
        return;
    }
    size_t window = peer->window, unspent = window - peer->spent;
    ucp_credit_revoke(peer);
    peer->window = ucs_max(unspent, next_window(peer->worker, window));
    peer->spent = 0;
    peer->worker->promised_bytes += promise_of(peer);

    uint64_t grant = peer->window - unspent;
    if (grant)
        ucp_peer_tell(peer, UCP_RECORD_CREDIT, &grant, sizeof(grant));
}

void ucp_credit_granted(uct_link_t *link, const uct_arrival_t *record)
{
    ucp_peer_of(link)->credit += ucp_read_word(record->header);
}
