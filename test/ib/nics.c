/* What a real NIC does and soft-RoCE does not. */
#include "saboteur.h"
#include "workers.h"

#include <errno.h>

#define ONE_PORT "UCX_NET_DEVICES=nic0:1,lo "

/* The data's writes end before the flag's begin, and yet may be placed after them. */
TEST(nics, a_fence_orders_the_placement_of_writes, .on = ON_VERBS)
{
    enum {
        ROUNDS = 100,
        SIZE = 16 * KIB
    };
    region_t region = region_open(REGION_MAPPED, 2 * SIZE);
    static uint64_t values[SIZE / sizeof(uint64_t)];
    for (uint64_t round = 1; round <= ROUNDS; round++) {
        for (size_t i = 0; i < COUNT_OF(values); i++) {
            values[i] = round;
        }
        if (me.rank == TARGET) {
            while (*(volatile uint64_t *)(region.memory + SIZE) != round) {
                give_way(true);
            }
            CHECK(!memcmp(region.memory, values, SIZE));
        } else {
            forget(ucp_put_nbx(me.ep, values, SIZE, region.address, region.rkey, PLAIN));
            CHECK_OK(ucp_worker_fence(me.worker));
            AWAIT(ucp_put_nbx(me.ep, values, SIZE, region.address + SIZE, region.rkey, PLAIN));
            CHECK_OK(flush());
        }
        IDLE_BARRIER();
    }
    CHECK(me.rank == TARGET || nic_process()->requests >= 2 * ROUNDS);
    region_close(&region);
}

TEST(nics, a_receive_ends_without_the_senders_application, .on = ON_VERBS)
{
    ROUND_TRIP(SMALL);
    void *send = me.rank == 0 ? post_send(buffer_filled(MEDIUM, 1), MEDIUM, 1) : NULL;
    if (me.rank == 1) {
        RECEIVE(MEDIUM, 1);
    }
    IDLE_BARRIER();
    AWAIT(send);
    CHECK_EQ(traffic("rc_verbs", "rndv_get"), me.rank == 0 ? MEDIUM : 0);
}

/* Peers whose buffers others have filled leave all that is sent to them with the sender. */
static void send_past_stalled_peers(bool can_add_buffers)
{
    enum {
        STALLED = 12,
        FILLERS = 3,
        BURST = 8,
        SIZE = 900
    };
    use_smallest_buffers();
    start_worker();
    ucp_worker_h stalled[STALLED], senders[FILLERS + 1], healthy = new_worker();
    ucp_ep_h eps[FILLERS + 1][STALLED], to_healthy = connect_workers(me.worker, healthy);
    for (int sender = 0; sender <= FILLERS; sender++) {
        senders[sender] = sender < FILLERS ? new_worker() : me.worker;
        for (int peer = 0; peer < STALLED; peer++) {
            stalled[peer] = sender ? stalled[peer] : new_worker();
            eps[sender][peer] = connect_workers(senders[sender], stalled[peer]);
        }
    }

    char *sent = buffer_filled(20 * KIB, 1);
    for (int sender = 0; sender <= FILLERS; sender++) {
        if (sender == FILLERS && !can_add_buffers) {
            saboteur_aim("ibv_reg_mr_iova2", 0, EIO);
        }
        for (int i = 0; i < STALLED * BURST; i++) {
            forget(ucp_tag_send_nbx(eps[sender][i / BURST], sent, sender < FILLERS ? 8 : SIZE, 1,
                                    PLAIN));
        }
        for (uint64_t before = 1, after = 0; before != after; usleep(5000)) {
            before = after;
            ucp_worker_progress(senders[sender]);
            after = nic_bytes_sent(0, 0);
        }
    }
    forget(ucp_tag_send_nbx(to_healthy, sent, 20 * KIB, 1, PLAIN));
    receive_at(healthy, me.worker, 20 * KIB, 1);
    CHECK(saboteur_stand_down());

    for (int peer = 0; peer < STALLED; peer++) {
        for (int got = 0; got < (FILLERS + 1) * BURST;) {
            for (int sender = 0; sender <= FILLERS; sender++) {
                ucp_worker_progress(senders[sender]);
            }
            give_way(!ucp_worker_progress(stalled[peer]));
            ucp_tag_recv_info_t info;
            if (ucp_tag_probe_nb(stalled[peer], 1, EXACT_TAG, 0, &info)) {
                receive_at(stalled[peer], me.worker, info.length, 1);
                got++;
            }
        }
    }
    for (int peer = 0; peer < STALLED; peer++) {
        ucp_worker_destroy(stalled[peer]);
    }
    for (int sender = 0; sender < FILLERS; sender++) {
        ucp_worker_destroy(senders[sender]);
    }
    ucp_worker_destroy(healthy);
}

#define ALONE(settings) .on = ON_VERBS, .ranks = 1, .given = GIVEN_NOTHING, .env = ONE_PORT settings

TEST(nics, stalled_peers_hold_up_no_other, ALONE(NO_BACKGROUND))
{
    send_past_stalled_peers(true);
}

TEST(nics, stalled_peers_hold_up_no_other_when_no_memory_can_be_locked, ALONE(NO_BACKGROUND))
{
    send_past_stalled_peers(false);
}

