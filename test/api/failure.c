/* Peers that die. Rank 1 is always the one. */
#include "harness/harness.h"

#include <linux/filter.h>
#include <netinet/in.h>
#include <sys/socket.h>

static void die_unless_rank_0(void)
{
    IDLE_BARRIER();
    if (me.rank != 0) {
        die();
    }
}

static void check_handler_fired_once(ucp_ep_h ep)
{
    PROGRESS_UNTIL(me.error.calls > 0);
    progress_a_while();
    CHECK_EQ(me.error.calls, 1);
    CHECK(me.error.ep == ep);
    CHECK(is_connection_error(me.error.status));
}

static void fail_every_kind_of_request(void)
{
    enum {
        KINDS = 4
    };
    ROUND_TRIP(SMALL);
    BARRIER();
    IDLE_BARRIER();

    char *buffer = buffer_filled(LARGE, 1);
    completion_t done[KINDS];
    void *requests[KINDS] = {0};
    size_t length;
    if (me.rank == 0) {
        requests[0] = ucp_tag_send_nbx(me.ep, buffer, LARGE, 1, record_send(&done[0], 0));
        requests[1] = ucp_tag_send_sync_nbx(me.ep, buffer, SMALL, 2, record_send(&done[1], 0));
        requests[2] = ucp_am_send_nbx(me.ep, 1, NULL, 0, buffer, LARGE, record_send(&done[2], 0));
        requests[3] = ucp_stream_recv_nbx(me.ep, buffer_blank(SMALL), SMALL, &length,
                                          record_data_recv(&done[3], 0));
    }
    die_unless_rank_0();

    for (size_t i = 0; i < KINDS; i++) {
        CHECK(is_connection_error(finish(requests[i])));
    }
    CHECK(is_connection_error(finish(post_send(buffer, SMALL, 3))));
    CHECK(is_connection_error(flush()));
    for (size_t i = 0; i < KINDS; i++) {
        CHECK_EQ(done[i].calls, 1);
    }
}

TEST(failure, every_request_ends_once_and_the_handler_fires, .on = ON_PEERS, .logs = true,
     .handles_errors = true, .env = "UCX_KEEPALIVE_INTERVAL=1s")
{
    fail_every_kind_of_request();
    check_handler_fired_once(me.ep);
    CHECK_OK(close_endpoint(me.ep, UCP_EP_CLOSE_FLAG_FORCE));
}

TEST(failure, every_request_ends_without_error_handling_too, .on = ON_PEERS, .logs = true,
     .weft_only = true)
{
    fail_every_kind_of_request();
}

TEST(failure, an_endpoint_that_was_never_used_notices, .on = ON_PEERS, .logs = true,
     .handles_errors = true, .env = "UCX_KEEPALIVE_INTERVAL=1s")
{
    die_unless_rank_0();
    check_handler_fired_once(me.ep);
    stop_worker(); /* UCXX never closes an endpoint that has failed. */
}

TEST(failure, connecting_to_the_dead_fails, .on = ON_PEERS, .logs = true, .weft_only = true,
     .handles_errors = true, .given = GIVEN_WORKER)
{
    die_unless_rank_0();
    PROGRESS_UNTIL(is_gone(1));

    ucp_ep_params_t params = endpoint_params(stage->ranks[1].address);
    ucs_status_t status = ucp_ep_create(me.worker, &params, &me.ep);
    if (status == UCS_OK) {
        status = finish(post_send(buffer_filled(SMALL, 1), SMALL, 1));
        check_handler_fired_once(me.ep);
    }
    CHECK(is_connection_error(status));
}

