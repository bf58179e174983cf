/* Connecting, flushing and closing endpoints made from worker addresses. */
#include "harness/gpu.h"
#include "harness/harness.h"

enum {
    BURST = 200,
    BURST_SIZE = 1000
};

/* More than a new connection takes at once. The requests are left to finish by themselves. */
static void send_burst(void)
{
    char *buffer = buffer_filled(BURST + BURST_SIZE, 0);
    for (size_t i = 0; i < BURST; i++) {
        forget(post_send(buffer + i, BURST_SIZE, i));
    }
}

static void receive_burst(void)
{
    for (size_t i = 0; i < BURST; i++) {
        RECEIVE(BURST_SIZE, i);
    }
}

TEST(endpoint, a_receiver_needs_no_endpoint, .on = ON_PEERS | ON_RNDV, .given = GIVEN_WORKER)
{
    if (me.rank == 0) {
        me.ep = new_endpoint(1);
    }
    TRANSFER(SMALL, 1);
    TRANSFER(LARGE, 2);
}

TEST(endpoint, connects_may_cross, .on = ON_PEERS, .given = GIVEN_NOTHING)
{
    /* Each new pair of workers draws new identities, so each side gets to win. */
    for (int round = 0; round < 8; round++) {
        start_worker();
        connect_all();
        send_burst();
        receive_burst();
        leave_together();
    }
}

TEST(endpoint, four_ranks_all_connect_at_once, .on = ON_PEERS, .ranks = 4)
{
    void *sends[MAX_RANKS] = {0};
    char *buffer = buffer_filled(100 * KIB, (ucp_tag_t)me.rank);
    for (int step = 1; step < me.ranks; step++) {
        sends[step] = ucp_tag_send_nbx(endpoint_to((me.rank + step) % me.ranks), buffer, 100 * KIB,
                                       (ucp_tag_t)me.rank, PLAIN);
    }
    for (int step = 1; step < me.ranks; step++) {
        RECEIVE(100 * KIB, (ucp_tag_t)((me.rank + step) % me.ranks));
    }
    for (int step = 1; step < me.ranks; step++) {
        AWAIT(sends[step]);
    }
}

TEST(endpoint, a_worker_reaches_itself_whatever_the_settings, .on = ON_ANY_PATH, .ranks = 1)
{
    void *send = post_send(buffer_filled(LARGE, 1), LARGE, 1);
    SEND(SMALL, 2);
    RECEIVE(SMALL, 2);
    RECEIVE(LARGE, 1);
    AWAIT(send);
    CHECK_CARRIED_BY("self", LARGE + SMALL);
}

TEST(endpoint, several_to_one_peer_close_one_by_one, .on = ON_ANY_PATH)
{
    enum {
        COUNT = 5
    };
    ucp_ep_h eps[COUNT] = {0};
    for (size_t i = 0; me.rank == 0 && i < COUNT; i++) {
        eps[i] = new_endpoint(setup_is("self") ? 0 : 1);
    }
    for (size_t closed = 0; closed < COUNT; closed++) {
        for (size_t i = closed; i < COUNT; i++) {
            me.rank == 0 ? SEND_ON(eps[i], SMALL, i) : RECEIVE(SMALL, i);
        }
        if (me.rank == 0) {
            CHECK_OK(close_endpoint(eps[closed], 0));
        }
    }
}

TEST(endpoint, closing_one_side_leaves_the_other_working, .on = ON_PEERS, .handles_errors = true,
     .weft_only = true)
{
    ROUND_TRIP(SMALL);
    if (me.rank == 1) {
        CHECK_OK(close_endpoint(me.ep, 0));
    }
    BARRIER();
    TRANSFER(SMALL, 1);
    TRANSFER(LARGE, 2);
    CHECK_EQ(me.error.calls, 0);
}

TEST(endpoint, a_closed_one_can_be_made_again, .on = ON_PEERS)
{
    for (int round = 0; round < 10; round++) {
        ROUND_TRIP(SMALL);
        BARRIER();
        CHECK_OK(close_endpoint(me.ep, 0));
        connect_all();
    }
}

TEST(endpoint, an_unused_one_flushes_and_closes, .on = ON_ANY_PATH)
{
    if (me.rank == 0) {
        CHECK_OK(flush());
        AWAIT(ucp_worker_flush_nbx(me.worker, PLAIN));
        CHECK_OK(close_endpoint(me.ep, 0));
    }
}

