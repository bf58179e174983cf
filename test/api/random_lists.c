/* Random lists of puts and gets, beside a model that copies each block with memcpy.
 *
 * Both ranks draw the same lists from a seed, and rank 0 posts them. A round is a few batches with
 * a fence after each. Accesses of one batch have no order, so a batch reads one half of each side's
 * memory, and writes each byte of the other half at most once. */
#include "harness/harness.h"

#include <sys/param.h>

#define HALF   (3 * MIB)
#define MEMORY (2 * HALF)

enum {
    ORIGIN = 0,
    BLOCKS_MAX = 2500,
    PARTS_MAX = 40,
    BATCHES_MAX = 4
};

typedef enum {
    NEVER,
    SOMETIMES,
    ALWAYS,
    HABITS
} habit_t;

typedef enum {
    CONTIGUOUS,
    IOV,
    SGL
} form_t;

typedef struct {
    size_t first, count; /* of the batch's blocks */
    form_t form;
    bool put, more_follow, has_handle, is_awaited, other_key, then_progress;
    ucs_status_ptr_t request;
    completion_t completion;
    ucp_dt_local_sgl_t local;
    ucp_dt_remote_sgl_t remote;
} access_t;

/* It has each block as the model, an IOV and a scatter-gather list want it. */
typedef struct {
    size_t access_count, block_count;
    access_t accesses[BLOCKS_MAX];
    size_t offsets[BLOCKS_MAX][2], lengths[BLOCKS_MAX];
    ucp_dt_iov_t iov[BLOCKS_MAX];
    void *buffers[BLOCKS_MAX];
    uint64_t addresses[BLOCKS_MAX];
    ucp_rkey_h keys[BLOCKS_MAX];
} batch_t;

typedef struct {
    uint64_t dice;
    char *model[2], *memory;
    ucp_mem_h handle;
    region_t region, same_region; /* for a second key */
    batch_t batches[BATCHES_MAX];
} game_t;

static size_t below(game_t *game, size_t limit)
{
    return next_random(&game->dice) % limit;
}

static bool follows(game_t *game, habit_t habit)
{
    return habit == SOMETIMES ? below(game, 2) : habit == ALWAYS;
}

/* Most batches keep to one way, so that their lists grow long. */
static habit_t steady_habit(game_t *game)
{
    return below(game, 6) ? below(game, 2) * ALWAYS : SOMETIMES;
}

/* How a batch lays out its blocks. */
typedef struct {
    size_t longest, alignment;
    habit_t full_length, neighbours;
    size_t read_half[2], next_read[2], written[2]; /* of each rank's memory */
} layout_rule_t;

static layout_rule_t draw_layout(game_t *game)
{
    static const size_t lengths[] = {20, 300, 2 * KIB, 9 * KIB, 64 * KIB, 200 * KIB, 1500 * KIB};
    static const size_t alignments[] = {1, 1, 4, 16, 256};
    layout_rule_t rule = {.longest = lengths[below(game, COUNT_OF(lengths))]};
    rule.alignment = alignments[below(game, COUNT_OF(alignments))];
    rule.full_length = below(game, HABITS);
    rule.neighbours = below(game, 2) ? NEVER : below(game, HABITS);
    rule.read_half[ORIGIN] = below(game, 2) * HALF;
    rule.read_half[TARGET] = below(game, 2) * HALF;
    return rule;
}

/* Returns false if it does not fit. The far sides of an IOV's blocks lie end to end. */
static bool draw_block(game_t *game, layout_rule_t *rule, batch_t *batch, const access_t *access)
{
    int from = access->put ? ORIGIN : TARGET, to = 1 - from;
    size_t length =
        follows(game, rule->full_length) ? rule->longest : below(game, rule->longest + 1);
    bool adjoins[2];
    adjoins[ORIGIN] = follows(game, rule->neighbours);
    adjoins[TARGET] = adjoins[ORIGIN] || (access->form == IOV && access->count);
    size_t source = adjoins[from] ? rule->next_read[from]
                                  : below(game, HALF - length) / rule->alignment * rule->alignment;
    size_t target = adjoins[to] ? rule->written[to]
                                : roundup(rule->written[to] + below(game, 40), rule->alignment);
    if (batch->block_count == BLOCKS_MAX || MAX(source, target) + length > HALF) {
        return false;
    }
    rule->next_read[from] = source + length;
    rule->written[to] = target + length;
    batch->offsets[batch->block_count][from] = rule->read_half[from] + source;
    batch->offsets[batch->block_count][to] = HALF - rule->read_half[to] + target;
    batch->lengths[batch->block_count++] = length;
    return true;
}