/* The fabric fails the run if a completion queue overruns, as it would when all is flushed. */
TEST(nics, every_request_has_room_to_fail, ALONE(NO_BACKGROUND), .handles_errors = true,
     .logs = true)
{
    enum {
        PEERS = 12,
        BURST = 8
    };
    use_smallest_buffers();
    nic_process()->refuses_resize = true;
    start_worker();
    ucp_worker_h peers[PEERS];
    ucp_ep_h eps[PEERS];
    for (int peer = 0; peer < PEERS; peer++) {
        eps[peer] = connect_workers(me.worker, peers[peer] = new_worker());
    }
    nic_change(0, 0, NIC_SILENT);
    for (int i = 0; i < PEERS * BURST; i++) {
        forget(ucp_tag_send_nbx(eps[i / BURST], NULL, 0, 1, PLAIN));
    }
    unsigned long completions = nic_process()->completions;
    nic_change(0, 0, NIC_RESET);
    PROGRESS_UNTIL(nic_process()->completions >= completions + PEERS);
    for (int peer = 0; peer < PEERS; peer++) {
        finish(ucp_ep_close_nbx(eps[peer], WITH_FLAGS(UCP_EP_CLOSE_FLAG_FORCE)));
        ucp_worker_destroy(peers[peer]);
    }
}

TEST(nics, a_stopped_queue_pair_has_time_to_return_its_buffers, .on = ON_VERBS,
     .handles_errors = true, .env = ONE_PORT)
{
    ROUND_TRIP(MEDIUM);
    BARRIER();
    if (me.rank == 1) {
        stop_worker();
        return;
    }
    PROGRESS_UNTIL(me.error.calls == 1 && nic_process()->queue_pairs == 0);
    CHECK_EQ(nic_process()->hasty_ends, 0);
}

/* Each rank has a host of its own, so that one's NIC can fail alone. */
static void lose_nic_0_by(nic_change_t change)
{
    start_on_own_host();
    ROUND_TRIP(MEDIUM);
    BARRIER();
    if (me.rank == 0) {
        nic_change(0, 0, change);
    }
    check_recovery(1);
}

#define APART(settings)                                                                            \
    .on = ON_VERBS, .given = GIVEN_NOTHING, .handles_errors = true, .logs = true, .env = settings

TEST(nics, a_failed_completion_queue_is_not_used_again, APART(""))
{
    lose_nic_0_by(NIC_CQ_FAILS);
}

TEST(nics, a_failed_shared_receive_queue_is_not_used_again, APART(""))
{
    lose_nic_0_by(NIC_SRQ_FAILS);
}

TEST(nics, a_dead_nic_is_not_used_again, APART(""), .wakes_up = true)
{
    lose_nic_0_by(NIC_FATAL);
    PROGRESS_UNTIL(ucp_worker_arm(me.worker) == UCS_OK);
}

TEST(nics, a_second_nic_that_dies_in_mid_transfer_costs_nothing, APART(""))
{
    start_on_own_host();
    warm_both_ports();
    char *buffer = buffer_filled(MEDIUM, me.rank);
    if (me.rank == 1) {
        nic_change(1, 1, NIC_SILENT);
    }
    BARRIER();
    uint64_t before = nic_bytes_sent(0, 0);
    void *transfer = me.rank == 0 ? post_send(buffer, MEDIUM, 1) : post_recv(buffer, MEDIUM, 1);
    if (me.rank == 1) {
        PROGRESS_UNTIL(nic_bytes_sent(0, 0) > before + MEDIUM / 4 || !is_pending(transfer));
        nic_change(1, 1, NIC_FATAL);
        nic_change(1, 1, NIC_UP);
    }
    AWAIT(transfer);
    CHECK_PATTERN(buffer, MEDIUM, 0);
    ROUND_TRIP(MEDIUM);
    CHECK_EQ(me.error.calls, 0);
    BARRIER();
}

/* A NIC's queues are locked memory too, which idle registrations may have used up. */
TEST(nics, the_cache_makes_room_for_queues, ALONE(NO_BACKGROUND))
{
    static const char *const calls[] = {"ibv_reg_mr_iova2", "ibv_create_cq", "ibv_create_srq",
                                        "ibv_create_qp"};
    start_worker();
    ucp_worker_h first = new_worker();
    ucp_ep_h ep = connect_workers(me.worker, first);
    char *sent = buffer_filled(MEDIUM, 1);
    for (size_t i = 0; i < COUNT_OF(calls); i++) {
        void *send = ucp_tag_send_nbx(ep, sent, MEDIUM, 1, PLAIN);
        receive_at(first, me.worker, MEDIUM, 1);
        AWAIT(send);
        unsigned long locked = nic_process()->locked_bytes;
        ucp_worker_h next = new_worker();
        saboteur_aim(calls[i], 0, ENOMEM);
        connect_workers(next, first);
        CHECK(saboteur_stand_down());
        CHECK(nic_process()->locked_bytes > locked + 8 * MIB); /* it took no smaller size */
        ucp_worker_destroy(next);
    }
    ucp_worker_destroy(first);
}

TEST(nics, efa_is_refused_for_its_true_reason, .on = ON_VERBS, .ranks = 1, .given = GIVEN_NOTHING,
     .logs = true, .env = "IB_STAND_IN_MODEL=efa")
{
    ucp_params_t params = context_params();
    ucp_context_h context;
    CHECK_STATUS(ucp_init(&params, NULL, &context), UCS_ERR_NO_DEVICE);
    CHECK_LOGGED("nic1 has no reliable connections, which Weft needs and EFA lacks");
}
