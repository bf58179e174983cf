#include "life.h"

#include "process.h"

#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/eventfd.h>
#include <unistd.h>

enum {
    PENDING_MAX = 96,
    NESTING_MAX = 3
};

life_t *me;
ucp_context_h context;
ucp_worker_h worker;

static role_t role;
static bool can_sleep;

uint64_t random_next(uint64_t *state)
{
    uint64_t value = *state += 0x9e3779b97f4a7c15U;
    value = (value ^ value >> 30) * 0xbf58476d1ce4e5b9U;
    value = (value ^ value >> 27) * 0x94d049bb133111ebU;
    return value ^ value >> 31;
}

unsigned random_below(unsigned bound)
{
    return random_next(&role.seed) % bound;
}

bool one_in(unsigned times)
{
    return random_below(times) == 0;
}

/* Thresholds lie at powers of two, so many lengths do too. */
size_t random_length(void)
{
    unsigned power = 1U << (one_in(6) ? 16 + random_below(one_in(12) ? 7 : 4) : random_below(17));
    return one_in(3) ? power - 1 + random_below(3) : random_below(power + 1);
}

payload_t *random_payload(size_t length)
{
    return payload_new(length, one_in(3) ? random_below(LAYOUTS) : CONTIGUOUS,
                       role.gpu && one_in(2));
}

static unsigned progress(void)
{
    return ucp_worker_progress(worker) + operations_poll();
}

static void move_burst(void)
{
    for (unsigned count = random_below(24); count; count--)
        move_tag_send();
}

static struct {
    void (*make)(void);
    unsigned weight;
} moves[] = {
    {move_tag_send, 20},      {move_burst, 1},     {move_tag_receive, 16}, {move_probe, 10},
    {move_active_send, 10},   {move_take_kept, 4}, {move_stream_send, 6},  {move_put, 6},
    {move_stream_receive, 8}, {move_get, 5},       {move_atomic, 4},       {move_flush, 3},
    {move_fence, 1},          {move_cancel, 6},    {move_connect, 4},      {move_close, 2},
};
static unsigned total_weight;

/* Some bugs show only while some other kind of traffic is absent, so each life has its tastes. */
static void choose_tastes(void)
{
    for (size_t i = 0; i < sizeof(moves) / sizeof(*moves); i++) {
        if (moves[i].make != move_connect)
            moves[i].weight *= random_below(4);
        total_weight += moves[i].weight;
    }
}

static void move(void)
{
    if (me->entry_count > ENTRIES_MAX / 8)
        return;
    if (operations_pending() > PENDING_MAX && !one_in(4)) {
        (one_in(2) ? move_cancel : move_probe)();
        return;
    }
    size_t i = 0;
    for (unsigned pick = random_below(total_weight); pick >= moves[i].weight; i++)
        pick -= moves[i].weight;
    moves[i].make();
}

void maybe_move(void)
{
    static int nesting;
    if (me->resting || nesting == NESTING_MAX || !one_in(5))
        return;
    nesting++;
    move();
    nesting--;
}

/* With no time limit, a wake-up that is lost shows as a hang. */
static void sleep_for(int milliseconds)
{
    struct pollfd fds[] = {{role.bell, POLLIN, 0}, {-1, POLLIN, 0}};
    if (can_sleep && ucp_worker_arm(worker) != UCS_OK)
        return;
    if (can_sleep)
        CHECK_OK(ucp_worker_get_efd(worker, &fds[1].fd));
    eventfd_t rings;
    if (poll(fds, 2, can_sleep ? milliseconds : 1) > 0 && fds[0].revents)
        eventfd_read(role.bell, &rings);
}

static void be_born(void)
{
    can_sleep = !one_in(4);
    ucp_params_t params = {.field_mask = UCP_PARAM_FIELD_FEATURES,
                           .features = UCP_FEATURE_TAG | UCP_FEATURE_AM | UCP_FEATURE_STREAM |
                                       UCP_FEATURE_RMA | UCP_FEATURE_AMO32 | UCP_FEATURE_AMO64 |
                                       (can_sleep ? UCP_FEATURE_WAKEUP : 0)};
    CHECK_OK(ucp_init(&params, NULL, &context));
    ucp_worker_params_t worker_params = {.field_mask = UCP_WORKER_PARAM_FIELD_THREAD_MODE,
                                         .thread_mode = one_in(4) ? UCS_THREAD_MODE_MULTI
                                                                  : UCS_THREAD_MODE_SINGLE};
    CHECK_OK(ucp_worker_create(context, &worker_params, &worker));

    ucp_worker_attr_t attr = {.field_mask = UCP_WORKER_ATTR_FIELD_ADDRESS};
    CHECK_OK(ucp_worker_query(worker, &attr));
    CHECK(attr.address_length <= sizeof(me->address));
    memcpy(me->address, attr.address, attr.address_length);
    ucp_worker_release_address(worker, attr.address);

    messages_set_handlers();
    regions_map();
    connections_listen();
    choose_tastes();
    me->fate = ALIVE;
}

static void play(void)
{
    while (ledger->phase == PLAY && me->step < role.last_step) {
        if (me->step >= ledger->clock) {
            if (!progress())
                sleep_for(1);
            continue;
        }
        me->step++;
        move();
        if (one_in(24))
            usleep(200); /* long enough for the progress thread to take over */
        for (unsigned polls = one_in(2) ? random_below(4) : 0; polls; polls--)
            progress();
    }
    me->resting = true;
}

static void settle(void)
{
    while (ledger->phase == SETTLE) {
        bool busy = progress();
        connections_catch_up();
        busy |= messages_drain();
        busy |= streams_drain();
        if (!busy && !operations_poll())
            sleep_for(-1);
    }
}

static void finish(void)
{
    regions_check();
    operations_cancel_receives();
    connections_close_all();
    while (operations_pending())
        if (!progress())
            sleep_for(-1);
}

static void leave(void)
{
    me->fate = LEFT;
    double start = seconds_now();
    ucp_worker_destroy(worker);
    me->impatient = seconds_now() - start >= 2;
    operations_abandon();
    connections_forget();
    ucp_cleanup(context);
    payload_free_retired();
}

void live(life_t *life, const role_t *given)
{
    me = life;
    role = *given;
    snprintf(check_name, sizeof(check_name), "life %d", life_number(me));
    int descriptors = count_entries("/proc/self/fd");
    be_born();
    play();
    if (me->step < role.last_step) {
        settle();
        finish();
    }
    leave();
    if (!role.gpu) /* the driver keeps some */
        CHECK_EQ(count_entries("/proc/self/fd"), descriptors);
    exit(EXIT_SUCCESS);
}
