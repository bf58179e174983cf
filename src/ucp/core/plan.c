#include "ucp/core/plan.h"

/* Each of these leaves both sides idle if its tier is not possible. */

static ucp_plan_t plan_direct(const ucp_facts_t *facts)
{
    ucp_plan_t plan = {.tier = UCP_TIER_DIRECT, .chunk = facts->length};
    if (facts->scheme == UCS_RNDV_COPY)
        return plan;
    bool can_put = facts->sender_can_put && facts->scheme != UCS_RNDV_GET;
    if (can_put && (!facts->has_key || facts->scheme == UCS_RNDV_PUT)) {
        plan.sender = UCP_MOVE_COPIER;
        return plan;
    }
    if (!facts->has_key || facts->copier == UCT_COPIER_NONE)
        return plan;

    plan.receiver = UCP_MOVE_COPIER;
    if (can_put && facts->copier == UCT_COPIER_PEER && !facts->one_way) {
        plan.sender = UCP_MOVE_COPIER;
        plan.receiver_waits = true;
    } else if (can_put && facts->copier == UCT_COPIER_BOTH && facts->has_claim_word &&
               (!facts->both_ways || facts->prefers_ring)) {
        bool ring = facts->prefers_ring && !facts->to_device;
        plan.sender = ring ? UCP_MOVE_LINK : UCP_MOVE_COPIER;
        plan.receiver_waits = ring;
        size_t share = ucs_min((facts->length + 1) / 2, ring ? UCP_RING_CHUNK : UCP_STEP);
        plan.chunk = ring ? share : (share + UCP_STEP_PARTS - 1) / UCP_STEP_PARTS;
    }
    return plan;
}

/* The side that has the device stages. */
static ucp_plan_t plan_staged(const ucp_facts_t *facts)
{
    ucp_plan_t plan = {.tier = UCP_TIER_STAGED};
    if (!facts->stageable || facts->length < ucp_plan_staged_from(facts->scheme))
        return plan;
    if (facts->from_device && facts->to_device) {
        /* A device that cannot reach the sender's buffer could not reach another beside it. */
        bool out_of_reach = facts->has_key && facts->copier == UCT_COPIER_NONE;
        if (facts->device_buffers && !out_of_reach)
            plan.sender = UCP_MOVE_DEVICE_BUFFER;
    } else if (facts->from_device && facts->host_buffers) {
        plan.sender = UCP_MOVE_HOST_BUFFER;
    } else if (facts->to_device && facts->host_buffers) {
        plan.receiver = UCP_MOVE_HOST_BUFFER;
    }
    return plan;
}

ucp_plan_t ucp_plan(const ucp_facts_t *facts, ucp_tier_t first)
{
    for (ucp_tier_t tier = first; tier < UCP_TIER_LINK; tier++) {
        ucp_plan_t plan = tier == UCP_TIER_DIRECT ? plan_direct(facts) : plan_staged(facts);
        if (plan.sender || plan.receiver)
            return plan;
    }
    return UCP_PLAN_LINK;
}