TEST(endpoint, after_a_flush_the_sender_need_not_progress, .on = ON_PEERS, .unaided = true)
{
    /* UCX's flush of a worker waits only for remote memory access. */
    for (int whole_worker = 0; whole_worker < (on_weft() ? 2 : 1); whole_worker++) {
        if (me.rank == 0) {
            completion_t done;
            send_burst();
            record_send(&done, UCP_OP_ATTR_FLAG_NO_IMM_CMPL);
            void *request = whole_worker ? ucp_worker_flush_nbx(me.worker, &done.param)
                                         : ucp_ep_flush_nbx(me.ep, &done.param);
            AWAIT(request);
            CHECK_EQ(done.calls, request != NULL);
            IDLE_BARRIER();
        } else {
            receive_burst();
            BARRIER();
        }
    }
}

TEST(endpoint, a_flush_does_not_wait_for_an_unmatched_rendezvous, .on = ON_ANY_PROTOCOL)
{
    void *send = NULL;
    if (me.rank == 0) {
        send = post_send(buffer_filled(LARGE, 1), LARGE, 1);
        CHECK_OK(flush());
        AWAIT(ucp_worker_flush_nbx(me.worker, PLAIN));
        CHECK(is_pending(send) || !on_weft()); /* UCX goes eager where it lacks a forced scheme. */
    }
    BARRIER();
    me.rank == 0 ? AWAIT(send) : RECEIVE(LARGE, 1);
}

TEST(endpoint, a_graceful_close_delivers_what_was_sent, .on = ON_ANY_PATH)
{
    if (me.rank == 0) {
        completion_t done;
        send_burst();
        void *close = ucp_ep_close_nbx(take_endpoint(me.ep), record_send(&done, 0));
        CHECK_EQ(done.calls, 0);
        AWAIT(close);
        CHECK_EQ(done.calls, close != NULL);
    } else {
        receive_burst();
    }
}

TEST(endpoint, a_graceful_close_does_not_wait_for_an_unmatched_rendezvous, .on = ON_PEERS,
     .weft_only = true)
{
    void *send = NULL;
    char *buffer = me.rank == 0 ? buffer_filled(LARGE, 1) : buffer_blank(LARGE);
    if (me.rank == 0) {
        send = post_send(buffer, LARGE, 1);
        CHECK_OK(close_endpoint(me.ep, 0));
    }
    BARRIER();

    /* The message is withdrawn or it is delivered, and both sides agree which. */
    void *receive = me.rank == 1 ? post_recv(buffer, LARGE, 1) : NULL;
    ucs_status_t sent = finish(send);
    BROADCAST(0, sent);
    if (me.rank == 1 && sent != UCS_OK) {
        ucp_request_cancel(me.worker, receive);
        CHECK(finish(receive) != UCS_OK);
    } else if (me.rank == 1) {
        AWAIT(receive);
        CHECK_PATTERN(buffer, LARGE, 1);
    }
}

TEST(endpoint, a_forced_close_cancels_without_the_peer, .on = ON_PEERS, .handles_errors = true,
     .unaided = true)
{
    ROUND_TRIP(SMALL);
    BARRIER();
    if (me.rank == 0) {
        char *buffer = buffer_filled(LARGE, 1);
        completion_t large;
        completion_t sync;
        void *sends[] = {ucp_tag_send_nbx(me.ep, buffer, LARGE, 1, record_send(&large, 0)),
                         ucp_tag_send_sync_nbx(me.ep, buffer, SMALL, 2, record_send(&sync, 0))};
        CHECK_OK(close_endpoint(me.ep, UCP_EP_CLOSE_FLAG_FORCE));
        CHECK_STATUS(finish(sends[0]), UCS_ERR_CANCELED);
        CHECK_STATUS(finish(sends[1]), UCS_ERR_CANCELED);
        CHECK_EQ(large.calls, 1);
        CHECK_EQ(sync.calls, 1);
        CHECK_EQ(me.error.calls, 0);
    }
    IDLE_BARRIER();
}

