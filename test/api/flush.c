/* What a flush and a graceful close wait for, and what they report. Rank 0 sends. */
#include "harness/harness.h"

#include <linux/capability.h>
#include <signal.h>
#include <sys/prctl.h>
#include <sys/socket.h>

enum {
    ID = 1,
    BLOCK = 4096
};

/* A region whose owner has unmapped it, and one that stands. */
static region_t gone, good;

/* Over shared memory the origin would see the unmapping itself, and refuse the call. */
static void open_regions(void)
{
    /* Over verbs it would too, unless it is kept from looking, as on another host. */
    if (setup_is("rc_verbs")) {
        drop_capability(CAP_SYS_PTRACE);
        CHECK_EQ(prctl(PR_SET_DUMPABLE, 0), 0);
        BARRIER();
    }
    gone = region_open(REGION_MAPPED, 16 * KIB);
    good = region_open(REGION_MAPPED, 16 * KIB);
    if (me.rank == TARGET) {
        CHECK_OK(ucp_mem_unmap(me.context, gone.memh));
        gone.memh = NULL;
    }
    BARRIER();
}

static void close_regions(void)
{
    region_close(&gone);
    region_close(&good);
}

typedef enum {
    GET,
    PUT,
    FETCHING_ADD,
    ADD,
    ACCESSES
} access_t;

/* Returns false if the call itself refused, which leaves a flush nothing to tell. */
static bool access_and_forget(access_t access, const region_t *region)
{
    static char buffer[16 * KIB];
    static uint64_t one = 1, fetched;
    void *request;
    if (access == GET) {
        request = ucp_get_nbx(me.ep, buffer, sizeof(buffer), region->address, region->rkey, PLAIN);
    } else if (access == PUT) {
        request = ucp_put_nbx(me.ep, buffer, 64, region->address, region->rkey, PLAIN);
    } else {
        uint32_t reply = access == FETCHING_ADD ? UCP_OP_ATTR_FIELD_REPLY_BUFFER : 0;
        request =
            ucp_atomic_op_nbx(me.ep, UCP_ATOMIC_OP_ADD, &one, 1, region->address, region->rkey,
                              PARAM(.op_attr_mask = UCP_OP_ATTR_FIELD_DATATYPE | reply,
                                    .datatype = ucp_dt_make_contig(8), .reply_buffer = &fetched));
    }
    if (UCS_PTR_IS_ERR(request)) {
        return false;
    }
    forget(request);
    return true;
}

static ucs_status_t outcome_of_failing(access_t access)
{
    return access_and_forget(access, &gone) ? UCS_ERR_INVALID_ADDR : UCS_OK;
}

TEST(flush, tells_once_of_an_access_that_failed_after_its_request_was_freed, .on = ON_TCP,
     .weft_only = true, .logs = true)
{
    open_regions();
    if (me.rank == 0) {
        for (access_t access = 0; access < ACCESSES; access++) {
            ucs_status_t outcome = outcome_of_failing(access);
            CHECK_STATUS(flush(), outcome);
            CHECK_OK(flush());

            outcome = outcome_of_failing(access);
            CHECK_OK(ucp_worker_fence(me.worker));
            CHECK_STATUS(finish(ucp_worker_flush_nbx(me.worker, PLAIN)), outcome);
            AWAIT(ucp_worker_flush_nbx(me.worker, PLAIN));
        }
        ucs_status_t outcome = outcome_of_failing(GET);
        CHECK_STATUS(close_endpoint(me.ep, 0), outcome);
    }
    close_regions();
}

/* As NIXL runs several transfers on an endpoint at once, each with its flush. */
TEST(flush, that_follows_the_failed_access_is_the_one_to_fail, .on = ON_TCP, .weft_only = true,
     .logs = true, .unaided = true)
{
    open_regions();
    for (access_t access = 0; access < ACCESSES; access++) {
        void *flushes[3] = {0};
        ucs_status_t outcomes[COUNT_OF(flushes)] = {0};
        IDLE_BARRIER();
        for (size_t i = 0; me.rank == 0 && i < COUNT_OF(flushes); i++) {
            CHECK(access_and_forget(GET, &good));
            CHECK(access_and_forget(PUT, &good));
            outcomes[i] = i == 1 ? outcome_of_failing(access) : UCS_OK;
            if (i == 1 && access <= PUT) { /* in a burst, even if its call refused it */
                outcomes[i] = UCS_ERR_INVALID_ADDR;
            }
            flushes[i] = ucp_ep_flush_nbx(me.ep, PLAIN);
        }
        IDLE_BARRIER();
        for (size_t i = 0; i < COUNT_OF(flushes); i++) {
            CHECK_STATUS(finish(flushes[i]), outcomes[i]);
        }
        BARRIER();
    }
    close_regions();
}

