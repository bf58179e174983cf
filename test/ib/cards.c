/* What a real card does and soft-RoCE does not. */
#include "host.h"
#include "saboteur.h"
#include "strict.h"

#include <errno.h>

#define STRICT(more) .on = ON_VERBS, .given = GIVEN_NOTHING, .env = "TEST_CARD=strict " more
#define ONE_RAIL     "UCX_NET_DEVICES=rxe0:1,lo"

static strict_card_t *const rxe0 = &strict_cards[0], *const rxe1 = &strict_cards[1];

/* Only rank 0 dials, so that each side makes one set of queue pairs. The buffers are the smallest,
 * which are quick to pin. */
static void connect_once(void)
{
    if (!me.context) {
        limit_locked_memory(MIB);
        start_worker();
    }
    if (me.rank == 0) {
        me.ep = me.eps[1] = new_endpoint(1);
    }
    TRANSFER(SMALL, 1);
    if (me.rank == 1) {
        me.ep = me.eps[0] = new_endpoint(0);
    }
    ROUND_TRIP(SMALL);
    BARRIER();
}

static void await_failure(void)
{
    PROGRESS_UNTIL(me.error.calls == 1);
    me.error.calls = 0;
    close_all();
}

enum {
    PEERS = 9,
    BURST = 8,
};

static ucp_worker_h peers[PEERS];
static ucp_ep_h peer_eps[PEERS];

static void add_peer(int peer)
{
    publish_address(peers[peer] = new_worker());
    peer_eps[peer] = new_endpoint(0);
}

static void receive_at(int peer)
{
    void *receive = ucp_tag_recv_nbx(peers[peer], NULL, 0, 1, EXACT_TAG, PLAIN);
    while (is_pending(receive)) {
        ucp_worker_progress(peers[peer]);
        progress();
    }
    AWAIT(receive);
}

static void send_to(int peer)
{
    forget(ucp_tag_send_nbx(peer_eps[peer], NULL, 0, 1, PLAIN));
}

/* When a queue pair fails, each of its requests completes, whether it asked to or not. */
TEST(cards, every_request_has_room_to_fail, STRICT(ONE_RAIL), .ranks = 1)
{
    limit_locked_memory(MIB);
    start_worker();
    for (int peer = 0; peer < PEERS - 1; peer++) {
        add_peer(peer);
        send_to(peer);
        receive_at(peer);
    }

    rxe0->health = STRICT_LATE;
    rxe0->requests = 0;
    for (int i = 0; i < (PEERS - 1) * BURST; i++) {
        send_to(i / BURST);
    }
    unsigned requests = rxe0->requests;
    CHECK((int)requests <= rxe0->room);

    /* A full queue is no reason to turn a peer away. */
    add_peer(PEERS - 1);
    for (int i = 0; i < BURST; i++) {
        send_to(PEERS - 1);
    }
    PROGRESS_UNTIL(rxe0->requests > requests);
    progress_a_while();

    rxe0->health = STRICT_SOUND;
    for (int i = 0; i < PEERS * BURST; i++) {
        receive_at(i / BURST);
    }
    for (int peer = 0; peer < PEERS; peer++) {
        ucp_worker_destroy(peers[peer]);
    }
}

TEST(cards, a_stopped_queue_pair_has_time_to_return_its_buffers, STRICT(ONE_RAIL),
     .handles_errors = true)
{
    connect_once();
    if (me.rank == 1) {
        stop_worker();
        return;
    }
    await_failure();
    PROGRESS_UNTIL(rxe0->sharers == 0);
    CHECK_EQ(rxe0->hasty_ends, 0);
}

TEST(cards, a_queue_that_fails_is_reported_and_not_used_again, STRICT(""), .handles_errors = true,
     .logs = true)
{
    /* An idle queue pair on a shared queue has nothing to flush, so only an event tells. */
    connect_once();
    if (me.rank == 0) {
        strict_raise(0, IBV_EVENT_QP_LAST_WQE_REACHED);
    }
    await_failure();
    if (me.rank == 0) {
        CHECK_LOGGED("on rxe0:1: the NIC stopped the connection");
    }
    BARRIER();

    connect_once();
    if (me.rank == 0) {
        rxe0->health = STRICT_UNREADABLE;
    }
    await_failure();
    if (me.rank == 0) {
        CHECK_LOGGED("the queues of rxe0:1 have failed");
    } else {
        strict_raise(0, IBV_EVENT_CQ_ERR);
    }
    BARRIER();

    connect_once();
    CHECK(rxe1->sharers > 0);
    if (me.rank == 0) {
        strict_raise(1, IBV_EVENT_SRQ_ERR);
    }
    await_failure();
    if (me.rank == 0) {
        CHECK_LOGGED("the queues of rxe1:1 have failed");
    }
}

TEST(cards, a_second_card_that_dies_in_mid_transfer_hangs_nothing, STRICT(""),
     .handles_errors = true, .logs = true, .wakes_up = true)
{
    connect_once();
    char *buffer = buffer_filled(MEDIUM, 1);
    rxe1->health = STRICT_DEAD;
    void *transfer = me.rank == 0 ? post_send(buffer, MEDIUM, 1) : post_recv(buffer, MEDIUM, 1);
    if (me.rank == 1) {
        PROGRESS_UNTIL(rxe1->requests > 0);
        strict_raise(1, IBV_EVENT_DEVICE_FATAL);
    }
    CHECK(finish(transfer) != UCS_OK);
    await_failure();
    PROGRESS_UNTIL(ucp_worker_arm(me.worker) == UCS_OK);
    BARRIER();

    connect_once();
    ROUND_TRIP(MEDIUM);
}

/* A card's queues are locked memory too, which idle registrations may have used up. */
TEST(cards, the_cache_makes_room_for_queues, .on = ON_VERBS, .given = GIVEN_NOTHING,
     .env = ONE_RAIL)
{
    /* The second queue pair is for RDMA, and has no smaller size to try. */
    static const saboteur_tally_t calls[] = {
        {"ibv_reg_mr_iova2", 0}, {"ibv_create_cq", 0}, {"ibv_create_srq", 0}, {"ibv_create_qp", 1}};
    const size_t size = 40 * KIB;
    ucp_worker_h earlier[COUNT_OF(calls)]; /* the cache would be emptied with the last */
    char *buffer = buffer_filled(size, 1);
    for (size_t i = 0; i <= COUNT_OF(calls); i++) {
        connect_once();
        CHECK(saboteur_stand_down());
        AWAIT(me.rank == 0 ? post_send(buffer, size, 1) : post_recv(buffer, size, 1));
        CHECK_EQ(traffic("rc_verbs", "rndv_copy"), 0);
        if (i < COUNT_OF(calls)) {
            BARRIER();
            close_all();
            BARRIER();
            earlier[i] = me.worker;
            me.worker = new_worker();
            publish_address(me.worker);
            saboteur_aim(calls[i].name, calls[i].calls, ENOMEM);
            IDLE_BARRIER();
        }
    }
    BARRIER();
    for (size_t i = 0; i < COUNT_OF(earlier); i++) {
        ucp_worker_destroy(earlier[i]);
    }
}
