#include "ucp/core/plan.h"

#include <criterion/criterion.h>

static ucp_rndv_facts_t neighbours(void)
{
    return (ucp_rndv_facts_t){.scheme = UCS_RNDV_AUTO,
                              .length = 16 * UCS_MIB,
                              .has_key = true,
                              .copier = UCT_COPIER_BOTH,
                              .sender_can_put = true,
                              .has_claim_word = true,
                              .contiguous = true};
}

Test(plan, two_that_share_a_word_share_the_copying)
{
    ucp_rndv_facts_t facts = neighbours();
    cr_assert_eq(ucp_plan(&facts).copy, UCP_PLAN_BOTH);
    facts.length = 1001;
    cr_assert_eq(ucp_plan(&facts).chunk, 501);
    facts.has_claim_word = false;
    cr_assert_eq(ucp_plan(&facts).copy, UCP_PLAN_GET);
    cr_assert_eq(ucp_plan(&facts).chunk, 1001);
}

Test(plan, a_sender_that_copies_faster_is_asked_unless_it_streams)
{
    ucp_rndv_facts_t facts = neighbours();
    facts.copier = UCT_COPIER_PEER;
    cr_assert_eq(ucp_plan(&facts).copy, UCP_PLAN_PUT_OR_GET);
    facts.one_way = true;
    cr_assert_eq(ucp_plan(&facts).copy, UCP_PLAN_GET);
}

Test(plan, none_asks_for_what_a_side_cannot_do)
{
    static const ucs_rndv_scheme_t schemes[] = {UCS_RNDV_AUTO, UCS_RNDV_GET, UCS_RNDV_PUT,
                                                UCS_RNDV_COPY};
    for (unsigned bits = 0; bits < 1 << 15; bits++) {
        ucp_rndv_facts_t facts = {.scheme = schemes[bits & 3],
                                  .copier = bits >> 2 & 3,
                                  .length = bits >> 4 & 1 ? UCT_STAGE_SIZE : 1,
                                  .from_device = bits >> 5 & 1,
                                  .to_device = bits >> 6 & 1,
                                  .has_key = bits >> 7 & 1,
                                  .sender_can_put = bits >> 8 & 1,
                                  .has_claim_word = bits >> 9 & 1,
                                  .sender_feeds = bits >> 10 & 1,
                                  .one_way = bits >> 11 & 1,
                                  .contiguous = bits >> 12 & 1,
                                  .device_buffers = bits >> 13 & 1,
                                  .host_buffers = bits >> 14 & 1};
        ucp_plan_t plan = ucp_plan(&facts);
        bool gets = plan.copy != UCP_PLAN_INDIRECT && plan.copy != UCP_PLAN_PUT;
        bool puts = plan.copy != UCP_PLAN_INDIRECT && plan.copy != UCP_PLAN_GET;
        bool shares = plan.copy == UCP_PLAN_BOTH || plan.copy == UCP_PLAN_FED;
        bool on_device = plan.relay == UCP_RELAY_SENDER_DEVICE;
        bool possible =
            plan.chunk && plan.chunk <= facts.length &&
            (!gets || (facts.has_key && facts.copier != UCT_COPIER_NONE)) &&
            (!puts || (facts.sender_can_put && facts.scheme != UCS_RNDV_GET)) &&
            (!shares || facts.has_claim_word) &&
            (!plan.relay ||
             (facts.contiguous && (on_device ? facts.device_buffers : facts.host_buffers))) &&
            (facts.scheme != UCS_RNDV_COPY || (plan.copy == UCP_PLAN_INDIRECT && !plan.relay));
        if (!possible)
            cr_assert_fail("the facts numbered %#x get an impossible plan", bits);
    }
}