/* As a host with a small net.ipv4.tcp_rmem has. Accepted sockets inherit it. */
static void shrink_receive_buffers(void)
{
    int size = 32 * KIB;
    for (int fd = 0; fd < 256; fd++) {
        setsockopt(fd, SOL_SOCKET, SO_RCVBUF, &size, sizeof(size));
    }
}

static void send_blocks(size_t count)
{
    char *buffer = buffer_filled(count + BLOCK, 0);
    for (size_t i = 0; i < count; i++) {
        AWAIT(post_send(buffer + i, BLOCK, i));
    }
}

static void receive_blocks(size_t count)
{
    for (size_t i = 0; i < count; i++) {
        RECEIVE(BLOCK, i);
    }
}

/* So that a few megabytes may be sent without a word from the receiver. */
static void earn_credit(void)
{
    me.rank == 0 ? send_blocks(1000) : receive_blocks(1000);
    ROUND_TRIP(SMALL);
    BARRIER();
    IDLE_BARRIER();
}

/* A socket that is written to after its owner has gone drops what it had yet to send. */
static void write_to_the_departed_and_receive(size_t count)
{
    while (!is_gone(0)) {
        usleep(1000);
    }
    finish(post_send(buffer_blank(8), 8, 0));
    receive_blocks(count);
}

TEST(flush, after_a_close_the_sender_may_exit_though_the_receiver_is_slow, .on = ON_TCP,
     .weft_only = true, .unaided = true)
{
    enum {
        COUNT = 200
    };
    shrink_receive_buffers();
    earn_credit();
    if (setup_is("rc_verbs")) {
        skip("a queue pair holds fewer messages than that");
    }
    if (me.rank == 0) {
        send_blocks(COUNT);
        CHECK_OK(close_endpoint(me.ep, 0));
        die();
    }
    write_to_the_departed_and_receive(COUNT);
}

/* The peer is in its launcher's barrier, and has not called the library since it made its worker.
 */
TEST(flush, and_close_need_no_call_from_the_peer_for_sends_that_completed, .on = ON_PEERS,
     .weft_only = true, .wakes_up = true, .unaided = true)
{
    enum {
        COUNT = 7
    };
    shrink_receive_buffers();
    IDLE_BARRIER();
    size_t count = setup_is("tcp") ? 4 * COUNT : COUNT;
    if (me.rank == 0) {
        send_blocks(count);
        void *flushed = ucp_ep_flush_nbx(me.ep, PLAIN);
        while (is_pending(flushed)) {
            if (!ucp_worker_progress(me.worker) && is_pending(flushed)) {
                CHECK_OK(ucp_worker_wait(me.worker));
            }
        }
        AWAIT(flushed);
        SEND(BLOCK, count);
        CHECK_OK(close_endpoint(me.ep, 0));
        die();
    }
    write_to_the_departed_and_receive(count + 1);
}

TEST(flush, a_closing_worker_waits_for_a_stopped_peer_to_take_completed_sends, .on = ON_TCP,
     .weft_only = true, .logs = true, .env = "UCX_KEEPALIVE_INTERVAL=1s")
{
    enum {
        COUNT = 200
    };
    if (!is_full_run() && getenv("TEST_FAR_NETNS")) {
        skip("it takes seconds, so only the full run repeats it here");
    }
    if (setup_is("rc_verbs")) {
        skip("a NIC takes messages for a process that is stopped");
    }
    shrink_receive_buffers();
    pid_t receiver = getpid();
    BROADCAST(1, receiver);
    earn_credit();
    if (me.rank == 1) {
        raise(SIGSTOP);
        write_to_the_departed_and_receive(COUNT);
        return;
    }
    while (!is_stopped(receiver)) {
        usleep(1000);
    }
    send_blocks(COUNT);
    if (fork() == 0) {
        while (!strstr(log_text(), "ucp_worker_destroy is waiting") && !is_gone(0)) {
            usleep(10000);
        }
        kill(receiver, SIGCONT);
        _exit(EXIT_SUCCESS);
    }
    stop_worker();
    die();
}

