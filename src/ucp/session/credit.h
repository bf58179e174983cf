/* Flow control, which keeps the payload that nobody has asked for under the worker's budget.
 *
 * A flow is a peer's tagged messages, its active messages, or one stream. Each has credit of its
 * own, so that one that is stopped holds up no other. The sender spends it. When half is gone it
 * asks for more, once, and says how much is left. So the receiver counts only what it must store,
 * and can always drain its link. What a sender does without credit is up to its protocol. */
#pragma once

#include "ucp/wire.h"
#include "uct/link.h"

/* This much of each flow's credit is outside the budget. */
#define UCP_CREDIT_RESERVE (128 * UCS_KIB)

/* What a stored message costs, with its bookkeeping. */
static inline size_t ucp_credit_cost(size_t length)
{
    return length + 64;
}

/* The sender's side of a flow. */
typedef struct {
    int64_t left;
    int32_t low;        /* where it asks for more */
    bool refused;       /* the receiver has no room */
    ucs_list_t waiting; /* for its protocol to queue what has no credit */
} ucp_credit_t;

void ucp_credit_init(ucp_credit_t *credit, size_t first);

/* Does nothing while an answer is due. Only a stream has a channel. */
void ucp_credit_ask(ucp_credit_t *credit, uct_link_t *link, ucp_record_id_t ask,
                    ucp_channel_t channel);

/* Books a record that is written or queued. It may overdraw. */
UCS_HOT_INLINE void ucp_credit_spend(ucp_credit_t *credit, size_t length, uct_link_t *link,
                                     ucp_record_id_t ask, ucp_channel_t channel)
{
    credit->left -= (int64_t)ucp_credit_cost(length);
    if (unlikely(credit->left <= credit->low))
        ucp_credit_ask(credit, link, ask, channel);
}

/* Whether the sender has asked, and has had no answer. */
bool ucp_credit_is_awaited(const ucp_credit_t *credit);
void ucp_credit_top_up(ucp_credit_t *credit, const ucp_credit_note_t *grant);

/* What all the flows into one worker share. */
typedef struct {
    size_t limit;
    size_t stored;   /* bytes of payload */
    size_t promised; /* as credit beyond the reserves */
    unsigned peers;  /* that are connected */
} ucp_budget_t;

static inline size_t ucp_budget_room(const ucp_budget_t *budget)
{
    return budget->limit - ucs_min(budget->limit, budget->stored + budget->promised);
}

/* The receiver's side of a flow. Zeroed, it is that of a new one. */
typedef struct {
    bool due; /* the sender has asked, and has been given nothing */
    size_t left;
    size_t last_grant;
    size_t promised;
} ucp_allowance_t;

void ucp_allowance_asked(ucp_allowance_t *allowance, const ucp_credit_note_t *ask);

/* What to grant now, if anything is due. A `hungry` reader gets some whatever the budget says. */
size_t ucp_allowance_renew(ucp_allowance_t *allowance, ucp_budget_t *budget, bool hungry);
void ucp_allowance_revoke(ucp_allowance_t *allowance, ucp_budget_t *budget);
