/* Cards that lack something, limits, and links that fail. */
#include "host.h"

#include <linux/capability.h>
#include <sys/prctl.h>

/* Far more messages than there is credit for, in both directions at once. */
static void flood_each_other(void)
{
    enum {
        COUNT = 150,
        STEP = 23
    };
    char *sent = buffer_filled((size_t)COUNT * STEP + COUNT, 0);
    void *sends[COUNT];
    for (size_t i = 0; i < COUNT; i++) {
        sends[i] = post_send(sent + i, i % 2 ? 8 : i * STEP, i);
    }
    for (size_t i = 0; i < COUNT; i++) {
        RECEIVE(i % 2 ? 8 : i * STEP, i);
    }
    for (size_t i = 0; i < COUNT; i++) {
        AWAIT(sends[i]);
    }
}

static void start_with_locked_memory(size_t bytes)
{
    limit_locked_memory(bytes);
    start_worker();
    connect_all();
}

static ucs_status_t check_header(void *arrived, const void *header, size_t header_length,
                                 void *data, size_t length, const ucp_am_recv_param_t *param)
{
    CHECK_PATTERN(header, header_length, 5);
    CHECK_PATTERN(data, length, 6);
    *(size_t *)arrived = header_length + length;
    return UCS_OK;
}

static void exchange_long_headers(void)
{
    static size_t arrived;
    ucp_am_handler_param_t handler = {.field_mask = UCP_AM_HANDLER_PARAM_FIELD_ID |
                                                    UCP_AM_HANDLER_PARAM_FIELD_CB |
                                                    UCP_AM_HANDLER_PARAM_FIELD_ARG,
                                      .cb = check_header,
                                      .arg = &arrived};
    CHECK_OK(ucp_worker_set_am_recv_handler(me.worker, &handler));
    BARRIER();
    AWAIT(ucp_am_send_nbx(me.ep, 0, buffer_filled(5 * KIB, 5), 5 * KIB, buffer_filled(3 * KIB, 6),
                          3 * KIB, WITH_FLAGS(UCP_AM_SEND_FLAG_EAGER)));
    PROGRESS_UNTIL(arrived == 8 * KIB);
}

TEST(faults, a_card_needs_no_shared_receive_queue, .on = ON_VERBS, .env = "TEST_CARD=no_srq")
{
    flood_each_other();
    ROUND_TRIP(MEDIUM);
    CHECK_CARRIED_BY("rc_verbs", MEDIUM);
}

TEST(faults, 64_kib_of_locked_memory_are_enough, .on = ON_VERBS, .given = GIVEN_NOTHING,
     .logs = true, .env = "UCX_LOG_LEVEL=diag")
{
    start_with_locked_memory(64 * KIB);
    flood_each_other();
    exchange_long_headers();
    ROUND_TRIP(MEDIUM);
    CHECK_CARRIED_BY("rc_verbs", MEDIUM);
    CHECK(traffic("rc_verbs", "rndv_copy") >= MEDIUM);
    CHECK_LOGGED("ulimit -l");
}

TEST(faults, with_too_little_locked_memory_tcp_takes_over, .on = ON_VERBS, .given = GIVEN_NOTHING,
     .logs = true, .env = "UCX_TLS=rc,tcp")
{
    start_with_locked_memory(8 * KIB);
    ROUND_TRIP(MEDIUM);
    CHECK_CARRIED_BY("tcp", MEDIUM);
    if (me.rank == 0) {
        CHECK_EQ(occurrences(log_text(), "ulimit -l"), 1);
    }
}

/* As from another host, the origin cannot look into the target to see that the key is dead. */
TEST(faults, the_card_refuses_the_key_of_unmapped_memory, .on = ON_VERBS, .logs = true,
     .given = GIVEN_NOTHING, .env = "UCX_LOG_LEVEL=diag")
{
    drop_capability(CAP_SYS_PTRACE);
    CHECK_EQ(prctl(PR_SET_DUMPABLE, 0), 0);
    start_worker();
    connect_all();
    ROUND_TRIP(SMALL);
    char *memory = me.rank == TARGET ? buffer_blank(MEDIUM) : buffer_filled(MEDIUM, 1);
    region_t region = region_share(me.rank == TARGET ? map_memory(memory, MEDIUM, 0) : NULL);
    if (me.rank == TARGET) {
        CHECK_OK(ucp_mem_unmap(me.context, region.memh));
    }
    BARRIER();
    if (me.rank != TARGET) {
        ucs_status_t put =
            finish(ucp_put_nbx(me.ep, memory, MEDIUM, region.address, region.rkey, PLAIN));
        CHECK_STATUS(put ?: flush(), UCS_ERR_INVALID_ADDR);
        CHECK_LOGGED("the peer's NIC refused the key");
        ucp_rkey_destroy(region.rkey);
    }
    BARRIER();
    if (me.rank == TARGET) {
        CHECK_BLANK(memory, MEDIUM);
    }

    /* The queue pairs that this ended are mended for the next transfer but one, at the latest. */
    ROUND_TRIP(MEDIUM);
    uint64_t copied = traffic("rc_verbs", "rndv_copy");
    ROUND_TRIP(MEDIUM);
    CHECK_EQ(traffic("rc_verbs", "rndv_copy"), copied);
}

static void switch_link(int device, const char *state)
{
    BARRIER();
    if (me.rank == 0) {
        set_link(device, state);
    }
    IDLE_BARRIER();
}

TEST(faults, losing_the_second_port_loses_no_data, .on = ON_VERBS, .logs = true)
{
    ROUND_TRIP(MEDIUM);
    switch_link(1, "down");
    for (int i = 0; i < 2; i++) {
        ROUND_TRIP(MEDIUM);
    }
    uint64_t copied = traffic("rc_verbs", "rndv_copy");
    ROUND_TRIP(MEDIUM);
    CHECK_EQ(traffic("rc_verbs", "rndv_copy"), copied);
    switch_link(1, "up");
}

TEST(faults, losing_the_first_port_loses_no_data, .on = ON_VERBS, .logs = true)
{
    ROUND_TRIP(MEDIUM);
    switch_link(0, "down");
    flood_each_other();
    ROUND_TRIP(MEDIUM);
    CHECK_CARRIED_BY("rc_verbs", MEDIUM);
    CHECK_CONTAINS(log_text(), "on nic0:1 is lost");
    switch_link(0, "up");
    PROGRESS_UNTIL(strstr(log_text(), "on nic0:1 is back"));
    ROUND_TRIP(MEDIUM);
}

TEST(faults, the_only_port_staying_down_fails_its_peers_and_is_named, .on = ON_VERBS, .logs = true,
     .handles_errors = true, .env = "UCX_NET_DEVICES=nic0:1,lo UCX_KEEPALIVE_INTERVAL=1s")
{
    ROUND_TRIP(SMALL);
    void *unmatched = post_send(buffer_filled(MEDIUM, 1), MEDIUM, 1);
    switch_link(0, "down");
    CHECK(is_connection_error(finish(unmatched)));
    PROGRESS_UNTIL(me.error.calls == 1);
    CHECK_LOGGED("on nic0:1");
    IDLE_BARRIER();
    close_all();

    switch_link(0, "up");
    connect_all();
    ROUND_TRIP(SMALL);
}
