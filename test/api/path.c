/* Which transport and protocol carry a message, and the settings that steer the choice. */
#include "harness/harness.h"

static void restart_with(const char *name, const char *value)
{
    leave_together();
    setenv(name, value, 1);
    start_worker();
}

static void check_tls_chooses(const char *tls, const char *transport)
{
    restart_with("UCX_TLS", tls);
    connect_all();
    ROUND_TRIP(SMALL);
    if (traffic(transport, NULL) != SMALL) {
        FAIL("UCX_TLS=%s did not choose %s", tls, transport);
    }
}

static void check_unreachable(int rank)
{
    ucp_ep_params_t params = endpoint_params(stage->ranks[rank].address);
    ucp_ep_h ep;
    CHECK_STATUS(ucp_ep_create(me.worker, &params, &ep), UCS_ERR_UNREACHABLE);
}

TEST(path, the_set_up_carries_every_byte, .on = ON_ANY_PATH, .weft_only = true)
{
    TRANSFER(SMALL, 1);
    TRANSFER(LARGE, 2);
    if (me.rank == 0) {
        CHECK_EQ(traffic(setup.transport, "eager"), SMALL);
        CHECK_EQ(traffic(NULL, NULL), SMALL + LARGE);
        CHECK_CARRIED_BY(setup.transport, SMALL + LARGE);
    }
}

static void check_falls_back_with_one_notice(void)
{
    for (int round = 0; round < 3; round++) {
        ROUND_TRIP(LARGE);
    }
    CHECK_CARRIED_BY("sm", 3 * LARGE);
    CHECK(traffic("sm", "rndv_copy") >= 2 * LARGE); /* The first may be the one that finds out. */
    CHECK_EQ(occurrences(log_text(), "cross-memory attach"), 1);
    ROUND_TRIP(64 * KIB); /* on some processors this was a rendezvous until now */
    CHECK_EQ(traffic("sm", "eager"), 64 * KIB);
}

TEST(path, shared_memory_copies_only_where_it_must, .on = ON_SM, .weft_only = true, .logs = true,
     .env = "UCX_LOG_LEVEL=diag")
{
    if (setup.denies_cma || setup.emulated) {
        check_falls_back_with_one_notice();
    } else {
        ROUND_TRIP(LARGE);
        CHECK_EQ(traffic("sm", "rndv_copy"), 0);
    }
}

TEST(path, cross_memory_attach_may_be_denied_after_connecting, .on = ON_DEFAULTS,
     .env = "UCX_LOG_LEVEL=diag", .logs = true, .weft_only = true)
{
    ROUND_TRIP(LARGE);
    deny_cross_memory_attach();
    BARRIER();
    check_falls_back_with_one_notice();
}

TEST(path, excluding_cma_makes_shared_memory_copy, .on = ON_DEFAULTS, .weft_only = true,
     .env = "UCX_TLS=^cma")
{
    ROUND_TRIP(LARGE);
    CHECK_EQ(traffic("sm", "rndv_copy"), LARGE);
}

TEST(path, the_threshold_and_the_scheme_are_obeyed, .on = ON_RNDV, .weft_only = true)
{
    const char *scheme = getenv("UCX_RNDV_SCHEME");
    CHECK(scheme != NULL);
    const char *protocol = strcmp(scheme, "get_zcopy") == 0   ? "rndv_get"
                           : strcmp(scheme, "put_zcopy") == 0 ? "rndv_put"
                                                              : "rndv_copy";
    ROUND_TRIP(63);
    ROUND_TRIP(64);
    ROUND_TRIP(LARGE);
    CHECK_EQ(traffic(setup.transport, "eager"), 63);
    CHECK_CARRIED_BY(setup.transport, 63 + 64 + LARGE);
    if (setup_is("sm")) {
        /* qemu-user has no cross-memory attach. */
        CHECK_EQ(traffic("sm", setup.emulated ? "rndv_copy" : protocol), 64 + LARGE);
    }
}

TEST(path, a_high_threshold_makes_large_messages_eager, .on = ON_ANY_PATH, .weft_only = true,
     .env = "UCX_RNDV_THRESH=inf")
{
    if (me.rank == 0) {
        SEND(LARGE, 1);
        CHECK_EQ(traffic(setup.transport, "eager"), LARGE);
    } else {
        RECEIVE(LARGE, 1);
    }
}

TEST(path, the_defaults_choose_self_and_shared_memory, .on = ON_DEFAULTS, .weft_only = true,
     .handles_errors = true)
{
    ROUND_TRIP(LARGE);
    me.eps[me.rank] = new_endpoint(me.rank);
    SEND_ON(me.eps[me.rank], SMALL, 1);
    RECEIVE(SMALL, 1);
    CHECK_EQ(traffic("sm", NULL), LARGE);
    CHECK_EQ(traffic("self", NULL), SMALL);
}

TEST(path, the_defaults_choose_shared_memory_even_between_namespaces, .on = ON_TCP,
     .weft_only = true, .env = "UCX_TLS=all")
{
    ROUND_TRIP(LARGE);
    CHECK_CARRIED_BY("sm", LARGE);
}

