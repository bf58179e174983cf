/* A ring copy: the sender's chunks go through the link, although it could write them directly.
 *
 * Two copies through a ring that stays in the cache, one on each core, beat the kernel's one copy
 * on some machines, and lose to it on others. So the sender times both, and offers the cheaper.
 * Chunks are claimed as ever and written whole, so when either side stops calling progress, the
 * other copies the rest directly. */
#include "ucp/transfer/transfer.h"

#define PATIENCE_MIN (20 * UCS_MICROSECOND)

enum {
    DIRECT,
    RING,
    COST_OF_ABSENCE = 1 << 30,
    TRIAL_GAP_MIN = 2, /* bursts from one try of the dearer way to the next */
    TRIAL_GAP_MAX = 256,
};

static bool has_room(uct_link_t *link)
{
    return link->status == UCS_OK && ucs_list_empty(&link->queue) &&
           link->iface->ops.lane.has_room(link, UCP_RING_CHUNK);
}

/* Choosing. */

/* The ring takes both cores to move a byte, where writing directly takes one. */
static bool ring_is_cheaper(const ucp_ring_copy_t *state)
{
    return state->cost[RING] && state->cost[RING] < state->cost[DIRECT] / 2;
}

static bool choose_for_burst(ucp_ring_copy_t *state)
{
    if (!state->trial_gap || state->prefers_ring != ring_is_cheaper(state)) {
        state->prefers_ring = ring_is_cheaper(state);
        state->bursts_to_trial = state->trial_gap = TRIAL_GAP_MIN;
    }
    if (state->bursts_to_trial--)
        return state->prefers_ring;
    state->bursts_to_trial = state->trial_gap =
        ucs_min(4 * (size_t)state->trial_gap, TRIAL_GAP_MAX);
    return !state->prefers_ring;
}

/* In an exchange only the receiver copies directly, so a trial would have nothing to compare. */
static bool wants_ring(const ucp_transfer_t *transfer, ucp_ring_copy_t *state)
{
    if (transfer->request->flags & UCP_REQUEST_OTHER_WAY)
        return true;
    return transfer->peer->worker->bulk->exchanging ? ring_is_cheaper(state)
                                                    : choose_for_burst(state);
}

bool ucp_ring_copy_choose(ucp_transfer_t *transfer)
{
    uct_link_t *link = transfer->peer->link;
    ucp_ring_copy_t *state = &transfer->peer->bulk->ring_copy;
    transfer->trial.timed = transfer->copier == link->iface &&
                            link->iface->ops.lane.rivals_copier && transfer->claim.word &&
                            transfer->length > UCP_RING_CHUNK;
    if (!transfer->trial.timed)
        return false;
    if (!ucp_transfer_find(transfer->peer, state->newest)) {
        state->burst_by_ring = wants_ring(transfer, state) && has_room(link);
        state->stalled_since = 0;
    }
    state->newest = transfer->id;
    return state->burst_by_ring;
}

/* Interruptions only ever add time, so a low figure is believed at once, and a high one slowly. */
void ucp_ring_copy_learn(const ucp_transfer_t *transfer)
{
    const ucp_trial_t *trial = &transfer->trial;
    uint32_t *cost = &transfer->peer->bulk->ring_copy.cost[trial->by_ring];
    if (trial->by_ring && trial->ring_bytes < transfer->length) {
        *cost = COST_OF_ABSENCE;
    } else if (transfer->own && transfer->plan.tier == UCP_TIER_DIRECT) {
        size_t most =
            *cost && *cost < COST_OF_ABSENCE / 2 ? *cost + *cost / 8 + 1 : COST_OF_ABSENCE;
        *cost = ucs_min(trial->busy_ns * UCS_KIB / transfer->own + 1, most);
    }
}

/* Waiting. */

/* A fraction of the time that copying it all directly would take. */
static uint64_t patience(const ucp_transfer_t *transfer)
{
    return ucs_min(PATIENCE_MIN + transfer->length / 16, UCP_STAND_BY_TIME);
}

/* One at a time, so that the first message is not as late as the last. */
static bool takes_turn(const ucp_transfer_t *transfer)
{
    ucp_ring_copy_t *state = &transfer->peer->bulk->ring_copy;
    const ucp_transfer_t *holder = ucp_transfer_find(transfer->peer, state->turn);
    if (!holder || !holder->trial.by_ring || holder->plan.sender != UCP_MOVE_LINK ||
        !ucs_list_linked(&holder->node))
        state->turn = transfer->id;
    return state->turn == transfer->id;
}

bool ucp_ring_copy_admits(ucp_transfer_t *transfer)
{
    ucp_ring_copy_t *state = &transfer->peer->bulk->ring_copy;
    if (!takes_turn(transfer))
        return false;
    if (has_room(transfer->peer->link)) {
        state->stalled_since = 0;
        return true;
    }
    uint64_t now = ucs_now();
    state->stalled_since = state->stalled_since ?: now;
    if (now - state->stalled_since > patience(transfer))
        transfer->plan.sender = UCP_MOVE_COPIER;
    return false;
}

uint64_t ucp_ring_copy_patience(ucp_transfer_t *transfer, bool at_first)
{
    uint64_t arrivals = transfer->peer->bulk->ring_copy.arrivals;
    bool flows = arrivals != transfer->trial.arrivals_seen && !transfer->own;
    transfer->trial.arrivals_seen = arrivals;
    return at_first                            ? patience(transfer)
           : flows && transfer->peer_may_write ? UCP_STAND_BY_TIME
                                               : 0;
}