static void shuffle(game_t *game, batch_t *batch)
{
    for (size_t i = batch->access_count; i > 1; i--) {
        access_t *other = &batch->accesses[below(game, i)], last = batch->accesses[i - 1];
        batch->accesses[i - 1] = *other;
        *other = last;
    }
}

static void draw_batch(game_t *game, batch_t *batch)
{
    layout_rule_t rule = draw_layout(game);
    habit_t puts = steady_habit(game), handles = steady_habit(game);
    habit_t other_key = steady_habit(game), announces = below(game, HABITS);
    habit_t awaits = below(game, HABITS), gathers = below(game, 3) ? NEVER : below(game, HABITS);
    bool progresses = !below(game, 3);
    size_t wanted = below(game, 4) ? BLOCKS_MAX : 1 + below(game, 20);

    batch->access_count = batch->block_count = 0;
    for (size_t tries = 0; tries < wanted; tries++) {
        access_t access = {.first = batch->block_count, .put = follows(game, puts)};
        access.form = follows(game, gathers) ? IOV + below(game, 2) : CONTIGUOUS;
        access.more_follow = follows(game, announces);
        access.has_handle = follows(game, handles);
        access.is_awaited = follows(game, awaits);
        access.other_key = follows(game, other_key);
        access.then_progress = progresses && !below(game, 30);
        size_t parts = access.form == CONTIGUOUS ? 1 : 1 + below(game, PARTS_MAX);
        while (access.count < parts && draw_block(game, &rule, batch, &access)) {
            access.count++;
        }
        if (access.count) {
            batch->accesses[batch->access_count++] = access;
        }
    }
    if (rule.neighbours == NEVER) {
        shuffle(game, batch);
    }
}

static void apply_to_model(game_t *game, const batch_t *batch, const access_t *access)
{
    int from = access->put ? ORIGIN : TARGET, to = 1 - from;
    for (size_t i = access->first; i < access->first + access->count; i++) {
        memcpy(game->model[to] + batch->offsets[i][to], game->model[from] + batch->offsets[i][from],
               batch->lengths[i]);
    }
}

static void describe_sgl(batch_t *batch, access_t *access, ucp_request_param_t *param)
{
    access->local = (ucp_dt_local_sgl_t){.field_mask = UCP_DT_LOCAL_SGL_FIELD_BUFFERS |
                                                       UCP_DT_LOCAL_SGL_FIELD_LENGTHS,
                                         .buffers = &batch->buffers[access->first],
                                         .lengths = &batch->lengths[access->first]};
    access->remote = (ucp_dt_remote_sgl_t){.field_mask = UCP_DT_REMOTE_SGL_FIELD_REMOTE_ADDRS |
                                                         UCP_DT_REMOTE_SGL_FIELD_RKEYS,
                                           .remote_addrs = &batch->addresses[access->first],
                                           .rkeys = &batch->keys[access->first]};
    param->op_attr_mask |= UCP_OP_ATTR_FIELD_REMOTE_DATATYPE | UCP_OP_ATTR_FIELD_REMOTE;
    param->datatype = param->remote_datatype = ucp_dt_make_sgl();
    param->remote = &access->remote;
}

