/* More peers, and more operations at once, than the fast paths are shaped for. */
#include "harness/harness.h"

#include <poll.h>

enum {
    CROWD = 40
};

typedef struct {
    ucp_worker_h workers[CROWD];
    ucp_ep_h eps[CROWD];
} crowd_t;

static void progress_crowd(const crowd_t *crowd)
{
    for (int i = 0; i < CROWD; i++) {
        ucp_worker_progress(crowd->workers[i]);
    }
    progress();
}

static void speak(const crowd_t *crowd, int member, size_t size, ucp_tag_t tag)
{
    void *request =
        ucp_tag_send_nbx(crowd->eps[member], buffer_filled(size, tag), size, tag, PLAIN);
    while (is_pending(request)) {
        progress_crowd(crowd);
    }
    AWAIT(request);
}

static void sleep_until_arrival(ucp_tag_t tag)
{
    struct pollfd events = {.events = POLLIN};
    CHECK_OK(ucp_worker_get_efd(me.worker, &events.fd));
    while (!has_arrived(tag)) {
        if (!ucp_worker_progress(me.worker) && ucp_worker_arm(me.worker) == UCS_OK) {
            CHECK_EQ(poll(&events, 1, -1), 1);
        }
    }
}

/* Rank 1 is a crowd of workers, which speak one at a time. Between turns rank 0 polls long enough
 * to stop watching the quiet ones. */
static void hear_each_after_a_silence(void)
{
    crowd_t crowd = {0};
    for (int i = 0; me.rank == 1 && i < CROWD; i++) {
        ucp_ep_params_t params = endpoint_params(stage->ranks[0].address);
        crowd.workers[i] = new_worker();
        CHECK_OK(ucp_ep_create(crowd.workers[i], &params, &crowd.eps[i]));
    }
    for (ucp_tag_t turn = 0; turn < 3 * CROWD; turn++) {
        size_t size = turn % 7 ? SMALL : 300 * KIB;
        for (int poll = 0; me.rank == 0 && turn >= CROWD && poll < 10000; poll++) {
            ucp_worker_progress(me.worker);
        }
        IDLE_BARRIER();
        if (me.rank == 1) {
            speak(&crowd, (int)(turn * 17 % CROWD), size, turn);
            continue;
        }
        if (story->wakes_up) {
            sleep_until_arrival(turn);
        }
        RECEIVE(size, turn);
    }
    BARRIER();
    for (int i = 0; me.rank == 1 && i < CROWD; i++) {
        ucp_worker_destroy(crowd.workers[i]);
    }
}

STORY(crowd, a_quiet_peer_is_still_heard, .on = ON_PEERS, .given = GIVEN_WORKER, .weft_only = true)
{
    hear_each_after_a_silence();
}

STORY(crowd, a_quiet_peer_still_wakes_a_sleeper, .on = ON_PEERS, .given = GIVEN_WORKER,
      .wakes_up = true, .weft_only = true)
{
    hear_each_after_a_silence();
}

enum {
    MANY = 1500,
    SIZE = 3001
};

static void offer_many(void **sends, const char *out)
{
    for (size_t i = 0; i < MANY; i++) {
        sends[i] = ucp_tag_send_sync_nbx(me.ep, out + i * SIZE, SIZE, i, PLAIN);
    }
}

STORY(crowd, thousands_of_rendezvous_may_wait_at_once, .on = ON_ANY_MEMORY)
{
    static void *requests[2][MANY];
    void **own = requests[me.rank];
    char *buffer =
        me.rank == 0 ? buffer_filled((size_t)MANY * SIZE, 5) : buffer_blank((size_t)MANY * SIZE);
    if (me.rank == 0) {
        offer_many(own, buffer);
    } else {
        AWAIT_ARRIVAL(MANY - 1);
        for (size_t i = MANY; i--;) {
            own[i] = post_recv(buffer + i * SIZE, SIZE, i);
        }
    }
    for (size_t i = 0; i < MANY; i++) {
        AWAIT(own[i]);
    }
    CHECK_PATTERN(buffer, (size_t)MANY * SIZE, 5);
}

STORY(crowd, a_send_that_was_cancelled_by_a_forced_close_is_never_received_as_good,
      .on = ON_ANY_MEMORY, .weft_only = true)
{
    static void *sends[MANY];
    char *buffer = buffer_filled((size_t)MANY * SIZE, 5);
    if (me.rank == 0) {
        offer_many(sends, buffer);
    } else {
        AWAIT_ARRIVAL(MANY - 1);
    }
    BARRIER();
    if (me.rank == 0) {
        CHECK_OK(close_endpoint(take_endpoint(me.ep), UCP_EP_CLOSE_FLAG_FORCE));
        for (size_t i = 0; i < MANY; i++) {
            CHECK_STATUS(finish(sends[i]), UCS_ERR_CANCELED);
        }
    }
    BARRIER();
    for (size_t i = 0; me.rank == 1 && i < MANY; i += 25) {
        CHECK(is_connection_error(finish(post_recv(buffer, SIZE, i))));
    }
    BARRIER();
}
