/* What no other lane can mend: a peer that has died or restarted, and an outage that lasts. */
#include "cables.h"

#include <fcntl.h>
#include <sched.h>
#include <signal.h>

/* With this, a failure that is reported at all was not waited for. */
#define NO_TIMEOUTS "UCX_KEEPALIVE_INTERVAL=inf WEFT_CONNECT_TIMEOUT=inf"

#define WATCHFUL "UCX_KEEPALIVE_INTERVAL=1s"

/* The victim stops, and is sent a message, so that its kernel answers its death with a reset. */
static void leave_unread(int victim, pid_t process)
{
    if (me.rank == victim) {
        stage->ranks[victim].suicidal = true;
        raise(SIGSTOP);
        FAIL("it was to be killed");
    }
    DOZE_UNTIL(is_stopped(process));
    SEND(SMALL, 9);
    CHECK_OK(flush());
}

static void check_death_is_reported(int victim)
{
    pid_t process = pid_of(victim);
    leave_unread(victim, process);
    void *send = post_send(buffer_filled(LARGE, 1), LARGE, 1);
    CHECK_EQ(kill(process, SIGKILL), 0);
    DOZE_UNTIL(me.error.calls);
    check_error(UCS_ERR_CONNECTION_RESET);
    CHECK_STATUS(finish(send), UCS_ERR_CONNECTION_RESET);
}

static void connect_from_rank_0(void)
{
    start_worker();
    if (me.rank == 0) {
        use_as_peer(new_endpoint(1));
    }
    TRANSFER(SMALL, 1);
    if (me.rank == 1) {
        use_as_peer(new_endpoint(0));
    }
    ROUND_TRIP(SMALL);
}

TEST(outages, a_killed_peer_that_we_called_is_reported_in_silence, STAGED, .env = NO_TIMEOUTS)
{
    build_two_cables();
    connect_from_rank_0();
    check_death_is_reported(1);
}

TEST(outages, a_killed_peer_that_called_us_is_reported_in_silence, STAGED, .env = NO_TIMEOUTS)
{
    build_two_cables();
    connect_from_rank_0();
    check_death_is_reported(0);
}

TEST(outages, a_killed_peer_is_reported_though_its_other_cable_is_silent, STAGED,
     .env = NO_TIMEOUTS)
{
    build_two_cables();
    if (me.rank == 0) {
        break_cable(1, FAULT_SILENT);
    }
    connect_from_rank_0();
    check_death_is_reported(1);
}

TEST(outages, a_killed_client_that_cannot_be_called_is_reported, STAGED, .env = NO_TIMEOUTS)
{
    build_two_hosts();
    if (me.rank == 1) {
        admit_only_port(1);
    }
    start_worker();
    server_t server;
    start_server(&server);
    connect_through(&server);
    check_death_is_reported(1);
    stop_server(&server);
}

/* Rank 1 dies unheard while the cable is down, and rank 2 takes its address and port. */
TEST(outages, a_peer_that_restarts_is_not_taken_for_its_old_self, HEALING, .ranks = 3,
     .env = NO_TIMEOUTS " UCX_TCP_PORT_RANGE=7000 UCX_LOG_LEVEL=diag")
{
    build_two_hosts();
    pid_t old = pid_of(1);
    if (me.rank == 2) {
        char path[64];
        snprintf(path, sizeof(path), "/proc/%d/ns/net", old);
        int network = open(path, O_RDONLY | O_CLOEXEC);
        CHECK_EQ(setns(network, CLONE_NEWNET), 0);
        close(network);
    } else {
        open_worker();
    }
    IDLE_BARRIER();
    if (me.rank == 2) {
        DOZE_UNTIL(is_gone(1));
        open_worker();
    } else {
        use_as_peer(new_endpoint(1 - me.rank));
        ROUND_TRIP(SMALL);
        leave_unread(1, old);
        break_cable(0, FAULT_DOWN);
        CHECK_EQ(kill(old, SIGKILL), 0);
        forget(post_send("stale", 5, 8));
    }
    DOZING_BARRIER();
    if (me.rank == 0) {
        mend_cable(0, FAULT_DOWN);
        DOZE_UNTIL(me.error.calls);
        check_error(UCS_ERR_CONNECTION_RESET);
        CHECK_CONTAINS(log_text(), "192.0.2.2:7000: another worker answers there");
        close_all();
        me.ep = new_endpoint(2);
        SEND(SMALL, 1);
    } else {
        DOZE_UNTIL(has_arrived(1));
        RECEIVE(SMALL, 1);
        CHECK(!has_arrived(8) && !has_arrived(9));
    }
}

/* The flush must not blame the peer for a rendezvous that it has never heard of. */
TEST(outages, the_only_cable_is_given_up_when_the_keep_alive_time_ends, HEALING, .env = WATCHFUL)
{
    build_two_hosts();
    connect_from_rank_0();
    BARRIER();
    if (me.rank == 0) {
        break_cable(0, FAULT_DOWN);
        forget(post_send(buffer_filled(LARGE, 1), LARGE, 1));
        void *flush = ucp_ep_flush_nbx(me.ep, PLAIN);
        DOZE_UNTIL(!is_pending(flush));
        ucs_status_t status = finish(flush);
        CHECK(status == UCS_ERR_ENDPOINT_TIMEOUT || status == UCS_ERR_UNREACHABLE);
        check_error(status);
        CHECK_CONTAINS(log_text(), "on eth0 (nothing comes back over it), and found no other");
    }
    DOZE_UNTIL(me.error.calls);
    DOZING_BARRIER();
}

/* Its host takes our hello on the other cable, so it is only stopped. */
TEST(outages, a_stopped_peer_whose_cable_dies_is_not_dead, HEALING, .env = WATCHFUL)
{
    build_two_cables();
    connect_from_rank_0();
    pid_t stopped = pid_of(1);
    if (me.rank == 0) {
        DOZE_UNTIL(is_stopped(stopped));
        break_cable(0, FAULT_SILENT);
        SEND(SMALL, 9);
        doze_for(3.5);
        CHECK_EQ(me.error.calls, 0);
        CHECK_EQ(kill(stopped, SIGCONT), 0);
    } else {
        raise(SIGSTOP);
        RECEIVE(SMALL, 9);
    }
    ROUND_TRIP(SMALL);
    CHECK_EQ(me.error.calls, 0);
}