static void post(game_t *game, batch_t *batch, access_t *access)
{
    size_t first = access->first;
    ucp_rkey_h key = access->other_key ? game->same_region.rkey : game->region.rkey;
    for (size_t i = first; i < first + access->count; i++) {
        batch->buffers[i] = game->memory + batch->offsets[i][ORIGIN];
        batch->addresses[i] = game->region.address + batch->offsets[i][TARGET];
        batch->iov[i] = (ucp_dt_iov_t){batch->buffers[i], batch->lengths[i]};
        batch->keys[i] = key;
    }
    ucp_request_param_t *param = record_send(
        &access->completion, (access->form == CONTIGUOUS ? 0 : UCP_OP_ATTR_FIELD_DATATYPE) |
                                 (access->has_handle ? UCP_OP_ATTR_FIELD_MEMH : 0) |
                                 (access->more_follow ? UCP_OP_ATTR_FLAG_MULTI_SEND : 0));
    param->memh = game->handle;
    param->datatype = access->form == IOV ? ucp_dt_make_iov() : BYTES;
    if (access->form == SGL) {
        describe_sgl(batch, access, param);
    }

    void *buffers[] = {
        [CONTIGUOUS] = batch->buffers[first], [IOV] = &batch->iov[first], [SGL] = &access->local};
    void *buffer = buffers[access->form];
    size_t count = access->form == CONTIGUOUS ? batch->lengths[first] : access->count;
    uint64_t address = batch->addresses[first];
    access->request = access->put ? ucp_put_nbx(me.ep, buffer, count, address, key, param)
                                  : ucp_get_nbx(me.ep, buffer, count, address, key, param);
    CHECK_OK(refusal(access->request));
    if (!access->is_awaited) {
        forget(access->request);
    }
    if (access->then_progress) {
        progress();
    }
}

static void check_each_ended_once(const batch_t *batch)
{
    for (size_t i = 0; i < batch->access_count; i++) {
        const access_t *access = &batch->accesses[i];
        bool calls_back = access->is_awaited && access->request;
        if (calls_back) {
            CHECK(!is_pending(access->request));
            AWAIT(access->request);
            CHECK_OK(access->completion.status);
        }
        CHECK_EQ(access->completion.calls, calls_back);
    }
}

static void compare_with_model(const game_t *game, uint64_t seed)
{
    const char *expected = game->model[me.rank];
    char *found = malloc(MEMORY);
    buffer_read(found, game->memory, MEMORY);
    if (memcmp(found, expected, MEMORY) != 0) {
        size_t at = 0;
        while (found[at] == expected[at]) {
            at++;
        }
        FAIL("with seed %ju, byte %zu differs from the model", (uintmax_t)seed, at);
    }
    free(found);
}

static void play_round(game_t *game, uint64_t seed)
{
    game->dice = seed;
    for (int rank = 0; rank < 2; rank++) {
        buffer_fill(game->model[rank], MEMORY, next_random(&game->dice));
    }
    buffer_write(game->memory, game->model[me.rank], MEMORY);
    BARRIER();

    size_t batch_count = 1 + below(game, BATCHES_MAX);
    for (batch_t *batch = game->batches; batch < game->batches + batch_count; batch++) {
        draw_batch(game, batch);
        for (size_t i = 0; i < batch->access_count; i++) {
            apply_to_model(game, batch, &batch->accesses[i]);
        }
    }
    /* The target is ready, so that it may take a share of the copying. */
    BARRIER();
    if (me.rank == ORIGIN) {
        for (batch_t *batch = game->batches; batch < game->batches + batch_count; batch++) {
            CHECK_OK(ucp_worker_fence(me.worker));
            for (size_t i = 0; i < batch->access_count; i++) {
                post(game, batch, &batch->accesses[i]);
            }
        }
        AWAIT(seed % 2 ? ucp_ep_flush_nbx(me.ep, PLAIN) : ucp_worker_flush_nbx(me.worker, PLAIN));
        for (size_t i = 0; i < batch_count; i++) {
            check_each_ended_once(&game->batches[i]);
        }
    }
    BARRIER();
    compare_with_model(game, seed);
}

TEST(lists, at_random_agree_with_a_model, .on = ON_ANY_MEMORY, .weft_only = true)
{
    game_t *game = calloc(1, sizeof(*game));
    game->model[ORIGIN] = malloc(MEMORY);
    game->model[TARGET] = malloc(MEMORY);
    game->memory = buffer_blank(MEMORY);
    game->handle = map_memory(game->memory, MEMORY, 0);
    game->region = region_share(me.rank == TARGET ? game->handle : NULL);
    game->same_region = region_share(game->region.memh);

    for (uint64_t seed = 1; seed <= (is_full_run() ? 400 : 24); seed++) {
        play_round(game, seed);
    }

    game->same_region.memh = NULL;
    game->region.memh = game->handle;
    region_close(&game->same_region);
    region_close(&game->region);
    free(game->model[ORIGIN]);
    free(game->model[TARGET]);
    free(game);
}