TEST(flush, a_close_succeeds_if_the_peer_got_everything_before_it_left, .on = ON_PEERS,
     .weft_only = true, .handles_errors = true)
{
    TRANSFER(SMALL, 1);
    if (me.rank == 1) {
        send_blocks(25); /* the credit for these is granted to nobody */
        stop_worker();
        return;
    }
    receive_blocks(25);
    PROGRESS_UNTIL(me.error.calls);
    AWAIT(ucp_worker_flush_nbx(me.worker, PLAIN));
    CHECK_OK(close_endpoint(me.ep, 0));
}

TEST(flush, a_close_succeeds_if_the_peer_exits_on_receiving_a_rendezvous, .on = ON_PEERS,
     .weft_only = true, .handles_errors = true)
{
    TRANSFER(LARGE, 1);
    if (me.rank == 1) {
        die();
    }
    PROGRESS_UNTIL(me.error.calls);
    CHECK_OK(close_endpoint(me.ep, 0));
}

/* Floods past the receiver's budget, of which it asks for nothing until the sender has gone. */

enum {
    FLOOD = 1500
};

typedef enum {
    TAGGED,
    ACTIVE,
    STREAM
} flood_t;

static void *kept[FLOOD];
static size_t kept_count;

static ucs_status_t keep(void *arg, const void *header, size_t header_length, void *data,
                         size_t length, const ucp_am_recv_param_t *param)
{
    kept[kept_count++] = data;
    return UCS_INPROGRESS;
}

static void *send_block(flood_t flood, const char *block, ucp_tag_t tag)
{
    return flood == TAGGED   ? post_send(block, BLOCK, tag)
           : flood == ACTIVE ? ucp_am_send_nbx(me.ep, ID, NULL, 0, block, BLOCK, PLAIN)
                             : ucp_stream_send_nbx(me.ep, block, BLOCK, PLAIN);
}

static void *receive_block(flood_t flood, char *block, size_t number)
{
    static size_t length;
    return flood == TAGGED   ? post_recv(block, BLOCK, number)
           : flood == ACTIVE ? ucp_am_recv_data_nbx(me.worker, kept[number], block, BLOCK, PLAIN)
                             : ucp_stream_recv_nbx(me.ep, block, BLOCK, &length,
                                                   WITH_FLAGS(UCP_STREAM_RECV_FLAG_WAITALL));
}

/* The first half ends with a flush and the reuse of its buffers, the second with a close. */
static void flood_and_leave(flood_t flood)
{
    static void *sends[FLOOD];
    set_am_handler(ID, keep, NULL, UCP_AM_FLAG_PERSISTENT_DATA);
    BARRIER();
    char *buffer = buffer_blank(FLOOD + BLOCK);
    if (me.rank == 0) {
        buffer_fill(buffer, FLOOD + BLOCK, 0);
        for (size_t i = 0; i < FLOOD / 2; i++) {
            sends[i] = send_block(flood, buffer + i, i);
        }
        CHECK_OK(flush());
        for (size_t i = 0; i < FLOOD / 2; i++) {
            CHECK(!is_pending(sends[i]));
            AWAIT(sends[i]);
        }
        buffer_fill(buffer, FLOOD + BLOCK, FLOOD / 2);
        for (size_t i = 0; i < FLOOD / 2; i++) {
            forget(send_block(flood, buffer + i, FLOOD / 2 + i));
        }
        CHECK_OK(close_endpoint(me.ep, 0));
        die();
    }
    PROGRESS_UNTIL(me.error.calls);
    for (size_t i = 0; i < FLOOD; i++) {
        AWAIT(receive_block(flood, buffer, i));
        CHECK_PATTERN(buffer, BLOCK, i);
    }
}

#define FLOOD_TEST(title, flood)                                                                   \
    TEST(flush, title, .on = ON_PEERS | ON_GPU, .weft_only = true, .handles_errors = true,         \
         .env = "WEFT_UNEXPECTED_BUDGET=1M UCX_RNDV_THRESH=auto")                                  \
    {                                                                                              \
        flood_and_leave(flood);                                                                    \
    }