TEST(failure, what_was_sent_before_the_end_is_delivered, .on = ON_PEERS, .logs = true,
     .weft_only = true, .handles_errors = true, .unaided = true)
{
    ROUND_TRIP(SMALL);
    BARRIER();
    IDLE_BARRIER();
    if (me.rank == 1) {
        SEND(SMALL, 1);
        SEND(SMALL, 2);
        if (setup_is("rc_verbs")) { /* a NIC drops what a dead process had left in its queue */
            CHECK_OK(flush());
        }
    }
    die_unless_rank_0();
    check_handler_fired_once(me.ep);
    RECEIVE(SMALL, 1);
    RECEIVE(SMALL, 2);
}

TEST(failure, a_rendezvous_from_the_dead_fails_its_receive, .on = ON_PEERS | ON_RNDV | ON_GPU,
     .logs = true, .weft_only = true)
{
    ucp_tag_message_h message = NULL;
    ucp_tag_recv_info_t info;
    if (me.rank == 1) {
        CHECK(is_pending(post_send(buffer_filled(LARGE, 1), LARGE, 1)));
    } else {
        PROGRESS_UNTIL((message = ucp_tag_probe_nb(me.worker, 1, EXACT_TAG, 1, &info)));
    }
    BARRIER();
    die_unless_rank_0();
    PROGRESS_UNTIL(is_gone(1));

    CHECK(finish(ucp_tag_msg_recv_nbx(me.worker, buffer_blank(LARGE), LARGE, message, PLAIN)) !=
          UCS_OK);
}

TEST(failure, a_death_in_mid_transfer_ends_the_receive, .on = ON_PEERS | ON_RNDV, .logs = true,
     .weft_only = true)
{
    size_t size = 16 * MIB;
    char *buffer = me.rank == 1 ? buffer_filled(size, 1) : buffer_blank(size);
    if (me.rank == 1) {
        CHECK(is_pending(post_send(buffer, size, 1)));
        BARRIER();
        for (int poll = 0; poll < 3; poll++) {
            progress();
        }
        die();
    }
    AWAIT_ARRIVAL(1);
    void *receive = post_recv(buffer, size, 1);
    BARRIER();
    if (finish(receive) == UCS_OK) {
        CHECK_PATTERN(buffer, size, 1);
    }
    buffer_clear(buffer, size);
    PROGRESS_UNTIL(is_gone(1));
    progress_a_while();
    CHECK_BLANK(buffer, size);
}

TEST(failure, remote_access_to_the_dead_fails, .on = ON_PEERS, .logs = true, .weft_only = true,
     .handles_errors = true)
{
    region_t region = region_open(REGION_MAPPED, LARGE);
    die_unless_rank_0();
    PROGRESS_UNTIL(is_gone(1));

    char *buffer = buffer_blank(LARGE);
    CHECK(finish(ucp_get_nbx(me.ep, buffer, LARGE, region.address, region.rkey, PLAIN)) != UCS_OK);
    check_handler_fired_once(me.ep);
    CHECK(is_connection_error(
        finish(ucp_put_nbx(me.ep, buffer, SMALL, region.address, region.rkey, PLAIN))));
    region_close(&region);
}

TEST(failure, a_worker_flush_reports_puts_that_died_with_their_target, .on = ON_PEERS, .logs = true,
     .weft_only = true, .handles_errors = true, .env = NO_BACKGROUND)
{
    region_t region = region_open(REGION_MAPPED, LARGE);
    ROUND_TRIP(SMALL);
    IDLE_BARRIER();
    if (me.rank == 0) {
        AWAIT(ucp_put_nbx(me.ep, buffer_blank(SMALL), SMALL, region.address, region.rkey, PLAIN));
    }
    die_unless_rank_0();
    check_handler_fired_once(me.ep);
    CHECK(is_connection_error(finish(ucp_worker_flush_nbx(me.worker, PLAIN))));
    AWAIT(ucp_worker_flush_nbx(me.worker, PLAIN));
    region_close(&region);
}

