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
        if (test->wakes_up) {
            sleep_until_arrival(turn);
        }
        RECEIVE(size, turn);
    }
    BARRIER();
    for (int i = 0; me.rank == 1 && i < CROWD; i++) {
        ucp_worker_destroy(crowd.workers[i]);
    }
}

TEST(crowd, a_quiet_peer_is_still_heard, .on = ON_PEERS, .given = GIVEN_WORKER, .weft_only = true)
{
    hear_each_after_a_silence();
}

TEST(crowd, a_quiet_peer_still_wakes_a_sleeper, .on = ON_PEERS, .given = GIVEN_WORKER,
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

TEST(crowd, thousands_of_rendezvous_may_wait_at_once, .on = ON_ANY_MEMORY)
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

TEST(crowd, a_send_that_was_cancelled_by_a_forced_close_is_never_received_as_good,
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

enum {
    MEMBERS_MAX = 80, /* more than a doorbell has bits */
    HUB_ID = 1
};

/* Further workers of this rank, each with an endpoint to and from its own. */
typedef struct {
    int count, handled;
    ucp_worker_h workers[MEMBERS_MAX];
    ucp_ep_h to_hub[MEMBERS_MAX], from_hub[MEMBERS_MAX];
} hub_t;

static void gather(hub_t *hub, int count, ucp_am_recv_callback_t handler)
{
    ucp_am_handler_param_t param = {.field_mask = UCP_AM_HANDLER_PARAM_FIELD_ID |
                                                  UCP_AM_HANDLER_PARAM_FIELD_CB |
                                                  UCP_AM_HANDLER_PARAM_FIELD_ARG,
                                    .id = HUB_ID,
                                    .cb = handler,
                                    .arg = hub};
    CHECK_OK(ucp_worker_set_am_recv_handler(me.worker, &param));
    *hub = (hub_t){.count = count};
    for (int i = 0; i < count; i++) {
        hub->workers[i] = new_worker();
        publish_address(hub->workers[i]);
        hub->from_hub[i] = new_endpoint(0);
        publish_address(me.worker);
        ucp_ep_params_t params = endpoint_params(stage->ranks[0].address);
        CHECK_OK(ucp_ep_create(hub->workers[i], &params, &hub->to_hub[i]));
        forget(ucp_tag_send_nbx(hub->to_hub[i], NULL, 0, (ucp_tag_t)i, PLAIN));
        PROGRESS_UNTIL((ucp_worker_progress(hub->workers[i]), has_arrived((ucp_tag_t)i)));
    }
}

static ucs_status_t write_to_all(void *arg, const void *header, size_t header_length, void *data,
                                 size_t length, const ucp_am_recv_param_t *param)
{
    hub_t *hub = arg;
    char *buffer = buffer_filled(300 * KIB, 0); /* more than a ring holds */
    for (int i = 0; i < hub->count; i++) {
        forget(ucp_stream_send_nbx(hub->from_hub[i], buffer, 300 * KIB, PLAIN));
    }
    hub->handled++;
    return UCS_OK;
}

TEST(crowd, a_handler_may_write_to_peers_that_have_been_quiet, .on = ON_SM, .ranks = 1,
     .given = GIVEN_WORKER, .weft_only = true)
{
    hub_t hub;
    gather(&hub, MEMBERS_MAX, write_to_all);
    for (int poll = 0; poll < 10000; poll++) {
        ucp_worker_progress(me.worker);
    }
    AWAIT(ucp_am_send_nbx(hub.to_hub[0], HUB_ID, NULL, 0, NULL, 0, PLAIN));
    PROGRESS_UNTIL(hub.handled);
    for (int i = 0; i < hub.count; i++) {
        ucp_worker_destroy(hub.workers[i]);
    }
}

static ucs_status_t connect_to_self(void *arg, const void *header, size_t header_length, void *data,
                                    size_t length, const ucp_am_recv_param_t *param)
{
    me.ep = new_endpoint(0);
    return UCS_OK;
}

TEST(crowd, a_handler_may_connect_to_its_own_worker_as_a_peer_goes, .on = ON_TCP, .ranks = 1,
     .given = GIVEN_WORKER, .weft_only = true)
{
    hub_t hub;
    gather(&hub, 3, connect_to_self);
    progress_a_while();
    forget(ucp_am_send_nbx(hub.to_hub[0], HUB_ID, NULL, 0, NULL, 0, PLAIN));
    ucp_worker_destroy(hub.workers[2]);
    PROGRESS_UNTIL(me.ep);
    ucp_worker_destroy(hub.workers[1]);
    ucp_worker_destroy(hub.workers[0]);
}
