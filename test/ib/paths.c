/* What carries the data, by Weft's counters and the devices' own. */
#include "card.h"
#include "host.h"

#include <sys/mman.h>
#include <sys/shm.h>

/* Sends a message, and checks the least share of it that each device carried. */
static void check_shares(size_t first, size_t second)
{
    for (int i = 0; i < 2; i++) { /* these open the paths */
        TRANSFER(MEDIUM, 1);
        ROUND_TRIP(SMALL);
    }
    BARRIER();
    uint64_t before[] = {bytes_sent(0), bytes_sent(1)};
    BARRIER();
    TRANSFER(MEDIUM, 1);
    BARRIER();
    uint64_t sent[] = {bytes_sent(0) - before[0], bytes_sent(1) - before[1]};
    CHECK(first ? sent[0] >= first : sent[0] < SMALL);
    CHECK(second ? sent[1] >= second : sent[1] < SMALL);
    CHECK_EQ(traffic("rc_verbs", "rndv_get"), me.rank == 0 ? 3 * MEDIUM : 0);
}

TEST(paths, a_large_message_is_striped_over_both_devices, .on = ON_VERBS)
{
    check_shares(MEDIUM / 3, MEDIUM / 3);
}

TEST(paths, one_rail_leaves_the_second_device_idle, .on = ON_VERBS, .env = "UCX_MAX_RNDV_RAILS=1")
{
    check_shares(MEDIUM, 0);
}

TEST(paths, a_list_of_ports_needs_no_interface, .on = ON_VERBS,
     .env = "UCX_NET_DEVICES=nic1:1 UCX_TLS=ib,tcp UCX_IB_GID_INDEX=1 UCX_IB_SL=3 "
            "UCX_IB_TRAFFIC_CLASS=106")
{
    check_shares(0, MEDIUM);
    FILE *stream = capture();
    ucp_context_print_info(me.context, stream);
    const char *resources = captured(stream);
    CHECK_CONTAINS(resources, " rc_verbs/nic1:1\n");
    CHECK(!strstr(resources, "nic0") && !strstr(resources, "tcp"));
}

TEST(paths, rails_pair_up_by_subnet, .on = ON_VERBS, .given = GIVEN_NOTHING)
{
    setenv("UCX_NET_DEVICES", me.rank == 0 ? "nic1:1" : "all", 1);
    start_worker();
    connect_all();
    check_shares(0, MEDIUM);
}

TEST(paths, shared_memory_is_preferred_on_one_host, .on = ON_VERBS, .env = "UCX_TLS=all")
{
    uint64_t before = bytes_sent(0);
    ROUND_TRIP(MEDIUM);
    CHECK_CARRIED_BY("sm", MEDIUM);
    CHECK_EQ(bytes_sent(0), before);
}

TEST(paths, an_empty_gid_entry_is_named, .on = ON_VERBS, .ranks = 1, .given = GIVEN_NOTHING,
     .logs = true, .env = "UCX_IB_GID_INDEX=200")
{
    ucp_params_t params = context_params();
    ucp_context_h context;
    CHECK_STATUS(ucp_init(&params, NULL, &context), UCS_ERR_NO_DEVICE);
    CHECK_LOGGED("has no address at UCX_IB_GID_INDEX");
}

TEST(paths, put_and_get_need_nothing_of_the_target, .on = ON_VERBS)
{
    ROUND_TRIP(SMALL);
    region_t region = region_open(REGION_MAPPED, MEDIUM);
    BARRIER();
    IDLE_BARRIER();
    if (me.rank != TARGET) {
        char *sent = buffer_filled(MEDIUM, 1), *fetched = buffer_blank(MEDIUM);
        AWAIT(ucp_put_nbx(me.ep, sent, MEDIUM, region.address, region.rkey, PLAIN));
        CHECK_OK(flush());
        AWAIT(ucp_get_nbx(me.ep, fetched, MEDIUM, region.address, region.rkey, PLAIN));
        CHECK_PATTERN(fetched, MEDIUM, 1);
    }
    IDLE_BARRIER();
    if (me.rank == TARGET) {
        CHECK_PATTERN(region.memory, MEDIUM, 1);
    }
    region_close(&region);
}

