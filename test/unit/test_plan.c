#include "ucp/core/plan.h"

#include <criterion/criterion.h>

static ucp_facts_t neighbours(void)
{
    return (ucp_facts_t){.scheme = UCS_RNDV_AUTO,
                         .length = 16 * UCS_MIB,
                         .has_key = true,
                         .copier = UCT_COPIER_BOTH,
                         .sender_can_put = true,
                         .has_claim_word = true,
                         .stageable = true};
}

static ucp_plan_t best(const ucp_facts_t *facts)
{
    return ucp_plan(facts, UCP_TIER_DIRECT);
}

static bool has_movers(ucp_plan_t plan, ucp_move_t sender, ucp_move_t receiver)
{
    return plan.sender == sender && plan.receiver == receiver;
}

Test(plan, two_that_share_a_word_share_the_copying)
{
    ucp_facts_t facts = neighbours();
    cr_assert(has_movers(best(&facts), UCP_MOVE_COPIER, UCP_MOVE_COPIER));
    cr_assert_not(best(&facts).receiver_waits);
    facts.length = 1001;
    cr_assert_eq(best(&facts).chunk, 126);
    facts.has_claim_word = false;
    cr_assert(has_movers(best(&facts), UCP_MOVE_NONE, UCP_MOVE_COPIER));
    cr_assert_eq(best(&facts).chunk, 1001);
}

Test(plan, long_messages_are_shared_in_parts_of_a_step)
{
    ucp_facts_t facts = neighbours();
    cr_assert_eq(best(&facts).chunk, UCP_STEP / UCP_STEP_PARTS);
    facts.length = SIZE_MAX / 2;
    cr_assert_eq(best(&facts).chunk, UCP_STEP / UCP_STEP_PARTS);
}

Test(plan, a_sender_that_copies_faster_is_asked_unless_it_streams)
{
    ucp_facts_t facts = neighbours();
    facts.copier = UCT_COPIER_PEER;
    cr_assert(has_movers(best(&facts), UCP_MOVE_COPIER, UCP_MOVE_COPIER));
    cr_assert(best(&facts).receiver_waits);
    facts.one_way = true;
    cr_assert(has_movers(best(&facts), UCP_MOVE_NONE, UCP_MOVE_COPIER));
}

static bool is_possible(ucp_plan_t plan, const ucp_facts_t *facts)
{
    if (plan.tier == UCP_TIER_LINK)
        return has_movers(plan, UCP_MOVE_LINK, UCP_MOVE_NONE);
    if (facts->scheme == UCS_RNDV_COPY)
        return false;
    if (plan.tier == UCP_TIER_STAGED)
        return facts->stageable && !plan.sender != !plan.receiver &&
               (plan.sender ? facts->from_device : facts->to_device) &&
               (plan.sender == UCP_MOVE_DEVICE_BUFFER ? facts->device_buffers
                                                      : facts->host_buffers);
    bool shares = plan.sender && plan.receiver && plan.chunk < facts->length;
    return (plan.sender || plan.receiver) && plan.chunk && plan.chunk <= facts->length &&
           (!plan.receiver || (facts->has_key && facts->copier != UCT_COPIER_NONE)) &&
           (!plan.sender || (facts->sender_can_put && facts->scheme != UCS_RNDV_GET)) &&
           (!shares || facts->has_claim_word);
}

Test(plan, none_asks_for_what_a_side_cannot_do)
{
    static const ucs_rndv_scheme_t schemes[] = {UCS_RNDV_AUTO, UCS_RNDV_GET, UCS_RNDV_PUT,
                                                UCS_RNDV_COPY};
    for (unsigned bits = 0; bits < 1 << 15; bits++) {
        ucp_facts_t facts = {.scheme = schemes[bits & 3],
                             .copier = bits >> 2 & 3,
                             .length = bits >> 4 & 1 ? UCT_STAGE_SIZE : 1,
                             .from_device = bits >> 5 & 1,
                             .to_device = bits >> 6 & 1,
                             .has_key = bits >> 7 & 1,
                             .sender_can_put = bits >> 8 & 1,
                             .has_claim_word = bits >> 9 & 1,
                             .prefers_ring = bits >> 10 & 1,
                             .one_way = bits >> 11 & 1,
                             .stageable = bits >> 12 & 1,
                             .device_buffers = bits >> 13 & 1,
                             .host_buffers = bits >> 14 & 1};
        for (ucp_tier_t first = UCP_TIER_DIRECT; first <= UCP_TIER_LINK; first++) {
            ucp_plan_t plan = ucp_plan(&facts, first);
            if (plan.tier < first || !is_possible(plan, &facts))
                cr_assert_fail("the facts numbered %#x get an impossible plan", bits);
        }
    }
}
