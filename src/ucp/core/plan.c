#include "ucp/core/plan.h"

/* Small enough that neither side waits long for the other's last chunk. */
#define SHARED_CHUNK_MAX (512 * UCS_KIB)

static ucp_plan_copy_t choose_copy(const ucp_rndv_facts_t *facts)
{
    if (facts->scheme == UCS_RNDV_COPY)
        return UCP_PLAN_INDIRECT;
    bool can_put = facts->sender_can_put && facts->scheme != UCS_RNDV_GET;
    if (can_put && (!facts->has_key || facts->scheme == UCS_RNDV_PUT))
        return UCP_PLAN_PUT;
    if (!facts->has_key || facts->copier == UCT_COPIER_NONE)
        return UCP_PLAN_INDIRECT;
    if (can_put && facts->copier == UCT_COPIER_PEER && !facts->one_way)
        return UCP_PLAN_PUT_OR_GET;
    if (can_put && facts->copier == UCT_COPIER_BOTH && facts->has_claim_word)
        return facts->sender_feeds && !facts->to_device ? UCP_PLAN_FED : UCP_PLAN_BOTH;
    return UCP_PLAN_GET;
}

static ucp_relay_t choose_relay(const ucp_rndv_facts_t *facts)
{
    if (!facts->contiguous || facts->length < ucp_plan_relay_from(facts->scheme))
        return UCP_RELAY_NONE;
    if (facts->from_device && facts->to_device) {
        /* A device that cannot reach the sender's buffer could not reach another beside it. */
        bool out_of_reach = facts->has_key && facts->copier == UCT_COPIER_NONE;
        return facts->device_buffers && !out_of_reach ? UCP_RELAY_SENDER_DEVICE : UCP_RELAY_NONE;
    }
    if (facts->from_device == facts->to_device || !facts->host_buffers)
        return UCP_RELAY_NONE;
    return facts->from_device ? UCP_RELAY_SENDER_HOST : UCP_RELAY_RECEIVER_HOST;
}

ucp_plan_t ucp_plan(const ucp_rndv_facts_t *facts)
{
    ucp_plan_t plan = {choose_copy(facts), facts->length, choose_relay(facts)};
    if (plan.copy == UCP_PLAN_BOTH || plan.copy == UCP_PLAN_FED)
        plan.chunk = ucs_min((facts->length + 1) / 2,
                             plan.copy == UCP_PLAN_FED ? UCP_FEED_CHUNK : SHARED_CHUNK_MAX);
    return plan;
}