TEST(endpoint, the_older_forms_flush_and_close, .on = ON_PEERS, .handles_errors = true)
{
    enum {
        FORMS = 4
    };
    if (me.rank == 1) {
        for (ucp_tag_t tag = 0; tag < FORMS; tag++) {
            RECEIVE(SMALL, tag);
        }
        return;
    }
    ucp_ep_h eps[FORMS];
    for (ucp_tag_t tag = 0; tag < FORMS; tag++) {
        eps[tag] = new_endpoint(1);
        SEND_ON(eps[tag], SMALL, tag);
    }
    AWAIT_OLD(ucp_ep_flush_nb(eps[0], 0, old_send_callback));
    CHECK_OK(ucp_ep_flush(eps[1]));
    AWAIT_OLD(ucp_worker_flush_nb(me.worker, 0, old_send_callback));
    CHECK_OK(ucp_worker_flush(me.worker));

    AWAIT(ucp_ep_close_nb(eps[0], UCP_EP_CLOSE_MODE_FLUSH));
    AWAIT(ucp_disconnect_nb(eps[1]));
    ucp_ep_destroy(eps[2]);
    AWAIT(ucp_ep_close_nb(eps[3], UCP_EP_CLOSE_MODE_FORCE));
}

/* Returns how many sends completed before the path to an idle peer was full. */
static size_t send_until_stalled(void)
{
    enum {
        LIMIT = 20000
    };
    char *buffer = buffer_filled(LIMIT + BURST_SIZE, 0);
    for (size_t completed = 0; completed < LIMIT; completed++) {
        void *send = post_send(buffer + completed, BURST_SIZE, completed);
        for (int poll = 0; poll < 50 && is_pending(send); poll++) {
            progress();
        }
        if (is_pending(send)) {
            forget(send);
            return completed;
        }
        AWAIT(send);
    }
    return LIMIT;
}

/* MPICH 5 has no barrier between its last send and destroying the worker. */
TEST(endpoint, a_completed_send_survives_its_worker, .on = ON_PEERS, .weft_only = true,
     .unaided = true)
{
    ROUND_TRIP(SMALL);
    BARRIER();
    size_t completed = me.rank == 0 ? send_until_stalled() : 0;
    IDLE_BROADCAST(0, completed);
    CHECK(completed > 0);
    if (me.rank == 1) {
        SEND(SMALL, 0); /* Input left unread makes a closing socket drop its output. */
    }
    IDLE_BARRIER();

    if (me.rank == 0) {
        stop_worker();
        return;
    }
    for (size_t i = 0; i < completed; i++) {
        RECEIVE(BURST_SIZE, i);
    }
}

TEST(endpoint, closing_towards_a_worker_that_has_gone_ends, .on = ON_PEERS, .weft_only = true)
{
    ucp_ep_h unused = new_endpoint(1 - me.rank);
    ROUND_TRIP(SMALL);
    SEND(16, 1); /* never received */
    BARRIER();
    if (me.rank == 1) {
        stop_worker();
    }
    IDLE_BARRIER();
    if (me.rank == 0) {
        ucs_status_t statuses[3];
        statuses[0] = finish(post_send(buffer_filled(16, 2), 16, 2));
        statuses[1] = finish(ucp_disconnect_nb(take_endpoint(me.ep)));
        statuses[2] = close_endpoint(unused, 0);
        for (size_t i = 0; i < COUNT_OF(statuses); i++) {
            CHECK(statuses[i] == UCS_OK || is_connection_error(statuses[i]));
        }
    }
}

TEST(endpoint, ranks_may_leave_in_any_order, .on = ON_PEERS, .ranks = 4, .weft_only = true)
{
    char *buffer = buffer_filled(16, 1);
    for (int round = 0; round < 1 + 20 * me.rank; round++) {
        ucp_ep_h ep = endpoint_to((me.rank + 1 + round % 3) % me.ranks);
        ucs_status_t status = finish(ucp_tag_send_nbx(ep, buffer, 16, 1, PLAIN));
        CHECK(status == UCS_OK || is_connection_error(status));
    }
    close_all();
    stop_worker();
}

static ucs_status_t drop_message(void *arg, const void *header, size_t header_length, void *data,
                                 size_t length, const ucp_am_recv_param_t *param)
{
    return UCS_OK;
}

static void say_goodbye_and_leave(void)
{
    static const char goodbye[16];
    for (int rank = 0; rank < me.ranks; rank++) {
        ucp_ep_h ep = me.eps[rank];
        if (!ep) {
            continue;
        }
        ucs_status_t statuses[4];
        statuses[0] = finish(ucp_tag_send_nbx(ep, goodbye, sizeof(goodbye), 1, PLAIN));
        statuses[1] = finish(ucp_stream_send_nbx(ep, goodbye, sizeof(goodbye), PLAIN));
        statuses[2] = finish(ucp_am_send_nbx(ep, 1, NULL, 0, goodbye, sizeof(goodbye),
                                             WITH_FLAGS(UCP_AM_SEND_FLAG_REPLY)));
        statuses[3] = close_endpoint(ep, rank % 2 ? UCP_EP_CLOSE_FLAG_FORCE : 0);
        for (size_t i = 0; i < COUNT_OF(statuses); i++) {
            CHECK(statuses[i] == UCS_OK || is_connection_error(statuses[i]));
        }
    }
    stop_worker();
}

