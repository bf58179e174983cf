#include "burst.h"

#include <stdlib.h>
#include <string.h>

#define FULL_MASK UINT64_MAX
#define MARKER    UINT64_MAX
/* The side that matches the burst has only this many operations outstanding. */
#define WINDOW 1024

enum {
    RECEIVER,
    SENDER
};

typedef struct {
    size_t count;
    double linger;
    unsigned bursting; /* which rank */
    burst_t *result;   /* shared */
} plan_t;

/* A send or a receive, by the rank that posts it. */
typedef struct {
    ucs_status_ptr_t request;
    uint64_t word;
} operation_t;

typedef struct {
    const member_t *member;
    ucp_ep_h ep; /* the sender's */
} side_t;

static void post(const side_t *side, operation_t *operation, ucp_tag_t tag)
{
    uint64_t *word = &operation->word;
    *word = side->ep ? ~tag : tag;
    operation->request = side->ep
                             ? ucp_tag_send_nbx(side->ep, word, sizeof(*word), tag, &no_parameters)
                             : ucp_tag_recv_nbx(side->member->worker, word, sizeof(*word), tag,
                                                FULL_MASK, &no_parameters);
}

static void finish(const side_t *side, const operation_t *operation, ucp_tag_t tag)
{
    team_finish(side->member, operation->request, side->ep ? "a send" : "a receive");
    if (operation->word != ~tag)
        fail("wrong data in the message with tag %zu", (size_t)tag);
}

static void match_in_windows(const side_t *side, operation_t *window, size_t count)
{
    for (size_t first = 0; first < count; first += WINDOW) {
        for (size_t i = 0; i < WINDOW && first + i < count; i++)
            post(side, &window[i], first + i);
        for (size_t i = 0; i < WINDOW && first + i < count; i++)
            finish(side, &window[i], first + i);
    }
}

/* Both sides have come this far before either looks, and neither goes on until both have. */
static int64_t bytes_at_rest(const member_t *self)
{
    team_barrier(self);
    int64_t bytes = usage_now().bytes;
    team_barrier(self);
    return bytes;
}

static void burst(member_t *self, const void *argument)
{
    const plan_t *plan = argument;
    bool bursts = self->rank == plan->bursting, sends = self->rank == SENDER;
    growth_t *growth = sends ? &plan->result->sender : &plan->result->receiver;
    size_t held = bursts ? plan->count : WINDOW;
    operation_t *operations = allocate(held, sizeof(*operations)), marker;
    memset(operations, 0xff, held * sizeof(*operations));

    /* A first marker keeps the cost of connecting out of the figures. A second follows the burst.
     * Its receive is posted now, or it would search the burst, which may then be indexed. */
    const member_t away = *self; /* has no worker, so its barriers make no call */
    team_join(self);
    side_t side = {self, sends ? must_create_ep(self->worker, team_address(RECEIVER)) : NULL};
    post(&side, &marker, MARKER);
    finish(&side, &marker, MARKER);
    if (!sends)
        post(&side, &marker, MARKER);
    team_barrier(self);
    int64_t before = bytes_at_rest(&away);

    for (size_t i = 0; bursts && i < plan->count; i++)
        post(&side, &operations[i], i);
    growth->absent = bytes_at_rest(&away) - before;

    if (sends)
        post(&side, &marker, MARKER);
    finish(&side, &marker, MARKER);
    growth->polled = bytes_at_rest(self) - before;

    for (size_t i = 0; bursts && i < plan->count; i++)
        finish(&side, &operations[i], i);
    if (!bursts)
        match_in_windows(&side, operations, plan->count);
    team_barrier(self);
    team_linger(self, plan->linger);
    growth->kept = bytes_at_rest(self) - before;
    free(operations);
}

static burst_t run_burst(unsigned bursting, size_t count, double linger)
{
    plan_t plan = {count, linger, bursting, allocate_shared(sizeof(burst_t))};
    team_run(2, burst, &plan);
    return *plan.result;
}

burst_t burst_of_sends(size_t count, double linger)
{
    return run_burst(SENDER, count, linger);
}

burst_t burst_of_receives(size_t count, double linger)
{
    return run_burst(RECEIVER, count, linger);
}

size_t request_size(void)
{
    ucp_context_h context = must_init(UCP_FEATURE_TAG);
    ucp_context_attr_t attributes = {.field_mask = UCP_ATTR_FIELD_REQUEST_SIZE};
    must_succeed(ucp_context_query(context, &attributes), "ucp_context_query");
    ucp_cleanup(context);
    return attributes.request_size;
}