TEST(paths, a_buffer_that_is_mapped_again_or_constant_is_sent_as_it_is_now, .on = ON_VERBS)
{
    char *buffer = NULL;
    for (int round = 0; round < 3; round++) {
        buffer = mmap(buffer, MEDIUM, PROT_READ | PROT_WRITE,
                      MAP_PRIVATE | MAP_ANONYMOUS | (buffer ? MAP_FIXED : 0), -1, 0);
        CHECK(buffer != MAP_FAILED);
        if (me.rank == 0) {
            buffer_fill(buffer, MEDIUM, round);
            CHECK_EQ(mprotect(buffer, MEDIUM, round == 2 ? PROT_READ : PROT_READ | PROT_WRITE), 0);
        }
        AWAIT(me.rank == 0 ? post_send(buffer, MEDIUM, 1) : post_recv(buffer, MEDIUM, 1));
        CHECK_PATTERN(buffer, MEDIUM, round);
    }
    CHECK_EQ(traffic("rc_verbs", "rndv_copy"), 0);
}

TEST(paths, a_segment_attached_over_a_buffer_is_what_is_sent, .on = ON_VERBS)
{
    char *buffer = mmap(NULL, MEDIUM, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    for (int round = 0; round < 2; round++) {
        if (me.rank == 0 && round == 1) {
            int segment = shmget(IPC_PRIVATE, MEDIUM, 0600);
            CHECK(shmat(segment, buffer, SHM_REMAP) == buffer);
            CHECK_EQ(shmctl(segment, IPC_RMID, NULL), 0);
        }
        if (me.rank == 0) {
            buffer_fill(buffer, MEDIUM, round);
        }
        AWAIT(me.rank == 0 ? post_send(buffer, MEDIUM, 1) : post_recv(buffer, MEDIUM, 1));
        CHECK_PATTERN(buffer, MEDIUM, round);
    }
}

TEST(paths, a_buffer_that_is_sent_again_is_not_registered_again, .on = ON_VERBS)
{
    char *buffer = buffer_filled(MEDIUM, 1);
    for (int round = 0; round < 3; round++) {
        size_t before = card_registered_bytes;
        AWAIT(me.rank == 0 ? post_send(buffer, MEDIUM, 1) : post_recv(buffer, MEDIUM, 1));
        CHECK_EQ(card_registered_bytes - before >= MEDIUM, round == 0);
    }
}

TEST(paths, no_peer_may_write_to_a_buffer_that_is_read, .on = ON_VERBS)
{
    ROUND_TRIP(MEDIUM);
    CHECK_EQ(traffic("rc_verbs", "rndv_get"), MEDIUM);
    CHECK_EQ(card_writable_bytes, 0);
}

TEST(paths, a_sender_may_write_only_the_receive_and_only_until_it_ends, .on = ON_VERBS,
     .env = "UCX_RNDV_SCHEME=put_zcopy UCX_MAX_RNDV_RAILS=1")
{
    ROUND_TRIP(SMALL);
    int before = card_registrations;
    TRANSFER(MEDIUM, 1);
    CHECK_EQ(traffic("rc_verbs", "rndv_put"), me.rank == 0 ? MEDIUM : 0);
    CHECK_EQ(card_writable_bytes, me.rank == 1 ? MEDIUM : 0);
    CHECK(me.rank == 0 || card_registrations == before);
}

TEST(paths, no_registration_outlasts_the_last_worker, .on = ON_VERBS)
{
    char *buffer = buffer_filled(MEDIUM, 1);
    AWAIT(me.rank == 0 ? post_send(buffer, MEDIUM, 1) : post_recv(buffer, MEDIUM, 1));
    BARRIER();
    close_all();
    BARRIER();
    ucp_worker_destroy(me.worker);
    me.worker = NULL;
    CHECK_EQ(card_registrations, 0);
    IDLE_BARRIER();
    me.worker = new_worker();
}

TEST(paths, an_old_kernel_is_made_safe_for_forks, .on = ON_VERBS, .env = "TEST_CARD=old_kernel")
{
    ROUND_TRIP(MEDIUM);
    CHECK(card_ready_for_forks);
}
