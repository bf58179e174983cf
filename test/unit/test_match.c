/* Holds the matcher to a model that searches plain arrays, under seeded random operations. Set
 * TEST_SEED to repeat a failure, or to try other sequences. */
#include "ucp/tag/match.h"

#include <criterion/criterion.h>

#include <inttypes.h>
#include <stdlib.h>

enum {
    DEPTH_MAX = 600,
    STEPS = 20000,
    SEEDS = 24
};

/* Oldest first. */
typedef struct {
    void *items[DEPTH_MAX];
    size_t count;
} queue_t;

typedef struct {
    ucp_matcher_t matcher;
    queue_t receives, messages;
    uint64_t seed, state;
    unsigned tag_bits, mask_count;
    size_t matches, deepest;
} trial_t;

static uint64_t draw(trial_t *trial, uint64_t bound)
{
    return ucs_mix(++trial->state) % bound;
}

/* Few distinct tags, in both halves of the word, so that many are equal under a mask. */
static ucp_tag_t draw_tag(trial_t *trial)
{
    return draw(trial, UCS_BIT(trial->tag_bits)) * (1 + UCS_BIT(40));
}

/* With more masks than the matcher keeps indexes for, its fallback is held to the model too. */
static ucp_tag_t draw_mask(trial_t *trial)
{
    uint64_t which = draw(trial, trial->mask_count);
    return which == 0 ? UINT64_MAX : which == 7 ? 0 : ucs_mix(which) | ucs_mix(~which);
}

static void push(trial_t *trial, queue_t *queue, void *item)
{
    queue->items[queue->count++] = item;
    trial->deepest = ucs_max(trial->deepest, queue->count);
}

static void *pull(queue_t *queue, size_t index)
{
    void *item = queue->items[index];
    queue->count--;
    memmove(&queue->items[index], &queue->items[index + 1], (queue->count - index) * sizeof(item));
    return item;
}

static void cancel(trial_t *trial, size_t index)
{
    ucp_posted_t *posted = pull(&trial->receives, index);
    ucp_matcher_unpost(&trial->matcher, posted);
    free(posted);
}

static void take(trial_t *trial, size_t index)
{
    ucp_message_t *message = pull(&trial->messages, index);
    ucp_matcher_take(&trial->matcher, message);
    ucs_list_remove(&message->node);
    free(message);
}

static void arrive(trial_t *trial, ucp_tag_t tag)
{
    queue_t *receives = &trial->receives;
    size_t index = 0;
    for (; index < receives->count; index++) {
        const ucp_posted_t *posted = receives->items[index];
        ucp_tag_t mask = posted->table ? posted->table->mask : posted->mask;
        if ((posted->tag & mask) == (tag & mask))
            break;
    }
    void *expected = index < receives->count ? receives->items[index] : NULL;
    if (ucp_matcher_find_posted(&trial->matcher, tag) != expected)
        cr_assert_fail("seed %" PRIu64 ": a message took the wrong receive", trial->seed);

    if (expected) {
        trial->matches++;
        cancel(trial, index);
    } else if (trial->messages.count < DEPTH_MAX) {
        ucp_message_t *message = calloc(1, sizeof(*message));
        message->tag = tag;
        ucp_matcher_store(&trial->matcher, message);
        push(trial, &trial->messages, message);
    }
}

static void receive(trial_t *trial, ucp_tag_t tag, ucp_tag_t mask, bool only_probe)
{
    queue_t *messages = &trial->messages;
    size_t index = 0;
    while (index < messages->count &&
           (((ucp_message_t *)messages->items[index])->tag & mask) != (tag & mask))
        index++;
    void *expected = index < messages->count ? messages->items[index] : NULL;
    if (ucp_matcher_find_message(&trial->matcher, tag, mask) != expected)
        cr_assert_fail("seed %" PRIu64 ": a receive took the wrong message", trial->seed);
    if (only_probe)
        return;

    if (expected) {
        trial->matches++;
        take(trial, index);
    } else if (trial->receives.count < DEPTH_MAX) {
        ucp_posted_t *posted = malloc(sizeof(*posted));
        ucp_matcher_post(&trial->matcher, posted, tag, mask);
        push(trial, &trial->receives, posted);
    }
}

static void step(trial_t *trial, unsigned arrival_percent)
{
    uint64_t choice = draw(trial, 100);
    if (choice < 3 && trial->receives.count)
        cancel(trial, draw(trial, trial->receives.count));
    else if (draw(trial, 100) < arrival_percent)
        arrive(trial, draw_tag(trial));
    else
        receive(trial, draw_tag(trial), draw_mask(trial), choice < 20);
}

static void empty(trial_t *trial)
{
    size_t left = 0;
    for (ucp_posted_t *posted; (posted = ucp_matcher_any_posted(&trial->matcher)); left++) {
        ucp_matcher_unpost(&trial->matcher, posted);
        free(posted);
    }
    cr_assert_eq(left, trial->receives.count, "seed %" PRIu64, trial->seed);
    trial->receives.count = 0;
    while (trial->messages.count)
        take(trial, draw(trial, trial->messages.count));
}

static void run_trial(uint64_t seed)
{
    static const unsigned mask_counts[] = {1, 3, 8, 2 * UCP_MATCH_INDEXES};
    trial_t trial = {.seed = seed, .state = ucs_mix(seed), .tag_bits = 3 + 3 * (seed % 3)};
    trial.mask_count = mask_counts[seed % countof(mask_counts)];
    ucp_matcher_init(&trial.matcher, &(ucs_pools_t){0});

    /* Tides of arrivals and of receives make each queue deep, and drain it again. */
    for (unsigned i = 0; i < STEPS; i++) {
        step(&trial, i / 1000 % 2 ? 85 : 15);
        if (i % 7001 == 7000)
            empty(&trial);
    }
    empty(&trial);
    ucp_matcher_destroy(&trial.matcher);
    cr_assert_gt(trial.matches, STEPS / 10, "seed %" PRIu64 " matched too little to tell", seed);
    cr_assert_gt(trial.deepest, 10 * UCP_MATCH_SHALLOW, "seed %" PRIu64 " stayed shallow", seed);
}

Test(match, agrees_with_a_naive_model)
{
    const char *given = getenv("TEST_SEED");
    uint64_t first = given ? strtoull(given, NULL, 0) : 0;
    for (uint64_t seed = first; seed < first + SEEDS; seed++)
        run_trial(seed);
}