TEST(failure, other_peers_and_posted_receives_go_on, .on = ON_PEERS, .ranks = 3, .logs = true,
     .weft_only = true, .handles_errors = true)
{
    char *buffer = buffer_blank(LARGE);
    void *receive = me.rank == 0 ? post_recv(buffer, LARGE, 1) : NULL;
    if (me.rank == 1) {
        for (int i = 0; i < 500; i++) {
            SEND_ON(endpoint_to(0), 500, 2);
        }
        die();
    }
    check_handler_fired_once(endpoint_to(1));
    BARRIER();
    if (me.rank == 2) {
        SEND_ON(endpoint_to(0), LARGE, 1);
    } else {
        AWAIT(receive);
        CHECK_PATTERN(buffer, LARGE, 1);
    }
}

static void close_from_handler(void *closed, ucp_ep_h ep, ucs_status_t status)
{
    *(void **)closed = ucp_ep_close_nbx(take_endpoint(ep), WITH_FLAGS(UCP_EP_CLOSE_FLAG_FORCE));
}

TEST(failure, the_handler_may_close_its_endpoint, .on = ON_PEERS, .logs = true,
     .handles_errors = true, .given = GIVEN_WORKER, .env = "UCX_KEEPALIVE_INTERVAL=1s")
{
    void *closed = NULL;
    ucp_ep_params_t params = endpoint_params(stage->ranks[1 - me.rank].address);
    params.err_handler = (ucp_err_handler_t){close_from_handler, &closed};
    CHECK_OK(ucp_ep_create(me.worker, &params, &me.ep));
    TRANSFER(SMALL, 1);
    BARRIER();
    die_unless_rank_0();

    PROGRESS_UNTIL(me.ep == NULL);
    AWAIT(closed);
}

/* From now on this rank's TCP sockets drop every packet, as if its cable were pulled. */
static void go_deaf(void)
{
    struct sock_fprog drop_all = {1, &(struct sock_filter)BPF_STMT(BPF_RET | BPF_K, 0)};
    for (int fd = 0; fd < 1024; fd++) {
        int protocol;
        socklen_t length = sizeof(protocol);
        if (!getsockopt(fd, SOL_SOCKET, SO_PROTOCOL, &protocol, &length) &&
            protocol == IPPROTO_TCP &&
            setsockopt(fd, SOL_SOCKET, SO_ATTACH_FILTER, &drop_all, sizeof(drop_all))) {
            skip("sockets cannot be filtered");
        }
    }
}

TEST(failure, a_link_that_goes_silent_with_data_on_it_fails, .on = ON_TCP, .logs = true,
     .weft_only = true, .handles_errors = true, .env = "UCX_KEEPALIVE_INTERVAL=1s")
{
    if (!setup_is("tcp")) {
        skip("the link is not a socket");
    }
    if (setup.emulated) {
        skip("qemu-user passes on only the first four bytes of TCP_INFO");
    }
    ROUND_TRIP(SMALL);
    BARRIER();
    go_deaf();
    IDLE_BARRIER();
    if (me.rank == 0) {
        CHECK_STATUS(finish(post_send(buffer_filled(LARGE, 1), LARGE, 1)),
                     UCS_ERR_ENDPOINT_TIMEOUT);
        check_handler_fired_once(me.ep);
    }
    die_unless_rank_0();
}

TEST(failure, a_peer_that_only_reads_nothing_is_not_dead, .on = ON_TCP, .weft_only = true,
     .handles_errors = true, .env = "UCX_KEEPALIVE_INTERVAL=1s", .unaided = true)
{
    size_t size = 16 * MIB;
    ROUND_TRIP(SMALL);
    BARRIER();
    IDLE_BARRIER();
    void *write = NULL;
    if (me.rank == 0) {
        write = ucp_stream_send_nbx(me.ep, buffer_filled(size, 1), size, PLAIN);
        double end = now() + 3;
        PROGRESS_UNTIL(now() > end);
    }
    IDLE_BARRIER();
    AWAIT(write);
    ROUND_TRIP(SMALL);
}
