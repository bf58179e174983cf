#include "ucp/session/credit.h"

/* Enough for a busy peer's whole window of sends to be eager. */
#define GRANT_MAX (16 * UCS_MIB)

/* Only a vast overdraft is as low as this. */
#define ASKED INT32_MIN

/* An overdraft is forgiven: by the time the receiver grants again, it has booked that record. */
static size_t balance(int64_t credit)
{
    return credit < 0 ? 0 : ucs_min(credit, 2 * GRANT_MAX);
}

void ucp_credit_init(ucp_credit_t *credit, size_t first)
{
    *credit = (ucp_credit_t){.left = (int64_t)first, .low = (int32_t)(first / 2)};
    ucs_list_init(&credit->waiting);
}

UCS_OUT_OF_LINE void ucp_credit_ask(ucp_credit_t *credit, uct_link_t *link, ucp_record_id_t ask,
                                    ucp_channel_t channel)
{
    if (credit->low == ASKED)
        return;
    credit->low = ASKED;
    uct_link_send(link, ask, &(ucp_credit_note_t){channel, credit->left}, sizeof(ucp_credit_note_t),
                  NULL, 0);
}

bool ucp_credit_is_awaited(const ucp_credit_t *credit)
{
    return credit->low == ASKED && !credit->refused;
}

void ucp_credit_top_up(ucp_credit_t *credit, const ucp_credit_note_t *grant)
{
    credit->refused = grant->bytes <= 0;
    if (credit->refused)
        return;
    credit->left = (int64_t)(balance(credit->left) + balance(grant->bytes));
    credit->low = (int32_t)(credit->left / 2);
}

void ucp_allowance_asked(ucp_allowance_t *allowance, const ucp_credit_note_t *ask)
{
    allowance->due = true;
    allowance->left = balance(ask->bytes);
}

static void promise(ucp_allowance_t *allowance, ucp_budget_t *budget, size_t credit)
{
    budget->promised -= allowance->promised;
    allowance->promised = credit - ucs_min(credit, UCP_CREDIT_RESERVE);
    budget->promised += allowance->promised;
}

/* A flow that is used grows. One that falls idle keeps its promise, so promises stop at half. */
static size_t affordable(const ucp_budget_t *budget, const ucp_allowance_t *allowance)
{
    size_t room = ucp_budget_room(budget), half = budget->limit / 2;
    room -= ucs_min(room, allowance->left - allowance->promised);
    size_t promisable = half - ucs_min(half, budget->promised);
    size_t share = ucs_min(ucs_min(room, promisable) / 2, budget->limit / 4 / budget->peers);
    size_t wanted = ucs_min(4 * ucs_max(allowance->last_grant, UCP_CREDIT_RESERVE), GRANT_MAX);
    return ucs_max(ucs_min(wanted, share), ucs_min(room, UCP_CREDIT_RESERVE));
}

size_t ucp_allowance_renew(ucp_allowance_t *allowance, ucp_budget_t *budget, bool hungry)
{
    if (!allowance->due)
        return 0;
    promise(allowance, budget, allowance->left);
    size_t grant = ucs_max(affordable(budget, allowance), hungry ? UCP_CREDIT_RESERVE : 0);
    if (!grant)
        return 0;
    promise(allowance, budget, allowance->left + grant);
    allowance->due = false;
    allowance->last_grant = grant;
    return grant;
}

void ucp_allowance_revoke(ucp_allowance_t *allowance, ucp_budget_t *budget)
{
    promise(allowance, budget, 0);
    allowance->due = false;
}