FLOOD_TEST(the_budget_gives_way_to_tagged_messages, TAGGED)
FLOOD_TEST(the_budget_gives_way_to_active_messages_that_are_kept, ACTIVE)
FLOOD_TEST(the_budget_gives_way_to_an_unread_stream, STREAM)

static void leave_rank_1_outside_the_library(void)
{
    ROUND_TRIP(SMALL);
    BARRIER();
    IDLE_BARRIER();
}

TEST(flush, a_close_ends_in_failure_if_an_absent_peer_never_takes_freed_rendezvous, .on = ON_PEERS,
     .weft_only = true, .logs = true, .env = NO_BACKGROUND " UCX_KEEPALIVE_INTERVAL=50ms")
{
    leave_rank_1_outside_the_library();
    if (me.rank == 0) {
        for (int tag = 1; tag <= 3; tag++) {
            forget(post_send(buffer_filled(LARGE, tag), LARGE, tag));
        }
        CHECK_STATUS(flush(), UCS_ERR_TIMED_OUT);
        CHECK_STATUS(flush(), UCS_ERR_TIMED_OUT);
        CHECK_STATUS(close_endpoint(me.ep, 0), UCS_ERR_TIMED_OUT);
        CHECK_LOGGED("sends that wait for it: 3");
    }
    IDLE_BARRIER();
    for (int tag = 1; me.rank == 1 && tag <= 3; tag++) {
        RECEIVE(LARGE, tag); /* it stands all the same */
    }
    BARRIER();
}

TEST(flush, all_that_have_begun_give_up_on_an_absent_peer_together, .on = ON_PEERS,
     .weft_only = true, .logs = true, .env = NO_BACKGROUND " UCX_KEEPALIVE_INTERVAL=50ms")
{
    void *flushes[5];
    leave_rank_1_outside_the_library();
    if (me.rank == 0) {
        for (size_t i = 0; i < COUNT_OF(flushes); i++) {
            forget(post_send(buffer_filled(LARGE, i), LARGE, i));
            flushes[i] = ucp_ep_flush_nbx(me.ep, PLAIN);
        }
        for (size_t i = 0; i < COUNT_OF(flushes); i++) {
            CHECK_STATUS(finish(flushes[i]), UCS_ERR_TIMED_OUT);
        }
        CHECK_EQ(occurrences(log_text(), "has taken no rendezvous"), 1);
    }
    IDLE_BARRIER();
    for (size_t i = 0; me.rank == 1 && i < COUNT_OF(flushes); i++) {
        RECEIVE(LARGE, i);
    }
    BARRIER();
}

TEST(flush, ends_after_the_callback_of_an_operation_that_ended_in_its_call, .on = ON_PEERS,
     .weft_only = true)
{
    ROUND_TRIP(SMALL);
    if (me.rank == 1) {
        RECEIVE(SMALL, 1);
        return;
    }
    completion_t sent;
    void *send = ucp_tag_send_nbx(me.ep, buffer_filled(SMALL, 1), SMALL, 1,
                                  record_send(&sent, UCP_OP_ATTR_FLAG_NO_IMM_CMPL));
    CHECK_OK(flush());
    CHECK_EQ(sent.calls, 1);
    AWAIT(send);
}

static void cancel_free_and_close(void)
{
    leave_rank_1_outside_the_library();
    if (me.rank == 0) {
        void *send = post_send(buffer_filled(LARGE, 1), LARGE, 1);
        ucp_request_cancel(me.worker, send);
        ucp_request_free(send);
        CHECK_OK(flush());
        CHECK_OK(close_endpoint(me.ep, 0));
    }
    IDLE_BARRIER();
}

TEST(flush, does_not_wait_for_a_send_that_was_cancelled_and_freed, .on = ON_SM, .weft_only = true,
     .unaided = true)
{
    cancel_free_and_close();
}

TEST(flush, needs_only_the_peers_thread_for_a_send_that_was_cancelled_and_freed, .on = ON_PEERS,
     .weft_only = true)
{
    cancel_free_and_close();
}

TEST(flush, of_each_short_send_needs_nothing_of_the_peers_worker, .on = ON_PEERS, .weft_only = true,
     .env = NO_BACKGROUND)
{
    const int count = 7; /* with their flushes, within the least window of verbs */
    leave_rank_1_outside_the_library();
    for (int i = 0; me.rank == 0 && i < count; i++) {
        SEND(SMALL, i);
        CHECK_OK(flush());
    }
    IDLE_BARRIER();
    for (int i = 0; me.rank == 1 && i < count; i++) {
        RECEIVE(SMALL, i);
    }
}