TEST(path, every_name_for_shared_memory_selects_it, .on = ON_DEFAULTS, .weft_only = true,
     .given = GIVEN_NOTHING)
{
    static const char *const names[] = {"sm",  "shm",  "mm",    "posix",  "sysv",
                                        "cma", "knem", "xpmem", "tcp,SM", "all"};
    for (size_t i = 0; i < COUNT_OF(names); i++) {
        check_tls_chooses(names[i], "sm");
    }
}

TEST(path, a_caret_excludes, .on = ON_DEFAULTS, .weft_only = true, .given = GIVEN_NOTHING)
{
    check_tls_chooses("^sm", "tcp");
    check_tls_chooses("^shm,self", "tcp");
    check_tls_chooses("^tcp", "sm");
    check_tls_chooses("^posix", "sm");
    check_tls_chooses("^ud,cuda", "sm");
}

TEST(path, the_names_in_job_scripts_are_accepted, .on = ON_DEFAULTS, .weft_only = true,
     .given = GIVEN_NOTHING, .logs = true)
{
    static const char *const lists[] = {
        "ib,tcp",
        "rc,dc,ud,tcp",
        "rc_v,rc_x,rc_verbs,rc_mlx5,tcp",
        "dc_x,dc_mlx5,ud_v,ud_x,ud_verbs,ud_mlx5,tcp",
        "tcp,cuda,gdr_copy,rdmacm",
        "tcp,cuda_copy,cuda_ipc,sockcm",
    };
    setenv("UCX_SOCKADDR_TLS_PRIORITY", "sockcm", 1);
    setenv("UCX_MEMTYPE_CACHE", "n", 1);
    for (size_t i = 0; i < COUNT_OF(lists); i++) {
        check_tls_chooses(lists[i], "tcp");
    }
}

TEST(path, peers_meet_on_the_transport_that_they_share, .on = ON_DEFAULTS, .given = GIVEN_NOTHING)
{
    restart_with("UCX_TLS", me.rank == 0 ? "all" : "tcp");
    connect_all();
    ROUND_TRIP(LARGE);
    CHECK_CARRIED_BY("tcp", LARGE);
}

TEST(path, net_devices_narrows_tcp_alone, .on = ON_DEFAULTS, .given = GIVEN_NOTHING, .logs = true,
     .weft_only = true)
{
    setenv("UCX_NET_DEVICES", "lo,absent0", 1);
    check_tls_chooses("tcp", "tcp");
    CHECK_LOGGED("this host has no 'absent0'");
    setenv("UCX_NET_DEVICES", "absent0", 1);
    check_tls_chooses("sm,tcp", "sm");

    restart_with("UCX_TLS", "self,tcp");
    check_unreachable(1 - me.rank);
    CHECK_LOGGED("UCX_NET_DEVICES");
}

TEST(path, with_no_path_one_error_says_why_for_each_transport, .on = ON_DEFAULTS, .logs = true,
     .given = GIVEN_NOTHING)
{
    restart_with("UCX_TLS", me.rank == 0 ? "self,sm" : "self,tcp");
    check_unreachable(1 - me.rank);

    CHECK_EQ(occurrences(log_text(), "\n"), 1);
    CHECK_CONTAINS(log_text(), "self");
    if (on_weft()) {
        CHECK_CONTAINS(log_text(), "sm");
        CHECK_CONTAINS(log_text(), "tcp");
        CHECK_CONTAINS(log_text(), "UCX_TLS");
    }
}

TEST(path, a_net_only_address_works_on_one_host, .on = ON_DEFAULTS, .given = GIVEN_WORKER)
{
    ucp_worker_attr_t attr = {.field_mask = UCP_WORKER_ATTR_FIELD_ADDRESS |
                                            UCP_WORKER_ATTR_FIELD_ADDRESS_FLAGS,
                              .address_flags = UCP_WORKER_ADDRESS_FLAG_NET_ONLY};
    CHECK_OK(ucp_worker_query(me.worker, &attr));
    memcpy(stage->ranks[me.rank].address, attr.address, attr.address_length);
    ucp_worker_release_address(me.worker, attr.address);
    BARRIER();

    connect_all();
    ROUND_TRIP(LARGE);
}

/* Returns how many progress calls the receiver took to read a long message. */
static size_t steps_to_read(size_t size, bool among_small_ones)
{
    char *buffer = me.rank == 0 ? buffer_filled(size, 1) : buffer_blank(size);
    void *request = me.rank == 0 ? post_send(buffer, size, 1) : post_recv(buffer, size, 1);
    IDLE_BARRIER();
    size_t steps = 0;
    for (; me.rank == 1 && is_pending(request); steps++) {
        if (among_small_ones && steps % 2) {
            forget(post_send(NULL, 0, 2));
        }
        ucp_worker_progress(me.worker);
    }
    IDLE_BARRIER();
    AWAIT(request);
    return steps;
}

TEST(path, a_long_message_is_copied_in_shorter_steps_among_small_ones, .on = ON_DEFAULTS,
     .weft_only = true, .env = NO_BACKGROUND " UCX_RNDV_SCHEME=get_zcopy")
{
    ROUND_TRIP(LARGE);
    if (!traffic("sm", "rndv_get")) {
        skip("cross-memory attach is denied");
    }
    size_t alone = steps_to_read(8 * MIB, false), among = steps_to_read(8 * MIB, true);
    CHECK(me.rank == 0 || (alone >= 16 && alone < 32 && among > 56));
}