/* As Dask shuts down: nobody reads the last messages, and some of their peers have gone. */
TEST(endpoint, a_cluster_that_leaves_at_random_is_silent_and_leaves_nothing, .on = ON_PEERS,
     .ranks = 4, .given = GIVEN_NOTHING, .weft_only = true, .handles_errors = true,
     .wakes_up = true, .threaded = true)
{
    uint64_t random = 1 + (uint64_t)me.rank;
    int descriptors = open_descriptors();
    for (int round = 0; round < (setup_is("rc_verbs") ? 1 : 4); round++) {
        start_worker();
        set_am_handler(1, drop_message, NULL, 0);
        connect_all();
        for (int rank = 0; rank < me.ranks; rank++) {
            CHECK(!me.eps[rank] || finish(ucp_ep_flush_nbx(me.eps[rank], PLAIN)) == UCS_OK);
        }
        BARRIER();
        usleep(next_random(&random) % 3000);
        say_goodbye_and_leave();
        CHECK_EQ(open_descriptors(), descriptors);
        CHECK_EQ(request_cleanups, request_inits);
        IDLE_BARRIER();
    }
}

TEST(endpoint, destroying_a_worker_reclaims_all_that_is_open, .on = ON_PEERS, .weft_only = true)
{
    ROUND_TRIP(SMALL);
    SEND(SMALL, 1);
    ucp_request_free(post_send(buffer_filled(LARGE, 2), LARGE, 2));
    ucp_request_free(post_recv(buffer_blank(SMALL), SMALL, 3));
    AWAIT_ARRIVAL(2);
    BARRIER();
    stop_worker();
    CHECK_EQ(request_cleanups, request_inits);
}

/* The sender takes the copy on, and then stays away for longer than a closing worker lingers. */
TEST(endpoint, no_write_lands_in_a_gpu_buffer_after_its_worker_is_destroyed, .on = ON_GPU,
     .weft_only = true, .unaided = true)
{
    require_two_gpu_ranks_of_one_host();
    const char *scheme = getenv("UCX_RNDV_SCHEME");
    if (!scheme || strcmp(scheme, "put_zcopy") != 0) {
        skip("only UCX_RNDV_SCHEME=put_zcopy makes sure that it is the sender who copies");
    }
    ROUND_TRIP(LARGE);
    BARRIER();
    atomic_bool *destroyed = (atomic_bool *)stage->mailbox;
    *destroyed = false;
    char *buffer = me.rank == 0 ? buffer_filled(LARGE, 1) : buffer_blank(LARGE);
    void *send = me.rank == 0 ? post_send(buffer, LARGE, 1) : NULL;
    IDLE_BARRIER();
    if (me.rank == 1) {
        AWAIT_ARRIVAL(1);
        ucp_request_free(post_recv(buffer, LARGE, 1));
    }
    IDLE_BARRIER();
    while (me.rank == 0 && !ucp_worker_progress(me.worker)) {
    }
    IDLE_BARRIER();

    if (me.rank == 1) {
        stop_worker();
        buffer_clear(buffer, LARGE);
        *destroyed = true;
    }
    for (double back_at = now() + 2.5; !*destroyed && now() < back_at;) {
        usleep(1000);
    }
    finish(send);
    IDLE_BARRIER();
    if (me.rank == 1) {
        CHECK_BLANK(buffer, LARGE);
    }
}

TEST(endpoint, failover_is_accepted, .on = ON_PEERS, .given = GIVEN_WORKER, .weft_only = true)
{
    ucp_ep_params_t params = endpoint_params(stage->ranks[1 - me.rank].address);
    params.field_mask |= UCP_EP_PARAM_FIELD_ERR_HANDLING_MODE;
    params.err_mode = UCP_ERR_HANDLING_MODE_FAILOVER;
    CHECK_OK(ucp_ep_create(me.worker, &params, &me.ep));
    me.eps[1 - me.rank] = me.ep;
    ROUND_TRIP(LARGE);
}