TEST(flush, covers_a_freed_send_that_was_cancelled_too_late, .on = ON_PEERS, .weft_only = true)
{
    char *buffer = me.rank == 0 ? buffer_filled(LARGE, 1) : buffer_blank(LARGE);
    void *send = me.rank == 0 ? post_send(buffer, LARGE, 1) : NULL;
    ucp_tag_recv_info_t info;
    ucp_tag_message_h message = NULL;
    PROGRESS_UNTIL(send || (message = ucp_tag_probe_nb(me.worker, 1, EXACT_TAG, 1, &info)));
    BARRIER();
    if (send) {
        ucp_request_cancel(me.worker, send);
        ucp_request_free(send);
        CHECK_OK(flush());
        buffer_clear(buffer, LARGE);
    }
    BARRIER();
    if (message) {
        AWAIT(ucp_tag_msg_recv_nbx(me.worker, buffer, LARGE, message, PLAIN));
        CHECK_PATTERN(buffer, LARGE, 1);
    }
}

TEST(flush, of_the_worker_fails_if_a_forced_close_cuts_it_short, .on = ON_PEERS, .weft_only = true,
     .env = NO_BACKGROUND)
{
    ucp_ep_h other = new_endpoint(1 - me.rank);
    leave_rank_1_outside_the_library();
    void *flushed = NULL;
    if (me.rank == 0) {
        forget(ucp_tag_send_nbx(other, buffer_filled(LARGE, 1), LARGE, 1, PLAIN));
        flushed = ucp_worker_flush_nbx(me.worker, PLAIN);
        CHECK(is_pending(flushed));
    }
    CHECK_OK(close_endpoint(other, UCP_EP_CLOSE_FLAG_FORCE));
    IDLE_BARRIER();
    CHECK_STATUS(finish(flushed), me.rank ? UCS_OK : UCS_ERR_CANCELED);
}

TEST(flush, that_may_not_wait_succeeds_when_asked_again, .on = ON_PEERS, .weft_only = true)
{
    region_t region = region_open(REGION_MAPPED, 16 * KIB);
    if (me.rank == 0) {
        SEND(SMALL, 1);
        CHECK(access_and_forget(PUT, &region));
        const ucp_request_param_t at_once = {.op_attr_mask = UCP_OP_ATTR_FLAG_FORCE_IMM_CMPL};
        void *result;
        PROGRESS_UNTIL((result = ucp_ep_flush_nbx(me.ep, &at_once)) !=
                       UCS_STATUS_PTR(UCS_ERR_NO_RESOURCE));
        CHECK(result == NULL);
    }
    region_close(&region);
}

TEST(flush, that_has_confirmed_the_puts_leaves_a_close_nothing_to_ask, .on = ON_PEERS,
     .weft_only = true, .unaided = true)
{
    region_t region = region_open(REGION_MAPPED, 16 * KIB);
    if (me.rank == 0) {
        CHECK(access_and_forget(GET, &region) && access_and_forget(PUT, &region));
        void *flushed = ucp_ep_flush_nbx(me.ep, PLAIN);
        char *buffer = buffer_blank(8);
        AWAIT(ucp_get_nbx(me.ep, buffer, 8, region.address, region.rkey, PLAIN));
        AWAIT(flushed);
    }
    region_close(&region);
    IDLE_BARRIER();
    if (me.rank == 0) {
        CHECK_OK(close_endpoint(me.ep, 0));
    }
    IDLE_BARRIER();
}

TEST(flush, of_the_worker_tells_of_a_send_that_failed_after_its_endpoint_closed, .on = ON_PEERS,
     .weft_only = true)
{
    leave_rank_1_outside_the_library();
    void *send = NULL;
    if (me.rank == 0) {
        send = post_send(buffer_filled(LARGE, 1), LARGE, 1);
        CHECK_OK(close_endpoint(me.ep, 0));
    }
    IDLE_BARRIER();
    if (me.rank == 1) {
        die();
    }
    CHECK(is_connection_error(finish(send)));
    CHECK(is_connection_error(finish(ucp_worker_flush_nbx(me.worker, PLAIN))));
    AWAIT(ucp_worker_flush_nbx(me.worker, PLAIN));
}
